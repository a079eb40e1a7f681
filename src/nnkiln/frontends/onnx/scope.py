"""Walking a graph or a function's body: names are bound, and each node goes to its lowering."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from nnkiln import limits
from nnkiln.errors import InvalidModel, LimitExceeded, Unsupported
from nnkiln.frontends import taps
from nnkiln.frontends.onnx import schemas, structure
from nnkiln.frontends.onnx.model import MAX_OPSET, OnnxModel, opsets_of
from nnkiln.frontends.onnx.node import Item, OnnxNode
from nnkiln.frontends.onnx.quantised import Quantised
from nnkiln.frontends.onnx.registry import SHORTCUTS, canonical_domain, find_lowering
from nnkiln.frontends.reader import NotStatic
from nnkiln.ir import build
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import DTYPES, Array


class Refused(Unsupported):
    """Unsupported, with reasons that already name their nodes."""


def constant_item(array: Array) -> Item:
    return build.constant(array) if array.dtype in DTYPES else array


@dataclass(frozen=True)
class Scope:
    """The names visible in one graph or function body.

    `arguments` are the attributes of the function call around it. In the body of one of the
    standard's functions, `origin` is the user's node that every node stands for. `quantised` holds
    the integers behind each value that was dequantised. The loops being unrolled around this scope
    make `copies` of it.
    """

    model: OnnxModel
    opsets: Mapping[str, int]
    items: ChainMap[str, Item | None] = field(default_factory=ChainMap)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    origin: str | None = None
    depth: int = 0
    copies: int = 1
    quantised: dict[Value, Quantised] = field(default_factory=dict)

    def call(
        self, graph: GraphProto, inputs: Sequence[Item], stored: Mapping[str, Array] | None = None
    ) -> list[Item]:
        """Adds a graph that sees this scope's names. `stored` are its initializers, if at hand."""
        stored = self.model.initializers(graph) if stored is None else stored
        names = [value.name for value in graph.input]
        if len(names) != len(inputs):
            names = [name for name in names if name not in stored]
        require(
            len(names) == len(inputs), f"its graph takes {len(names)} inputs, not {len(inputs)}"
        )
        items: dict[str, Item | None] = {name: constant_item(a) for name, a in stored.items()}
        items.update(zip(names, inputs, strict=True))
        inner = replace(self, items=self.items.new_child(items), depth=self.depth + 1)
        inner._run(graph.node)
        return [inner._result(value.name) for value in graph.output]

    def _result(self, name: str) -> Item:
        item = self.items.get(name)
        if item is None:
            raise InvalidModel(f"nothing defines the output {name!r}")
        return item

    def _run(self, nodes: Sequence[NodeProto]) -> None:
        """Goes on past an unsupported node, so that one error can list them all."""
        # A graph that is handed to a function as an attribute nests deeper than it was written.
        limits.NESTING.check(self.depth - 1, "graphs and functions are nested at least {} deep")
        limits.NODES.check(self.copies * len(nodes), "unrolled, the loops have at least {} nodes")
        reasons: list[str] = []
        lost: set[str] = set()
        for proto, names in structure.in_order(nodes, self.items.maps[0], self.items):
            try:
                if lost.isdisjoint(names):
                    self._translate(proto)
                    continue
            except Refused as refused:
                reasons += refused.reasons
            except NotStatic:
                if not reasons:
                    raise
            lost.update(proto.output)
            if self.origin is None:
                reasons += self.model.refusals([proto], self.opsets)
        if reasons:
            raise Refused(*dict.fromkeys(reasons))

    def _translate(self, proto: NodeProto) -> None:
        origin = self.origin or structure.describe(proto)
        refusal = self.model.refusal(proto, self.opsets)
        with _blaming(origin), current().at(origin), np.errstate(all="ignore"):
            if refusal:
                raise Unsupported(refusal)
            opset = self.opsets.get(canonical_domain(proto.domain), 1)
            items = [self.items[name] if name else None for name in proto.input]
            node = OnnxNode(proto, self, origin, opset, self._attributes(proto), items)
            results = self._lower(node)
            if node.unread:
                names = ", ".join(sorted(map(repr, node.unread)))
                raise Unsupported(f"attribute {names} is not supported")
            for index, name in enumerate(proto.output):
                if name and (index >= len(results) or results[index] is None):
                    raise Unsupported(f"output {index} is not supported")
                if name:
                    self.items[name] = results[index]
                if name and self.origin is None:
                    handle = name if self.depth == 1 else None
                    taps.note(origin, proto.op_type, name, results[index], handle)

    def _attributes(self, proto: NodeProto) -> dict[str, AttributeProto]:
        attributes = {}
        for attribute in proto.attribute:
            require(attribute.name not in attributes, f"attribute {attribute.name!r} is repeated")
            if not attribute.ref_attr_name:
                attributes[attribute.name] = attribute
            elif attribute.ref_attr_name in self.arguments:
                attributes[attribute.name] = self.arguments[attribute.ref_attr_name]
        return attributes

    def _lower(self, node: OnnxNode) -> Sequence[Item | None]:
        function = self.model.local_function(node.proto)
        if function is not None:
            node.ignore(
                *function.attribute, *(default.name for default in function.attribute_proto)
            )
            return self._inline(function, node, self.origin)
        domain = canonical_domain(node.proto.domain)
        schema = schemas.find_schema(domain, node.op_type, node.opset)
        # Optimisers write some operators into opsets from before they were standard.
        if signature := schema or schemas.find_schema(domain, node.op_type, MAX_OPSET):
            schemas.check_signature(node, signature)
        attempt = SHORTCUTS.get((domain, node.op_type))
        if attempt is not None and (result := attempt(node)) is not None:
            return [result]
        lower = find_lowering(domain, node.op_type, node.opset)
        if lower is None:
            assert schema is not None
            return self._inline(schemas.standard_body(node, schema), node, node.origin)
        results = lower(node)
        return results if isinstance(results, Sequence) else [results]

    def _inline(
        self, function: FunctionProto, node: OnnxNode, origin: str | None
    ) -> list[Item | None]:
        fits = len(node.items) <= len(function.input)
        require(fits, f"it has {len(node.items)} inputs, but takes {len(function.input)}")
        items: dict[str, Item | None] = dict.fromkeys(function.input)
        items.update(zip(function.input, node.items, strict=False))
        defaults = {default.name: default for default in function.attribute_proto}
        inner = Scope(
            self.model,
            {**self.opsets, **opsets_of(function.opset_import)},
            ChainMap(items),
            arguments={**defaults, **node.attributes},
            origin=origin,
            depth=self.depth + 1,
            copies=self.copies,
        )
        inner._run(function.node)
        return [inner.items.get(name) for name in function.output]


@contextmanager
def _blaming(origin: str) -> Iterator[None]:
    """Makes errors name the user's node."""
    try:
        yield
    except Refused:
        raise
    except (InvalidModel, LimitExceeded) as error:
        if str(error).startswith(origin):
            raise
        raise limits.reworded(error, origin) from None
    except Unsupported as error:
        raise Refused(*(f"{origin}: {reason}" for reason in error.reasons)) from None
    except NotStatic as request:
        request.origin = request.origin or origin
        raise
