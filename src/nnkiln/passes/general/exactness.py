"""Marks the float arithmetic whose rounding no rewrite may change.

Folding a factor into weights, or Winograd's algorithm, moves a result by its last digits. That
shows where the arithmetic was exact, as in counting, and where a comparison or a rounding turns a
last digit into a whole step.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nnkiln.ir import build, ops
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Graph, Node, Value, uniform_value
from nnkiln.passes.rewrite import Rewriter, Rules

# Weights that are whole numbers of this sum exactly too, as those of a binomial blur do.
FINEST_EXACT_WEIGHT = 2.0**-8
# Enough to tell trained weights from whole ones without reading them all.
SAMPLE = 256

_STEPS = frozenset(
    ("equal", "less", "less_equal", "floor", "ceil", "round_even", "round_away", "mod", "rem")
)


def mark_exact(graph: Graph, *, everything: bool) -> Graph:
    """Sets `exact` on the nodes that need it, or on all that have it."""
    marked: set[Node] = set()
    _find(graph, set(), marked, everything)
    if not marked:
        return graph

    def mark(old: Value, new: Value) -> Value:
        node = new.node
        if old.node not in marked or node is None or not isinstance(node.op, ops.Product | ops.Map):
            return new
        op = replace(node.op, exact=True)
        if isinstance(op, ops.Map) or uniform_value(node.inputs[2]) == 0:
            return current().add(op, *node.inputs)
        x, weights, bias = node.inputs  # a sum that began with the bias would round at every step
        return current().add(op, x, weights, build.full(bias.shape, 0, bias.dtype)) + bias

    return Rewriter(Rules("none"), mark).sweep(graph)


def _find(graph: Graph, watched: set[Value], marked: set[Node], everything: bool) -> None:
    """Adds to `watched` the floats whose last digit can show, going back from the outputs."""
    for node in reversed(graph.nodes):
        op, shows = node.op, everything or not watched.isdisjoint(node.outputs)
        floats = [value for value in node.inputs if value.dtype.kind == "f"]
        if isinstance(op, ops.Nested):
            for inner in op.graphs:
                # What a loop carries comes round again, to whatever its body compares.
                carried = inner.outputs[1 : 1 + op.carried] if isinstance(op, ops.Loop) else ()
                compares = any(
                    isinstance(n.op, ops.Nested) or _is_step(n, inner) for n in inner.nodes
                )
                inside = set(inner.outputs if shows else carried if compares else ())
                _find(inner, inside, marked, everything)
                watched.update(() if inside.isdisjoint(inner.inputs) else floats)
        elif isinstance(op, ops.Product) and floats:
            is_whole = _is_whole(node.inputs[1])
            if shows or is_whole:
                marked.add(node)
            # A sum of trained weights is taken in any order, so its inputs' last digits are lost.
            if shows and (is_whole or not _is_stored(node.inputs[1])):
                watched.update(floats)
        elif shows or _is_step(node, graph):
            watched.update(floats)
            if floats and op in (ops.Map("pow"), ops.Map("div")):
                marked.add(node)


def _is_stored(weights: Value) -> bool:
    moved = weights.produced_by(ops.Transpose)
    source = moved[1][0] if moved else weights
    return source.node is not None and isinstance(
        source.node.op, ops.Constant | ops.Decode | ops.Widen
    )


def _is_whole(weights: Value) -> bool:
    content = weights.constant
    if content is None:
        return False
    with np.errstate(all="ignore"):
        parts = (content.flat[:: max(content.size // SAMPLE, 1)], content)
        return all(not np.any(np.fmod(part, FINEST_EXACT_WEIGHT)) for part in parts)


def _is_step(node: Node, graph: Graph) -> bool:
    """Whether the least change in a float operand can make the result jump."""
    if not node.inputs or node.inputs[0].dtype.kind != "f":
        return False
    match node.op:
        case ops.Map(function):
            finds_nan = function == "equal" and node.inputs[0] is node.inputs[1]
            return function in _STEPS and not finds_nan and not _joins_two_curves(node, graph)
        case ops.Cast(dtype):
            return dtype.kind != "f"
    return isinstance(node.op, ops.ArgReduce | ops.ArgSort | ops.Bitcast | ops.Suppress)


def _joins_two_curves(node: Node, graph: Graph) -> bool:
    """Whether this is the `x < 0` inside an activation such as LeakyRelu, which is continuous."""
    x = node.inputs[0]
    return (
        node.op == ops.Map("less")
        and uniform_value(node.inputs[1]) == 0
        and all(
            isinstance(reader.op, ops.Select)
            and reader.inputs[2] is x
            and reader.origins == node.origins
            for reader in graph.consumers.get(node.output) or [node]
        )
    )
