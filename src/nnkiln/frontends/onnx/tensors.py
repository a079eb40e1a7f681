"""Decoding the tensors stored in a model file, or beside it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, SparseTensorProto, TensorProto

from nnkiln import limits
from nnkiln.dims import MAX_DIM
from nnkiln.errors import InvalidModel, LimitExceeded
from nnkiln.ir.op import require
from nnkiln.ir.types import DTYPES, Array, DType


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
        limits.RANK.check(len(shape), "it has rank {}")
        require(all(0 <= size <= MAX_DIM for size in shape), f"it has the shape {list(shape)}")
        if isinstance(tensor, SparseTensorProto):
            return _densified(tensor, folder)
        return _dense(tensor, folder)
    except LimitExceeded as error:
        raise limits.reworded(error, f"tensor {name!r}") from None
    except (InvalidModel, ValueError, TypeError, OverflowError) as error:
        raise InvalidModel(f"tensor {name!r} is damaged: {error}") from None


def _dense(tensor: TensorProto, folder: Path | None) -> Array:
    dtype = element_type(tensor.data_type)
    if tensor.data_location == TensorProto.EXTERNAL:
        raw = _external_bytes(tensor, folder, dtype)
    elif tensor.HasField("raw_data"):
        raw = tensor.raw_data
    else:
        return onnx.numpy_helper.to_array(tensor)
    if dtype not in DTYPES:  # these may be packed, several to a byte
        packed = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw)
        return onnx.numpy_helper.to_array(packed)
    _require_length(tensor, dtype, len(raw))
    if dtype.kind == "b":  # kernels count on a bool being 0 or 1
        return np.frombuffer(raw, np.uint8).astype(dtype).reshape(tensor.dims)
    return np.frombuffer(raw, dtype).reshape(tensor.dims)


def _require_length(tensor: TensorProto, dtype: DType, length: int) -> None:
    needed = math.prod(tensor.dims) * dtype.itemsize
    require(length == needed, f"{dtype}{list(tensor.dims)} takes {needed} bytes, but has {length}")


def may_have_external_data(model: bytes) -> bool:
    """Spares nearly every model a walk over all of its fields."""
    return b"location" in model


def external_tensors(message: Any) -> Iterator[TensorProto]:
    """Wherever they are: initializers, attributes, nested graphs and functions."""
    if isinstance(message, TensorProto):
        if message.data_location == TensorProto.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from external_tensors(inner)


def check_external_sizes(model: ModelProto, folder: Path | None, own_bytes: int) -> None:
    """Before anything is read. Tensors may share bytes, and each then gets its own copy."""
    files, copied = {}, 0
    for tensor in external_tensors(model):
        with suppress(InvalidModel, ValueError, TypeError):  # decoding says what is wrong
            path, size, _, length = _external_span(tensor, folder)
            files[path], copied = size, copied + length
    total = own_bytes + max(sum(files.values()), copied)
    limits.FILE_BYTES.check(total, "with its external data, the model has {} bytes")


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


def _external_span(tensor: TensorProto, folder: Path | None) -> tuple[Path, int, int, int]:
    """The file and its size, and the tensor's offset and length."""
    path = _external_path(tensor, folder)
    fields = {entry.key: entry.value for entry in tensor.external_data}
    try:
        require(path.is_file(), f"its data file {path} is missing")
        available = path.stat().st_size
    except OSError as error:
        raise InvalidModel(f"cannot read {path}: {error.strerror}") from None
    offset = int(fields.get("offset", 0))
    length = int(fields.get("length", available - offset))
    fits = 0 <= offset <= offset + length <= available
    require(fits, f"{length} bytes at offset {offset} do not fit in {path}")
    return path, available, offset, length


def _external_bytes(tensor: TensorProto, folder: Path | None, dtype: DType) -> bytes:
    path, _, offset, length = _external_span(tensor, folder)
    if dtype in DTYPES:
        _require_length(tensor, dtype, length)
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise InvalidModel(f"cannot read {path}: {error.strerror}") from None


def _densified(tensor: SparseTensorProto, folder: Path | None) -> Array:
    values, indices = decode(tensor.values, folder), decode(tensor.indices, folder)
    size = math.prod(tensor.dims)
    limits.EXPANDED_ELEMENTS.check(size, "it has {} elements")
    if indices.ndim == 2:
        indices = np.asarray(np.ravel_multi_index(tuple(indices.T), tuple(tensor.dims)))
    require(indices.dtype.kind == "i", f"its indices are {indices.dtype}")
    require(bool(np.all((indices >= 0) & (indices < size))), "an index is out of range")
    dense = np.zeros(size, values.dtype)
    dense[indices] = values
    return dense.reshape(tensor.dims)
