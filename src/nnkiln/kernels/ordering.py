"""Kernels that walk an axis in order: running totals, the place of an extreme, and sorting."""

from __future__ import annotations

from nnkiln.codegen import scalars
from nnkiln.codegen.values import Index, Value, Variable
from nnkiln.ir import ops
from nnkiln.ir.graph import Node
from nnkiln.ir.layout import axes_of, merged, split_last
from nnkiln.ir.ops.reductions import identity_of
from nnkiln.kernels.elementwise import row_spans, vector_lanes
from nnkiln.kernels.kernel import Kernel


def scan(k: Kernel, node: Node) -> None:
    """Vectorised across the other axes."""
    assert isinstance(node.op, ops.Scan)
    x, out = k.tensor(node.inputs[0]), k.tensor(node.output)
    axes = axes_of(x.shape, [x.strides, out.strides])
    scanned = axes.pop(node.op.axis)
    outer, row = split_last(axes, 2)
    lanes = vector_lanes(k, [x.dtype], row)
    k.work = node.output.type.size
    for cursor, span in row_spans(k, outer, row, (x.pointer, out.pointer), lanes):
        running = Variable(k.constant(identity_of(node.op.combine, x.dtype), x.dtype, span.lanes))
        with k.loops([scanned], cursor) as ((source, destination), _):
            values = k.read(source, row.strides[0], span)
            running.value = scalars.apply(node.op.combine, running.value, values)
            k.write(destination, row.strides[1], span, running.value)


def _is_nan(x: Value) -> Value:
    return x.differs(x)


def arg_reduce(k: Kernel, node: Node) -> None:
    """Vectorised across the other axes."""
    assert isinstance(node.op, ops.ArgReduce)
    x, out = k.tensor(node.inputs[0]), k.tensor(node.output)
    outer, row = split_last(axes_of(out.shape, [x.strides, out.strides]), 2)
    lanes = k.lanes(out.dtype)
    k.work = node.inputs[0].type.size
    for (source, destination), span in row_spans(k, outer, row, (x.pointer, out.pointer), lanes):
        best = Variable(k.read(source, row.strides[0], span).splat(span.lanes))
        place = Variable(k.constant(0, out.dtype, span.lanes))
        with k.loop(k.size(x.shape[-1]), start=1) as position:
            new = k.read(source + position * k.size(x.strides[-1]), row.strides[0], span)
            old = best.value
            beats = new > old if node.op.combine == "max" else new < old
            beats = beats | (_is_nan(new) & ~_is_nan(old))
            best.value = beats.select(new, old)
            place.value = beats.select(position, place.value)
        k.write(destination, row.strides[1], span, place.value)


def arg_sort(k: Kernel, node: Node) -> None:
    """Heapsort of each row's positions: n·log n time and no scratch memory.

    Positions break ties, which makes the result that of a stable sort.
    """
    assert isinstance(node.op, ops.ArgSort)
    descending = node.op.descending
    x, out = k.tensor(node.inputs[0]), k.tensor(node.output)
    *rows, along = axes_of(x.shape, [x.strides, out.strides])
    count, (key_stride, stride) = k.size(along.extent), map(k.size, along.strides)
    k.work = node.output.type.size * 64
    with k.nest(merged(rows), (x.pointer, out.pointer)) as ((keys, heap), _):

        def comes_after(a: Value, b: Value) -> Value:
            first, second = (keys[position * key_stride] for position in (a, b))
            high, low = (second, first) if descending else (first, second)
            tied = high.equals(low) | (_is_nan(high) & _is_nan(low))
            return tied.select(a > b, (high > low) | _is_nan(high))

        def sift(root: Index, end: Index, item: Value) -> None:
            hole = k.variable(root)
            with k.forever() as leave_if:
                left = hole.value * 2 + 1
                leave_if(left >= end)
                right = (left + 1).at_most(end - 1)
                child = comes_after(heap[right * stride], heap[left * stride]).select(right, left)
                leave_if(comes_after(item, heap[child * stride]))
                heap[hole.value * stride] = heap[child * stride]
                hole.value = child
            heap[hole.value * stride] = item

        with k.loop(count) as done:
            sift(count - 1 - done, count, k.value(count - 1 - done))
        with k.loop(count, start=1) as done:
            end = count - done
            last = heap[end * stride]
            heap[end * stride] = heap[0]
            sift(0, end, last)
