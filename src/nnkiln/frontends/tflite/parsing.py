"""Reading an untrusted flatbuffer into the records of `model`."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tflite

from nnkiln import limits
from nnkiln.errors import InvalidModel
from nnkiln.frontends.tflite import options, sparse
from nnkiln.frontends.tflite.lowerings.tensors import Quant
from nnkiln.frontends.tflite.model import Model, Operator, Signature, Subgraph, TensorSpec
from nnkiln.ir import types
from nnkiln.ir.op import require
from nnkiln.ir.types import Array, DType

SCHEMA_VERSION = 3

_DTYPES: dict[str, DType] = {
    "BOOL": types.boolean,
    "COMPLEX64": types.u64,  # see `lowerings.spectra`
    "FLOAT16": types.f16,
    "FLOAT32": types.f32,
    "FLOAT64": types.f64,
    "INT4": types.i8,  # constants only, unpacked as they are read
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


def parse(data: bytes) -> Model:
    """Constants are views of `data`. Raises InvalidModel for a damaged file."""
    require(data[4:8] == b"TFL3", "the file is not a TFLite model: it lacks the mark 'TFL3'")
    try:
        return _Parser(data).model()
    except (struct.error, TypeError, ValueError, OverflowError) as error:
        # The generated accessors check nothing; these are what a read outside the file raises.
        raise InvalidModel(
            f"the TFLite file is truncated or damaged: it points outside its {len(data)} bytes"
        ) from error


class _Parser:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._root = tflite.Model.GetRootAs(data, 0)
        # Offsets can make many tables share one vector, and so make a small file slow to read.
        # A writer shares little, so the bytes visited stay near the file's size.
        self._bytes_left = 4 * len(data)

    def model(self) -> Model:
        root = self._root
        version = root.Version()
        require(version == SCHEMA_VERSION, f"the schema's version is {version}, not 3")
        buffers = [self._buffer(b) for b in self._tables(root.Buffers, root.BuffersLength())]
        codes = [
            self._operator_code(code)
            for code in self._tables(root.OperatorCodes, root.OperatorCodesLength())
        ]
        tables = list(self._tables(root.Subgraphs, root.SubgraphsLength()))
        nodes = sum(table.OperatorsLength() for table in tables)
        self._spend(4 * nodes)  # a damaged length is not a large model
        limits.NODES.check(nodes, "the file has {} nodes")
        subgraphs = tuple(self._subgraph(table, buffers, codes) for table in tables)
        require(len(subgraphs) > 0, "the model has no subgraph")
        signatures = {
            self._text(signature.SignatureKey()): self._signature(signature, subgraphs)
            for signature in self._tables(root.SignatureDefs, root.SignatureDefsLength())
        }
        return Model(subgraphs, signatures, self._metadata(buffers))

    def _spend(self, count: int) -> None:
        self._bytes_left -= count
        require(self._bytes_left >= 0, "the TFLite file is damaged: it lists more than it holds")

    def _tables(self, accessor: Callable[[int], Any], length: int) -> Iterator[Any]:
        self._spend(8 * length)
        return map(accessor, range(length))

    def _vector(self, view: Array | int) -> tuple[Any, ...]:
        """The accessors give 0 for an absent vector."""
        if isinstance(view, int):
            return ()
        self._spend(view.nbytes)
        return tuple(view.tolist())

    def _text(self, raw: bytes | None) -> str:
        self._spend(len(raw or b""))
        return (raw or b"").decode(errors="replace")

    def _buffer(self, buffer: Any) -> Array:
        if (offset := buffer.Offset()) > 1:  # a large model keeps its weights after the flatbuffer
            return np.frombuffer(self._data, np.uint8, buffer.Size(), offset)
        view: Array | int = buffer.DataAsNumpy()
        return np.empty(0, np.uint8) if isinstance(view, int) else view

    def _operator_code(self, code: Any) -> tuple[str, bool]:
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        if number == tflite.BuiltinOperator.CUSTOM:
            return self._text(code.CustomCode()), True
        return tflite.BUILTIN_OPCODE2NAME.get(number, f"builtin operator {number}"), False

    def _metadata(self, buffers: Sequence[Array]) -> dict[str, str]:
        root = self._root
        metadata = {"description": self._text(root.Description())}
        for entry in self._tables(root.Metadata, root.MetadataLength()):
            if self._text(entry.Name()) == "min_runtime_version":
                raw = buffers[_index(entry.Buffer(), buffers, "the metadata's buffer")][:64]
                metadata["min_runtime_version"] = self._text(raw.tobytes().rstrip(b"\0"))
        return {key: text for key, text in metadata.items() if text}

    def _signature(self, signature: Any, subgraphs: Sequence[Subgraph]) -> Signature:
        index = _index(signature.SubgraphIndex(), subgraphs, "a signature's subgraph")
        inputs, outputs = (
            {self._text(entry.Name()): entry.TensorIndex() for entry in entries}
            for entries in (
                self._tables(signature.Inputs, signature.InputsLength()),
                self._tables(signature.Outputs, signature.OutputsLength()),
            )
        )
        for tensor in (*inputs.values(), *outputs.values()):
            _index(tensor, subgraphs[index].tensors, "a signature's tensor")
        return Signature(index, inputs, outputs)

    def _subgraph(
        self, subgraph: Any, buffers: Sequence[Array], codes: Sequence[tuple[str, bool]]
    ) -> Subgraph:
        tensors = tuple(
            self._tensor(tensor, buffers)
            for tensor in self._tables(subgraph.Tensors, subgraph.TensorsLength())
        )
        operators = tuple(
            self._operator(operator, codes, tensors)
            for operator in self._tables(subgraph.Operators, subgraph.OperatorsLength())
        )
        inputs = self._indices(subgraph.InputsAsNumpy(), tensors, "a subgraph's input")
        outputs = self._indices(subgraph.OutputsAsNumpy(), tensors, "a subgraph's output")
        require(len(set(inputs)) == len(inputs), "a subgraph lists one input twice")
        return Subgraph(self._text(subgraph.Name()), tensors, inputs, outputs, operators)

    def _indices(self, view: Array | int, tensors: Sequence[object], what: str) -> tuple[int, ...]:
        return tuple(_index(index, tensors, what) for index in self._vector(view))

    def _operator(
        self, operator: Any, codes: Sequence[tuple[str, bool]], tensors: Sequence[TensorSpec]
    ) -> Operator:
        name, is_custom = codes[_index(operator.OpcodeIndex(), codes, "an operator's code")]
        inputs = tuple(
            None if index == -1 else _index(index, tensors, f"an input of {name}")
            for index in self._vector(operator.InputsAsNumpy())
        )
        outputs = self._indices(operator.OutputsAsNumpy(), tensors, f"an output of {name}")
        inner = self._indices(operator.IntermediatesAsNumpy(), tensors, f"a tensor of {name}")
        if is_custom:
            raw = bytes(self._vector(operator.CustomOptionsAsNumpy()))
            settings = options.custom_options(name, raw)
            stated = frozenset(settings)
        else:
            settings, stated = options.builtin_options(operator)
            self._spend(sum(len(v) for v in settings.values() if isinstance(v, tuple | str)) // 4)
        return Operator(name, is_custom, inputs, outputs, inner, settings, stated)

    def _tensor(self, tensor: Any, buffers: Sequence[Array]) -> TensorSpec:
        name = self._text(tensor.Name())
        try:
            return self._named_tensor(name, tensor, buffers)
        except InvalidModel as error:
            raise limits.reworded(error, f"tensor {name!r}") from None

    def _named_tensor(self, name: str, tensor: Any, buffers: Sequence[Array]) -> TensorSpec:
        shape = self._vector(tensor.ShapeAsNumpy())
        limits.RANK.check(len(shape), "its rank is {}")
        signature = self._vector(tensor.ShapeSignatureAsNumpy()) or shape
        require(
            len(signature) == len(shape) and min((*shape, *signature), default=0) >= -1,
            f"its shape {list(shape)} or its signature {list(signature[:40])} is invalid",
        )
        shape = tuple(map(abs, shape))  # a few writers put the signature's -1 here as well
        code = tensor.Type()
        type_name = options.enum_names(tflite.TensorType).get(code, f"number {code}")
        index = tensor.Buffer()
        raw = buffers[_index(index, buffers, "its buffer")] if index or buffers else None
        is_constant = raw is not None and raw.size > 0
        parameters = tensor.Quantization()
        dtype = _DTYPES.get(type_name, np.dtype(object))

        unsupported = None
        if type_name not in _DTYPES or (type_name == "INT4" and not is_constant):
            unsupported = f"has the type {type_name}"
        elif parameters is not None and parameters.DetailsType():
            unsupported = "has custom or blockwise quantisation"
        if unsupported:
            return TensorSpec(name, dtype, shape, signature, unsupported=unsupported)

        data = None
        if raw is not None and is_constant:
            if (sparsity := tensor.Sparsity()) is not None:
                data = self._dense(
                    _view(raw, dtype, (raw.size // dtype.itemsize,)), shape, sparsity
                )
            else:
                data = _unpack_int4(raw, shape) if type_name == "INT4" else _view(raw, dtype, shape)
        quant = None
        if parameters is not None and dtype.kind in "iu":
            quant = self._quant(parameters, dtype, shape)
        is_complex = type_name == "COMPLEX64"
        return TensorSpec(
            name, dtype, shape, signature, quant, data, tensor.IsVariable(), is_complex
        )

    def _dense(self, values: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
        self._spend(values.nbytes)
        levels = []
        for axis in self._tables(sparsity.DimMetadata, sparsity.DimMetadataLength()):
            if axis.Format() == tflite.DimensionType.DENSE:
                levels.append(sparse.Level(axis.DenseSize()))
            else:
                segments = self._index_vector(axis.ArraySegmentsType(), axis.ArraySegments())
                indices = self._index_vector(axis.ArrayIndicesType(), axis.ArrayIndices())
                levels.append(sparse.Level(0, segments, indices))
        order = self._vector(sparsity.TraversalOrderAsNumpy())
        require(len(order) <= 2 * limits.RANK.most, f"it has {len(order)} sparse axes")
        return sparse.densify(
            values, shape, order, self._vector(sparsity.BlockMapAsNumpy()), levels
        )

    def _index_vector(self, code: int, table: Any) -> Array:
        kind = options.enum_names(tflite.SparseIndexVector).get(code, "NONE")
        require(kind != "NONE" and table is not None, "a sparse axis has no indices")
        vector = getattr(tflite, kind)()
        vector.Init(table.Bytes, table.Pos)
        return np.array(self._vector(vector.ValuesAsNumpy()), types.i64)

    def _quant(self, parameters: Any, dtype: DType, shape: tuple[int, ...]) -> Quant | None:
        scales, zero_points = parameters.ScaleAsNumpy(), parameters.ZeroPointAsNumpy()
        if np.ndim(scales) == 0 or scales.size == 0:
            return None
        self._spend(scales.size)
        count = 0 if np.ndim(zero_points) == 0 else zero_points.size
        require(count in (1, scales.size), f"it has {scales.size} scales and {count} zero points")
        require(0 <= scales.min() <= scales.max() < np.inf, "a scale is negative or not finite")
        low, high = types.extremes(dtype)
        require(
            low <= zero_points.min() <= zero_points.max() <= high, "a zero point is out of range"
        )
        if scales.size == 1:
            return Quant(scales, zero_points) if scales[0] > 0 else None
        # Old converters gave a bias the axis of its weights.
        axis = 0 if len(shape) == 1 else _index(parameters.QuantizedDimension(), shape, "its axis")
        require(
            shape[axis] == scales.size, f"it has {scales.size} scales for {shape[axis]} channels"
        )
        return Quant(scales, np.broadcast_to(zero_points, scales.shape), axis)


def _index(index: int, items: Sequence[object], what: str) -> int:
    if not 0 <= index < len(items):
        raise InvalidModel(f"{what} is number {index}, but there are only {len(items)}")
    return index


def _view(raw: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    needed = math.prod(shape) * dtype.itemsize
    require(raw.size == needed, f"{dtype}{list(shape)} takes {needed} bytes, but it has {raw.size}")
    return (raw != 0 if dtype == types.boolean else raw.view(dtype)).reshape(shape)


def _unpack_int4(raw: Array, shape: tuple[int, ...]) -> Array:
    count = math.prod(shape)
    require(raw.size == (count + 1) // 2, f"{raw.size} bytes do not hold int4{list(shape)}")
    nibbles: Array = np.stack([raw << 4, raw], axis=1).view(np.int8) >> 4
    return nibbles.ravel()[:count].reshape(shape)
