"""gemmlowp's fixed-point functions, bit for bit, as elementwise int32 arithmetic.

A number in Qn has a sign, n integer bits, and a fraction in the rest of its word.
"""

from __future__ import annotations

import math

from nnkiln.ir import build, ops
from nnkiln.ir.graph import Operand, Value
from nnkiln.ir.types import i32, i64
from nnkiln.records import record


def shift_right(x: Value, count: int) -> Value:
    """x / 2^count, with ties away from zero."""
    if count == 0:
        return x
    mask = 2**count - 1
    return (x >> count) + build.cast((x & mask) > (mask >> 1) - (x >> 31), i32)


def scale(x: Value, multiplier: Operand, shift: Value, op: ops.Rescale) -> Value:
    """`build.rescale` for a shift that takes the run to know, and may leave nothing."""
    kept = build.where(shift > 62, 0, build.constant(multiplier, i32))
    return build.rescale(x, kept, build.clamp(shift, 1, 62), op)


@record
class Word:
    """Arithmetic on words of 16 or 32 `bits`, which are held in int32."""

    bits: int

    @property
    def one(self) -> int:
        """The nearest that Q0 comes to it."""
        return (1 << (self.bits - 1)) - 1

    def constant(self, real: float, integer_bits: int = 0) -> int:
        return round(math.ldexp(real, self.bits - 1 - integer_bits))

    def multiply(self, x: Value, factor: Operand) -> Value:
        """Qa · Qb in Q(a + b), with ties upward. `factor` is not negative."""
        return build.rescale(x, factor, self.bits - 1, ops.Rescale("single"))

    def square(self, x: Value) -> Value:
        magnitude = build.apply("abs", x)
        return self.multiply(magnitude, magnitude)

    def shift_left(self, x: Value, count: int) -> Value:
        """x · 2^count, saturating."""
        return build.rescale(x, 2 << count, 1, ops.Rescale("single", 0, ~self.one, self.one))

    def exp_of_negative(self, x: Value, integer_bits: int) -> Value:
        """exp(x) in Q0, for x ≤ 0.

        A Taylor series covers [−1/4, 0); each higher bit of x multiplies in a constant.
        """
        quarter = self.constant(0.25, integer_bits)
        rest = (x & (quarter - 1)) - quarter
        result = self._exp_of_last_quarter(rest << integer_bits)
        quarters = rest - x
        for power in range(-2, min(integer_bits, 5)):
            clear = build.apply("equal", quarters & self.constant(2.0**power, integer_bits), 0)
            factor = self.constant(math.exp(-(2.0**power)))
            result = build.where(clear, result, self.multiply(result, factor))
        if integer_bits > 5:
            result = build.where(x < self.constant(-32, integer_bits), 0, result)
        return build.where(build.apply("equal", x, 0), self.one, result)

    def _exp_of_last_quarter(self, a: Value) -> Value:
        x = a + self.constant(1 / 8)
        square = self.square(x)
        higher = shift_right(self.multiply(square, square), 2) + self.multiply(x, square)
        series = x + shift_right(self.multiply(higher, self.constant(1 / 3)) + square, 1)
        centre = self.constant(math.exp(-1 / 8))
        return build.clamp(centre + self.multiply(series, centre), None, self.one)

    def _two_over_one_plus(self, x: Value) -> Value:
        """In Q2, by three steps of Newton's method."""
        half = (x >> 1) + self.constant(0.5)
        slope = build.constant(self.constant(-32 / 17, 2), i32)
        estimate = self.constant(48 / 17, 2) + self.multiply(slope, half)
        for _ in range(3):
            error = self.constant(1, 2) - self.multiply(estimate, half)
            estimate = estimate + (self.multiply(error, estimate) << 2)
        return estimate

    def one_over_one_plus(self, x: Value) -> Value:
        """1 / (1 + x) in Q0, for x in Q0 and not negative."""
        return self.shift_left(self._two_over_one_plus(x), 1)

    def logistic(self, x: Value, integer_bits: int) -> Value:
        """In Q0."""
        upper = self.one_over_one_plus(self.exp_of_negative(-build.apply("abs", x), integer_bits))
        return build.where(x > 0, upper, build.where(x < 0, self.one - upper, self.constant(0.5)))

    def tanh(self, x: Value, integer_bits: int) -> Value:
        """In Q0: ±(2 / (1 + exp(−2|x|)) − 1)."""
        power = self.exp_of_negative(-build.apply("abs", x), integer_bits + 1)
        upper = self.shift_left(self._two_over_one_plus(power) - self.constant(1, 2), 2)
        return build.where(x > 0, upper, build.where(x < 0, -upper, 0))


WORD16 = Word(16)
WORD32 = Word(32)


def reciprocal(x: Value, integer_bits: int) -> tuple[Value, Value]:
    """`(fraction, exponent)` with 1 / x = fraction · 2^−exponent, for x > 0. Fraction is Q0."""
    zeros = build.apply("leading_zeros", x)
    return WORD32.one_over_one_plus((x << zeros) & WORD32.one), integer_bits - zeros


def inverse_sqrt(x: Value) -> tuple[Value, Value]:
    """`(fraction, exponent)` with 1 / √x = fraction · 2^−exponent, for an integer x.

    Fraction is Q0, and the exponent is not negative. Anything below 1 counts as 1.
    """
    word = WORD32
    # An even shift brings x into [2²⁷, 2²⁹).
    pairs = ((build.apply("leading_zeros", x) - 1) >> 1) - 1
    normal = build.where(pairs < 0, x >> 2, x << (pairs * 2))
    half = shift_right(normal >> 1, 1)
    estimate = build.constant(word.constant(1, 3), i32)
    for _ in range(5):
        cube = word.shift_left(word.multiply(word.multiply(estimate, estimate), estimate), 6)
        step = word.multiply(estimate, word.constant(1.5, 3)) - word.multiply(cube, half)
        estimate = word.shift_left(step, 3)
    exponent = 11 - pairs
    fraction = word.multiply(estimate, word.constant(0.5**0.5)) << build.clamp(-exponent, 0)
    return build.where(x > 1, fraction, word.one), build.clamp(exponent, 0)


def log(x: Value, integer_bits: int, result_bits: int) -> Value:
    """The natural logarithm of x ≥ 1, in Q`result_bits`.

    x is r · 2^(k ± 1/4) with r near 2^(−1/4), where a rational function gives the logarithm.
    """
    word, sum_bits, root = WORD32, result_bits + 1, 2**0.25
    sqrt_half, quarter = word.constant(0.5**0.5), word.constant(0.25, sum_bits)
    zeros = build.apply("leading_zeros", x)
    room = build.apply("leading_zeros", word.multiply(x, sqrt_half)) - 1
    r = build.apply(
        "min",
        word.shift_left(word.multiply(x << (zeros - 1), sqrt_half), 1),
        build.where(room < zeros, x << room, word.one),
    )
    power = build.apply(
        "max",
        ((integer_bits - zeros) << (31 - sum_bits)) + quarter,
        ((integer_bits - room) << (31 - sum_bits)) - quarter,
    )
    centre = word.constant(1 / root)
    p = build.cast((build.cast(r, i64) + (centre + 1)) >> 1, i32)
    q = (r - centre) << 1
    square = word.square(q)
    cubic = word.multiply(word.multiply(q, square), word.constant(11 / 240 * root))
    numerator = word.multiply(q, r) + cubic
    inner = word.constant(2 / root - root) + q + word.multiply(square, word.constant(root / 20))
    divisor = word.multiply(inner, p) + word.multiply(q, word.constant(root / 4))
    fraction = word.multiply(shift_right(numerator, sum_bits), word.one_over_one_plus(divisor))
    return word.shift_left(word.multiply(power, word.constant(math.log(2))) + fraction, 1)
