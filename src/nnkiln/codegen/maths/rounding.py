"""Rounding to whole numbers, and the remainder. All are exact."""

from __future__ import annotations

import math

from nnkiln.codegen.body import Body
from nnkiln.codegen.maths.floats import bits_of, format_of, halves
from nnkiln.codegen.values import Value, Variable


def round_even(x: Value) -> Value:
    if x.code.isa.has_rounding:
        return x.builtin("roundeven")
    whole_from = 2.0 ** format_of(x).digits
    rounded = (abs(x) + whole_from - whole_from).builtin("copysign", x)
    return (abs(x) < whole_from).select(rounded, x)


def floor(x: Value) -> Value:
    if x.code.isa.has_rounding:
        return x.builtin("floor")
    nearest = round_even(x)
    return (nearest > x).select(nearest - 1.0, nearest)


def round_away(x: Value) -> Value:
    below = floor(abs(x))
    return (abs(x) - below >= 0.5).select(below + 1.0, below).builtin("copysign", x)


def _binade(x: Value) -> Value:
    """The greatest power of two that is not above a positive `x`, which may be denormal."""
    form = format_of(x)
    is_denormal = x < form.least_normal
    lifted = is_denormal.select(x * 2.0**form.digits, x)
    power = (bits_of(lifted) & -(1 << form.digits)).bitcast(x.dtype)
    return is_denormal.select(power * 2.0**-form.digits, power)


def remainder(a: Value, b: Value) -> Value:
    """With the sign of `a`. It is long division, by digits so short that no product rounds."""
    is_defined = (abs(a) < math.inf) & (abs(b) > 0)
    divides = is_defined & (abs(a) >= abs(b))
    divisor, rest = divides.select(abs(b), 1.0), Variable(divides.select(abs(a), 0.0))
    form = format_of(a)
    lifted = (divisor < form.least_normal).select(divisor * 2.0**form.digits, divisor)
    significand = (bits_of(lifted) & (1 << form.digits) - 1 | bits_of(a.like(1))).bitcast(a.dtype)
    with Body(a.code).forever() as leave_if:
        left = rest.value
        goes_on = left >= divisor
        step = (significand * 2.0 ** (2 - form.digits // 2) * _binade(left)).at_least(divisor)
        digit, (high, low) = floor(left / step).at_least(1.0), halves(step)
        less = left - digit * high - digit * low
        rest.value = goes_on.select((less < 0).select(less + step, less), left)
        leave_if(~(rest.value >= divisor).any())
    return divides.select(rest.value.builtin("copysign", a), is_defined.select(a, math.nan))
