"""gemmlowp's fixed-point functions, bit for bit, as elementwise int32 arithmetic.

A number in Qn has n integer bits and 31 − n fractional ones.
"""

from __future__ import annotations

import math

from nnkiln.ir import build, ops
from nnkiln.ir.graph import Operand, Value
from nnkiln.ir.types import i32, i64

ONE = 2**31 - 1  # the nearest that Q0 comes to it


def fixed(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (31 - integer_bits))


def multiply(x: Value, factor: Operand) -> Value:
    """Qa · Qb in Q(a + b), with ties upward. `factor` is not negative."""
    return build.rescale(x, factor, 31, ops.Rescale("single"))


def multiply_signed(a: Value, b: Value) -> Value:
    """Like `multiply`, for any operands except two of −2³¹."""
    return build.cast((build.cast(a, i64) * build.cast(b, i64) + 2**30) >> 31, i32)


def shift_right(x: Value, count: int) -> Value:
    """x / 2^count, with ties away from zero."""
    if count == 0:
        return x
    mask = 2**count - 1
    return (x >> count) + build.cast((x & mask) > (mask >> 1) - (x >> 31), i32)


def shift_left(x: Value, count: int) -> Value:
    """x · 2^count, saturating."""
    return build.rescale(x, 2 ** (count + 1), 1, ops.Rescale("single"))


def exp_of_negative(x: Value, integer_bits: int) -> Value:
    """exp(x) in Q0, for x ≤ 0.

    A Taylor series covers [−1/4, 0); each higher bit of x multiplies in a constant.
    """
    quarter = fixed(0.25, integer_bits)
    rest = (x & (quarter - 1)) - quarter
    result = _exp_of_last_quarter(rest << integer_bits)
    quarters = rest - x
    for power in range(-2, min(integer_bits, 5)):
        clear = build.apply("equal", quarters & fixed(2.0**power, integer_bits), 0)
        result = build.where(clear, result, multiply(result, fixed(math.exp(-(2.0**power)))))
    if integer_bits > 5:
        result = build.where(x < fixed(-32, integer_bits), 0, result)
    return build.where(build.apply("equal", x, 0), ONE, result)


def _exp_of_last_quarter(a: Value) -> Value:
    x = a + fixed(1 / 8)
    square = multiply_signed(x, x)
    cube = multiply(x, square)
    higher = multiply(shift_right(multiply(square, square), 2) + cube, fixed(1 / 3))
    centre = fixed(math.exp(-1 / 8))
    return centre + multiply(x + shift_right(higher + square, 1), centre)


def two_over_one_plus(x: Value) -> Value:
    """2 / (1 + x) in Q2, for x in Q0 and not negative, by three steps of Newton's method."""
    half = (x >> 1) + fixed(0.5)
    estimate = fixed(48 / 17, 2) + multiply(build.constant(fixed(-32 / 17, 2), i32), half)
    for _ in range(3):
        error = fixed(1, 2) - multiply(estimate, half)
        estimate = estimate + (multiply(error, estimate) << 2)
    return estimate


def one_over_one_plus(x: Value) -> Value:
    """1 / (1 + x) in Q0, for x in Q0 and not negative."""
    return shift_left(two_over_one_plus(x), 1)


def reciprocal(x: Value, integer_bits: int) -> tuple[Value, Value]:
    """`(fraction, exponent)` with 1 / x = fraction · 2^−exponent, for x > 0. Fraction is Q0."""
    zeros = build.apply("leading_zeros", x)
    return one_over_one_plus((x << zeros) & ONE), integer_bits - zeros
