"""Giving numbers the shape and type of an input, where that cannot change their meaning."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkiln import InvalidInput, Quantization, TensorInfo
from nnkiln.runtime.core.buffers import Array
from nnkiln.tools.data.files import File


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


def fit(file: File, content: Any, info: TensorInfo) -> Array:
    """`content` is an array, whose type is evidence, or Python's numbers, whose type is not."""
    array = np.asarray(content)
    if array.dtype.kind not in ("U" if info.dtype.kind == "U" else "biuf"):
        raise file.error(f"it holds {array.dtype} values, but {_wants(info)}")
    if (shape := fitted_shape(array.shape, info)) is None:
        raise misfit(file, array.shape, info)
    if shape != array.shape:
        file.did(f"reshaped {list(array.shape)} to {list(shape)}")
        array = array.reshape(shape)
    if array.dtype.kind == "f" and (odd := np.count_nonzero(~np.isfinite(array))):
        file.did(f"{odd} of its values are NaN or infinite")
    typed = isinstance(content, np.ndarray) and array.dtype.kind != "U"
    if info.quantization is not None and _are_real(file, array, info, typed):
        return quantised(file, array, info)
    if typed and array.dtype.name != info.dtype.name:
        file.did(f"converted {array.dtype.name} to {info.dtype}")
    return converted(file, array, info)


def fitted_shape(shape: Sequence[int], info: TensorInfo) -> tuple[int, ...] | None:
    if info.shape is None or _suits(shape, info.shape):
        return tuple(shape)
    found = _with_unit_axes(shape, info.shape)
    found = _refolded(shape, info.shape) if found is None else found
    return None if found is None else tuple(found)


def misfit(file: File, shape: Sequence[int], info: TensorInfo) -> InvalidInput:
    return file.error(f"it holds {list(shape)} values, but {_wants(info)}")


def sample_shape(info: TensorInfo) -> tuple[int, ...] | None:
    """The sizes above one in each sample of a batch; None if some are not fixed."""
    if info.shape is None:
        return None
    sizes = info.shape[1:] if len(info.shape) > 1 or info.shape == (1,) else info.shape
    fixed = [size for size in sizes if isinstance(size, int)]
    return tuple(size for size in fixed if size != 1) if len(fixed) == len(sizes) else None


def quantised(file: File, real: Array, info: TensorInfo) -> Array:
    assert info.quantization is not None
    if np.isnan(real).any():
        raise file.error(f"it holds NaN, which {info.dtype} cannot express")
    stored, clipped = quantise(real, info.quantization, info.dtype)
    beyond = f"; {clipped} of {real.size} values were out of range and clipped" if clipped else ""
    file.did(f"quantised to {info.dtype} with {describe(info.quantization)}{beyond}")
    return stored


def converted(file: File, array: Array, info: TensorInfo) -> Array:
    """Floats may lose precision; nothing else may change."""
    if info.dtype.kind == "U":
        return array.astype(info.dtype)
    result, changed = _cast(array, info)
    if changed.any():
        raise file.error(f"it holds the value {array[changed][0]}, but {_wants(info)}")
    return result


def _cast(array: Array, info: TensorInfo) -> tuple[Array, Array]:
    with np.errstate(invalid="ignore", over="ignore"):
        result = array.astype(info.dtype, order="C")
    changed = np.isinf(result) != np.isinf(array) if info.dtype.kind == "f" else result != array
    return result, np.asarray(changed)


def _are_real(file: File, array: Array, info: TensorInfo, typed: bool) -> bool:
    if info.dtype.kind not in "iu":
        return False
    if file.hints.values is not None:
        return file.hints.values == "real"
    if typed and array.dtype.name == info.dtype.name:
        return False
    if (typed and array.dtype.kind == "f") or not can_be_stored(array, info):
        return True
    raise real_or_stored(file, info)


def can_be_stored(array: Array, info: TensorInfo) -> bool:
    return not _cast(array, info)[1].any()


def real_or_stored(file: File, info: TensorInfo) -> InvalidInput:
    return file.error(
        f"input {info.name!r} is quantised, and these whole numbers could be real values or "
        f"stored {info.dtype}; say which with --values real or --values stored"
    )


def _wants(info: TensorInfo) -> str:
    return f"input {info.name!r} is {info}"


def _suits(shape: Sequence[int], wanted: Sequence[int | str]) -> bool:
    return len(shape) == len(wanted) and all(
        isinstance(want, str) or size == want for size, want in zip(shape, wanted, strict=True)
    )


def _with_unit_axes(shape: Sequence[int], wanted: Sequence[int | str]) -> list[int] | None:
    """Adds or removes axes of one. Where there is a choice, they lead, as a batch does."""
    sizes = [size for size in shape if size != 1]
    for axes in itertools.combinations(reversed(range(len(wanted))), len(sizes)):
        placed = dict(zip(axes, reversed(sizes), strict=True))
        candidate = [placed.get(axis, 1) for axis in range(len(wanted))]
        if _suits(candidate, wanted):
            return candidate
    return None


def _refolded(shape: Sequence[int], wanted: Sequence[int | str]) -> list[int] | None:
    """Only to or from flat samples: other shapes of equal size are more likely transposed."""
    sizes = [size for size in shape if size != 1]
    fixed = [size for size in wanted if isinstance(size, int) and size != 1]
    count, unit = math.prod(sizes), math.prod(fixed)
    from_flat = len(sizes) == 1 or sizes[1:] in ([unit], [math.prod(fixed[1:])])
    to_flat = len(fixed) == 1 and unit in (count, math.prod(sizes[1:]))
    if not (from_flat or to_flat) or not unit:
        return None
    candidate = [size if isinstance(size, int) else 1 for size in wanted]
    free = [axis for axis, size in enumerate(wanted) if isinstance(size, str)]
    if len(free) == 1:
        candidate[free[0]] = count // unit
    return candidate if math.prod(candidate) == count else None
