"""Decoding the tensors stored in a model file, or beside it."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto

from nnkiln.dims import MAX_DIM
from nnkiln.errors import InvalidModel, LimitExceeded
from nnkiln.ir.op import require
from nnkiln.ir.types import DTYPES, Array, DType

# A few bytes can describe a sparse tensor of any size.
MAX_SPARSE_ELEMENTS = 1 << 28


def element_type(code: int) -> DType:
    """The NumPy type for one of `TensorProto`'s codes; the IR may still lack it."""
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise InvalidModel(f"{code} is not one of ONNX's element types") from None


def decode(tensor: TensorProto | SparseTensorProto, folder: Path | None) -> Array:
    """The tensor's content. External data must lie inside `folder`."""
    name = tensor.values.name if isinstance(tensor, SparseTensorProto) else tensor.name
    try:
        shape = tuple(tensor.dims)
        require(all(0 <= size <= MAX_DIM for size in shape), f"it has the shape {list(shape)}")
        if isinstance(tensor, SparseTensorProto):
            return _densified(tensor, folder)
        return _dense(tensor, folder)
    except (InvalidModel, ValueError, TypeError, OverflowError) as error:
        raise InvalidModel(f"tensor {name!r} is damaged: {error}") from None


def _dense(tensor: TensorProto, folder: Path | None) -> Array:
    dtype = element_type(tensor.data_type)
    if tensor.data_location == TensorProto.EXTERNAL:
        raw = _external_bytes(tensor, folder)
    elif tensor.HasField("raw_data"):
        raw = tensor.raw_data
    else:
        return onnx.numpy_helper.to_array(tensor)
    if dtype not in DTYPES:  # these may be packed, several to a byte
        packed = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw)
        return onnx.numpy_helper.to_array(packed)
    needed = math.prod(tensor.dims) * dtype.itemsize
    require(
        len(raw) == needed, f"{dtype}{list(tensor.dims)} takes {needed} bytes, but has {len(raw)}"
    )
    if dtype.kind == "b":  # kernels count on a bool being 0 or 1
        return np.frombuffer(raw, np.uint8).astype(dtype).reshape(tensor.dims)
    return np.frombuffer(raw, dtype).reshape(tensor.dims)


def _external_path(tensor: TensorProto, folder: Path | None) -> Path:
    """The file that holds an external tensor, with links resolved."""
    location = next((e.value for e in tensor.external_data if e.key == "location"), "")
    if folder is None:
        raise InvalidModel(f"its data is in {location!r}; load the model from its path")
    try:
        path = (folder / location).resolve()
    except (OSError, RuntimeError) as error:
        raise InvalidModel(f"cannot find its data in {location!r}: {error}") from None
    inside = path.is_relative_to(folder.resolve())
    require(inside, f"its data is in {location!r}, which is outside the model's folder")
    return path


def _external_bytes(tensor: TensorProto, folder: Path | None) -> bytes:
    path = _external_path(tensor, folder)
    fields = {entry.key: entry.value for entry in tensor.external_data}
    try:
        require(path.is_file(), f"its data file {path} is missing")
        available = path.stat().st_size
        offset = int(fields.get("offset", 0))
        length = int(fields.get("length", available - offset))
        fits = 0 <= offset <= offset + length <= available
        require(fits, f"{length} bytes at offset {offset} do not fit in {path}")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise InvalidModel(f"cannot read {path}: {error.strerror}") from None


def _densified(tensor: SparseTensorProto, folder: Path | None) -> Array:
    values, indices = decode(tensor.values, folder), decode(tensor.indices, folder)
    size = math.prod(tensor.dims)
    if size > MAX_SPARSE_ELEMENTS:
        raise LimitExceeded(
            f"a sparse tensor has {size} elements; the limit is {MAX_SPARSE_ELEMENTS}"
        )
    if indices.ndim == 2:
        indices = np.asarray(np.ravel_multi_index(tuple(indices.T), tuple(tensor.dims)))
    require(indices.dtype.kind == "i", f"its indices are {indices.dtype}")
    require(bool(np.all((indices >= 0) & (indices < size))), "an index is out of range")
    dense = np.zeros(size, values.dtype)
    dense[indices] = values
    return dense.reshape(tensor.dims)
