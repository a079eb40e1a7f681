"""Primitives whose path through their data depends on that data: trees, and boxes that overlap."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.dims import Size
from nnkiln.ir.functions import FUNCTIONS
from nnkiln.ir.op import Op, require
from nnkiln.ir.ops.reductions import Combine, identity_of
from nnkiln.ir.types import Array, TensorType, boolean, f32, f64, i64
from nnkiln.records import record

# The rows of a forest's table of trees.
ROOT, DEPTH, TARGET = range(3)


@record
class Forest(Op):
    """[rows, targets]: the combined votes of the leaves that each row of integer `keys` reaches.

    The other inputs are constants. From node n a row goes to `children[n]`, or to the node after
    that if its key in `columns[n]` exceeds `thresholds[n]`; a leaf leads to itself. Tree t starts
    at `trees[ROOT, t]` and needs at most `trees[DEPTH, t]` steps. The row of `votes` for its leaf
    goes to the targets from `trees[TARGET, t]` on.
    """

    combine: Combine
    targets: int

    def infer(self, keys: TensorType, *tables: TensorType) -> TensorType:
        return TensorType(tables[-1].dtype, (keys.shape[0], self.targets))

    def reference(self, keys: Array, *tables: Array) -> Any:
        trees, thresholds, columns, children, votes = tables
        rows, combine = np.arange(len(keys)), FUNCTIONS[self.combine].reference
        scores = np.full((len(keys), self.targets), identity_of(self.combine, votes.dtype), f64)
        for root, depth, target in trees.T:
            nodes = np.full(len(keys), root)
            for _ in range(depth):
                nodes = children[nodes] + (keys[rows, columns[nodes]] > thresholds[nodes])
            own = scores[:, target : target + votes.shape[1]]
            own[...] = combine(own, votes[nodes])
        return scores


@record
class Suppress(Op):
    """[images, classes, limit]: the int64 positions of the boxes kept, and then −1.

    It takes float32 `sides` [4, images, boxes], which are the top, left, bottom and right;
    `scores` and bool `allowed` [images, classes, boxes]; and a scalar threshold. Allowed boxes are
    taken best first, and kept unless their overlap with a kept one exceeds the threshold.
    """

    limit: Size

    def infer(
        self, sides: TensorType, scores: TensorType, allowed: TensorType, threshold: TensorType
    ) -> TensorType:
        images, classes, boxes = scores.shape
        fits = sides == TensorType(f32, (4, images, boxes)) and threshold == TensorType(f32, ())
        require(fits and allowed == TensorType(boolean, scores.shape), f"{scores} lack boxes")
        return TensorType(i64, (images, classes, self.limit))

    def reference(self, sides: Array, scores: Array, allowed: Array, threshold: Array) -> Array:
        limit: Any = self.limit
        result = np.full((*scores.shape[:2], limit), -1)
        for image, kind in np.ndindex(scores.shape[:2]):
            near, far = sides[:2, image].T, sides[2:, image].T
            areas, kept = np.maximum(far - near, 0).prod(1), list[int]()
            left = np.flatnonzero(allowed[image, kind])
            left = left[np.argsort(-scores[image, kind, left], kind="stable")]
            while left.size and len(kept) < limit:
                best, left = left[0], left[1:]
                inner = np.minimum(far[left], far[best]) - np.maximum(near[left], near[best])
                shared = np.maximum(inner, 0).prod(1)
                left = left[~(shared / (areas[left] + areas[best] - shared) > threshold)]
                kept.append(best)
            result[image, kind, : len(kept)] = kept
        return result
