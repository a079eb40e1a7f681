"""A parsed ONNX file: what all of its graphs share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorProto,
)

from nnkiln import limits
from nnkiln.errors import InvalidModel, NotAModel
from nnkiln.frontends.inlining import check_calls
from nnkiln.frontends.onnx import schemas, structure, tensors, wire
from nnkiln.frontends.onnx.legacy import OLDEST_OPSET, converted
from nnkiln.frontends.onnx.node import lowering
from nnkiln.frontends.onnx.vocabulary import Vocabulary
from nnkiln.ir.op import require
from nnkiln.ir.types import Array

MAX_OPSET = 2**31 - 1


class OnnxModel:
    """External data is found from `path`."""

    def __init__(self, data: bytes | memoryview, path: Path | None) -> None:
        data, inline = wire.without_weights(data)
        self._contents = tensors.Contents(path, inline)
        try:
            self.proto = ModelProto.FromString(data)
        except DecodeError as error:
            if "MaxDepth" in str(error):
                raise limits.NESTING.refusal(
                    "graphs are nested deeper than protobuf reads, which is about 32 levels"
                ) from None
            raise NotAModel(
                "the model is not TFLite, TOSA or NNAPI, nor a whole ONNX file; it may be cut short"
            ) from None
        require(self.proto.HasField("graph"), "the file is not a model: it holds no graph")
        self.opsets = opsets_of(self.proto.opset_import)
        require(bool(self.opsets), "the model names no opset; the file may be cut short")
        opset = opset_of("", self.opsets)
        nodes = structure.all_nodes(self.proto.graph.node) if opset < OLDEST_OPSET else ()
        if any(_has_changed(str(node.op_type), opset) for node in nodes):
            self.proto = converted(self.proto, opset)
            self.opsets = opsets_of(self.proto.opset_import)
        self._functions = {
            (canonical_domain(function.domain), function.name, function.overload): function
            for function in self.proto.functions
        }
        check_calls(self.proto.graph, lambda body: len(body.node), self._callees)
        tensors.check_external_sizes(self.proto, path, data)

    def _callees(self, body: Any) -> Iterator[GraphProto | FunctionProto]:
        for node in body.node:
            yield from structure.subgraphs(node)
            if (function := self.local_function(node)) is not None:
                yield function

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.proto)

    def decode(self, tensor: TensorProto | SparseTensorProto) -> Array:
        return tensors.decode(tensor, self._contents)

    def initializers(self, graph: GraphProto) -> dict[str, Array]:
        dense = sum(math.prod(tensor.dims) for tensor in graph.sparse_initializer)
        limits.EXPANDED_ELEMENTS.check(dense, "the sparse tensors have {} elements")
        arrays = map(self.decode, [*graph.initializer, *graph.sparse_initializer])
        return dict(zip(structure.initializer_names(graph), arrays, strict=True))

    def local_function(self, node: NodeProto) -> FunctionProto | None:
        return self._functions.get((canonical_domain(node.domain), node.op_type, node.overload))

    def refusal(self, node: NodeProto, opsets: Mapping[str, int]) -> str | None:
        """Why a node cannot be translated whatever its inputs are, if that is so."""
        if self.local_function(node) is not None:
            return None
        domain, name = canonical_domain(node.domain), node.op_type
        if not isinstance(domain, str) or not isinstance(name, str):
            raise InvalidModel(f"{structure.describe(node)}: its operator's name is not text")
        opset = opset_of(domain, opsets)
        if domain == "" and opset < OLDEST_OPSET and _has_changed(name, opset):
            return f"opset {opset} is older than {OLDEST_OPSET}"
        if lowering.find(name, domain, opset):
            return None
        if schemas.has_body(schemas.find_schema(domain, name, opset)):
            return None
        if lowering.find(name, domain, MAX_OPSET):
            return f"{name} does not exist at the model's opset {opset}, only at later ones"
        return f"the operator {domain or 'ai.onnx'}.{name} is not supported"

    def refusals(self, nodes: Iterable[NodeProto], opsets: Mapping[str, int]) -> Iterator[str]:
        """A line for each unknown operator in `nodes`, their graphs and their functions."""
        pending = [(nodes, opsets)]
        visited: set[int] = set()
        while pending:
            nodes, opsets = pending.pop()
            for node in structure.all_nodes(nodes):
                if reason := self.refusal(node, opsets):
                    yield f"{structure.describe(node)}: {reason}"
                function = self.local_function(node)
                if function is not None and id(function) not in visited:
                    visited.add(id(function))
                    pending.append((function.node, {**opsets, **opsets_of(function.opset_import)}))


def _has_changed(name: str, opset: int) -> bool:
    """Whether an operator had another meaning at `opset` than at the oldest supported one."""
    schema = schemas.find_schema("", name, OLDEST_OPSET)
    return schema is not None and schema.since_version > opset


def opset_of(domain: str, opsets: Mapping[str, int]) -> int:
    """A domain that the model forgot to import has its newest opset, as in ONNX Runtime."""
    return opsets.get(domain, MAX_OPSET)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    opsets = {canonical_domain(entry.domain): entry.version for entry in imports}
    for domain, version in opsets.items():
        require(0 <= version <= MAX_OPSET, f"the opset of {domain!r} cannot be {version}")
    return opsets


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain
