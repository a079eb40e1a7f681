"""Kernels that walk an axis in order: running totals, and the place of an extreme."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from nnkiln import dims
from nnkiln.codegen import scalars
from nnkiln.codegen.body import Span
from nnkiln.codegen.values import Pointer, Value, Variable, first_lanes, greater, lesser
from nnkiln.ir import ops
from nnkiln.ir.graph import Node
from nnkiln.ir.layout import Axis, axes_of, merged, split_last
from nnkiln.ir.ops.reductions import Combine, identity_of
from nnkiln.ir.types import i32
from nnkiln.kernels.elementwise import VECTORS_PER_TASK, row_spans, vector_lanes
from nnkiln.kernels.kernel import Cursor, Kernel
from nnkiln.kernels.sorting import key_type, sort_key

# Searching a row of so few vectors takes less time than comparing the lanes afterwards.
SHORT_VECTORS = 2
# Longer rows are added one to the next in memory, which is then read in order.
SCANNED_VECTORS = 8


def scan(k: Kernel, node: Node) -> None:
    """Vectorised across the other axes."""
    assert isinstance(node.op, ops.Scan)
    x, out = k.tensor(node.inputs[0]), k.tensor(node.output)
    axes = axes_of(x.shape, [x.strides, out.strides])
    scanned = axes.pop(node.op.axis)
    outer, row = split_last(axes, 2)
    lanes = vector_lanes(k, [x.dtype], row)
    k.work = node.output.type.size
    identity, start = identity_of(node.op.combine, x.dtype), (x.pointer, out.pointer)
    is_long = set(row.strides) == {1} and not dims.at_most(row.extent, SCANNED_VECTORS * lanes)
    if is_long and not k.target.policy.is_device:
        _scan_in_memory(k, node.op.combine, outer, row, scanned, start)
        return
    for cursor, span in row_spans(k, outer, row, start, lanes):
        running = Variable(k.constant(identity, x.dtype, span.lanes))
        with k.loops([scanned], cursor) as ((source, destination), _):
            values = k.read(source, row.strides[0], span)
            running.value = scalars.apply(node.op.combine, running.value, values)
            k.write(destination, row.strides[1], span, running.value)


def _scan_in_memory(
    k: Kernel, combine: Combine, outer: Sequence[Axis], row: Axis, scanned: Axis, start: Cursor
) -> None:
    """Each contiguous row is combined with the result's row before it."""
    lanes, identity = vector_lanes(k, [start[0].dtype], row), identity_of(combine, start[0].dtype)
    block = VECTORS_PER_TASK * lanes
    blocks = Axis(dims.ceil_div(row.extent, block), (block, block))
    with (
        k.nest([*outer, blocks], start) as (cursor, (*_, number)),
        k.loops([scanned], cursor) as ((source, destination), (step,)),
    ):
        before = destination + (greater(step, 1) - 1 - step) * k.size(scanned.strides[1])
        for span in k.spans(lesser(k.size(row.extent) - number * block, block), lanes):
            so_far = k.read(before, 1, span)
            so_far = (k.value(step) > 0).select(so_far, so_far.like(identity))
            k.write(destination, 1, span, scalars.apply(combine, so_far, k.read(source, 1, span)))


def arg_reduce(k: Kernel, node: Node) -> None:
    """Vectorised along a long axis that is contiguous, and else across the other axes."""
    assert isinstance(node.op, ops.ArgReduce)
    is_max = node.op.combine == "max"
    x, out = k.tensor(node.inputs[0]), k.tensor(node.output)
    axes, length = axes_of(out.shape, [x.strides, out.strides]), k.size(x.shape[-1])
    lanes = k.lanes(key_type(x.dtype))
    k.work = node.inputs[0].type.size // 2

    def key_of(values: Value) -> Value:
        key = sort_key(values, descending=is_max)
        return key if is_max or x.dtype.kind != "f" else values.equals(values).select(key, 0)

    def search(lanes: int, keys: Iterator[tuple[Value, Value]]) -> tuple[Value, Value]:
        """Each lane's least key, and the first of its positions."""
        best = Variable(k.constant(-1, key_type(x.dtype), lanes))
        place = Variable(k.constant(0, i32, lanes))
        for key, position in keys:
            place.value = (key < best.value).select(position, place.value)
            best.value = best.value.at_most(key)
        return best.value, place.value

    def along(source: Pointer) -> Iterator[tuple[Value, Value]]:
        for span in k.spans(length, lanes):
            key = key_of(k.read(source, 1, span)).resized(lanes)
            if span.active != lanes:
                key = first_lanes(k.value(span.active), lanes).select(key, -1)
            yield key, k.constant(list(range(lanes)), i32, lanes) + k.value(span.start).cast(i32)

    def across(source: Pointer, span: Span) -> Iterator[tuple[Value, Value]]:
        with k.loop(length) as position:
            values = k.read(source + position * k.size(x.strides[-1]), row.strides[0], span)
            yield key_of(values).splat(span.lanes), k.value(position).cast(i32)

    cursor = (x.pointer, out.pointer)
    if x.strides[-1] == 1 and not dims.at_most(x.shape[-1], SHORT_VECTORS * lanes):
        with k.nest(merged(axes), cursor) as ((source, destination), _):
            keys, places = search(lanes, along(source))
            winners = keys.equals(keys.across(Value.at_most)).select(places, dims.MAX_DIM)
            destination.store(winners.across(Value.at_most).cast(out.dtype))
        return
    outer, row = split_last(axes, 2)
    lanes = vector_lanes(k, [key_type(x.dtype)], row)
    for (source, destination), span in row_spans(k, outer, row, cursor, lanes):
        _, places = search(span.lanes, across(source, span))
        k.write(destination, row.strides[1], span, places.cast(out.dtype))
