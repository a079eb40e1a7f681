"""Operators on boxes: suppressing those that overlap, and pooling what lies inside them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln import dims
from nnkiln.frontends.common import sampling
from nnkiln.frontends.common.boxes import Boxes, columns, for_each, max_in_bins
from nnkiln.frontends.common.indexing import flatten, true_positions
from nnkiln.frontends.common.suppression import kept_boxes
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.frontends.onnx.operands import channels_first, channels_last, scalar
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import f32, i64


@lowering("NonMaxSuppression", since=10)
def non_max_suppression(node: OnnxNode) -> Value:
    boxes, scores, centred = node.input(0), node.input(1), node.flag("center_point_box")
    require(boxes.rank == scores.rank == 3, f"{boxes.type} and {scores.type} must have rank 3")
    most, threshold, floor = (node.optional(index) for index in (2, 3, 4))
    batch, classes, count = scores.shape
    boxes = build.reshape(boxes, (batch, count, 4))
    limit = 0 if most is None else build.measure(build.clamp(most, 0, dims.MAX_DIM))
    limit = dims.minimum(limit, count)
    if 0 in (limit, batch, classes):
        return build.full((0, 3), 0, i64)
    overlap = build.constant(0, f32) if threshold is None else scalar(threshold)
    allowed = scores >= -np.inf if floor is None else scores > scalar(floor)
    selected = flatten(kept_boxes(Boxes.of(boxes, centred), scores, allowed, limit, overlap))
    places = build.expand_dims(true_positions(selected >= 0), 1)
    groups = places // limit
    return build.concat([groups // classes, groups % classes, build.gather(selected, places)], 1)


def _images_and_regions(node: OnnxNode, bins: Sequence[int]) -> tuple[Value, Value]:
    x, regions = node.input(0), node.input(1)
    require((x.rank, regions.rank) == (4, 2), f"regions of {regions.type} do not suit {x.type}")
    require(len(bins) == 2 and min(bins) > 0, f"a region cannot be pooled to {list(bins)}")
    return channels_last(x), regions


@lowering("RoiAlign", since=10)
def roi_align(node: OnnxNode) -> Value:
    bins = node.integer("output_height", 1), node.integer("output_width", 1)
    images, regions = _images_and_regions(node, bins)
    owners = build.reshape(node.input(2), regions.shape[:1])
    owners = build.check_index(owners, images.shape[0], wrap=False)
    ratio, mode = node.integer("sampling_ratio", 0), node.choice("mode", "avg", "max")
    require(ratio <= dims.MAX_DIM, f"sampling_ratio cannot be {ratio}")
    origin = node.choice("coordinate_transformation_mode", "half_pixel", "output_half_pixel")
    shifted = node.opset >= 16 and origin == "half_pixel"
    regions = regions * node.real("spatial_scale", 1.0) - (0.5 if shifted else 0)

    def taps_along(axis: int, start: Value, end: Value) -> sampling.Taps:
        """Over [samples down, samples across, rows, columns]."""
        size, dtype = images.shape[1 + axis], images.dtype
        step = (end - start if shifted else build.clamp(end - start, 1)) / bins[axis]
        needed = build.cast(build.apply("ceil", step), i64)
        count = ratio if ratio > 0 else build.measure(build.clamp(needed, 0))
        outer = build.reshape(build.iota(bins[axis], dtype), (bins[axis], *[1] * (1 - axis)))
        inner = build.reshape(build.iota(count, dtype), (count, *[1] * (3 - axis)))
        x = start + outer * step + (inner + 0.5) * step / count
        near = (x >= -1) & (x <= size)  # these take the edge's value, and the rest are zero
        return sampling.linear(
            build.where(near, build.apply("min", build.clamp(x, 0), size - 1), -2)
        )

    def pool(index: Value) -> Value:
        left, top, right, bottom = columns(build.gather(regions, index), 4)
        taps = [taps_along(0, top, bottom), taps_along(1, left, right)]
        owner = build.gather(owners, index)
        samples = build.constant(taps[0].positions.shape[1] * taps[1].positions.shape[1], i64)
        if mode == "avg":
            sums = sampling.interpolate(images, owner, taps, summed=2)
            return sums / build.cast(build.clamp(samples, 1), sums.dtype)
        # The maximum is over the weighted corners, not over interpolated values, as in Caffe2.
        places, weights = (build.expand_dims(x, 0) for x in sampling.corners(images, owner, taps))
        terms = build.blend(sampling.pixels_of(images), places, weights)
        return build.where(samples > 0, build.reduce("max", terms, range(3)), 0)

    return channels_first(for_each(regions.shape[0], pool))


@lowering("MaxRoiPool")
def max_roi_pool(node: OnnxNode) -> Value:
    bins, scale = node.integers("pooled_shape"), node.real("spatial_scale", 1.0)
    images, regions = _images_and_regions(node, bins)

    def pool(index: Value) -> Value:
        owner, *edges = columns(build.gather(regions, index), 5)
        owner = build.check_index(build.cast(owner, i64), images.shape[0], wrap=False)
        return max_in_bins(images, owner, [edge * scale for edge in edges], bins)

    return channels_first(for_each(regions.shape[0], pool))
