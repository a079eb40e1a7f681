"""Walking decision trees without a branch.

Every test is rewritten into the one form `column <= threshold`. All samples then go down all trees
together, a level at a time, through flat tables in which a leaf leads back to itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from nnkiln import dims
from nnkiln.frontends.common.indexing import coordinate, flatten
from nnkiln.ir import build, flow
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import Array, DType, f32, i64, u32

# A loop copies its state at every level, which costs about a tenth.
MAX_UNROLLED_LEVELS = 24

Comparison = Literal["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"]


class View(NamedTuple):
    """A form of the features. NaN fails every test, unless it is replaced by −∞."""

    negated: bool
    nan_passes: bool


class Split(NamedTuple):
    view: View
    feature: int
    threshold: float
    passed: int
    failed: int


class Branch(NamedTuple):
    """A node as ONNX states it. `values` is the threshold, or the members of a set."""

    comparison: Comparison
    feature: int
    values: Sequence[float]
    nan_is_true: bool
    if_true: int
    if_false: int


@dataclass
class Forest:
    """Nodes are numbered from the leaves up, so a split follows its children."""

    leaves: int
    splits: list[Split] = field(default_factory=list)
    heights: list[int] = field(default_factory=list)
    roots: list[int] = field(default_factory=list)

    @staticmethod
    def of(leaves: int, branches: Sequence[Branch], roots: Sequence[int]) -> Forest:
        """In the arguments, branch i is node `leaves + i`."""
        forest = Forest(leaves, heights=[0] * leaves)
        numbers = {leaf: leaf for leaf in range(leaves)}
        entered: set[int] = set()
        pending = list(roots)
        while pending:
            node = pending.pop()
            if node in numbers:
                continue
            branch = branches[node - leaves]
            if waiting := [n for n in (branch.if_true, branch.if_false) if n not in numbers]:
                require(node not in entered, "a tree has a cycle")
                entered.add(node)
                pending += [node, *waiting]
            else:
                numbers[node] = forest._add(
                    branch, numbers[branch.if_true], numbers[branch.if_false]
                )
        forest.roots = [numbers[root] for root in roots]
        return forest

    def _add(self, branch: Branch, yes: int, no: int) -> int:
        comparison, feature, values, nan_is_true = branch[:4]
        require(0 <= feature < dims.MAX_DIM, f"a feature's index cannot be {feature}")
        if comparison in ("LT", "GT", "NEQ"):  # the opposites of GTE, LEQ and EQ
            yes, no, nan_is_true = no, yes, not nan_is_true and comparison != "NEQ"
        if comparison in ("LEQ", "GT"):
            return self._split(Split(View(False, nan_is_true), feature, values[0], yes, no))
        if comparison in ("GTE", "LT"):
            return self._split(Split(View(True, nan_is_true), feature, -values[0], yes, no))
        members = sorted({value for value in values if not math.isnan(value)})
        return self._search(members, feature, nan_is_true, yes, no) if members else no

    def _search(self, members: list[float], feature: int, nan: bool, yes: int, no: int) -> int:
        """A binary search. With `nan`, NaN passes each test, which leads it to `yes`."""
        if len(members) == 1:
            passed = self._split(Split(View(True, nan), feature, -members[0], yes, no))
            return self._split(Split(View(False, nan), feature, members[0], passed, no))
        half = len(members) // 2
        lower = self._search(members[:half], feature, nan, yes, no)
        upper = self._search(members[half:], feature, nan, yes, no)
        return self._split(Split(View(False, nan), feature, members[half - 1], lower, upper))

    def _split(self, split: Split) -> int:
        self.splits.append(split)
        self.heights.append(1 + max(self.heights[split.passed], self.heights[split.failed]))
        return len(self.heights) - 1

    @property
    def width(self) -> int:
        """How many features a sample needs."""
        return 1 + max((split.feature for split in self.splits), default=-1)

    def walk(self, x: Value) -> Value:
        """[batch, trees]: the leaf that each sample of `x` reaches in each tree."""
        # The state is an edge. Edges 2n and 2n + 1 leave node n; the last ones enter the roots.
        pairs = [(leaf, leaf) for leaf in range(self.leaves)]
        pairs += [(split.failed, split.passed) for split in self.splits]
        ends = np.concatenate([np.ravel(pairs), self.roots])
        shape = (x.shape[0], len(self.roots))
        edges = build.constant(np.arange(2 * len(pairs), ends.size))
        height = max(self.heights)
        if height > MAX_UNROLLED_LEVELS:
            descend = self._descent(x, ends)
            start = [build.broadcast_to(edges, shape)]
            (edges,) = flow.repeat(height, start, lambda _, at: (None, [descend(at[0])], []))
        elif height:
            descend = self._descent(x, ends)
            for _ in range(height):
                edges = descend(edges)
        return build.broadcast_to(build.gather(build.constant(ends), edges), shape)

    def _descent(self, x: Value, ends: Array) -> Callable[[Value], Value]:
        """The step from each edge to the next one down.

        Gathers take most of the time, so an edge's entry packs together its end's column, its end's
        first edge and, where there is room, its end's threshold.
        """
        width, views = self.width, sorted({split.view for split in self.splits})
        x = build.slice_axis(x, 1, 0, width) if len(views) > 1 else x
        data = build.concat([_viewed(x, view) for view in views], 1)
        rows, flat = coordinate(data.shape, 0) * data.shape[1], flatten(data)
        columns = self._table([views.index(s.view) * width + s.feature for s in self.splits], i64)
        thresholds = self._table([split.threshold for split in self.splits], x.dtype)[ends]
        bits = int(columns.max()).bit_length()
        entries = (2 * ends) << bits | columns[ends]
        has_room = x.dtype == f32 and entries.max() < 2**31
        low = 32 if has_room else 0
        if has_room:
            entries = entries << low | thresholds.view(u32)
        table, spare_table = build.constant(entries), build.constant(thresholds)

        def descend(edges: Value) -> Value:
            entry = build.gather(table, edges)
            if has_room:
                threshold = build.bitcast(build.cast(entry, u32), f32)
            else:
                threshold = build.gather(spare_table, edges)
            passed = build.gather(flat, rows + ((entry >> low) & (2**bits - 1))) <= threshold
            return (entry >> (low + bits)) + build.cast(passed, i64)

        return descend

    def _table(self, of_splits: Sequence[float], dtype: DType) -> Array:
        return np.concatenate([np.zeros(self.leaves, dtype), np.array(of_splits, dtype)])


def _viewed(x: Value, view: View) -> Value:
    x = -x if view.negated else x
    return build.where(build.apply("equal", x, x), x, -math.inf) if view.nan_passes else x
