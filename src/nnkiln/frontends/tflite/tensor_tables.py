"""Reading a tensor's table: its type, its quantisation and its content."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkiln import limits
from nnkiln.errors import InvalidModel, Unsupported
from nnkiln.frontends.common.flatbuffer import Table
from nnkiln.frontends.mobile.tensors import Quant
from nnkiln.frontends.tflite import schema
from nnkiln.frontends.tflite.model import Blocks, TensorSpec, checked_index
from nnkiln.ir import types
from nnkiln.ir.op import require
from nnkiln.ir.types import Array, DType, i64
from nnkiln.records import record

_DTYPES: dict[str, DType] = {
    "BOOL": types.boolean,
    "COMPLEX64": types.u64,  # see `lowerings.spectra`
    "FLOAT16": types.f16,
    "FLOAT32": types.f32,
    "FLOAT64": types.f64,
    "INT2": types.i8,
    "INT4": types.i8,
    "INT8": types.i8,
    "INT16": types.i16,
    "INT32": types.i32,
    "INT64": types.i64,
    "RESOURCE": types.i32,  # the variable's position in the model's state
    "UINT8": types.u8,
    "UINT16": types.u16,
    "UINT32": types.u32,
    "UINT64": types.u64,
}
# Only constants may have these types, and are unpacked as they are read.
_PACKED_BITS = {"INT2": 2, "INT4": 4}


def read_tensor(table: Table, buffers: Sequence[Array]) -> TensorSpec:
    """What is not implemented is noted in the result, since nothing may use the tensor."""
    fields, unknown = schema.TENSOR.read(table)
    try:
        return _tensor(fields, unknown, buffers)
    except InvalidModel as error:
        raise limits.reworded(error, f"tensor {fields['name']!r}") from None


def _tensor(fields: dict[str, Any], unknown: str | None, buffers: Sequence[Array]) -> TensorSpec:
    name, code, index = fields["name"], fields["type"], fields["buffer"]
    shape, signature = _shapes(fields["shape"], fields["shape_signature"])
    type_name = schema.TENSOR_TYPES[code] if code < len(schema.TENSOR_TYPES) else f"number {code}"
    dtype = _DTYPES.get(type_name, np.dtype(object))
    raw = buffers[checked_index(index, buffers, "its buffer")] if index or buffers else None
    raw = raw if raw is not None and raw.size else None
    try:
        if unknown:
            raise Unsupported(f"has {unknown}")
        if fields["external_buffer"]:
            raise Unsupported("has an external_buffer, so its content is in another file")
        if type_name not in _DTYPES or (type_name in _PACKED_BITS and raw is None):
            raise Unsupported(f"has the type {type_name}")
        data = None if raw is None else _content(raw, type_name, shape, fields["sparsity"])
        quant = _quant(fields["quantization"], dtype, shape, is_constant=raw is not None)
    except Unsupported as error:
        return TensorSpec(name, dtype, shape, signature, unsupported=error.reasons[0])
    return TensorSpec(
        name,
        dtype,
        shape,
        signature,
        None if isinstance(quant, Blocks) else quant,
        data,
        is_variable=fields["is_variable"],
        is_complex=type_name == "COMPLEX64",
        is_resource=type_name == "RESOURCE",
        blocks=quant if isinstance(quant, Blocks) else None,
    )


def _shapes(
    shape: tuple[int, ...], signature: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    limits.RANK.check(len(shape), "its rank is {}")
    if len(signature) != len(shape):  # absent, or left over from before an edit of the shape
        signature = shape
    if min((*shape, *signature), default=0) < -1:
        raise InvalidModel(f"its shape {list(shape)} or its signature {list(signature)} is invalid")
    return tuple(map(abs, shape)), signature  # a few writers put the signature's -1 in both


def _read(layout: schema.Layout, table: Table, what: str) -> dict[str, Any]:
    fields, unknown = layout.read(table)
    if unknown:
        raise Unsupported(f"has {unknown} in its {what}")
    return fields


def _quant(
    table: Table | None, dtype: DType, shape: tuple[int, ...], *, is_constant: bool
) -> Quant | Blocks | None:
    if table is None or not table.fields:
        return None
    fields = _read(schema.QUANTIZATION, table, "quantisation")
    if fields["details_type"] == schema.BLOCKWISE:
        return _blocks(fields["details"], is_constant and len(shape) == 2 and dtype == types.i8)
    if details := fields["details_type"]:
        kind = schema.OTHER_QUANTIZATION_DETAILS.get(details, "a newer kind of")
        raise Unsupported(f"has {kind} quantisation")
    scales, zero_points = fields["scale"], fields["zero_point"]
    if dtype.kind not in "iu" or scales.size == 0:
        return None
    count = zero_points.size
    require(count in (1, scales.size), f"it has {scales.size} scales and {count} zero points")
    require(-(2**31) <= zero_points.min() <= zero_points.max() < 2**31, "a zero point is too large")
    if scales.size == 1:
        may_be_weights = is_constant and dtype.itemsize == 1  # see `Quant.is_zero`
        return Quant(scales, zero_points) if scales[0] != 0 or may_be_weights else None
    # Old converters gave a bias the axis of its weights.
    axis = 0 if len(shape) == 1 else checked_index(fields["quantized_dimension"], shape, "its axis")
    require(shape[axis] == scales.size, f"it has {scales.size} scales for {shape[axis]} channels")
    return Quant(scales, np.broadcast_to(zero_points, scales.shape), axis)


def _blocks(table: Table | None, is_matrix: bool) -> Blocks:
    fields = None if table is None else _read(schema.BLOCKS, table, "blockwise quantisation")
    size = fields and (fields["block_size"] or (0, *fields["block_shape"])[-1])
    if not fields or not size or not is_matrix or fields["block_shape"] not in ((), (1, size)):
        raise Unsupported("has blockwise quantisation other than along the rows of signed weights")
    require(size > 0, f"its blocks have the size {size}")
    return Blocks(size, fields["scales"], fields["zero_points"])


def _content(raw: Array, type_name: str, shape: tuple[int, ...], sparsity: Table | None) -> Array:
    """Bytes beyond those that the tensor needs are padding."""
    bits = _PACKED_BITS.get(type_name, 8 * _DTYPES[type_name].itemsize)
    if sparsity is not None:
        sparsity.buffer.spend(raw.size)
        return _dense(_elements(raw, type_name, 8 * raw.size // bits), shape, sparsity)
    count = math.prod(shape)
    needed = (count * bits + 7) // 8
    if raw.size < needed:
        described = f"{type_name.lower()}{list(shape)}"
        raise InvalidModel(f"{described} takes {needed} bytes, but it has {raw.size}")
    return _elements(raw, type_name, count).reshape(shape)


def _elements(raw: Array, type_name: str, count: int) -> Array:
    if bits := _PACKED_BITS.get(type_name):
        raw = raw[: (count * bits + 7) // 8]
        # Each moves to the top of a byte, the lowest first, and comes down with its sign.
        raised = np.stack([raw << shift for shift in range(8 - bits, -1, -bits)], axis=1)
        unpacked: Array = raised.view(np.int8).ravel()[:count] >> (8 - bits)
        return unpacked
    dtype = _DTYPES[type_name]
    raw = raw[: count * dtype.itemsize]
    return raw != 0 if dtype == types.boolean else raw.view(dtype)


def _dense(values: Array, shape: tuple[int, ...], table: Table) -> Array:
    sparsity = _read(schema.SPARSITY, table, "sparsity")
    levels = []
    for entry in sparsity["dim_metadata"]:
        axis = _read(schema.SPARSE_AXIS, entry, "sparsity")
        if axis["format"] == "DENSE":
            levels.append(Level(axis["dense_size"]))
        else:
            segments = _sparse_indices(axis["array_segments_type"], axis["array_segments"])
            indices = _sparse_indices(axis["array_indices_type"], axis["array_indices"])
            levels.append(Level(0, segments, indices))
    order = sparsity["traversal_order"]
    require(len(order) <= 2 * limits.RANK.most, f"it has {len(order)} sparse axes")
    return densify(values, shape, order, sparsity["block_map"], levels)


def _sparse_indices(code: int, table: Table | None) -> Array:
    if code not in schema.SPARSE_INDICES or table is None:
        raise InvalidModel("a sparse axis has no indices")
    indices: Array = _read(schema.SPARSE_INDICES[code], table, "sparsity")["values"]
    return indices


# Pruning keeps far more than this share of the weights, and a file must not claim any size.
MAX_EXPANSION = 1024


@record
class Level:
    """One axis in the order of storage: `size` positions, or else compressed rows."""

    size: int
    segments: Array | None = None
    indices: Array | None = None


def densify(
    values: Array,
    shape: tuple[int, ...],
    order: Sequence[int],
    blocked: Sequence[int],
    levels: Sequence[Level],
) -> Array:
    """`order` lists the axes as stored; after the tensor's own come those inside a block.

    `blocked` says which of the tensor's axes each of those divides.
    """
    rank, size = len(shape), math.prod(shape)
    require(size <= MAX_EXPANSION * (values.size + 1024), "it is too sparse for its size")
    require(
        sorted(order) == list(range(rank + len(blocked))) and len(levels) == len(order),
        "its sparse axes are inconsistent",
    )
    extents = list(shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = levels[order.index(inner)].size
        require(0 <= axis < rank and block > 0 and extents[axis] % block == 0, "a block is invalid")
        extents += [block]
        strides += [strides[axis]]
        extents[axis] //= block
        strides[axis] *= block
    positions = np.zeros(1, i64)
    for axis, level in zip(order, levels, strict=True):
        if level.segments is None or level.indices is None:
            positions = (positions[:, None] + np.arange(extents[axis]) * strides[axis]).ravel()
        else:
            counts, indices = np.diff(level.segments.astype(i64)), level.indices.astype(i64)
            fits = counts.size == positions.size and counts.sum() == indices.size
            fits = fits and np.all((counts >= 0) & (counts <= extents[axis]))
            fits = fits and np.all((indices >= 0) & (indices < extents[axis]))
            require(bool(fits), "its sparse indices are inconsistent")
            positions = np.repeat(positions, counts) + indices * strides[axis]
    require(
        positions.size <= values.size, f"it has {values.size} values for {positions.size} places"
    )
    dense = np.zeros(size, values.dtype)
    dense[positions] = values[: positions.size]
    return dense.reshape(shape)
