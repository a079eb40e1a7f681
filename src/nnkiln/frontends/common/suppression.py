"""Non-maximum suppression: keeping the best boxes, at the expense of their neighbours."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.frontends.common.boxes import Boxes
from nnkiln.frontends.common.indexing import true_positions
from nnkiln.ir import build, flow, ops
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Operand, Value
from nnkiln.ir.types import f32, i32, i64

# The score of a box that is out of the running.
GONE = -np.inf

# Takes the scores, their boxes' overlaps with the one just kept, and its position. Gives new ones.
Rescore = Callable[[Value, Value, Value], Value]


def kept_boxes(
    boxes: Boxes, scores: Value, allowed: Value, limit: Size, threshold: Operand
) -> Value:
    """See `ops.Suppress`. Each side of the `boxes` is [images, boxes]."""
    sides = build.cast(build.concat([build.expand_dims(side, 0) for side in boxes], 0), f32)
    overlap = build.cast(build.constant(threshold, f32), f32)
    return current().add(ops.Suppress(limit), sides, scores, allowed, overlap)


def suppress(
    boxes_at: Callable[[Value], Boxes], scores: Value, allowed: Value, limit: Size, rescore: Rescore
) -> tuple[Value, Value]:
    """The positions of the boxes kept, and the scores that they had then.

    Both have length `limit`, padded with −1 and `GONE`. The best comes first; among equals, the
    earliest.
    """
    candidates = true_positions(allowed)
    least = np.finfo(f32).min.item()  # a candidate must not seem to be gone
    running = build.clamp(build.gather(scores, candidates), least)
    kept, peaks = survivors(boxes_at(candidates), running, limit, rescore)
    slots = build.iota(kept.shape[0])
    return (
        build.scatter(build.full((limit,), -1, i64), slots, build.gather(candidates, kept)),
        build.scatter(build.full((limit,), GONE, f32), slots, peaks),
    )


def survivors(boxes: Boxes, scores: Value, limit: Size, rescore: Rescore) -> Sequence[Value]:
    """Like `suppress`, but unpadded. Searching for each box is cheaper than sorting them all."""
    positions = build.iota(scores.shape[0], i32)

    def pick(count: Value, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        left, peak = carried
        # Two vectorised reductions are several times faster than one search for a position.
        best = build.reduce("min", build.where(left >= peak, positions, dims.MAX_DIM), [0])
        left = rescore(left, boxes.overlap(boxes.at(best)), best)
        left = build.where(build.apply("equal", positions, best), GONE, left)
        following = build.reduce("max", left, [0])
        return (following > GONE) & (count + 1 < limit), [left, following], [best, peak]

    peak = build.reduce("max", scores, [0])
    start = (peak > GONE) & (build.constant(limit, i64) > 0)
    return flow.repeat_while(start, [scores, peak], pick)[2:]
