"""Exponentials, logarithms, powers, and the curves that are made of them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnkiln.codegen.maths.floats import (
    bits_of,
    format_of,
    polynomial,
    power_of_two,
    product_error,
    sum_error,
)
from nnkiln.codegen.maths.rounding import round_even
from nnkiln.codegen.values import Value
from nnkiln.ir.types import f32, f64

# ln 2 in two parts; the first has few enough bits that its products with an exponent are exact.
_LN2 = {
    f32: (0.693359375, math.log(2) - 0.693359375),
    f64: (0.6931471803691238, 1.9082149292705877e-10),
}
# Beyond these, exp is zero or infinite.
_EXP_RANGE = {f32: (-104.0, 89.0), f64: (-746.0, 710.0)}

_EXP = (1.0, 1.0, 0.5, 0.16666578, 0.041666854, 0.0083631445, 0.0013901286)
_EXP_SERIES = [1 / math.factorial(n) for n in range(15)]
# (log((1 + s) / (1 − s)) − 2s) / s³, in s².
_LOG_SERIES = [2 / n for n in range(3, 27, 2)]
_ERF_SERIES = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(19)]
_LOG = (
    -0.49999997, 0.33333325, -0.2500078, 0.20001632, -0.16627064,
    0.14196238, -0.13114458, 0.12776767, -0.077759966,
)  # fmt: skip
_TANH = (
    (1.0, 0.13381027, 0.0034955894, 2.0609097e-05, 1.3354677e-08),
    (1.0, 0.46714342, 0.025876986, 0.00032856365, 7.776566e-07),
)
_ERF = (
    (1.1283791, 0.1905676, 0.05276643, 0.0037715829, 0.00028484917, 2.0465964e-06),
    (1.0, 0.50221884, 0.114172444, 0.014981248, 0.0011636736, 3.8053942e-05),
)


def _split_exponent(x: Value, bias: int) -> tuple[Value, Value, Value]:
    """n + bias, in the low bits of an integer; n; and r, for x = n·ln 2 + r."""
    rounder, (high, low) = format_of(x).rounder + bias, _LN2[x.dtype]
    shifted = x.multiply_add(1 / math.log(2), rounder).abreast()
    n = shifted - rounder
    return bits_of(shifted), n, n.multiply_add(-low, n.multiply_add(-high, x).abreast())


def _in_range(x: Value, floor: float = -math.inf) -> Value:
    least, most = _EXP_RANGE[x.dtype]
    return x.at_least(max(least, floor)).at_most(most)


def _scaled(x: Value, doubly_biased: Value) -> Value:
    """2ⁿ may itself overflow or be denormal, so it is applied in two halves."""
    half = doubly_biased >> 1
    return x * power_of_two(half) * power_of_two(doubly_biased - half)


def exp(x: Value) -> Value:
    """2ⁿ · exp(r). Within 2 units."""
    doubly_biased, _, r = _split_exponent(_in_range(x), 2 * format_of(x).bias)
    return _scaled(polynomial(r, _EXP, _EXP_SERIES), doubly_biased)


def decay(x: Value) -> Value:
    """`exp` for a float32 that is not positive. 2ⁿ is kept normal at the polynomial's expense."""
    biased, _, r = _split_exponent(x.at_least(-104.0), format_of(x).bias + 64)
    return polynomial(r, [c * 2.0**-64 for c in _EXP]) * power_of_two(biased)


def expm1(x: Value) -> Value:
    """2ⁿ · (exp(r) − 1) + (2ⁿ − 1), halved on the way so as not to overflow. Within 2 units."""
    biased, _, r = _split_exponent(_in_range(x, -40.0), format_of(x).bias - 1)
    rest = (r * r).multiply_add(polynomial(r, _EXP_SERIES[2:8], _EXP_SERIES[2:]), r)
    half = power_of_two(biased)
    return (abs(x) < 2.0**-60).select(x, half.multiply_add(rest, half - 0.5) * 2.0)


def _split_logarithm(x: Value) -> tuple[Value, Value]:
    """n and f, for x = 2ⁿ · (1 + f) with 1 + f in [√½, √2)."""
    form = format_of(x)
    denormal = x < form.least_normal
    bits = bits_of(denormal.select(x * 2.0 ** (form.digits + 1), x))
    exponent = (bits - bits_of(x.like(math.sqrt(0.5)))) >> form.digits
    f = (bits - (exponent << form.digits)).bitcast(x.dtype) - 1.0
    return denormal.select(exponent - (form.digits + 1), exponent).cast(x.dtype), f


def _long_logarithm(x: Value) -> tuple[Value, Value]:
    """For a positive, finite x: the rounded logarithm, and most of what rounding took."""
    (n, f), (high, low) = _split_logarithm(x), _LN2[x.dtype]
    below = f + 2.0
    inverse = 1.0 / below
    s = f * inverse
    s_error = (f - s * below - product_error(s, below) - s * sum_error(f.like(2), f)) * inverse
    square = s * s
    tail = s * square * polynomial(square, _LOG_SERIES[:5], _LOG_SERIES)
    tail = tail + (s_error * 2.0).multiply_add(square + 1.0, n * low)
    head = n * high + s * 2.0
    tail = tail + sum_error(n * high, s * 2.0)
    return head + tail, sum_error(head, tail)


def _or_limit(x: Value, logarithm: Value) -> Value:
    outside = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(logarithm, outside)


def _logarithm(x: Value) -> Value:
    if x.dtype == f64:
        return _long_logarithm(x)[0]
    (n, f), (high, low) = _split_logarithm(x), _LN2[f32]
    return n.multiply_add(high, f + (f * f).multiply_add(polynomial(f, _LOG), n * low))


def log(x: Value) -> Value:
    """Within 2 units."""
    return _or_limit(x, _logarithm(x))


def log1p(x: Value) -> Value:
    """Corrected for what rounding takes from 1 + x. Within 2 units."""
    u = x + 1.0
    return x.equals(0).select(x, _or_limit(u, _logarithm(u) + (x - (u - 1.0)) / u))


def power(x: Value, y: Value) -> Value:
    """exp(y · log |x|), in pairs of floats so that a result that fits is exact.

    Within 2 units, or 8 for float64. Zeros, infinities and NaN give what they do in C.
    """
    size, (ln2_high, ln2_low) = abs(x), _LN2[x.dtype]
    high, low = _long_logarithm(size)
    high = _or_limit(size, high)
    exponent = _in_range(y * high)
    error = exponent.equals(y * high).select(y.multiply_add(low, product_error(y, high)), 0.0)
    doubly_biased, n, _ = _split_exponent(exponent, 2 * format_of(x).bias)
    coarse, fine = n.multiply_add(-ln2_high, exponent), n.multiply_add(-ln2_low, error)
    r = coarse + fine
    rest = (r * r).multiply_add(polynomial(r, _EXP_SERIES[2:9], _EXP_SERIES[2:]), fine)
    result = _scaled(coarse + 1.0 + (sum_error(r.like(1), coarse) + rest), doubly_biased)

    is_whole = round_even(y).equals(y)
    is_odd = is_whole & round_even(y * 0.5).differs(y * 0.5)
    result = (y.equals(0) | size.equals(1) & y.equals(y) | x.equals(1)).select(1.0, result)
    result = is_odd.select(result.builtin("copysign", x), result)
    return ((x < 0) & (size < math.inf) & ~is_whole).select(math.nan, result)


def _saturating(x: Value, limit: float, fit: tuple[Sequence[float], Sequence[float]]) -> Value:
    """x·P(x²)/Q(x²), for an odd function that rounds to ±1 from `limit` on."""
    square = x * x
    ratio = x * polynomial(square, fit[0]) / polynomial(square, fit[1])
    return (abs(x) >= limit).select(x, ratio).at_least(-1.0).at_most(1.0)


def tanh(x: Value) -> Value:
    """Within 4 units."""
    if x.dtype == f32:
        return _saturating(x, 9.0, _TANH)
    less_one = expm1(abs(x).at_most(20.0) * 2.0)
    return (less_one / (less_one + 2.0)).builtin("copysign", x)


def erf(x: Value) -> Value:
    """From 1 on, float64 takes the trapezium rule for erfc's integral. Within 4 units."""
    if x.dtype == f32:
        return _saturating(x, 3.92, _ERF)
    size = abs(x).at_most(6.0)
    square = size * size
    near = size * (2 / math.sqrt(math.pi)) * polynomial(square, (), _ERF_SERIES)
    total = 1.0 / square
    for node in (k * k / 4 for k in range(1, 14)):
        total += 2 * math.exp(-node) / (square + node)
    far = size * exp(-square) * total / (2 * math.pi) - 2.0 / expm1(size * (4 * math.pi))
    return (size < 1).select(near, 1.0 - far).builtin("copysign", x)


def sigmoid(x: Value) -> Value:
    """Within 3 units. Where exp(−x) is near to overflowing, 2ⁿ is infinite and the result 0."""
    biased, _, r = _split_exponent(_in_range(-x, -80.0), format_of(x).bias)
    return 1.0 / polynomial(r, _EXP, _EXP_SERIES).multiply_add(power_of_two(biased), 1.0)
