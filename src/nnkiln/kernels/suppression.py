"""The kernel for non-maximum suppression. Each candidate meets the kept boxes in vectors."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.codegen import scalars
from nnkiln.codegen.values import Pointer, Value, first_lanes
from nnkiln.ir import ops
from nnkiln.ir.graph import Node
from nnkiln.ir.layout import axes_of
from nnkiln.ir.types import boolean, f32, i32, i64
from nnkiln.kernels.kernel import Kernel
from nnkiln.kernels.sorting import Sorter, sort_key

# The four sides, and the area.
PLANES = 5


def suppress(k: Kernel, node: Node) -> None:
    assert isinstance(node.op, ops.Suppress)
    sides, scores, allowed, given, out = map(k.tensor, (*node.inputs, node.output))
    plane, image, box = sides.strides
    strides = [(image, 0, box), scores.strides, allowed.strides, out.strides]
    *rows, along = axes_of(scores.shape, strides)
    sorter, lanes = Sorter(k, scores.dtype, along.extent, rows), k.lanes(f32)
    room = node.op.limit + lanes
    all_kept = k.scratch(sorter.tasks * PLANES * room, f32)
    limit, threshold = k.size(node.op.limit), given.pointer.load()
    k.work = node.inputs[1].type.size + node.output.type.size * 8
    cursor = (sides.pointer, scores.pointer, allowed.pointer, out.pointer)
    with sorter.each_row(cursor) as (at, task):
        count, kept = k.variable(0), k.variable(0)
        for span in k.spans(k.size(along.extent), lanes):
            hits = k.read(at[2], along.strides[2], span).splat(span.lanes)
            hits &= first_lanes(k.value(span.active), span.lanes)
            with k.when(hits.any()), k.each_lane(hits) as lane:
                score = k.moved(at, along, span.start + lane)[1].load()
                sorter.keys[count.value] = sort_key(score, descending=True)
                sorter.positions[count.value] = k.value(span.start + lane).cast(i32)
                count.value += 1
        _, order = sorter.sort(count.value)
        planes = [all_kept + (task * PLANES + index) * k.size(room) for index in range(PLANES)]
        taken = k.variable(0)
        with k.forever() as leave_if:
            leave_if((taken.value >= count.value) | (kept.value >= limit))
            position = order[taken.value].cast(k.word)
            corner = k.moved(at, along, position)[0]
            own = [corner[side * k.size(plane)] for side in range(4)]
            own.append(_area(*own))
            with k.when(~_overlaps_any(k, own, planes, kept.value, threshold)):
                for start, number in zip(planes, own, strict=True):
                    start[kept.value] = number
                k.moved(at, along, kept.value)[3].store(position.cast(i64))
                kept.value += 1
            taken.value += 1
        for span in k.spans(limit - kept.value, k.lanes(i64)):
            k.write(k.moved(at, along, kept.value)[3], along.strides[3], span, k.constant(-1, i64))


def _area(top: Value, left: Value, bottom: Value, right: Value) -> Value:
    return (bottom - top).at_least(0.0) * (right - left).at_least(0.0)


def _overlaps_any(
    k: Kernel, own: Sequence[Value], planes: Sequence[Pointer], count: Value, threshold: Value
) -> Value:
    lanes, first, found = k.lanes(f32), k.variable(0), k.variable(k.constant(False, boolean))
    with k.forever() as leave_if:
        leave_if(found.value | (first.value >= count))
        *sides, area = ((plane + first.value).load(lanes) for plane in planes)
        shared = _area(*map(scalars.apply, ("max", "max", "min", "min"), sides, own))
        exceeds = shared / (area + own[-1] - shared) > threshold
        found.value = (exceeds & first_lanes(count - first.value, lanes)).any()
        first.value += lanes
    return found.value
