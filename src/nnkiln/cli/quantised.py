"""Between real values and the integers that a quantised input or output stores."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln import Quantization
from nnkiln.runtime.arguments import Array


def describe(quantization: Quantization) -> str:
    if isinstance(quantization.scale, tuple):
        return f"{len(quantization.scale)} scales along axis {quantization.axis}"
    return f"scale {quantization.scale:.6g}, zero point {quantization.zero_point}"


def quantise(real: Array, quantization: Quantization, dtype: np.dtype[Any]) -> tuple[Array, int]:
    """The nearest stored values, ties to even, and how many of them had to be clipped."""
    scale, zero_point = _parameters(quantization, real.ndim)
    steps = np.rint(real / scale) + zero_point
    stored = np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(stored, dtype, order="C"), int(np.count_nonzero(stored != steps))


def real_values(stored: Array, quantization: Quantization | None) -> Array:
    if quantization is None or stored.dtype.kind not in "iu":
        return stored
    scale, zero_point = _parameters(quantization, stored.ndim)
    return np.asarray((stored - zero_point) * scale)


def _parameters(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    shape = [-1 if axis == quantization.axis else 1 for axis in range(rank)]
    scale = np.asarray(quantization.scale, np.float64)
    zero_point = np.asarray(quantization.zero_point, np.float64)
    return scale.reshape(shape), zero_point.reshape(shape)
