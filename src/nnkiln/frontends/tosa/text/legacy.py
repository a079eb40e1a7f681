"""Operations from before TOSA 1.0, which had attributes where 1.0 has operands.

A rule moves what it understands. Whatever it leaves is refused later, as an unknown attribute.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnkiln.frontends.tosa.model import DTYPES, Operation, Type
from nnkiln.ir.op import require
from nnkiln.ir.types import Array, DType, f32, i8, i16, i32, i64


@dataclass
class _Draft:
    """An operation being rewritten. `dtype` is that of its first operand."""

    inputs: list[str | Array]
    attributes: dict[str, Any]
    dtype: DType

    def move(self, name: str, dtype: DType = i64, default: int | None = None) -> None:
        """Makes an attribute the next operand."""
        value = self.attributes.pop(name, default)
        if isinstance(value, np.ndarray):
            require(value.ndim <= 1 and value.size <= 2**20, f"{name} must be a short list")
            value = tuple(value.ravel().tolist())
        numbers = value if isinstance(value, tuple) else (value,)
        are_integers = all(isinstance(number, int) for number in numbers)
        require(are_integers, f"it needs integers as the attribute {name}")
        array = np.array(numbers, i64)
        fits = np.array_equal(array.astype(dtype), array)
        require(fits, f"the attribute {name} does not fit {dtype}")
        self.inputs.append(array.astype(dtype))

    def rename(self, old: str, new: str) -> None:
        if old in self.attributes and new not in self.attributes:
            self.attributes[new] = self.attributes.pop(old)

    def unpack_quantisation(self) -> None:
        info = self.attributes.get("quantization_info")
        if isinstance(info, dict) and not info.keys() & self.attributes.keys():
            self.attributes |= self.attributes.pop("quantization_info")

    def move_zero_points(self, tensors: int, *names: str) -> None:
        if len(self.inputs) == tensors:
            self.unpack_quantisation()
            self.rename("input1_zp", "input_zp")
            for name in names:
                self.move(name, default=0)


_Rule = Callable[[_Draft], None]
_RULES: dict[str, _Rule] = {}
_RENAMED = {
    "VARIABLE.READ": "VARIABLE_READ",
    "VARIABLE.WRITE": "VARIABLE_WRITE",
    "DIV": "INTDIV",
    "INT_DIV": "INTDIV",
    "REDUCE_PROD": "REDUCE_PRODUCT",
}


def upgraded(operation: Operation, operand_types: Sequence[Type]) -> Operation:
    """An operation of version 1.0 comes back as it is."""
    name = _RENAMED.get(operation.name, operation.name)
    dtype = DTYPES.get(operand_types[0].element, f32) if operand_types else f32
    draft = _Draft(list(operation.inputs), dict(operation.attributes), dtype)
    if name in _RULES:
        _RULES[name](draft)
    return replace(operation, name=name, inputs=tuple(draft.inputs), attributes=draft.attributes)


def _rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


@_rule("CONST", "CONST_SHAPE")
def _const(op: _Draft) -> None:
    op.rename("value", "values")


@_rule("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "FULLY_CONNECTED")
def _convolution(op: _Draft) -> None:
    op.move_zero_points(3, "input_zp", "weight_zp")


@_rule("TRANSPOSE_CONV2D")
def _transpose_convolution(op: _Draft) -> None:
    _convolution(op)
    op.attributes.pop("out_shape", None)  # the result's type says the same, and is checked
    dilation = op.attributes.get("dilation")
    if isinstance(dilation, tuple) and all(isinstance(d, int) and d == 1 for d in dilation):
        del op.attributes["dilation"]


@_rule("MATMUL")
def _matmul(op: _Draft) -> None:
    op.move_zero_points(2, "a_zp", "b_zp")


@_rule("AVG_POOL2D", "NEGATE")
def _unary(op: _Draft) -> None:
    op.move_zero_points(1, "input_zp", "output_zp")


@_rule("CLAMP")
def _clamp(op: _Draft) -> None:
    """There were bounds for both kinds of number; the input's kind chose."""
    used, unused = ("fp", "int") if op.dtype.kind == "f" else ("int", "fp")
    for side in ("min", "max"):
        op.rename(f"{side}_{used}", f"{side}_val")
        op.attributes.pop(f"{side}_{unused}", None)


@_rule("MUL")
def _mul(op: _Draft) -> None:
    if len(op.inputs) == 2:
        op.move("shift", default=0)


@_rule("PAD")
def _pad(op: _Draft) -> None:
    """The zero point was the default for `pad_const`."""
    op.unpack_quantisation()
    if len(op.inputs) == 2:
        op.move("input_zp", op.dtype, default=0)
    else:
        op.attributes.pop("input_zp", None)


def _moving(*names: str) -> _Rule:
    def rule(op: _Draft) -> None:
        if len(op.inputs) == 1 and all(name in op.attributes for name in names):
            for name in names:
                op.move(name)

    return rule


_RULES |= {
    "RESHAPE": _moving("new_shape"),
    "RESIZE": _moving("scale", "offset", "border"),
    "SLICE": _moving("start", "size"),
    "TILE": _moving("multiples"),
}


@_rule("TABLE")
def _table(op: _Draft) -> None:
    if len(op.inputs) == 1:
        op.move("table", i8 if op.dtype == i8 else i16)


@_rule("RESCALE")
def _rescale(op: _Draft) -> None:
    if len(op.inputs) == 1:
        op.move("multiplier", i32)
        op.move("shift", i32)
    op.move_zero_points(3, "input_zp", "output_zp")
    if isinstance(twice := op.attributes.get("double_round"), bool):
        # It had no effect without scale32.
        twice = twice and op.attributes.get("scale32") is True
        op.attributes["double_round"] = "DOUBLE_ROUND" if twice else "SINGLE_ROUND"
        op.rename("double_round", "rounding_mode")
