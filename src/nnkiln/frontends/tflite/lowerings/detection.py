"""Choosing among detected boxes. Results have a fixed length, padded with zeros, and a count."""

from __future__ import annotations

import numpy as np

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.frontends.common.boxes import Boxes, columns
from nnkiln.frontends.common.indexing import flatten, take_along, top_k
from nnkiln.frontends.common.suppression import GONE, kept_boxes, suppress
from nnkiln.frontends.mobile.operation import Operation, lowering
from nnkiln.frontends.mobile.requantising import dequantise
from nnkiln.frontends.mobile.small_tensors import scalar, size_of
from nnkiln.frontends.mobile.tensors import Tensor, unsupported_types
from nnkiln.frontends.reader import static_size
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import f32, i32


def _count(found: Value) -> Value:
    return build.reduce("add", build.cast(found, i32), [0])


@lowering("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    op: Operation,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor,
    overlap: Tensor,
    floor: Tensor,
    sigma: Tensor | None = None,
) -> list[Value]:
    """With a positive `sigma`, a box that overlaps too little to be dropped loses some score."""
    reals = [x for x in (boxes, scores, overlap, floor, sigma) if x is not None]
    if any(x.dtype != f32 for x in reals):
        raise unsupported_types(*reals)
    scores.require_rank(1, "the scores")
    corners = build.reshape(boxes.value, (*scores.shape, 4))

    def rescore(left: Value, overlaps: Value, _: Value) -> Value:
        overlaps = build.where(overlaps > 0, overlaps, 0)  # not NaN, for two empty boxes
        if sigma is not None:
            rate = build.where(scalar(sigma) > 0, -0.5 / scalar(sigma), 0)
            left = left * build.apply("exp", rate * overlaps * overlaps)
        return build.where((overlaps < scalar(overlap)) & (left > scalar(floor)), left, GONE)

    def boxes_at(positions: Value) -> Boxes:
        return Boxes.of(build.gather(corners, positions), centred=False)

    allowed = scores.value > scalar(floor)
    kept, peaks = suppress(boxes_at, scores.value, allowed, size_of(most), rescore)
    positions, count = build.cast(build.clamp(kept, 0), i32), _count(kept >= 0)
    if sigma is None:
        return [positions, count]
    return [positions, build.where(kept >= 0, peaks, 0), count]


@lowering("TFLite_Detection_PostProcess", domain="custom")
def detection_postprocess(
    op: Operation,
    codes: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    detections_per_class: int,
    use_regular_nms: bool,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    num_classes: int,
    scales: tuple[float, ...],
) -> list[Value]:
    """SSD's last step, for one image: the boxes, their classes, their scores and their number.

    Regular suppression is within each class. The other kind ranks a box by its best class, and
    gives it `max_classes_per_detection` rows.
    """
    require(max_detections >= 0, f"max_detections cannot be {max_detections}")
    per_box = max_classes_per_detection
    counts = [num_classes, per_box, detections_per_class if use_regular_nms else 1]
    require(min(counts) > 0, f"its numbers of classes and detections must be positive: {counts}")
    require(0 < nms_iou_threshold <= 1, f"nms_iou_threshold cannot be {nms_iou_threshold}")
    rows = max_detections * per_box
    require(rows <= dims.MAX_DIM, f"it cannot give {rows} detections")
    corners = _decoded(codes, anchors, scales)
    table = _class_scores(scores, corners.shape[0], num_classes)

    def select(own: Value, limit: Size) -> Value:
        """`own` is [classes, boxes]."""
        boxes, own = Boxes(*columns(build.expand_dims(corners, 0), 4)), build.expand_dims(own, 0)
        allowed, limit = own >= nms_score_threshold, dims.minimum(limit, corners.shape[0])
        return build.squeeze(kept_boxes(boxes, own, allowed, limit, nms_iou_threshold), 0)

    if use_regular_nms:
        by_class = build.transpose(table, (1, 0))
        kept = select(by_class, min(detections_per_class, max_detections))
        peaks = build.where(kept >= 0, take_along(by_class, build.clamp(kept, 0), 1), GONE)
        best, order = top_k(flatten(peaks), dims.minimum(max_detections, peaks.type.size))
        kept, classes = build.gather(flatten(kept), order), order // kept.shape[1]
        count = _count(kept >= 0)
    else:
        kept = flatten(
            select(build.expand_dims(build.reduce("max", table, [1]), 0), max_detections)
        )
        count = _count(kept >= 0)
        best, classes = top_k(build.gather(table, kept), min(per_box, num_classes))
        kept = build.broadcast_to(build.expand_dims(kept, 1), best.shape)
        kept, best, classes = (
            flatten(build.pad(x, (0, 0), (0, max(per_box - num_classes, 0)), fill))
            for x, fill in ((kept, -1), (best, 0), (classes, 0))
        )
    results = (build.gather(corners, kept), build.cast(classes, f32), best)
    return [*(_padded(x, kept >= 0, rows) for x in results), build.cast(flatten(count), f32)]


def _decoded(codes: Tensor, anchors: Tensor, scales: tuple[float, ...]) -> Value:
    """[boxes, 4] corners. Codes and anchors are (y, x, height, width); key points may follow."""
    codes.require_rank(3, "the box codes")
    _, count, width = codes.shape
    moves = build.reshape(dequantise(codes), (count, width))
    moves = build.slice_axis(moves, 1, 0, 4) / build.constant(np.array(scales), f32)
    places = build.reshape(dequantise(anchors), (count, 4))
    shift, growth, centre, size = (
        build.slice_axis(x, 1, start, 2) for x in (moves, places) for start in (0, 2)
    )
    centre, half = shift * size + centre, build.apply("exp", growth) * size * 0.5
    return build.concat([centre - half, centre + half], 1)


def _class_scores(scores: Tensor, count: Size, classes: int) -> Value:
    """[boxes, classes], without the background's column if there is one."""
    scores.require_rank(3, "the scores")
    width = static_size(scores.shape[2])
    require(width - classes in (0, 1), f"{width} scores for a box do not suit {classes} classes")
    table = build.reshape(dequantise(scores), (count, width))
    return build.slice_axis(table, 1, width - classes, classes)


def _padded(x: Value, found: Value, rows: int) -> Value:
    """[1, rows, ...], with zeros where nothing was found."""
    rest = [0] * (x.rank - 1)
    x = build.where(build.expand_dims(found, *range(1, x.rank)), x, 0)
    return build.expand_dims(build.pad(x, [0, *rest], [rows - x.shape[0], *rest]), 0)
