"""The scalar functions of `Map`: the types that each takes, and its NumPy meaning.

Integer arithmetic wraps, and never traps: a zero divisor gives zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkiln.ir.types import Array, DType, boolean, f64, i64, u64
from nnkiln.records import record

FLOATS = "f"
INTEGERS = "iu"
NUMBERS = "iuf"
BITS = "biu"
ANY = "biuf"


@record
class Function:
    """`kinds` are the NumPy kind letters of the one type that all operands share."""

    arity: int
    kinds: str
    reference: Callable[..., Any]
    result: DType | None = None


def _divide(a: Array, b: Array) -> Any:
    """Integers truncate toward zero, as in C."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _round_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _power(base: Array, exponent: Array) -> Any:
    """An integer to a negative power is the truncated quotient: zero unless the base is ±1."""
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    reciprocal = np.where(np.abs(base) == 1, np.power(base, exponent & 1), 0)
    return np.where(exponent < 0, reciprocal, np.power(base, np.maximum(exponent, 0)))


def _leading_zeros(x: Array) -> Any:
    bits = 8 * x.itemsize
    return np.vectorize(lambda v: bits - (int(v) % 2**bits).bit_length(), otypes=[i64])(x)


def _multiply_high(a: Array, b: Array) -> Any:
    wide = i64 if a.dtype.kind == "i" else u64
    return (a.astype(wide) * b.astype(wide)) >> (8 * a.itemsize)


def _real(function: Callable[[Array], Any]) -> Function:
    """A transcendental function, whose reference is rounded once from float64."""
    return Function(1, FLOATS, lambda x: function(x.astype(f64)))


FUNCTIONS: dict[str, Function] = {
    "add": Function(2, NUMBERS, np.add),
    "sub": Function(2, NUMBERS, np.subtract),
    "mul": Function(2, NUMBERS, np.multiply),
    "div": Function(2, NUMBERS, _divide),
    "floor_div": Function(2, INTEGERS, np.floor_divide),
    "mod": Function(2, NUMBERS, np.mod),  # takes the divisor's sign
    "rem": Function(2, NUMBERS, np.fmod),  # takes the dividend's sign
    "pow": Function(2, NUMBERS, _power),
    "min": Function(2, ANY, np.minimum),  # NaN wins
    "max": Function(2, ANY, np.maximum),
    "neg": Function(1, NUMBERS, np.negative),
    "abs": Function(1, NUMBERS, np.abs),
    "equal": Function(2, ANY, np.equal, boolean),
    "less": Function(2, NUMBERS, np.less, boolean),
    "less_equal": Function(2, NUMBERS, np.less_equal, boolean),
    "and": Function(2, BITS, np.bitwise_and),
    "or": Function(2, BITS, np.bitwise_or),
    "xor": Function(2, BITS, np.bitwise_xor),
    "not": Function(1, BITS, np.invert),
    # A negative count, or one of the type's width or more, shifts every bit out.
    "shift_left": Function(2, INTEGERS, np.left_shift),
    "shift_right": Function(2, INTEGERS, np.right_shift),
    "leading_zeros": Function(1, INTEGERS, _leading_zeros),
    "mul_high": Function(2, INTEGERS, _multiply_high),  # the product's upper half; up to 32 bits
    "floor": Function(1, FLOATS, np.floor),
    "ceil": Function(1, FLOATS, np.ceil),
    "round_even": Function(1, FLOATS, np.rint),
    "round_away": Function(1, FLOATS, _round_away),
    "sqrt": Function(1, FLOATS, np.sqrt),
    "exp": _real(np.exp),
    "log": _real(np.log),
    "tanh": _real(np.tanh),
    "sigmoid": _real(lambda x: 1 / (1 + np.exp(-x))),
    "erf": _real(np.vectorize(math.erf, otypes=[f64])),
    "sin": _real(np.sin),
    "cos": _real(np.cos),
    "atan": _real(np.arctan),
    "expm1": _real(np.expm1),
    "log1p": _real(np.log1p),
}
