"""Elementwise arithmetic, comparison, logic and conversion."""

from __future__ import annotations

import functools
import math

import numpy as np

from nnkiln.errors import Unsupported
from nnkiln.frontends.common import encoded
from nnkiln.frontends.onnx.items import Item
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.frontends.onnx.operands import scalar
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import DTYPES, DType, boolean, f32, f64, u8

_FUNCTIONS = {
    "Abs": "abs",
    "Add": "add",
    "And": "and",
    "Atan": "atan",
    "BitwiseAnd": "and",
    "BitwiseNot": "not",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "Cos": "cos",
    "Div": "div",
    "Equal": "equal",
    "Exp": "exp",
    "Expm1": "expm1",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Log": "log",
    "Log1p": "log1p",
    "Mul": "mul",
    "Neg": "neg",
    "Not": "not",
    "Or": "or",
    "Sigmoid": "sigmoid",
    "Sin": "sin",
    "Sqrt": "sqrt",
    "Sub": "sub",
    "Tanh": "tanh",
    "Xor": "xor",
}
_ROUNDINGS = {"Ceil": "ceil", "Floor": "floor", "Round": "round_even"}
_FOLDS = {"Max": "max", "Min": "min", "Sum": "add"}


@lowering(*_FUNCTIONS)
def scalar_function(node: OnnxNode) -> Value:
    return build.apply(_FUNCTIONS[node.op_type], *node.inputs)


@lowering(*_ROUNDINGS)
def rounding(node: OnnxNode) -> Value:
    x = node.input(0)
    return build.apply(_ROUNDINGS[node.op_type], x) if x.dtype.kind == "f" else x


@lowering(*_FOLDS)
def fold_inputs(node: OnnxNode) -> Value:
    return functools.reduce(functools.partial(build.apply, _FOLDS[node.op_type]), node.inputs)


@lowering("Mean")
def mean(node: OnnxNode) -> Value:
    first, *rest = node.inputs
    return sum(rest, first) / len(node.inputs)


@lowering("Greater")
def greater(node: OnnxNode) -> Value:
    return node.input(0) > node.input(1)


@lowering("GreaterOrEqual")
def greater_or_equal(node: OnnxNode) -> Value:
    return node.input(0) >= node.input(1)


@lowering("Erf")
def erf(node: OnnxNode) -> Value:
    x = node.input(0)
    real = x if x.dtype.kind == "f" else build.cast(x, f64)
    return build.cast(build.apply("erf", real), x.dtype)


@lowering("Reciprocal")
def reciprocal(node: OnnxNode) -> Value:
    return 1 / node.input(0)


@lowering("Sign")
def sign(node: OnnxNode) -> Value:
    x = node.input(0)
    if x.dtype.kind != "f":
        return build.clamp(x, -1, 1)
    return build.where(x > 0, 1, build.where(x < 0, -1, x))


@lowering("Mod")
def mod(node: OnnxNode) -> Value:
    return build.apply("rem" if node.flag("fmod") else "mod", *node.inputs)


@lowering("Pow")
def power(node: OnnxNode) -> Value:
    base, exponent = node.inputs
    fixed = exponent.constant
    if fixed is not None and fixed.size == 1 and fixed.ndim <= base.rank and fixed.item() in (2, 3):
        return base * base if fixed.item() == 2 else base * base * base
    if base.dtype.kind == "f" and exponent.dtype.kind != "f":
        y = build.apply("pow", base, build.cast(exponent, base.dtype))
        is_odd = build.cast(exponent & 1, boolean)  # which a large exponent forgets as a float
        return build.where(is_odd & (base < 0), -build.apply("abs", y), y)
    is_narrower = base.dtype.kind == "f" and exponent.dtype.itemsize <= base.dtype.itemsize
    if is_narrower or exponent.dtype.kind != "f":
        return build.apply("pow", base, build.cast(exponent, base.dtype))
    wide = build.apply("pow", build.cast(base, f64), build.cast(exponent, f64))
    return build.cast(wide, base.dtype)


@lowering("BitShift")
def bit_shift(node: OnnxNode) -> Value:
    require(node.has("direction"), "attribute 'direction' is missing")
    x, count = node.inputs
    return x << count if node.choice("direction", "LEFT", "RIGHT") == "LEFT" else x >> count


@lowering("IsNaN")
def is_nan(node: OnnxNode) -> Value:
    return ~build.apply("equal", node.input(0), node.input(0))


@lowering("IsInf")
def is_inf(node: OnnxNode) -> Value:
    x = node.input(0)
    positive = build.apply("equal", x, math.inf) & node.flag("detect_positive", True)
    negative = build.apply("equal", x, -math.inf) & node.flag("detect_negative", True)
    return positive | negative


@lowering("Where")
def where(node: OnnxNode) -> Value:
    return build.where(*node.inputs)


@lowering("Clip")
def clip_by_attributes(node: OnnxNode) -> Value:
    largest = float(np.finfo(np.float32).max)
    return build.clamp(node.input(0), node.real("min", -largest), node.real("max", largest))


@lowering("Clip", since=11)
def clip(node: OnnxNode) -> Value:
    x = node.input(0)
    low, high = (None if v is None else scalar(v) for v in (node.optional(1), node.optional(2)))
    fixed = [v if v is None or v.constant is None else v.constant.item() for v in (low, high)]
    if all(v is None or (not isinstance(v, Value) and not math.isnan(v)) for v in fixed):
        return build.clamp(x, *fixed)  # type: ignore[arg-type]
    x = x if low is None else build.apply("max", x, low)
    return x if high is None else build.apply("min", x, high)


def _converted(node: OnnxNode, dtype: DType) -> Value:
    node.ignore("saturate", "round_mode")  # these concern only the 8-bit floats
    source = node.items[0]
    if dtype not in DTYPES:
        raise Unsupported(
            "a cast of numbers to strings is not supported"
            if dtype.kind == "O"
            else f"tensors of {dtype} are not supported"
        )
    stored = source if isinstance(source, np.ndarray) else node.input(0).constant
    if dtype == f32 and (wide := encoded.widened(stored)) is not None:
        return wide
    if isinstance(source, np.ndarray) and source.dtype.kind != "O":
        return build.cast(build.constant(source.astype(f64)), dtype)
    x = node.input(0)
    return x if x.dtype == dtype else build.cast(node.scope.unrounded.get(x, x), dtype)


@lowering("Cast")
def cast(node: OnnxNode) -> Item:
    if node.dtype("to").kind == "O" and (text := node.scope.vocabulary.as_text(node.items[0])):
        return text
    return _converted(node, node.dtype("to"))


@lowering("CastLike")
def cast_like(node: OnnxNode) -> Value:
    return _converted(node, node.input(1).dtype)


@lowering("BitCast")
def bit_cast(node: OnnxNode) -> Value:
    x, dtype = node.input(0), node.dtype("to")
    x = build.cast(x, u8) if x.dtype == boolean else x
    if dtype == boolean:
        return build.cast(build.bitcast(x, u8), boolean)
    return build.bitcast(x, dtype)
