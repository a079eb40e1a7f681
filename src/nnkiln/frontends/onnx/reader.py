"""An ONNX file as the compiler sees it: declared inputs and outputs, and a translation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto, TensorShapeProto, ValueInfoProto

from nnkiln import dims
from nnkiln.dims import Dim, Size
from nnkiln.errors import Unsupported
from nnkiln.frontends.onnx import forks, ops, structure  # noqa: F401  (importing ops fills the registry)
from nnkiln.frontends.onnx.items import Item, Text
from nnkiln.frontends.onnx.model import OnnxModel
from nnkiln.frontends.onnx.ops.features import zipped_labels
from nnkiln.frontends.onnx.scope import Refused, Scope
from nnkiln.frontends.onnx.tensors import element_type
from nnkiln.frontends.reader import OpenRank
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import DTYPES, Array, f32
from nnkiln.program.signature import TEXT_ID, Description, Part, Port

# Before it, every initializer had to be listed among the inputs.
_FIRST_OVERRIDING_IR = 4


class OnnxReader:
    """See `frontends.reader.Reader`. External data is found from `path`."""

    state: Sequence[Array] = ()

    def __init__(
        self, data: bytes | memoryview, path: Path | None = None, part: Part | None = None
    ) -> None:
        self._model = OnnxModel(data, path)
        graph = self._model.proto.graph
        self._stored = self._model.initializers(graph)
        require(len(graph.output) > 0, "the model has no outputs")
        for value in (*graph.input, *graph.output):
            require(isinstance(value.name, str), f"the name {value.name!r} is not text")
        structure.check_names(graph)
        part = part or Part()
        self._stored = {name: x for name, x in self._stored.items() if name not in part.fed}
        self._wanted = {
            i: value for i, value in enumerate(graph.output) if value.name not in part.dropped
        }
        inputs = [value for value in graph.input if value.name not in self._stored]
        if refused := [reason for value in inputs if (reason := _input_refusal(value))]:
            raise Unsupported(*refused, *self._model.refusals(graph.node, self._model.opsets))
        self._taken = {d.dim_param for value in inputs for d in value.type.tensor_type.shape.dim}
        self._spellings: dict[str, str] = {}
        defaulted = [
            value
            for value in graph.input
            if value.name in self._stored and self._model.proto.ir_version >= _FIRST_OVERRIDING_IR
        ]
        self.description = Description(
            "onnx",
            tuple(map(self._port, inputs)),
            tuple(map(self._port, self._wanted.values())),
            dict(Counter(str(node.op_type) for node in structure.all_nodes(graph.node))),
            _metadata(self._model.proto),
            tuple(self._port(v) for v in defaulted if self._stored[v.name].dtype in DTYPES),
            tuple(self._spellings.items()),
        )

    def origins(self) -> set[str]:
        """Those of the nodes that the outputs need."""
        graph = self._model.proto.graph
        ordered = structure.in_order(graph.node, structure.given_names(graph), ())
        live = structure.live(ordered, {value.name for value in self._wanted.values()})
        return set(map(structure.describe, structure.all_nodes(node for node, _ in live)))

    def translate(self, inputs: Sequence[Value]) -> Sequence[Value | OpenRank]:
        pairs = zip(self.description.inputs, inputs, strict=True)
        items = [x if port.texts is None else Text(x, is_open=True) for port, x in pairs]
        scope = Scope(self._model, self._model.opsets)
        try:
            results = scope.call(self._model.proto.graph, items, self._stored, self._wanted)
        except Refused as error:
            raise Unsupported(*error.reasons) from None
        ports = self.description.outputs
        outputs = list(map(self._output, ports, results))
        if names := [port.name for port, x in zip(ports, outputs, strict=True) if x is None]:
            raise Unsupported(*(f"output {n!r} is not a tensor of a supported type" for n in names))
        return [output for output in outputs if output is not None]

    def _output(self, port: Port, item: Item) -> Value | OpenRank | None:
        if port.texts is None:
            require(not isinstance(item, Text), f"output {port.name!r} is not declared as strings")
            return forks.as_output(item)
        text = self._model.vocabulary.as_text(item)
        if text and text.is_open:
            raise Unsupported(f"output {port.name!r} hands on the strings of an input")
        return text.ids if text else None

    def _port(self, value: ValueInfoProto) -> Port:
        """An output's declaration may be absent or wrong; translation finds the truth."""
        declared = value.type.tensor_type
        dtype = element_type(declared.elem_type) if declared.elem_type else f32
        axes = enumerate(declared.shape.dim)
        shape = tuple(self._size(d, f"{value.name}_{i}") for i, d in axes)
        port = Port(value.name, dtype, shape if declared.HasField("shape") else None)
        if dtype.kind == "O":
            return replace(port, dtype=TEXT_ID, texts=self._model.vocabulary.texts)
        return port

    def _size(self, dimension: TensorShapeProto.Dimension, fallback: str) -> Size:
        if dimension.HasField("dim_value") and dimension.dim_value >= 0:
            require(dimension.dim_value <= dims.MAX_DIM, f"a dimension of {dimension.dim_value}")
            return int(dimension.dim_value)
        name = written = dimension.dim_param
        # Exporters write these for "unknown", without meaning that two such sizes are equal.
        if not isinstance(name, str) or name in ("", "None", "-1") or name.startswith("?"):
            name = fallback.lstrip("?")
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            self._spellings[name] = written if isinstance(written, str) else ""
        return dims.size_of(Dim(name))


def _input_refusal(value: ValueInfoProto) -> str | None:
    kind = value.type.WhichOneof("value")
    require(kind is not None, f"input {value.name!r} has no type")
    if kind != "tensor_type":
        return f"input {value.name!r}: only tensors are supported, not a {kind}"
    dtype = element_type(value.type.tensor_type.elem_type)
    if dtype not in DTYPES and dtype.kind != "O":
        return f"input {value.name!r}: tensors of {dtype} are not supported"
    return None


def _metadata(model: ModelProto) -> dict[str, str]:
    fields = {
        "producer": model.producer_name,
        "producer_version": model.producer_version,
        "graph_name": model.graph.name,
        "graph_description": model.graph.doc_string,
        "domain": model.domain,
        "description": model.doc_string,
        "version": model.model_version,
        "opsets": ", ".join(f"{o.domain or 'ai.onnx'} {o.version}" for o in model.opset_import),
    }
    custom = {f"custom.{entry.key}": entry.value for entry in model.metadata_props}
    stated = {key: value for key, value in fields.items() if value}
    return {key: str(x) for key, x in {**stated, **custom, **zipped_labels(model.graph)}.items()}
