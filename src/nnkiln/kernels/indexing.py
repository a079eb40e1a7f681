"""Kernels that make or follow indices."""

from __future__ import annotations

from nnkiln import dims
from nnkiln.codegen import scalars
from nnkiln.codegen.body import Span
from nnkiln.codegen.values import Index, Value, Variable, join
from nnkiln.ir import ops
from nnkiln.ir.graph import Group, Node
from nnkiln.ir.layout import Axis, axes_of, split_last
from nnkiln.ir.types import f16, f32, i64, u64
from nnkiln.kernels.elementwise import MAX_STRIDED_LANES, row_spans, vector_lanes
from nnkiln.kernels.expression import Epilogue, Expression, out_of_range
from nnkiln.kernels.kernel import Cursor, Kernel


def iota(k: Kernel, group: Group) -> None:
    assert group.anchor is not None
    epilogue, dtype = Epilogue(k, group), group.anchor.output.dtype
    outer, row = split_last(axes_of(epilogue.result.shape, epilogue.strides), len(epilogue.cursor))
    lanes = vector_lanes(k, [i64, *epilogue.dtypes], row)
    k.name, k.work = "iota", row.extent * epilogue.instructions // lanes
    for at, span in row_spans(k, outer, row, epilogue.cursor, lanes):
        positions = k.constant(list(range(span.lanes)), i64, span.lanes) + span.start
        epilogue.store(at, row.strides, span, scalars.convert(positions, dtype))


def sizes(k: Kernel, node: Node) -> None:
    assert isinstance(node.op, ops.Sizes)
    out = k.tensor(node.output)
    with k.nest([], ()):
        for flat, size in enumerate(node.op.values):
            at = out.pointer
            for extent, stride in zip(node.op.shape[::-1], out.strides[::-1], strict=True):
                flat, position = divmod(flat, extent)
                at += position * k.size(stride)
            at.store(k.value(k.size(size)).cast(out.dtype))


def gather(k: Kernel, group: Group) -> None:
    """For `Gather` and `Blend`. Whole vectors are read where the data's last axis is kept."""
    node = group.anchor
    assert node is not None and isinstance(node.op, ops.Gather | ops.Blend)
    axis, is_blend = node.op.axis, isinstance(node.op, ops.Blend)
    data, picks = k.tensor(node.inputs[0]), node.inputs[1]
    epilogue, indices = Epilogue(k, group), Expression(k, group.before, picks)
    weights = [k.tensor(value) for value in node.inputs[2:]]
    before, after = data.strides[:axis], data.strides[axis + 1 :]
    along_data = (*before, *(0,) * (picks.rank - is_blend), *after)
    given = [*indices.strides, *(x.strides for x in weights)]
    along_picks = [(*(0,) * axis, *strides[is_blend:], *(0,) * len(after)) for strides in given]
    cursor = (data.pointer, *indices.cursor, *(x.pointer for x in weights), *epilogue.cursor)
    own = 1 + len(given)
    axes = axes_of(node.output.shape, [along_data, *along_picks, *epilogue.strides])
    outer, row = split_last(axes, len(cursor))
    by_rows = not any(stride != 0 for stride in row.strides[1:own])
    lanes = vector_lanes(k, [data.dtype, *epilogue.dtypes], row)
    lanes = lanes if by_rows else min(lanes, MAX_STRIDED_LANES)
    taps = Axis(picks.shape[0] if is_blend else 1, (0, *(s[0] for s in given if is_blend)))
    k.name = type(node.op).__name__.lower()
    k.work = node.output.type.size * (taps.extent + epilogue.instructions // 4)
    k.work //= lanes if by_rows else 1

    def offsets_of(index: Value) -> tuple[Value, Value]:
        """Of the clamped indices, and whether they were in range."""
        inside = index.at_least(0).at_most(k.size(data.shape[axis] - 1))
        return inside * k.size(data.strides[axis]), inside.equals(index)

    def indices_at(at: Cursor, span: Span) -> Value:
        return indices.compute(at[1:], row.strides[1:], Span(0, 1, 1) if by_rows else span)

    def picked(at: Cursor, span: Span) -> tuple[Value, Value]:
        offsets, is_inside = offsets_of(indices_at(at, span))
        if offsets.lanes == 1:
            return k.read(at[0] + offsets, row.strides[0], span), is_inside
        return join([at[0][offsets.lane(lane)] for lane in range(span.lanes)]), is_inside

    def find_row(at: Cursor) -> Cursor:
        return (at[0] + offsets_of(indices_at(at, Span(0, 1, 1)))[0], *at[1:])

    def blended(at: Cursor, span: Span) -> Value:
        dtype = f32 if data.dtype == f16 else data.dtype
        total = Variable(k.constant(0, dtype, span.lanes))
        together = taps.extent if isinstance(taps.extent, int) and 0 < taps.extent <= 4 else 1
        with k.loop(k.size(taps.extent), step=together) as first:
            for tap in (k.moved(at[:own], taps, first + offset) for offset in range(together)):
                values, is_inside = picked(tap, span)
                weight = k.read(tap[-1], row.strides[own - 1], span).cast(dtype)
                more = values.cast(dtype).multiply_add(weight, total.value)
                total.value = is_inside.select(more, total.value)
        return total.value.cast(data.dtype)

    if by_rows and not is_blend:
        for at, span in row_spans(k, outer, row, cursor, lanes, find_row=find_row):
            epilogue.store(at[own:], row.strides[own:], span, k.read(at[0], row.strides[0], span))
        return
    is_long = by_rows and dims.at_most(2 * lanes, row.extent)
    for at, span in row_spans(k, outer, row, cursor, lanes, 2 if is_long else 1):
        values = blended(at, span) if is_blend else picked(at, span)[0]
        epilogue.store(at[own:], row.strides[own:], span, values)


def scatter(k: Kernel, node: Node) -> None:
    """Applies the updates in order to the result, which already holds the data."""
    op = node.op
    assert isinstance(op, ops.Scatter)
    indices, updates, out = (k.tensor(value) for value in (*node.inputs[1:], node.output))
    outer, row = split_last(axes_of(out.shape[1:], [updates.strides[1:], out.strides[1:]]), 2)

    def apply(update: Index, index: Value) -> None:
        source = updates.pointer + update * k.size(updates.strides[0])
        destination = out.pointer + index * k.size(out.strides[0])
        with k.loops(outer, (source, destination)) as ((new, old), _):
            for span in k.spans(k.size(row.extent), vector_lanes(k, [out.dtype], row)):
                values = k.read(new, row.strides[0], span)
                if op.combine != "replace":
                    values = scalars.apply(op.combine, k.read(old, row.strides[1], span), values)
                k.write(old, row.strides[1], span, values)

    with k.nest([], ()):
        count, extent, applied = k.size(indices.shape[0]), k.size(out.shape[0]), k.variable(0)
        with k.loop(count) as update:
            index = indices.pointer[update * k.size(indices.strides[0])]
            index = (index < 0).select(index + extent, index) if op.check == "wrapping" else index
            with k.when(index.cast(u64) < k.value(extent).cast(u64)):
                apply(update, index)
                applied.value += 1
        if op.check != "none":
            k.fail_if(applied.value < count, out_of_range(node, out.shape[0]))
