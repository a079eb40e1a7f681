"""What a lowering is told about its node, and how it checks and reads what it is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from nnkiln.errors import Unsupported
from nnkiln.frontends.registry import Lowering, Registry
from nnkiln.frontends.tosa.model import Block, Type
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import DType, extremes, f16, f32
from nnkiln.records import record

lowering = Registry()
Ints: TypeAlias = tuple[int, ...]


def _is_int32(value: Any) -> bool:
    return isinstance(value, int) and -(2**31) <= value < 2**31


# What an attribute may hold, by its annotation in a lowering.
_KINDS: dict[str, Callable[[Any], bool]] = {
    "bool": lambda value: isinstance(value, bool),
    "int": _is_int32,
    "float": lambda value: isinstance(value, int | float),
    "str": lambda value: isinstance(value, str),
    "Ints": lambda value: isinstance(value, tuple) and all(map(_is_int32, value)),
    "Array": lambda value: isinstance(value, np.ndarray),
}


class Blocks(Protocol):
    """The model around a node, for control flow and variables."""

    state: dict[str, Value]

    def call(self, block: Block, arguments: Sequence[Value]) -> Sequence[Value]:
        """Adds a block to the active builder. It may replace elements of `state`."""


@record
class TosaNode:
    name: str
    outputs: tuple[Type, ...]
    blocks: tuple[Block, ...]
    scope: Blocks

    @property
    def dtype(self) -> DType:
        """The element type of its one result."""
        require(len(self.outputs) == 1, f"it must have one result, not {len(self.outputs)}")
        return self.outputs[0].dtype


def apply(
    found: Lowering, node: TosaNode, inputs: Sequence[Value], attributes: Mapping[str, Any]
) -> Sequence[Value]:
    _check_attributes(found, attributes)
    _check_inputs(found, len(inputs))
    require(len(node.blocks) == found.blocks, f"it must have {found.blocks} regions")
    widens = found.widens and any(x.dtype == f16 for x in inputs)
    if widens:
        inputs = [build.cast(x, f32) if x.dtype == f16 else x for x in inputs]
    results = found.results(node, *inputs, **attributes)
    count = len(node.outputs)
    require(len(results) == count, f"it gives {len(results)} results, not {count}")
    return [
        build.cast(y, f16) if widens and (y.dtype, type.dtype) == (f32, f16) else y
        for y, type in zip(results, node.outputs, strict=True)
    ]


def _check_attributes(found: Lowering, attributes: Mapping[str, Any]) -> None:
    if unknown := sorted(attributes.keys() - found.options.keys()):
        raise Unsupported(f"the attribute {', '.join(unknown)} is not implemented")
    for name, parameter in found.options.items():
        if name in attributes:
            fits = _KINDS[parameter.annotation](attributes[name])
            require(fits, f"its attribute {name} holds the wrong kind of value")
        else:
            require(parameter.default is not parameter.empty, f"it lacks the attribute {name}")


def _check_inputs(found: Lowering, count: int) -> None:
    least = sum(p.kind == p.POSITIONAL_OR_KEYWORD for p in found.parameters)
    is_open = any(p.kind == p.VAR_POSITIONAL for p in found.parameters)
    fits = count >= least if is_open else count == least
    require(fits, f"it takes {least}{' or more' * is_open} operands, not {count}")


def scalar(x: Value, what: str) -> Value:
    require(x.type.size == 1, f"{what} must have one element, but is {x.type}")
    return build.reshape(x, ())


def zero_point(zp: Value, dtype: DType) -> Value:
    """The zero point of a tensor of `dtype`, as a scalar of that type."""
    zp = scalar(zp, "a zero point")
    if zp.constant is not None and dtype.itemsize > 1:
        require(zp.constant.item() == 0, f"{dtype} cannot have the zero point {zp.constant}")
    elif zp.constant is not None:
        low, high = extremes(dtype)
        require(low <= zp.constant.item() <= high, f"{zp.constant} is no zero point for {dtype}")
    return build.cast(zp, dtype)


def require_rank(x: Value, rank: int, what: str = "the input") -> None:
    require(x.rank == rank, f"{what} must have rank {rank}, but is {x.type}")


def require_choice(name: str, value: str, *choices: str) -> None:
    require(value in choices, f"{name} must be {' or '.join(choices)}, not {value}")


def sides(pad: Ints, rank: int) -> tuple[Ints, Ints]:
    """The amounts before and after each axis, which TOSA interleaves."""
    require(len(pad) == 2 * rank, f"the padding must have {2 * rank} amounts, not {len(pad)}")
    return pad[0::2], pad[1::2]


def ignores_nan(x: Value, nan_mode: str) -> bool:
    require_choice("nan_mode", nan_mode, "PROPAGATE", "IGNORE")
    return nan_mode == "IGNORE" and x.dtype.kind == "f"


def is_number(x: Value) -> Value:
    return build.apply("equal", x, x)


def check_accumulator(x: Value, acc_type: str) -> None:
    """Sums are never less exact than `acc_type` asks: f16 is summed in f32."""
    if acc_type:
        choices = ("f16", "f32") if x.dtype.kind == "f" else ("i32", "i48")
        require_choice("acc_type", acc_type, *choices)
