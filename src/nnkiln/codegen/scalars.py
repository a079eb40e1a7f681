"""The scalar functions and conversions of the graph, on vectors of any width."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from nnkiln.codegen.maths import circular, exponentials, rounding
from nnkiln.codegen.values import Value
from nnkiln.ir.types import DType, boolean, extremes, f16, f32, i32, i64


def _quotient(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":
        return a / b
    if a.dtype.kind == "u":
        return b.equals(0).select(0, a // b.at_least(1))
    traps = b.equals(0) | b.equals(-1)
    return traps.select(a * b, a // traps.select(1, b))


def _remainder(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":
        return rounding.remainder(a, b)
    return b.equals(0).select(0, a - _quotient(a, b) * b)


def _rounds_up(remainder: Value, divisor: Value) -> Value:
    """Whether truncating division gave a quotient above the floor."""
    return remainder.differs(0) & ((remainder < 0) ^ (divisor < 0))


def _modulo(a: Value, b: Value) -> Value:
    remainder = _remainder(a, b)
    return _rounds_up(remainder, b).select(remainder + b, remainder)


def _power(base: Value, exponent: Value) -> Value:
    if base.dtype.kind == "f":
        return exponentials.power(base, exponent)
    result, square = base.like(1), base
    for bit in range(8 * base.dtype.itemsize):
        result = ((exponent >> bit) & 1).differs(0).select(result * square, result)
        square = square * square
    return ((exponent < 0) & abs(base).differs(1)).select(0, result)


def _extreme(bound: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def function(a: Value, b: Value) -> Value:
        return b.differs(b).select(b, bound(a, b)) if a.dtype.kind == "f" else bound(a, b)

    return function


def _shift(x: Value, count: Value, direction: Callable[[Value, Value], Value]) -> Value:
    last = 8 * x.dtype.itemsize - 1
    unsigned = count.bitcast(np.dtype(f"u{count.dtype.itemsize}"))
    shifted = direction(x, unsigned.at_most(last).bitcast(x.dtype))
    keeps_sign = direction is operator.rshift and x.dtype.kind == "i"
    return shifted if keeps_sign else (unsigned > last).select(0, shifted)


def multiply_high(a: Value, b: Value) -> Value:
    wide = np.dtype(f"{a.dtype.kind}{2 * a.dtype.itemsize}")
    return ((a.cast(wide) * b.cast(wide)) >> (8 * a.dtype.itemsize)).cast(a.dtype)


def _leading_zeros(x: Value) -> Value:
    zero_is_defined = x.lane(0).cast(boolean).like(False)
    return Value(x.code, x.code.builtin("ctlz", x.register, zero_is_defined.register))


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _quotient,
    "floor_div": lambda a, b: _quotient(a, b) - _rounds_up(_remainder(a, b), b).cast(a.dtype),
    "mod": _modulo,
    "rem": _remainder,
    "pow": _power,
    "min": _extreme(Value.at_most),
    "max": _extreme(Value.at_least),
    "neg": operator.neg,
    "abs": abs,
    "equal": Value.equals,
    "less": operator.lt,
    "less_equal": operator.le,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": lambda x, count: _shift(x, count, operator.lshift),
    "shift_right": lambda x, count: _shift(x, count, operator.rshift),
    "leading_zeros": _leading_zeros,
    "mul_high": multiply_high,
    "floor": rounding.floor,
    "ceil": lambda x: -rounding.floor(-x),
    "round_even": rounding.round_even,
    "round_away": rounding.round_away,
    "sqrt": lambda x: x.builtin("sqrt"),
    "exp": exponentials.exp,
    "expm1": exponentials.expm1,
    "log": exponentials.log,
    "log1p": exponentials.log1p,
    "tanh": exponentials.tanh,
    "sigmoid": exponentials.sigmoid,
    "erf": exponentials.erf,
    "sin": circular.sin,
    "cos": circular.cos,
    "atan": circular.atan,
}


def apply(function: str, *operands: Value) -> Value:
    """One of `ir.functions.FUNCTIONS`. float16 is computed in float32 and rounded back."""
    if operands[0].dtype != f16:
        return _FUNCTIONS[function](*operands[0].aligned(*operands[1:]))
    result = apply(function, *(x.cast(f32) for x in operands))
    return result if result.dtype == boolean else result.cast(f16)


def convert(x: Value, dtype: DType) -> Value:
    """See `ops.Cast`."""
    if x.dtype == f16 and dtype != f16:
        x = x.cast(f32)
    if dtype == f16 and x.dtype.kind != "f":
        x = x.cast(f32)
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.cast(dtype)
    low, high = extremes(dtype)
    limit = float(x.dtype.type(high))
    if limit > high:
        limit = float(np.nextafter(x.dtype.type(limit), x.dtype.type(0)))
    floored = x.equals(x).select(x, 0.0).at_least(float(low)) if low else (x > 0).select(x, 0.0)
    inside = floored.at_most(limit)
    if dtype.itemsize < 4:  # a clamp that changes nothing lets the narrowing be a saturating pack
        return inside.cast(i32).at_least(low).at_most(high).cast(dtype)
    converted = inside.cast(dtype)
    return converted if limit == high else (x > limit).select(high, converted)


def rescale(x: Value, multiplier: Value, shift: Value, *, double_rounding: bool) -> Value:
    """The int64 quotient of `ops.Rescale`, with both roundings merged into one addend."""
    shift = shift.cast(i64) & 63
    total = x.cast(i64) * multiplier.cast(i64) + ((1 << shift) >> 1)
    if double_rounding:
        total = total + (shift > 31).select((x < 0).select(-(2**30), 2**30), 0)
    return total >> shift
