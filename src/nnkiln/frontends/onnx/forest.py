"""Lays decision trees out as the tables of `ops.Forest`, where every test has one form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from nnkiln import dims, limits
from nnkiln.ir import build, ops
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.ops.reductions import Combine, identity_of
from nnkiln.ir.types import Array, f32, f64, i32, i64
from nnkiln.records import record

Comparison = Literal["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"]

# In place of the one target that all votes below a node are for.
NO_TARGET, SEVERAL = -1, -2
SMALL_FOREST, FEW_FEATURES = 1024, 64


class Split(NamedTuple):
    """A feature goes `low` if it is below the threshold, or equal to it unless `strict`."""

    feature: int
    threshold: float
    strict: bool
    nan_goes_low: bool
    low: int
    high: int


@record
class Votes:
    """Three parallel lists: a leaf, a target, and the weight that the one gives the other."""

    leaves: Array
    targets: Array
    weights: Array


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
        if comparison == "NEQ":
            comparison, yes, no, nan_is_true = "EQ", no, yes, False
        members = sorted({value for value in values if not math.isnan(value)})
        if not members:
            return (
                self._split(Split(feature, math.inf, False, False, no, yes)) if nan_is_true else no
            )
        strict = comparison in ("LT", "GTE")
        if comparison in ("LEQ", "LT"):
            return self._split(Split(feature, members[0], strict, nan_is_true, yes, no))
        if comparison in ("GTE", "GT"):
            return self._split(Split(feature, members[0], strict, not nan_is_true, no, yes))
        return self._search(members, feature, nan_is_true, yes, no)

    def _search(self, members: list[float], feature: int, nan: bool, yes: int, no: int) -> int:
        """A binary search. With `nan`, NaN is a member too."""
        if len(members) == 1:
            not_above = self._split(Split(feature, members[0], True, False, no, yes))
            return self._split(Split(feature, members[0], False, nan, not_above, no))
        half = len(members) // 2
        lower = self._search(members[:half], feature, nan, yes, no)
        upper = self._search(members[half:], feature, nan, yes, no)
        return self._split(Split(feature, members[half - 1], False, nan, lower, upper))

    def _split(self, split: Split) -> int:
        self.splits.append(split)
        self.heights.append(1 + max(self.heights[split.low], self.heights[split.high]))
        return len(self.heights) - 1

    def scores(self, x: Value, votes: Votes, targets: int, combine: Combine) -> Value:
        """[batch, targets], in float32 or float64. No vote counts as the identity of `combine`."""
        dtype = f64 if x.dtype == f64 else f32
        # The first entry stands for every leaf.
        fields = np.array([(0, 0, 0, 0, 0, 0), *self.splits], f64).T
        features, levels, strict, nan_goes_low, low, high = fields
        width = int(features.max()) + bool(self.splits)
        build.require_at_most(width, x.shape[1], f"the trees read {width} features of {x.type}")
        tests, columns = np.unique(2 * features + nan_goes_low, return_inverse=True)
        if isinstance(x.shape[1], int) and x.shape[1] <= FEW_FEATURES and not nan_goes_low.any():
            width = x.shape[1]  # forests that read one table then share its keys
            tests, columns = 2 * np.arange(width), features
        keys = _keys(build.cast(x, dtype), *np.divmod(tests.astype(i64), 2), width)
        with np.errstate(over="ignore"):
            stored = levels.astype(x.dtype).astype(dtype).view(keys.dtype)
        most = np.iinfo(keys.dtype).max
        thresholds = np.where(stored < 0, -(stored & most), stored) - strict.astype(keys.dtype)
        thresholds[0] = most

        # A node has a place for each way that leads to it: two below each split, then the roots.
        roots = sorted(self.roots, key=self.heights.__getitem__)
        nodes = np.concatenate([np.stack([low, high], 1)[1:].ravel(), roots]).astype(i64)
        entries = np.maximum(nodes - self.leaves + 1, 0)
        children = np.where(entries > 0, 2 * entries - 2, np.arange(nodes.size))
        firsts, by_leaf = self._votes_by_leaf(votes, targets, combine, roots)
        trees = [
            range(nodes.size - len(roots), nodes.size),
            [self.heights[r] for r in roots],
            firsts,
        ]
        limits.EXPANDED_ELEMENTS.check(nodes.size * by_leaf.shape[1], "its nodes have {} weights")
        # Small forests of like sizes are given one size, so that they share a kernel.
        padded = np.arange(
            1 << nodes.size.bit_length() if nodes.size < SMALL_FOREST else nodes.size
        )
        nodes, entries, children = (x.take(padded, mode="clip") for x in (nodes, entries, children))
        tables = (
            build.constant(np.array(trees), i32),
            build.constant(thresholds[entries]),
            build.constant(columns[entries], i32),
            build.constant(children, i32),
            build.constant(by_leaf.take(nodes, 0, mode="clip"), dtype),
        )
        return current().add(ops.Forest(combine, targets), keys, *tables)

    def _votes_by_leaf(
        self, votes: Votes, targets: int, combine: Combine, roots: Sequence[int]
    ) -> tuple[list[int], Array]:
        """Each tree's first target, and a row for each leaf. Boosted trees have one target each."""
        sole = np.full(self.leaves, NO_TARGET)
        sole[votes.leaves] = votes.targets
        sole[votes.leaves[sole[votes.leaves] != votes.targets]] = SEVERAL
        below = sole.tolist()
        for split in self.splits:
            a, b = below[split.low], below[split.high]
            below.append(a if b in (a, NO_TARGET) else b if a == NO_TARGET else SEVERAL)
        width = targets if any(below[root] == SEVERAL for root in roots) else 1
        limits.EXPANDED_ELEMENTS.check(self.leaves * width, "its leaves have {} weights")
        table = np.full((self.leaves, width), identity_of(combine, f64), f64)
        ufunc = {"min": np.minimum, "max": np.maximum}.get(combine, np.add)
        ufunc.at(table, (votes.leaves, votes.targets % width), votes.weights)
        return [max(below[root], 0) if width == 1 else 0 for root in roots], table


def _keys(x: Value, features: Array, nan_goes_low: Array, width: int) -> Value:
    """Integers in the order of those features' values, which compare faster than floats."""
    integer = i64 if x.dtype == f64 else i32
    least, most = np.iinfo(integer).min, np.iinfo(integer).max
    if not width:
        return build.full((x.shape[0], 1), 0, integer)
    is_plain = np.array_equal(features, np.arange(width))
    x = (
        build.slice_axis(x, 1, 0, width)
        if is_plain
        else build.gather(x, build.constant(features), 1)
    )
    bits = build.bitcast(x, integer)
    ordered = build.where(bits < 0, -(bits & most), bits)
    return build.where(build.apply("equal", x, x), ordered, np.where(nan_goes_low, least, most))
