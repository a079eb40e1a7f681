"""Kernels that lay a tensor out for the next one: a border, more positions, or panels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from nnkiln import dims
from nnkiln.codegen.body import Span
from nnkiln.codegen.values import Index, Pointer, Value, greater, lesser
from nnkiln.dims import Shape, Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Group, Node
from nnkiln.ir.layout import Axis, axes_of, merged, split_last, total
from nnkiln.ir.types import u16, u32
from nnkiln.kernels.elementwise import MAX_STRIDED_LANES, vector_lanes
from nnkiln.kernels.kernel import Cursor, Kernel

EXTENDED_PER_TASK = 256


def prepare_border(k: Kernel, group: Group) -> Callable[[], None]:
    op = group.last.op
    assert isinstance(op, ops.Border)
    out = k.tensor(group.last.output)
    axes = axes_of(out.shape, [out.strides])
    padded = [i for i, size in enumerate(out.shape) if size != op.inner[i]]
    *others, last = padded
    outer = axes[:last] if others else merged(axes[:last])
    inner = merged(axes[last + 1 :])
    along, near, kept = axes[last], op.before[last], op.inner[last]
    windows = [(axis, op.before[axis], op.inner[axis]) for axis in others]
    lanes = vector_lanes(k, [out.dtype], [along, *inner][-1])
    k.name, k.work = "border", total(axes[:last]) * 8
    if len(inner) == 1 and len(merged([along, *inner])) == 1:  # a line is one row
        along, near, kept = *merged([along, *inner]), near * total(inner), kept * total(inner)
        inner = []
    unit = 1 if inner else lanes
    is_even = all(size % unit == 0 for size in (near, kept, along.extent))
    if k.loosens(out.shape, total(axes[last + 1 :])):
        outer = k.loose_axes(outer)
        windows = [(axis, k.loose(before), k.loose(count)) for axis, before, count in windows]
        along, near, kept = k.loose_row(along, 1), k.loose(near), k.loose(kept)
    outline = tuple(outer), along, tuple(inner), tuple(windows), near, kept, lanes, is_even
    fill = k.constant(op.fill, out.dtype)
    k.outline = outline, fill.register
    return partial(_border, k, out.pointer, fill, *outline)


def _border(
    k: Kernel,
    out: Pointer,
    fill: Value,
    outer: Sequence[Axis],
    along: Axis,
    inner: Sequence[Axis],
    windows: Sequence[tuple[int, Size, Size]],
    near: Size,
    kept: Size,
    lanes: int,
    is_even: bool,
) -> None:
    """Along the last padded axis, a line is filled at both ends; or wholly, if it is outside.

    `windows` have each other padded axis, with its border's width and the count within.
    """
    length = k.size(along.extent)

    def fill_range(line: Cursor, start: Index, count: Index) -> None:
        line = k.moved(line, along, start)
        if inner:
            with k.loop(count) as i, k.loops(inner[:-1], k.moved(line, along, i)) as ((at,), _):
                for span in k.spans(k.size(inner[-1].extent), lanes):
                    k.write(at, inner[-1].strides[0], span, fill)
        else:
            for span in k.spans(count, lanes, is_even=is_even):
                k.write(line[0], along.strides[0], span, fill)

    with k.nest(outer, (out,)) as (line, places):
        is_within: Value | bool = True
        for axis, before, count in windows:
            offset = k.value(places[axis]) - k.size(before)
            is_within &= (offset >= 0) & (offset < k.size(count))
        first, far = k.size(near), k.size(near + kept)
        if isinstance(is_within, Value) and is_even:
            first, far = is_within.select(first, length), is_within.select(far, length)
        elif isinstance(is_within, Value):  # counts that the code knows need no masks
            with k.when(~is_within):
                fill_range(line, first, far - first)
        fill_range(line, 0, first)
        fill_range(line, far, length - far)


def extend(k: Kernel, node: Node) -> None:
    """A task is a stretch of positions. A past that already lies in the result stays untouched."""
    assert isinstance(node.op, ops.Extend)
    axis = node.op.axis
    past, new, *starts, out = (k.tensor(value) for value in (*node.inputs, node.output))
    by_start = [(*given.strides, *[0] * axis) for given in starts]
    outer = axes_of(out.shape[:axis], [past.strides, new.strides, out.strides, *by_start])
    stretches = dims.ceil_div(node.op.length, EXTENDED_PER_TASK)
    k.work = node.output.type.size // k.lanes(out.dtype)

    def write(
        source: Pointer | None, strides: Shape, to: Pointer, first: Index, end: Index
    ) -> None:
        along, *inner = axes_of(out.shape[axis:], [strides[axis:], out.strides[axis:]])
        others, row = split_last(inner, 2)
        count, length = greater(end - first, 0), k.size(row.extent)
        cursor = k.moved((source or to, to), along, first)
        if not others and along.strides == tuple(s * row.extent for s in row.strides):
            count, length = 1, count * length
        with k.loop(count) as position, k.loops(others, k.moved(cursor, along, position)) as place:
            (origin, target), _ = place
            for span in k.spans(length, vector_lanes(k, [out.dtype], row)):
                values = (
                    k.read(origin, row.strides[0], span) if source else k.constant(0, out.dtype)
                )
                k.write(target, row.strides[1], span, values)

    cursor = tuple(tensor.pointer for tensor in (past, new, out, *starts))
    axes = [*outer, Axis(stretches, (0,) * len(cursor))]
    with k.nest(axes, cursor) as ((old, added, to, *given), (*_, stretch)):
        low = stretch * EXTENDED_PER_TASK
        high = lesser(low + EXTENDED_PER_TASK, k.size(node.op.length))
        kept = start = k.size(past.shape[axis])
        if given:
            start = given[0].load().cast(k.word)
            kept = lesser(kept, start)
        end = start + k.size(new.shape[axis])
        with k.when(k.target.policy.is_device or past.pointer.address.differs(out.pointer.address)):
            write(old, past.strides, to, low, lesser(high, kept))
        shifted = added + -start * k.size(new.strides[axis])
        write(shifted, new.strides, to, greater(low, start), lesser(high, end))
        for first, last in ((kept, start), (end, high)) if given else ():
            write(None, out.strides, to, greater(low, first), lesser(high, last))


def pack(k: Kernel, node: Node) -> None:
    """A task is one panel. What it holds past the last column is never used."""
    assert isinstance(node.op, ops.Pack)
    x, out, panel = k.tensor(node.inputs[0]), k.tensor(node.output), node.op.panel
    (*stack, depth, columns), (*_, down, along) = x.shape, x.strides
    panels = Axis(out.shape[-4], (along * panel, out.strides[-4]))
    pairs = node.op.step == 2
    steps = Axis(depth // node.op.step, (down * node.op.step, out.strides[-3]))
    lanes = k.lanes(u32 if pairs else out.dtype)
    lanes = lanes if along == 1 else min(lanes, MAX_STRIDED_LANES)
    k.work = node.output.type.size * 2 // lanes

    def copy(cursor: Cursor, span: Span, place: Index) -> None:
        if pairs:
            with k.loops([steps], cursor) as ((source, target), _):
                rows = (k.read(at, along, span) for at in (source, source + k.size(down)))
                low, high = (row.bitcast(u16).cast(u32).splat(lanes) for row in rows)
                (target.as_type(u32) + place).store(low | high << 16)
            return
        blocked = k.size(depth // lanes * lanes) if down == 1 and along != 1 else 0
        if blocked != 0:
            with k.loop(blocked, step=lanes) as first:
                source, target = k.moved(cursor, steps, first)
                if k.target.policy.prefetches:  # the processor does not see one stream in these
                    ahead = source + (span.start + panel) * k.size(along)
                    for lane in range(lanes):
                        (ahead + lane * k.size(along)).prefetch()
                for step, value in enumerate(k.read_across(source, along, span, lanes, out.dtype)):
                    (target + step * k.size(out.strides[-3]) + place).store(value)
        if blocked != k.size(depth):
            with k.loop(k.size(depth), start=blocked) as position:
                source, target = k.moved(cursor, steps, position)
                (target + place).store(k.read(source, along, span).cast(out.dtype).splat(lanes))

    axes = [*axes_of(stack, [x.strides, out.strides]), panels]
    with k.nest(axes, (x.pointer, out.pointer)) as (cursor, (*_, number)):
        left = k.value(k.size(columns) - number * panel)
        with k.when(left >= panel), k.loop(panel, step=lanes) as first:
            copy(cursor, Span(first, lanes, lanes), first)
        if columns % panel != 0:
            with k.when(left < panel), k.loop(panel, step=lanes) as first:
                start = lesser(first, left - 1)
                copy(cursor, Span(start, lanes, lesser(left - start, lanes)), first)
