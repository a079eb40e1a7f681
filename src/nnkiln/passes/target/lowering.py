"""Rules that trade a general primitive for cheaper instructions with the same result."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln import dims
from nnkiln.ir import build, ops
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value
from nnkiln.ir.types import Array, DType, extremes, f32, i8, i16, i32, i64, u8
from nnkiln.passes.rewrite import Rules, take_over
from nnkiln.passes.target import curves
from nnkiln.passes.target.ranges import range_of

lower = Rules("lower", curves.rules)
_pack = Rules("pack")
_shorten = Rules("shorten")
lower_and_pack = Rules("lower and pack", lower, _pack)
lower_and_widen = Rules("lower and widen", lower_and_pack)
lower_in_few_bytes = Rules("lower in few bytes", _shorten, lower)

# With so few pixels, a product waits for its weights and not for arithmetic.
FEW_PIXELS = 4


@lower.rule(ops.Rescale)
def rescale_by_high_product(op: ops.Rescale, x: Value, *factors: Value) -> Value | None:
    """Stays in 32-bit lanes: (high32((x << p) · m) + rounding) >> (shift + p − 32).

    With p ≥ 2, both of gemmlowp's rounding terms are multiples of the 2^(32 − p) that the high
    product drops, so nothing is lost. It needs x's range to leave room for p.
    """
    if (constants := _for_each_channel(x, factors)) is None:
        return None
    (multiplier, shift), (low, high) = constants, range_of(x)
    least, greatest = (_rescaled(op, bound, multiplier, shift) for bound in (low, high))
    fixed = least == greatest  # channels whose result does not depend on x; their bias may be huge
    if np.all(fixed):
        return None
    multiplier = np.where(fixed, 0, multiplier)
    shift = np.where(fixed, np.broadcast_to(shift, fixed.shape)[~fixed].min(), shift).astype(i64)
    left = max(2, 33 - int(shift.min()))
    right = shift + left - 32
    reach = np.where(fixed, 0, np.maximum(-low, high)) * 2.0**left
    # The zero point and the fixed results ride in the rounding term, where they have room.
    result_base = np.where(fixed, least, op.zero_point).astype(i64)
    if np.any(reach >= 2**31) or np.any(right > 31):
        return None
    rides = np.all((np.abs(result_base) + 1) * 2.0**right <= 2**29)
    half = (1 << (right - 1)) + (result_base << right if rides else 0)
    nudge = np.where((shift > 31) & ~fixed & (op.rounding == "double"), 1 << (left - 2), 0)
    # Where every negative x ends at the lower clamp, its other direction of rounding cannot show.
    signed = np.any(low < 0) and op.low < op.zero_point
    addend = _compact(half + nudge)
    if_negative = _compact(half - nudge) if signed and np.any(nudge) else addend
    operands = (x, _compact(multiplier), _compact(right), addend, if_negative)
    result = current().elementwise(ops.HighRescale(left), *operands)
    return build.clamp(result if rides else result + _compact(result_base), op.low, op.high)


@_shorten.rule(ops.Rescale)
def rescale_with_two_constants(op: ops.Rescale, x: Value, *factors: Value) -> Value | None:
    """Five bytes for each channel, where `HighRescale` takes up to sixteen."""
    if (constants := _for_each_channel(x, factors)) is None:
        return None
    (multiplier, shift), (low, high) = constants, range_of(x)
    shift = shift.astype(i64)
    twice = op.rounding == "double" and bool(np.any(shift > 31))
    left = 1 if twice else max(33 - int(shift.min()), 0)
    right = shift + left - 33
    # Whatever the sum, a channel that is shifted so far gives the zero point.
    is_dead = np.maximum(-low, high) * multiplier < 2.0 ** (shift - 2)
    is_dead |= multiplier == 0
    if np.any(~is_dead & ((np.maximum(-low, high) * 2.0**left >= 2**31) | (right < 0))):
        return None
    signed = twice and bool(np.any(low < 0)) and op.low < op.zero_point
    if left > 30 or np.any(~is_dead & (right > 31)):
        return None
    multiplier, right = np.where(is_dead, 0, multiplier), np.where(is_dead, 1, right)
    operands = x, _compact(multiplier), _compact(right, u8)
    result = current().elementwise(ops.ShortRescale(left, twice, signed), *operands)
    return build.clamp(result + op.zero_point, op.low, op.high)


def _for_each_channel(x: Value, factors: Sequence[Value]) -> tuple[Array, Array] | None:
    """The multiplier and the shift, if they are constants that vary only along the last axis."""
    multiplier, shift = (factor.constant for factor in factors)
    if multiplier is None or shift is None or np.any(multiplier < 0) or not x.rank:
        return None
    if any(f.size != f.shape[-1] or f.size not in (1, x.shape[-1]) for f in (multiplier, shift)):
        return None
    return multiplier, shift


def _rescaled(op: ops.Rescale, x: Array, multiplier: Array, shift: Array) -> Array:
    return np.asarray(op.reference(x.astype(i64), multiplier, shift))


def _compact(constant: Array, dtype: DType = i32) -> Value:
    """One number if all are equal, which kernels keep in their code."""
    uniform = np.all(constant == constant.flat[0])
    return build.constant(constant.flat[0] if uniform else constant, dtype)


@lower.rule(ops.HighRescale)
def shift_the_weights(op: ops.HighRescale, x: Value, *constants: Value) -> Value | None:
    """Weights that are widened to int16 anyway have room for the left shift."""
    found = x.produced_by(ops.Product)
    if found is None or not op.left:
        return None
    product, (source, weights, bias) = found
    if source.dtype != i16 or weights.constant is None or weights.dtype != i16:
        return None
    if int(np.abs(weights.constant).max(initial=0)) << op.left >= 2**15 or not take_over(x):
        return None
    shifted = current().add(product, source, weights << op.left, bias << op.left)
    return current().add(ops.HighRescale(0), shifted, *constants)


@_pack.rule(ops.Cast)
def clamp_after_packing(op: ops.Cast, x: Value) -> Value | None:
    """A saturating pack to int16 is one instruction, and halves the lanes left to clamp."""
    found = x.produced_by(ops.Clamp)
    if found is None or x.dtype != i32 or op.dtype.itemsize > 2 or op.dtype.kind not in "iu":
        return None
    clamp, (source,) = found
    least, greatest = extremes(i16)
    if not least < clamp.low <= clamp.high < greatest or not take_over(x):
        return None
    packed = current().add(ops.Saturate(), source)
    return build.cast(build.clamp(packed, clamp.low, clamp.high), op.dtype)


@lower.rule(ops.Cast)
def skip_narrow_step(op: ops.Cast, x: Value) -> Value | None:
    """A cast through a type that holds every value is a direct cast."""
    found = x.produced_by(ops.Cast)
    if found is None or x.dtype.kind not in "iu":
        return None
    if found[1][0].dtype == f32 and x.dtype.itemsize == 1 and op.dtype == i16 and take_over(x):
        return build.clamp(build.cast(found[1][0], i16), *extremes(x.dtype))
    if found[1][0].dtype.kind not in "iu":
        return None
    (low, high), (least, greatest) = range_of(found[1][0]), extremes(x.dtype)
    # A stored tensor that is wider than before would cost more than the cast.
    if np.any(low < least) or np.any(high > greatest) or op.dtype.itemsize > 2 or not take_over(x):
        return None
    return build.cast(found[1][0], op.dtype)


@lower.rule(ops.Scatter)
def check_while_scattering(op: ops.Scatter, data: Value, at: Value, updates: Value) -> Value | None:
    """The kernel compares each index with the bounds in any case."""
    found = at.produced_by(ops.CheckIndex)
    if found is None or found[0].extent != data.shape[0]:
        return None
    if data.type.size == 0 or not take_over(at):  # an empty result has no kernel
        return None
    checking = ops.Scatter(op.combine, "wrapping" if found[0].wrap else "plain")
    return current().add(checking, data, found[1][0], updates)


@lower_and_widen.rule(ops.Product)
def widen_weights(op: ops.Product, x: Value, weights: Value, bias: Value) -> Value | None:
    """Twice the bytes, but no widening in the inner loop: right where each weight is reused."""
    if x.dtype != i16 or weights.dtype != i8 or weights.constant is None:
        return None
    pixels = dims.product(op.infer(x.type, weights.type, bias.type).shape[:-1])
    if dims.estimate(pixels) <= FEW_PIXELS and len(dims.dims_in([pixels])) < 2:
        return None
    return current().add(op, x, build.cast(weights, i16), bias)
