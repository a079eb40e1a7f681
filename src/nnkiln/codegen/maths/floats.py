"""The two formats of floats, polynomials, and arithmetic that keeps its rounding error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nnkiln.codegen.values import Value
from nnkiln.ir.types import DType, f32, f64, i32, i64


class Format(NamedTuple):
    """`digits` are the stored bits of the significand, and `integer` is as wide as the float."""

    integer: DType
    digits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this leaves a number's nearest integer in the low bits."""
        return 1.5 * 2.0**self.digits

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


_FORMATS = {f32: Format(i32, 23, 127), f64: Format(i64, 52, 1023)}


def format_of(x: Value) -> Format:
    return _FORMATS[x.dtype]


def bits_of(x: Value) -> Value:
    return x.bitcast(format_of(x).integer)


def power_of_two(biased: Value) -> Value:
    """The float whose exponent field is the low bits of `biased`."""
    dtype = f32 if biased.dtype == i32 else f64
    return (biased << _FORMATS[dtype].digits).bitcast(dtype)


def polynomial(x: Value, single: Sequence[float], double: Sequence[float] = ()) -> Value:
    """The coefficients are for float32 and for float64, lowest degree first."""
    *rest, last = single if x.dtype == f32 else double
    total = x.like(last)
    for coefficient in reversed(rest):
        total = total.multiply_add(x, coefficient).abreast()
    return total


def fuses(x: Value) -> bool:
    """A CPU that fuses float32 may have no float64 instructions at all."""
    return x.dtype == f32 and x.code.isa.has_fma


def halves(x: Value) -> tuple[Value, Value]:
    """The upper half of the significand, and the rest."""
    upper = (bits_of(x) & -(2 << format_of(x).digits // 2)).bitcast(x.dtype)
    return upper, x - upper


def product_error(a: Value, b: Value) -> Value:
    """What rounding takes from a · b."""
    if fuses(a):
        return a.builtin("fma", b, -(a * b))
    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


def sum_error(larger: Value, smaller: Value) -> Value:
    """What rounding takes from the sum. The `larger` may also be zero."""
    return smaller - (larger + smaller - larger)
