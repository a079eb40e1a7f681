"""Operations on what lies inside boxes. A box is (x1, y1, x2, y2)."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnkiln.frontends.common import sampling
from nnkiln.frontends.common.boxes import columns, for_each, max_in_bins
from nnkiln.frontends.common.indexing import take_along
from nnkiln.frontends.mobile.requantising import dequantise
from nnkiln.frontends.mobile.small_tensors import integer
from nnkiln.frontends.mobile.tensors import Tensor
from nnkiln.frontends.nnapi.operations.call import Call, lowering
from nnkiln.frontends.nnapi.operations.conventions import (
    channels_last,
    in_layout,
    positive,
    shaped,
    stored,
)
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import f32, i64

# Takes the images, the number of one, a box's edges in its pixels, and the numbers of bins.
Pool = Callable[[Value, Value, Sequence[Value], Sequence[int]], Value]


def _each_region(op: Call, inputs: Sequence[Tensor], pool: Pool) -> Value:
    x, boxes, batch, rows, bins_across, stride_h, stride_w, *_, nchw = inputs
    images, count = dequantise(channels_last(x, nchw)), boxes.shape[0]
    bins = positive(rows, "the output's height"), positive(bins_across, "the output's width")
    corners = shaped(dequantise(boxes), (count, 4), "the boxes")
    owners = shaped(batch.value, (count,), "the batch indices")
    scales = [1 / stride.value for stride in (stride_w, stride_h)] * 2

    def one_region(index: Value) -> Value:
        edges = [
            a * b for a, b in zip(columns(build.gather(corners, index), 4), scales, strict=True)
        ]
        left, top, right, bottom = edges
        inside = (left >= 0) & (left <= right) & (right <= images.shape[2])
        inside = inside & (top >= 0) & (top <= bottom) & (bottom <= images.shape[1])
        # A box that leaves its image fails the run, in the way that a wrong image does.
        owner = build.where(inside, build.gather(owners, index), -1)
        return pool(images, build.check_index(owner, images.shape[0], wrap=False), edges, bins)

    return in_layout(stored(for_each(count, one_region), op.output), nchw)


@lowering("ROI_POOLING")
def roi_pooling(op: Call, *inputs: Tensor) -> Value:
    return _each_region(op, inputs, max_in_bins)


@lowering("ROI_ALIGN")
def roi_align(op: Call, *inputs: Tensor) -> Value:
    samples = [integer(x) for x in inputs[7:9]]
    require(min(samples) >= 0, f"the numbers of samples cannot be negative: {samples}")

    def pool(images: Value, owner: Value, edges: Sequence[Value], bins: Sequence[int]) -> Value:
        def taps_along(axis: int) -> sampling.Taps:
            """Over [samples down, samples across, rows, columns]."""
            start, size = edges[1 - axis], images.shape[1 + axis]
            step = build.clamp(edges[3 - axis] - start, 1) / bins[axis]
            needed = build.apply("min", build.apply("ceil", step), size)
            count = samples[axis] or build.measure(build.clamp(build.cast(needed, i64), 1), 1)
            outer = build.reshape(build.iota(bins[axis], f32), (bins[axis], *[1] * (1 - axis)))
            inner = build.reshape(build.iota(count, f32), (count, *[1] * (3 - axis)))
            positions = start + outer * step + (inner + 0.5) * step / count
            return sampling.linear(build.apply("min", positions, size - 1))

        taps = [taps_along(0), taps_along(1)]
        count = taps[0].positions.shape[1] * taps[1].positions.shape[1]
        return sampling.interpolate(images, owner, taps, summed=2) / count

    return _each_region(op, inputs, pool)


@lowering("HEATMAP_MAX_KEYPOINT")
def heatmap_max_keypoint(op: Call, maps: Tensor, boxes: Tensor, nchw: Tensor) -> list[Value]:
    """Refines each map's peak by one Newton step on the quadratic through its neighbours."""
    heat = dequantise(channels_last(maps, nchw))
    count, side, _, points = heat.shape
    build.require_at_most(2, side, "a heatmap needs at least 2 × 2 cells")
    heat = shaped(heat, (count, side, side, points), "the heatmaps, channels last,")
    heat = build.reshape(heat, (count, side * side, points))
    peak = build.expand_dims(build.arg_reduce("max", heat, 1), 1)
    row, column = peak // side, peak % side

    def reflected(position: Value) -> Value:
        return -build.apply("abs", build.apply("abs", position) - (side - 1)) + (side - 1)

    offsets = build.reshape(build.iota(9), (9, 1))
    cells = reflected(row + offsets // 3 - 1) * side + reflected(column + offsets % 3 - 1)
    around = take_along(heat, cells, 1)
    nw, north, ne, west, centre, east, sw, south, se = (
        build.slice_axis(around, 1, i, 1) for i in range(9)
    )
    gx, gy = (east - west) / 2, (south - north) / 2
    xx, yy = west - 2 * centre + east, north - 2 * centre + south
    xy = (nw - ne - sw + se) / 4
    determinant = xx * yy - xy * xy
    flat = build.apply("abs", determinant) < (1 + xx * yy) * (1e-3 if op.is_half else 1e-5)
    dx = build.where(flat, 0, (xy * gy - yy * gx) / determinant)
    dy = build.where(flat, 0, (xy * gx - xx * gy) / determinant)
    longest = build.apply("max", build.apply("abs", dx), build.apply("abs", dy))
    shrink = 1.5 / build.clamp(longest, 1.5)
    dx, dy = dx * shrink, dy * shrink
    score = centre + gx * dx + gy * dy + ((xx * dx + xy * dy) * dx + (xy * dx + yy * dy) * dy) / 2

    corners = build.reshape(shaped(dequantise(boxes), (count, 4), "the boxes"), (count, 1, 1, 4))
    left, top, right, bottom = columns(corners, 4)
    x = left + (right - left) * ((build.cast(column, f32) + dx + 0.5) / side)
    y = top + (bottom - top) * ((build.cast(row, f32) + dy + 0.5) / side)
    places = build.move_axis(build.concat([x, y], 1), 1, 2)
    return [stored(build.squeeze(score, 1), op.outputs[0]), stored(places, op.outputs[1])]
