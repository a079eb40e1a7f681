"""The sine, the cosine and the arctangent."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

import numpy as np

from nnkiln.codegen.body import Body
from nnkiln.codegen.maths.floats import bits_of, format_of, fuses, polynomial
from nnkiln.codegen.values import Pointer, Value, Variable
from nnkiln.ir.types import f32, u32, u64

# In x², after the first term.
_SIN = (
    (-0.16666666, 0.0083332285, -0.0001982101, 2.6294526e-06),
    [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 11)],
)
_ATAN = (
    (-0.3333333, 0.19999543, -0.14264047, 0.10744664, -0.064547464),
    [(-1) ** n / (2 * n + 1) for n in range(1, 21)],
)
_LIMB = 32
# The table of 1/π starts with this many bits before the point.
_WHOLE_BITS = 64


@functools.cache
def _pi() -> Fraction:
    """By Machin's formula, to more bits than the largest float64 needs."""
    one = 1 << 1400

    def arctangent(inverse: int) -> int:
        return sum((-1) ** k * (one // inverse ** (2 * k + 1) // (2 * k + 1)) for k in range(310))

    return Fraction(16 * arctangent(5) - 4 * arctangent(239), one)


def _parts_of_pi(*widths: int) -> list[float]:
    """Numbers with so many significant bits each, whose sum is π."""
    rest, parts = _pi(), []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(rest)[1] - width)
        parts.append(round(rest / unit) * unit)
        rest -= parts[-1]
    return [float(part) for part in parts]


def _odd(x: Value, series: tuple[tuple[float, ...], list[float]]) -> Value:
    square = x * x
    return (x * square).multiply_add(polynomial(square, *series), x)


def sin(x: Value) -> Value:
    """Within 3 units."""
    return x.equals(0).select(x, _odd(_folded(x, is_cosine=False), _SIN))


def cos(x: Value) -> Value:
    """Within 3 units."""
    return _odd(_folded(x, is_cosine=True), _SIN)


def _folded(x: Value, *, is_cosine: bool) -> Value:
    """The angle within ±π/2 whose sine is the result. Each step of subtracting n·π is exact."""
    form = format_of(x)
    turns = x.multiply_add(1 / math.pi, 0.5) if is_cosine else x * (1 / math.pi)
    shifted = (turns + form.rounder).abreast()
    n = shifted - form.rounder - 0.5 if is_cosine else shifted - form.rounder
    angle, half = x, (form.digits + 1) // 2
    if fuses(x):
        limit = 2.0**17
        for part in _parts_of_pi(24, 24, 24):
            angle = n.builtin("fma", -part, angle).abreast()
    else:
        limit = 2.0**half
        for part in _parts_of_pi(half, half, half, form.digits + 1):
            angle = (angle - n * part).abreast()
    sign = bits_of(shifted) << (8 * x.dtype.itemsize - 1)
    result, f = Variable((bits_of(angle) ^ sign).bitcast(x.dtype)), Body(x.code)
    is_large = abs(x) >= limit
    with f.when(is_large.any()):
        if x.lanes == 1:
            result.value = _fold_exactly(f, x, is_cosine)
        else:  # one loop keeps this rare code short
            lanes = f.local(x.lanes, x.dtype)
            lanes.store(x)
            with f.loop(x.lanes) as lane, f.when(abs(lanes[lane]) >= limit):
                lanes[lane] = _fold_exactly(f, lanes[lane], is_cosine)
            result.value = is_large.select(lanes.load(x.lanes), result.value)
    return result.value


def _fold_exactly(f: Body, x: Value, is_cosine: bool) -> Value:
    """Payne and Hanek's way: x/π modulo 2, in fixed point, from the bits of 1/π that matter."""
    form, count, mask = format_of(x), 3 if x.dtype == f32 else 6, 2**_LIMB - 1
    bits = bits_of(abs(x)).cast(u64)
    significand = bits & (1 << form.digits) - 1 | 1 << form.digits
    first_bit = (bits >> form.digits) + (_WHOLE_BITS - 1 - form.bias - form.digits)
    words = _bits_of_inverse_pi(f, form.bias // _LIMB + count + 2) + (first_bit >> 5).cast(f.word)
    pairs = (words[i].cast(u64) << _LIMB | words[i + 1].cast(u64) for i in reversed(range(count)))
    window = [(pair << (first_bit & 31)) >> _LIMB for pair in pairs]  # the least limb first
    limbs = [bits.like(0)] * (count - 1) + [bits.like(is_cosine << _LIMB - 2)]
    for offset in range(1 + form.digits // _LIMB):
        factor, carry = significand >> _LIMB * offset & mask, bits.like(0)
        for place in range(offset, count):
            total = factor * window[place - offset] + limbs[place] + carry
            limbs[place], carry = total & mask, total >> _LIMB
    # The top bit counts half turns. From the next on, the angle is measured back from π.
    is_past_half = (limbs[-1] >> _LIMB - 2 & 1).differs(0)
    limbs_up = [is_past_half.select(limb ^ mask, limb) for limb in limbs]
    limbs_up[-1] &= mask >> 2
    fraction = x.like(0)
    for limb in limbs_up:
        fraction = fraction * 2.0**-_LIMB + limb.cast(u32).cast(x.dtype)
    angle = fraction * (math.pi * 2.0 ** (1 - _LIMB))
    is_negative = (limbs[-1] >> _LIMB - 1).differs(0)
    angle = (is_negative if is_cosine else is_negative ^ (x < 0)).select(-angle, angle)
    return (abs(x) < math.inf).select(angle, math.nan)


def _bits_of_inverse_pi(f: Body, count: int) -> Pointer:
    number = math.floor(2 ** (_LIMB * count - _WHOLE_BITS) / _pi())
    return f.table(np.frombuffer(number.to_bytes(4 * count, "big"), ">u4").astype(u32))


def atan(x: Value) -> Value:
    """Measured from the nearest multiple of π/4. Within 2 units."""
    size = abs(x)
    is_low, is_high = size < math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)
    above = is_low.select(size, is_high.select(size.like(-1), size - 1.0))
    below = is_low.select(1.0, is_high.select(size, size + 1.0))
    start = is_low.select(0.0, is_high.select(size.like(math.pi / 2), math.pi / 4))
    return (start + _odd(above / below, _ATAN)).builtin("copysign", x)
