"""Conversions and fixed-point arithmetic for quantised models."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkiln.errors import InvalidInput

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

__all__ = [
    "dequantize",
    "from_float16",
    "inverse_sqrt_multiplier",
    "quantize",
    "quantize_multiplier",
    "quantize_multiplier_greater_than_one",
    "quantize_multiplier_smaller_than_one",
    "to_float16",
]

_STORED_TYPES = ("int8", "uint8", "int16", "uint16")
_QUIET_NAN_BIT = 0x200


def quantize(
    values: ArrayLike,
    dtype: DTypeLike,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    *,
    full_range: bool = False,
) -> NDArray[Any]:
    """round(values / scale) + zero_point, clamped, as int8, uint8, int16 or uint16.

    The division is in float32, and ties go to even. NaN gives the lower bound. A signed type stops
    at −127 or −32767 unless `full_range` is set, which is what ONNX and TFLite do. `scale` and
    `zero_point` broadcast, so that each channel may have its own.
    """
    stored = _stored_type(dtype)
    scales, zeros = _parameters(scale, zero_point, stored)
    limits = np.iinfo(stored)
    lowest = limits.min if full_range or stored.kind == "u" else -limits.max
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.rint(np.asarray(values, np.float32) / scales) + zeros.astype(np.float32)
    return np.asarray(np.fmin(np.fmax(steps, lowest), limits.max), stored)


def dequantize(
    values: ArrayLike, scale: ArrayLike, zero_point: ArrayLike = 0
) -> NDArray[np.float32]:
    """(values − zero_point) · scale in float32, rounded once, from 8-bit or 16-bit integers."""
    array = np.asarray(values)
    scales, zeros = _parameters(scale, zero_point, _stored_type(array.dtype))
    with np.errstate(over="ignore"):
        return np.asarray((array.astype(np.int32) - zeros).astype(np.float32) * scales)


def to_float16(values: ArrayLike) -> NDArray[np.float16]:
    """Ties go to even, subnormals are kept, overflow gives an infinity, and a NaN is made quiet."""
    with np.errstate(over="ignore", invalid="ignore"):
        halves = np.asarray(values).astype(np.float16)
        halves.view(np.uint16)[np.isnan(halves)] |= _QUIET_NAN_BIT
    return halves


def from_float16(values: ArrayLike) -> NDArray[np.float32]:
    """The exact values of a float16 array, or of a uint16 array of their bits."""
    array = np.asarray(values)
    if array.dtype not in (np.float16, np.uint16):
        raise InvalidInput(f"from_float16 takes float16 or its bits as uint16, not {array.dtype}")
    with np.errstate(invalid="ignore"):
        return array.view(np.float16).astype(np.float32)


def _stored_type(dtype: DTypeLike) -> np.dtype[Any]:
    stored = np.dtype(dtype)
    if stored.name not in _STORED_TYPES:
        raise InvalidInput(f"a quantised type is one of {list(_STORED_TYPES)}, not {stored}")
    return stored


def _parameters(
    scale: ArrayLike, zero_point: ArrayLike, stored: np.dtype[Any]
) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    with np.errstate(over="ignore"):
        scales, zeros = np.asarray(scale, np.float32), np.asarray(zero_point)
    if not np.all(np.isfinite(scales) & (scales != 0)):
        raise InvalidInput(f"scale must be finite and not zero as a float32, but is {scale!r}")
    limits = np.iinfo(stored)
    if zeros.dtype.kind not in "iu" or not np.all((limits.min <= zeros) & (zeros <= limits.max)):
        raise InvalidInput(f"zero_point must be an integer that {stored} holds, not {zero_point!r}")
    return scales, zeros.astype(np.int32)


def quantize_multiplier(value: float) -> tuple[int, int]:
    """`(multiplier, shift)` with `value ≈ multiplier · 2^(shift − 31)`.

    The multiplier's magnitude lies in [2³⁰, 2³¹), rounded with ties away from zero.
    Zero, and anything below 2⁻³², gives `(0, 0)`.
    """
    if not math.isfinite(value):
        raise ValueError(f"a multiplier must be finite, not {value}")
    fraction, shift = math.frexp(value)
    multiplier = int(math.copysign(math.floor(abs(fraction) * 2**31 + 0.5), fraction))
    if multiplier == 2**31:
        multiplier //= 2
        shift += 1
    return (0, 0) if shift < -31 else (multiplier, shift)


def quantize_multiplier_smaller_than_one(value: float) -> tuple[int, int]:
    """`quantize_multiplier` for a value in (0, 1) that does not round to 1. The shift is ≤ 0."""
    if not 0 < value < 1 or quantize_multiplier(value)[1] > 0:
        raise ValueError(f"the multiplier must lie between 0 and 1 once rounded, but is {value}")
    return quantize_multiplier(value)


def quantize_multiplier_greater_than_one(value: float) -> tuple[int, int]:
    """`quantize_multiplier` for a value above 1. The shift is positive."""
    if not value > 1:
        raise ValueError(f"the multiplier must be greater than 1, but is {value}")
    return quantize_multiplier(value)


def inverse_sqrt_multiplier(value: int, reverse_shift: int = 1) -> tuple[int, int]:
    """`(multiplier, reverse_shift · shift)` with `1 / √value ≈ multiplier · 2^(−31 − shift)`.

    `value` is an int32 that is not negative, and 0 counts as 1. With `reverse_shift=-1`, the pair
    reads as that of `quantize_multiplier`. This is gemmlowp's five steps of Newton's method in
    fixed point, bit for bit, and not the nearest multiplier.
    """
    value = operator.index(value)
    if not 0 <= value < 2**31:
        raise ValueError(f"the value must be from 0 to 2³¹ − 1, but is {value}")
    if reverse_shift not in (1, -1):
        raise ValueError(f"reverse_shift must be 1 or -1, not {reverse_shift}")
    if value <= 1:
        return 2**31 - 1, 0

    def product(a: int, b: int) -> int:
        return (a * b + 2**30) >> 31

    def saturated(x: int) -> int:
        return min(max(x, -(2**31)), 2**31 - 1)

    pairs = (29 - value.bit_length()) // 2  # an even shift brings the value into [2²⁷, 2²⁹)
    normal = value << 2 * pairs if pairs >= 0 else value >> 2
    half = ((normal >> 1) + 1) >> 1
    estimate = 2**28
    for _ in range(5):
        cube = saturated(product(product(estimate, estimate), estimate) << 6)
        estimate = saturated((product(estimate, 3 * 2**27) - product(cube, half)) << 3)
    multiplier, shift = product(estimate, round(2**30.5)), 11 - pairs
    return multiplier << max(-shift, 0), reverse_shift * max(shift, 0)
