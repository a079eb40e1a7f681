"""Finding out that a graph treats each item of its batch on its own.

Such a graph can run one item at a time, so that an item's tensors stay in the cache from layer to
layer, and the workspace does not grow with the batch.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from nnkiln import dims
from nnkiln.dims import Dim, Shape, Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Graph, Node, Value
from nnkiln.ir.op import Condition
from nnkiln.passes.rewrite import Rewriter, Rules

# It pays where one item has a tensor that fills the first-level cache, and reuses the weights.
MIN_TENSOR_BYTES = 32 * 1024
MIN_WEIGHT_REUSE = 16
# Exporters write "to the end" as a slice up to 10⁹ or so, which this bound simplifies away.
MAX_BATCH = 2**29


@dataclass(frozen=True)
class Batched:
    """`item` is the graph for a batch of one. `conditions` are those on the whole batch."""

    size: Size
    item: Graph
    conditions: tuple[Condition, ...]


def split_batch(graph: Graph) -> Batched | None:
    found = dims.dims_in(size for value in graph.inputs for size in value.shape)
    if len(found) != 1 or any(isinstance(n.op, ops.Nested | ops.Measure) for n in graph.nodes):
        return None
    (dim,) = found
    bounded = dims.size_of(replace(dim, max=max(min(dim.max, MAX_BATCH), dim.min)))
    whole = _with_size(graph, dim, bounded)
    ends = (*whole.inputs, *whole.outputs)
    if not all(value.shape[:1] == (bounded,) and _leads(value.shape) for value in ends):
        return None
    if not all(_keeps_items_apart(node, bounded) for node in whole.nodes):
        return None
    item = _with_size(whole, dim, 1)
    if not _is_worth_it(item):
        return None
    size = dims.size_of(dim)
    limit = Condition(MAX_BATCH - size, f"{dim} cannot be more than {MAX_BATCH}")
    return Batched(size, item, (*graph.conditions, limit))


def _with_size(graph: Graph, dim: Dim, size: Size) -> Graph:
    unconditional = Graph(graph.inputs, graph.outputs)
    return Rewriter(Rules("none"), sizes={dim.name: size}).sweep(unconditional)


def _is_batched(value: Value) -> bool:
    return bool(dims.dims_in(value.shape))


def _leads(shape: Shape) -> bool:
    return not dims.dims_in(shape[1:])


def _keeps_items_apart(node: Node, batch: Size) -> bool:
    """A batched tensor has the batch, or a multiple of it, as its first size and nowhere else."""
    batched = [_is_batched(value) for value in node.inputs]
    if not any(batched):
        return not node.dims_used
    shape, source = node.output.shape, node.inputs[0]
    if not shape or dims.split_factor(shape[0])[1] != batch or not _leads(shape):
        return False
    match node.op:
        case ops.CheckIndex(extent):
            return isinstance(extent, int)
        case ops.Elementwise() | ops.Reshape() | ops.Windows():
            return True
        case ops.Transpose() | ops.Broadcast() | ops.Reduce() | ops.ArgReduce() | ops.Pad():
            return shape[0] == source.shape[0]
        case ops.Slice(starts, steps):
            return (starts[0], steps[0], shape[0]) == (0, 1, source.shape[0]) and _leads(starts)
        case ops.Concat(axis) | ops.Scan(axis=axis):
            return axis > 0 and all(batched)
        case ops.ArgSort():
            return len(shape) > 1
        case ops.Gather(axis):
            return batched == [axis > 0, axis == 0]
        case ops.Product():
            stacked = isinstance(node.op, ops.MatMul) and node.inputs[1].rank > 2
            return batched == [True, stacked, False]
    return False


def _is_worth_it(item: Graph) -> bool:
    products = [node for node in item.nodes if isinstance(node.op, ops.Product)]
    weights = [dims.estimate(node.inputs[1].type.size) for node in products]
    pixels = [dims.estimate(dims.product(node.output.shape[:-1])) for node in products]
    uses = sum(count * reuse for count, reuse in zip(weights, pixels, strict=True))
    inputs = (node.inputs[0] for node in products)
    largest = max(
        (dims.estimate(x.type.size) * max(x.dtype.itemsize, 2) for x in inputs), default=0
    )
    return largest >= MIN_TENSOR_BYTES and uses >= MIN_WEIGHT_REUSE * sum(weights)
