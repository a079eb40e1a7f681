"""Walking a graph or a function's body: names are bound, and each node goes to its lowering."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field, replace
from functools import partial

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
)

from nnkiln import limits
from nnkiln.errors import InvalidModel, LimitExceeded, Unsupported, our_fault
from nnkiln.frontends import taps
from nnkiln.frontends.onnx import forks, halves, schemas, structure, texts
from nnkiln.frontends.onnx.items import Either, Item, Question
from nnkiln.frontends.onnx.model import MAX_OPSET, OnnxModel, canonical_domain, opset_of, opsets_of
from nnkiln.frontends.onnx.node import OnnxNode, lowering, shortcut
from nnkiln.frontends.onnx.quantised import Quantised
from nnkiln.frontends.onnx.vocabulary import Vocabulary
from nnkiln.frontends.reader import NotStatic
from nnkiln.frontends.registry import Lowering
from nnkiln.ir import build
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import DTYPES, Array
from nnkiln.records import record


class Refused(Unsupported):
    """Unsupported, with reasons that already name their nodes."""


def constant_item(array: Array) -> Item:
    return build.constant(array) if array.dtype in DTYPES else array


@record
class Scope:
    """The names visible in one graph or function body.

    `arguments` are the attributes of the function call around it. In the body of one of the
    standard's functions, `origin` is the user's node that every node stands for. `quantised` holds
    the integers behind each value that was dequantised, and `unrounded` the float32 behind a
    float16. The loops being unrolled around this scope make `copies` of it. `answers` hold
    in the arms of the forks around it.
    """

    model: OnnxModel
    opsets: Mapping[str, int]
    items: ChainMap[str, Item | None] = field(default_factory=ChainMap)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    origin: str | None = None
    depth: int = 0
    copies: int = 1
    quantised: dict[Value, Quantised] = field(default_factory=dict)
    unrounded: dict[Value, Value] = field(default_factory=dict)
    answers: Mapping[Hashable, bool] = field(default_factory=dict)

    def decide(self, question: Question) -> bool:
        """The first time, this has the node translated for each answer."""
        if question.subject not in self.answers:
            raise forks.Undecided(question)
        return self.answers[question.subject]

    def assuming(self, question: Question, answer: bool) -> Scope:
        return replace(self, answers={**self.answers, question.subject: answer})

    def unrolled(self, copies: int) -> Scope:
        return replace(self, copies=self.copies * copies)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.model.vocabulary

    def decode(self, tensor: TensorProto | SparseTensorProto) -> Array:
        return self.model.decode(tensor)

    def call(
        self,
        graph: GraphProto,
        inputs: Sequence[Item],
        stored: Mapping[str, Array] | None = None,
        wanted: Container[int] | None = None,
    ) -> list[Item]:
        """Adds a graph that sees this scope's names. `stored` are its initializers, if at hand.

        Gives its outputs, or only those at the `wanted` positions.
        """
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
        results = [v.name for i, v in enumerate(graph.output) if wanted is None or i in wanted]
        inner._run(graph.node, results)
        return [inner._result(name) for name in results]

    def _result(self, name: str) -> Item:
        item = self.items.get(name)
        if item is None:
            raise InvalidModel(f"nothing defines the output {name!r}")
        return item

    def _run(self, nodes: Sequence[NodeProto], results: Iterable[str]) -> None:
        """Adds the nodes behind `results`. Goes on past a refusal, so that one error lists all."""
        # A graph that is handed to a function as an attribute nests deeper than it was written.
        limits.NESTING.check(self.depth - 1, "graphs and functions are nested at least {} deep")
        limits.NODES.check(self.copies * len(nodes), "unrolled, the loops have at least {} nodes")
        reasons: list[str] = []
        lost: set[str] = set()
        needed = set(results)
        ordered = structure.in_order(nodes, self.items.maps[0], self.items)
        for proto, names in structure.live(ordered, needed):
            try:
                if lost.isdisjoint(names):
                    self._translate(proto, needed)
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

    def _translate(self, proto: NodeProto, needed: Container[str]) -> None:
        origin = self.origin or structure.describe(proto)
        refusal = self.model.refusal(proto, self.opsets)
        with _blaming(origin), current().at(origin), np.errstate(all="ignore"):
            if refusal:
                raise Unsupported(refusal)
            results = self._every_way(proto, origin, needed)
            for name, result in zip(proto.output, results, strict=True):
                if result is not None:
                    self.items[name] = result
                if result is not None and self.origin is None:
                    handle = name if self.depth == 1 else None
                    taps.note(origin, proto.op_type, name, result, handle)

    def _every_way(self, proto: NodeProto, origin: str, needed: Container[str]) -> forks.Items:
        try:
            return self._one_way(proto, origin, needed)
        except forks.Undecided as undecided:
            question = undecided.question

        def arm(answer: bool) -> forks.Items:
            return self.assuming(question, answer)._every_way(proto, origin, needed)

        try:
            with current().retrying(2):
                return forks.fork(question, arm, keep_known=True)
        except forks.InvalidArm as invalid:
            return forks.without_arm(question, invalid, arm)

    def _one_way(self, proto: NodeProto, origin: str, needed: Container[str]) -> forks.Items:
        """An item for each output, or None for one that nothing reads."""
        opset = opset_of(canonical_domain(proto.domain), self.opsets)
        items = [self._decided(self.items[name]) if name else None for name in proto.input]
        node = OnnxNode(proto, self, origin, opset, self._attributes(proto), items, needed)
        results = dict(enumerate(self._lower(node)))
        if node.unread:
            names = ", ".join(sorted(map(repr, node.unread)))
            raise Unsupported(f"attribute {names} is not supported")
        outputs = range(len(proto.output))
        if lacking := [i for i in outputs if node.wants(i) and results.get(i) is None]:
            raise Unsupported(f"output {lacking[0]} is not supported")
        return [results[index] if node.wants(index) else None for index in outputs]

    def _decided(self, item: Item | None) -> Item | None:
        while isinstance(item, Either):
            item = item.if_true if self.decide(item.question) else item.if_false
        return item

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
        if found := lowering.find(node.op_type, domain, node.opset):
            lower = partial(texts.lower_on_ids, node, partial(_lowered, node, domain, found))
            results = halves.lower_in_float32(node, signature, self.unrounded, lower)
        else:
            assert schema is not None
            results = self._inline(schemas.standard_body(node, schema), node, node.origin)
        node.ignore(
            *[n for n in node.unread if schemas.is_default(node.attributes[n], n, signature)]
        )
        return results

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
            unrounded=self.unrounded,
            answers=self.answers,
        )
        inner._run(function.node, (n for i, n in enumerate(function.output) if node.wants(i)))
        return [inner.items.get(name) for name in function.output]


def _lowered(node: OnnxNode, domain: str, found: Lowering) -> Sequence[Item | None]:
    attempt = shortcut.find(node.op_type, domain)
    result = attempt.function(node) if attempt else None
    return found.results(node) if result is None else [result]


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
    except (ArithmeticError, LookupError, ValueError) as error:
        raise our_fault(f"translating {origin}", error) from error
