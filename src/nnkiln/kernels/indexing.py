"""Kernels that make or follow indices."""

from __future__ import annotations

from nnkiln.codegen import scalars
from nnkiln.codegen.values import join
from nnkiln.ir import ops
from nnkiln.ir.graph import Node
from nnkiln.ir.layout import axes_of, split_last
from nnkiln.ir.types import i64
from nnkiln.kernels.elementwise import row_spans, vector_lanes
from nnkiln.kernels.kernel import Kernel


def iota(k: Kernel, node: Node) -> None:
    out = k.tensor(node.output)
    outer, row = split_last(axes_of(out.shape, [out.strides]), 1)
    for (at,), span in row_spans(k, outer, row, (out.pointer,), k.lanes(i64)):
        positions = k.constant(list(range(span.lanes)), i64, span.lanes) + span.start
        k.write(at, row.strides[0], span, scalars.convert(positions, out.dtype))


def sizes(k: Kernel, node: Node) -> None:
    assert isinstance(node.op, ops.Sizes)
    out = k.tensor(node.output)
    k.fetch(*node.op.values)
    with k.nest([], ()):
        for flat, size in enumerate(node.op.values):
            at = out.pointer
            for extent, stride in zip(node.op.shape[::-1], out.strides[::-1], strict=True):
                flat, position = divmod(flat, extent)
                at += position * k.size(stride)
            at.store(k.value(k.size(size)).cast(out.dtype))


def gather(k: Kernel, node: Node) -> None:
    """Copies whole rows where the data's last axis is kept; else loads lane by lane."""
    assert isinstance(node.op, ops.Gather)
    axis = node.op.axis
    data, indices, out = (k.tensor(value) for value in (*node.inputs, node.output))
    before, after = data.strides[:axis], data.strides[axis + 1 :]
    along_data = (*before, *(0,) * len(indices.shape), *after)
    along_indices = (*(0,) * len(before), *indices.strides, *(0,) * len(after))
    outer, row = split_last(axes_of(out.shape, [along_data, along_indices, out.strides]), 3)
    by_rows = row.strides[1] == 0
    lanes = vector_lanes(k, [out.dtype], row) if by_rows else k.lanes(i64)
    last, stride = k.size(data.shape[axis] - 1), k.size(data.strides[axis])
    k.work = node.output.type.size // (lanes if by_rows else 1)
    cursor = (data.pointer, indices.pointer, out.pointer)
    for (source, index, destination), span in row_spans(k, outer, row, cursor, lanes):
        offsets = k.read(index, row.strides[1], span).at_least(0).at_most(last) * stride
        if by_rows:
            values = k.read(source + offsets, row.strides[0], span)
        else:
            values = join([source[offsets.lane(lane)] for lane in range(span.lanes)])
        k.write(destination, row.strides[2], span, values)


def scatter(k: Kernel, node: Node) -> None:
    """Applies the updates in order to the result, which already holds the data."""
    assert isinstance(node.op, ops.Scatter)
    indices, updates, out = (k.tensor(value) for value in (*node.inputs[1:], node.output))
    outer, row = split_last(axes_of(out.shape[1:], [updates.strides[1:], out.strides[1:]]), 2)
    with k.nest([], ()), k.loop(k.size(indices.shape[0])) as update:
        index = indices.pointer[update * k.size(indices.strides[0])]
        source = updates.pointer + update * k.size(updates.strides[0])
        destination = out.pointer + index * k.size(out.strides[0])
        with k.when((index >= 0) & (index < k.size(out.shape[0]))):
            with k.loops(outer, (source, destination)) as ((new, old), _):
                for span in k.spans(k.size(row.extent), vector_lanes(k, [out.dtype], row)):
                    values = k.read(new, row.strides[0], span)
                    if node.op.combine != "replace":
                        current = k.read(old, row.strides[1], span)
                        values = scalars.apply(node.op.combine, current, values)
                    k.write(old, row.strides[1], span, values)
