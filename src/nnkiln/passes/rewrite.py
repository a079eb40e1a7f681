"""The one driver of rewrite rules. It owns traversal, sharing, nested graphs and termination."""

from __future__ import annotations

import math
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.ir import ops
from nnkiln.ir.builder import Builder, current
from nnkiln.ir.graph import Graph, Node, Value
from nnkiln.ir.op import Op, substituted
from nnkiln.ir.types import Array, DType, TensorType

# Takes a node's operator and inputs; returns an equal value, or None to decline.
Rule = Callable[..., Value | None]
SomeRule = TypeVar("SomeRule", bound=Rule)

# Rules apply at once to the nodes that rules make, so few sweeps are ever needed.
MAX_SWEEPS = 8
# Past this depth of rules within rules, the rest waits for the next sweep.
MAX_NESTING = 40
# Constants up to this size are shared by content, so that nodes that use them can be.
SHARED_CONSTANT_ELEMENTS = 64
# A node that absorbs a whole chain names only its first few, or each link would copy all before it.
MAX_ORIGINS = 64


class _Allowance:
    """How many more rewrites may be made. The last one is named, as bisecting needs."""

    def __init__(self, count: float) -> None:
        self._left = count

    def admits(self, rule: Rule, origins: Sequence[str]) -> bool:
        self._left -= 1
        if self._left == 0:
            name = getattr(rule, "func", rule).__name__
            print(f"nnkiln: the last rewrite is {name}, of {list(origins)}", file=sys.stderr)
        return self._left >= 0


_allowance = ContextVar("allowance", default=_Allowance(math.inf))  # noqa: B039 - it stays infinite


@contextmanager
def at_most_rewrites(count: int | None) -> Iterator[None]:
    token = _allowance.set(_Allowance(math.inf if count is None else count))
    try:
        yield
    finally:
        _allowance.reset(token)


class Rules:
    """A named set of rewrite rules, tried in the order of their definition."""

    def __init__(self, name: str, *included: Rules) -> None:
        self.name = name
        self._included = included
        self._rules: dict[type[Op], list[Rule]] = defaultdict(list)

    def rule(self, *kinds: type[Op]) -> Callable[[SomeRule], SomeRule]:
        def register(function: SomeRule) -> SomeRule:
            for kind in kinds:
                self._rules[kind].append(function)
            return function

        return register

    def for_kind(self, kind: type[Op]) -> list[Rule]:
        own = [rule for base in kind.__mro__ for rule in self._rules.get(base, ())]
        return [*(rule for other in self._included for rule in other.for_kind(kind)), *own]

    def __call__(self, graph: Graph) -> Graph:
        """Rewrites until no rule applies and no nodes merge."""
        kinds = {type(node.op) for node in graph.nodes}
        if not any(issubclass(kind, ops.Nested) or self.for_kind(kind) for kind in kinds):
            return graph
        for _ in range(MAX_SWEEPS):
            rewriter = Rewriter(self)
            swept = rewriter.sweep(graph)
            if not rewriter.applied and not rewriter.merged:
                return swept
            graph = swept
        warnings.warn(
            f"the rules {self.name!r} had not settled after {MAX_SWEEPS} sweeps; the model is "
            "right, but may be slower than it could be",
            RuntimeWarning,
            stacklevel=1,
        )
        return graph


class Rewriter(Builder):
    """Rebuilds a graph, offering each node to the rules and merging equal nodes.

    `after` may replace each value, given it in the old graph and in the new. `sizes` replace
    dimensions of the outermost graph's inputs and attributes.
    """

    def __init__(
        self,
        rules: Rules,
        after: Callable[[Value, Value], Value] | None = None,
        sizes: Mapping[str, Size] | None = None,
    ) -> None:
        super().__init__()
        self.sizes = sizes or {}
        self.after = after
        self.rules = rules
        self.applied = self.merged = 0
        self._rules_for: Callable[..., list[Rule]] = cache(rules.for_kind)
        self._existing: dict[Hashable, tuple[Value, ...]] = {}
        self._nesting = 0
        self._is_valid = True
        self._new: dict[Value, Value] = {}  # only for values that are not kept
        self._gained_readers: Counter[Value] = Counter()
        self._old: Node | None = None
        self._reading: tuple[Value, ...] = ()

    def sweep(self, graph: Graph) -> Graph:
        """Gives `graph` itself if nothing has changed."""
        self.conditions = {condition.slack: condition for condition in graph.conditions}
        self._is_valid = not any(dims.at_most(slack, -1) for slack in self.conditions)
        self._graph, self._results, new = graph, Counter(graph.outputs), self._new
        with self:
            for value in graph.inputs:
                type = value.type.with_shape(substituted(value.shape, self.sizes))
                self._bind(value, self.input(type) if self.sizes else self.kept_input(value))
            for node in graph.nodes:
                self.origins, self._old = node.origins, node
                self._reading = inputs = tuple(map(new.get, node.inputs, node.inputs))
                outputs = self._again(node, inputs)
                self._reading = ()
                if outputs != node.outputs or self.after:
                    self._gained_readers.subtract(set(outputs).intersection(inputs))
                    for old, value in zip(node.outputs, outputs, strict=True):
                        self._bind(old, value)
            swept = self.finish([new.get(value, value) for value in graph.outputs])
        return swept if new or swept.conditions != graph.conditions else graph

    def _bind(self, old: Value, value: Value) -> None:
        value = value if self.after is None else self.after(old, value)
        if value is not old:
            self._new[old] = value
            self._gained_readers[value] += self._old_readers(old)

    def _old_readers(self, value: Value) -> int:
        return len(self._graph.consumers.get(value, ())) + self._results[value]

    def other_readers(self, value: Value) -> int:
        """How many nodes and outputs read it, besides the node being rewritten."""
        kept = 0 if value in self._new else self._old_readers(value)
        return kept + self._gained_readers[value] - (value in self._reading)

    def _again(self, node: Node, inputs: tuple[Value, ...]) -> tuple[Value, ...]:
        if node.outputs and (known := node.outputs[0].known) is not None:
            if isinstance(node.op, ops.Constant):
                return (self._shared(node.output),)
            return (node.output if not self.sizes else self.known(known, node.output.dtype),)
        op = self._rebuilt(node.op)
        if self.sizes or all(value.known is not None for value in inputs):
            return self.add_many(op, *inputs)
        # Rules keep every type, so there is nothing to infer, check or fold.
        return self.append(op, inputs, [value.type for value in node.outputs])

    def _rebuilt(self, op: Op) -> Op:
        if not isinstance(op, ops.Nested):
            return op.with_sizes(self.sizes) if self.sizes else op
        inner = [Rewriter(self.rules, self.after) for _ in op.graphs]
        graphs = [rewriter.sweep(graph) for rewriter, graph in zip(inner, op.graphs, strict=True)]
        self.applied += sum(rewriter.applied for rewriter in inner)
        self.merged += sum(rewriter.merged for rewriter in inner)
        return op if graphs == list(op.graphs) else op.with_graphs(*graphs)

    def check(self, op: Op, inputs: Sequence[TensorType], results: Sequence[TensorType]) -> bool:
        """The graph's own conditions are kept, and an equal graph needs no others."""
        return self._is_valid

    def known(self, content: Array, dtype: DType) -> Value:
        value = super().known(content, dtype)
        return value if content.dtype == object else self._shared(value)

    def _shared(self, value: Value) -> Value:
        """The first constant with this content, if it is small."""
        content = value.constant
        if content is None or content.size > SHARED_CONSTANT_ELEMENTS:
            return value
        return self._existing.setdefault((value.type, content.tobytes()), (value,))[0]

    def append(
        self, op: Op, inputs: tuple[Value, ...], results: Sequence[TensorType]
    ) -> tuple[Value, ...]:
        """A node that nothing has changed is kept, with all that it has worked out."""
        key = (op, inputs)
        if (made := self._existing.get(key)) is not None:
            self.merged += 1
            return made
        old, has_rules = self._old, self._rules_for(type(op))
        replacement = self._try_rules(op, inputs, results) if has_rules else None
        if replacement is not None:
            made = (replacement,)
        elif old is not None and old.op is op and old.inputs == inputs:
            made = self._enrolled(old).outputs
        else:
            made = super().append(op, inputs, results)
        self._existing[key] = made
        return made

    def _try_rules(
        self, op: Op, inputs: tuple[Value, ...], results: Sequence[TensorType]
    ) -> Value | None:
        if self._nesting >= MAX_NESTING:
            return None
        origins, allowance = self.origins, _allowance.get()
        self._nesting += 1
        try:
            for rule in self._rules_for(type(op)):
                replacement = rule(op, *inputs)
                if replacement is not None and allowance.admits(rule, self.origins):
                    assert [replacement.type] == list(results), f"{rule} changed a type"
                    self.applied += 1
                    return replacement
            return None
        finally:
            self._nesting -= 1
            self.origins = origins


def take_over(value: Value) -> bool:
    """Whether the node being rewritten is the only reader of `value`.

    If so, the rule may absorb its producer, whose origins pass to the nodes that the rule makes.
    """
    rewriter = current()
    assert isinstance(rewriter, Rewriter)
    if value.node is None or rewriter.other_readers(value) > 0:
        return False
    rewriter.origins = tuple(dict.fromkeys([*value.node.origins, *rewriter.origins]))[:MAX_ORIGINS]
    return True
