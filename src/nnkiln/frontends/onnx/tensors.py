"""Decoding the tensors stored in a model file, or beside it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, SparseTensorProto, TensorProto

from nnkiln import limits
from nnkiln.dims import MAX_DIM
from nnkiln.errors import InvalidModel, LimitExceeded
from nnkiln.frontends import data_files
from nnkiln.frontends.onnx.wire import LEAST_BYTES
from nnkiln.ir.op import require
from nnkiln.ir.types import DTYPES, Array, DType
from nnkiln.system.mappings import LEAST_MAPPED_BYTES, map_file, read_part

# The types that are packed several to a byte, by name, since older releases of ONNX lack some.
_PACKED_BITS = {
    "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6,
}  # fmt: skip


def element_type(code: int) -> DType:
    """The NumPy type for one of `TensorProto`'s codes; the IR may still lack it."""
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise InvalidModel(f"{code} is not one of ONNX's element types") from None


class Contents:
    """The bytes that a parsed model lacks: those in `inline` by their tokens, and external ones."""

    def __init__(self, model_path: Path | None, inline: Mapping[bytes, memoryview]) -> None:
        self._model_path, self._inline = model_path, inline
        self._files: dict[Path, memoryview] = {}

    def of(self, tensor: TensorProto) -> bytes | memoryview:
        if tensor.data_location != TensorProto.EXTERNAL:
            raw: bytes = tensor.raw_data
            return raw if len(raw) >= LEAST_BYTES else self._inline.get(raw, raw)
        path, size, offset, length = _external_span(tensor, self._model_path)
        if element_type(tensor.data_type) in DTYPES:
            _require_length(tensor, length)
        try:
            with path.open("rb") as file:
                if size < LEAST_MAPPED_BYTES:
                    return read_part(file.fileno(), length, offset)
                if path not in self._files:
                    self._files[path] = map_file(file.fileno(), size, is_passing=True)
        except OSError as error:
            raise InvalidModel(f"cannot read {path}: {error.strerror}") from None
        return self._files[path][offset : offset + length]


def decode(tensor: TensorProto | SparseTensorProto, contents: Contents) -> Array:
    name = tensor.values.name if isinstance(tensor, SparseTensorProto) else tensor.name
    try:
        shape = tuple(tensor.dims)
        limits.RANK.check(len(shape), "it has rank {}")
        require(all(0 <= size <= MAX_DIM for size in shape), f"it has the shape {list(shape)}")
        if isinstance(tensor, SparseTensorProto):
            return _densified(tensor, contents)
        return _dense(tensor, contents)
    except LimitExceeded as error:
        raise limits.reworded(error, f"tensor {name!r}") from None
    except (InvalidModel, ValueError, TypeError, OverflowError) as error:
        raise InvalidModel(f"tensor {name!r} is damaged: {error}") from None


def _dense(tensor: TensorProto, contents: Contents) -> Array:
    dtype = element_type(tensor.data_type)
    if tensor.data_location != TensorProto.EXTERNAL and not tensor.HasField("raw_data"):
        return onnx.numpy_helper.to_array(tensor)
    raw = contents.of(tensor)
    if dtype not in DTYPES and dtype.name != "bfloat16":  # these may be packed, several to a byte
        packed = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(raw))
        return onnx.numpy_helper.to_array(packed)
    _require_length(tensor, len(raw))
    if dtype.kind == "b":  # kernels count on a bool being 0 or 1
        return np.frombuffer(raw, np.uint8).astype(dtype).reshape(tensor.dims)
    return np.frombuffer(raw, dtype).reshape(tensor.dims)


def _stored_bytes(tensor: TensorProto) -> int:
    bits = 8 * element_type(tensor.data_type).itemsize
    bits = _PACKED_BITS.get(TensorProto.DataType.Name(tensor.data_type), bits)
    return -(-math.prod(tensor.dims) * bits // 8)


def _require_length(tensor: TensorProto, length: int) -> None:
    needed, dtype = _stored_bytes(tensor), element_type(tensor.data_type)
    require(length == needed, f"{dtype}{list(tensor.dims)} takes {needed} bytes, but has {length}")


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


def check_external_sizes(model: ModelProto, model_path: Path | None, data: bytes) -> None:
    """Before anything is read. Tensors may share bytes, and each then gets its own copy."""
    if not data_files.may_name_files(data):
        return
    files, copied = {}, 0
    for tensor in external_tensors(model):
        with suppress(InvalidModel, ValueError, TypeError):  # decoding says what is wrong
            limits.RANK.check(len(tensor.dims), "it has rank {}")
            path, size, _, length = _external_span(tensor, model_path)
            files[path], copied = size, copied + length
    total = len(data) + max(sum(files.values()), copied)
    limits.FILE_BYTES.check(total, "with its external data, the model has {} bytes")


def _external_span(tensor: TensorProto, model_path: Path | None) -> tuple[Path, int, int, int]:
    """The file and its size, and the tensor's offset and length."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    path = Path(data_files.find(model_path, fields.get("location", "")))
    try:
        available = path.stat().st_size
    except OSError as error:
        raise InvalidModel(f"cannot read {path}: {error.strerror}") from None
    offset = int(fields.get("offset", 0))
    length = int(fields.get("length", 0)) or _stored_bytes(tensor)  # as ONNX Runtime reads a 0
    fits = 0 <= offset <= offset + length <= available
    require(fits, f"{length} bytes at offset {offset} do not fit in {path}")
    return path, available, offset, length


def _densified(tensor: SparseTensorProto, contents: Contents) -> Array:
    values, indices = decode(tensor.values, contents), decode(tensor.indices, contents)
    size = math.prod(tensor.dims)
    limits.EXPANDED_ELEMENTS.check(size, "it has {} elements")
    if indices.ndim == 2:
        indices = np.asarray(np.ravel_multi_index(tuple(indices.T), tuple(tensor.dims)))
    require(indices.dtype.kind == "i", f"its indices are {indices.dtype}")
    require(bool(np.all((indices >= 0) & (indices < size))), "an index is out of range")
    dense = np.zeros(size, values.dtype)
    dense[indices] = values
    return dense.reshape(tensor.dims)
