"""Tree ensembles, in both of their encodings."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from typing import get_args

import numpy as np

from nnkiln.errors import InvalidModel
from nnkiln.frontends.onnx.forest import Branch, Comparison, Forest, Votes
from nnkiln.frontends.onnx.items import Item
from nnkiln.frontends.onnx.node import OnnxNode
from nnkiln.frontends.onnx.ops.features import ml, samples, working_type
from nnkiln.frontends.onnx.ops.predictors import (
    TRANSFORMS,
    best_label,
    class_labels,
    post_transform,
    transformed,
)
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import Array, DType, f32, f64, i64

# Both in the order of TreeEnsemble's codes.
COMPARISONS: tuple[Comparison, ...] = get_args(Comparison)
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


def _scores(x: Value, forest: Forest, votes: Votes, targets: int, aggregate: str) -> Value:
    """[batch, targets]. A target that gets no vote scores zero."""
    require(len(forest.roots) > 0, "it has no trees")
    require(targets > 0, f"it cannot have {targets} targets")
    _check_range(votes.targets, targets, "a target")
    if aggregate in ("MIN", "MAX"):
        scores = forest.scores(x, votes, targets, "min" if aggregate == "MIN" else "max")
        absent = np.inf if aggregate == "MIN" else -np.inf
        return build.cast(build.where(build.apply("equal", scores, absent), 0, scores), x.dtype)
    total = forest.scores(x, votes, targets, "add")
    return build.cast(total / len(forest.roots) if aggregate == "AVERAGE" else total, x.dtype)


def _check_range(indices: Array | Sequence[int], count: int, what: str) -> None:
    array = np.asarray(indices)
    for index in array[(array < 0) | (array >= count)][:1]:
        raise InvalidModel(f"{what} is {index}, but there are {count}")


def _check_parallel(prefix: str, *lists: Sized) -> None:
    lengths = sorted({len(each) for each in lists})
    require(len(lengths) == 1, f"the attributes {prefix}_* differ in length: {lengths}")


def _numbers(node: OnnxNode, name: str) -> Array:
    array = node.tensor(name)
    require(array.dtype.kind in "iuf", f"{name} must hold numbers, not {array.dtype}")
    return array.ravel()


def _reals(node: OnnxNode, name: str) -> Array:
    """One of the two forms may be given empty beside the other."""
    listed = np.array(node.reals(name, ()), f32)
    if not node.has(f"{name}_as_tensor"):
        return listed
    stored = _numbers(node, f"{name}_as_tensor")
    require(not (listed.size and stored.size), f"it has both {name} and {name}_as_tensor")
    return stored if stored.size else listed


def _nan_is_true(node: OnnxNode, count: int) -> Sequence[int]:
    node.ignore("nodes_hitrates", "nodes_hitrates_as_tensor")  # hints for a branch predictor
    return node.integers("nodes_missing_value_tracks_true", ()) or [0] * count


def _read_named_nodes(node: OnnxNode, prefix: str) -> tuple[Forest, Votes, DType]:
    """The older encoding, in which a node is named by its tree and its own number."""
    trees, ids, features, yes, no = (
        node.integers(f"nodes_{name}ids")
        for name in ("tree", "node", "feature", "truenode", "falsenode")
    )
    modes, thresholds = node.texts("nodes_modes"), _reals(node, "nodes_values")
    nan_is_true = _nan_is_true(node, len(ids))
    _check_parallel("nodes", trees, ids, features, yes, no, modes, thresholds, nan_is_true)
    order = sorted(range(len(ids)), key=lambda i: modes[i] != "LEAF")
    numbers = {(trees[i], ids[i]): number for number, i in enumerate(order)}
    require(len(numbers) == len(ids), "two nodes of a tree have the same number")
    leaves, comparisons = modes.count("LEAF"), {f"BRANCH_{c}": c for c in COMPARISONS[:-1]}

    def find(tree: int, name: int) -> int:
        if (tree, name) not in numbers:
            raise InvalidModel(f"tree {tree} has no node {name}")
        return numbers[tree, name]

    branches = []
    for i in order[leaves:]:
        require(modes[i] in comparisons, f"{modes[i]!r} is not a mode of a node")
        test = (comparisons[modes[i]], features[i], [float(thresholds[i])], bool(nan_is_true[i]))
        branches.append(Branch(*test, find(trees[i], yes[i]), find(trees[i], no[i])))
    first_nodes = dict(zip(trees[::-1], ids[::-1], strict=True))
    roots = [numbers[tree, first_nodes[tree]] for tree in dict.fromkeys(trees)]

    voters = [node.integers(f"{prefix}_{name}ids") for name in ("tree", "node", "")]
    weights = _reals(node, f"{prefix}_weights")
    _check_parallel(prefix, *voters, weights)
    places = np.array([*map(find, voters[0], voters[1])], i64)
    counted = places < leaves  # some exporters give weights to inner nodes too
    votes = Votes(places[counted], np.array(voters[2], i64)[counted], weights[counted])
    dtype = f64 if thresholds.dtype == f64 else working_type(node.input(0))
    return Forest.of(leaves, branches, roots), votes, dtype


def _with_base(scores: Value, base: Array) -> Value:
    fits = base.size in (0, scores.shape[1])
    require(fits, f"{base.size} base values do not suit {scores.shape[1]} targets")
    return scores + base if base.size else scores


@ml("TreeEnsembleRegressor")
def tree_regressor(node: OnnxNode) -> Value:
    forest, votes, dtype = _read_named_nodes(node, "target")
    aggregate = node.choice("aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")
    x, targets = samples(node.input(0), dtype), node.integer("n_targets")
    scores = _with_base(_scores(x, forest, votes, targets, aggregate), _reals(node, "base_values"))
    return build.cast(transformed(scores, post_transform(node)), f32)


@ml("TreeEnsembleClassifier")
def tree_classifier(node: OnnxNode) -> list[Item]:
    forest, votes, dtype = _read_named_nodes(node, "class")
    labels, transform = class_labels(node, "classlabels_int64s"), post_transform(node)
    x, base = samples(node.input(0), dtype), _reals(node, "base_values")
    if labels.size == 2 and np.unique(votes.targets).size == 1:
        # Whichever class the votes name, they are the second one's probability or its margin.
        votes = Votes(votes.leaves, np.zeros_like(votes.targets), votes.weights)
        second = _with_base(_scores(x, forest, votes, 1, "SUM"), base[:1])
        is_probability = transform in ("NONE", "PROBIT") and np.all(votes.weights >= 0)
        scores = build.concat([1 - second if is_probability else -second, second], 1)
    else:
        scores = _with_base(_scores(x, forest, votes, labels.size, "SUM"), base)
    return [best_label(labels, scores), build.cast(transformed(scores, transform), f32)]


def _coded(node: OnnxNode, name: str, options: Sequence[str], default: int) -> str:
    code = node.integer(name, default)
    _check_range([code], len(options), name)
    return options[code]


def _children(node: OnnxNode, side: str, leaves: int, branches: int) -> list[int]:
    ids = np.array(node.integers(f"nodes_{side}nodeids"), i64)
    is_leaf = np.array(node.integers(f"nodes_{side}leafs"), i64) != 0
    _check_parallel("nodes", ids, is_leaf)
    _check_range(ids[is_leaf], leaves, "a leaf")
    _check_range(ids[~is_leaf], branches, "a node")
    return [*map(int, np.where(is_leaf, ids, ids + leaves))]


@ml("TreeEnsemble", since=5)
def tree_ensemble(node: OnnxNode) -> Value:
    targets, weights = (
        np.array(node.integers("leaf_targetids"), i64),
        _numbers(node, "leaf_weights"),
    )
    _check_parallel("leaf", targets, weights)
    modes, splits = _numbers(node, "nodes_modes").astype(i64), _numbers(node, "nodes_splits")
    features, leaves, count = node.integers("nodes_featureids"), len(weights), len(modes)
    yes, no = (_children(node, side, leaves, count) for side in ("true", "false"))
    nan_is_true, roots = _nan_is_true(node, count), node.integers("tree_roots")
    _check_parallel("nodes", modes, splits, features, yes, no, nan_is_true)
    _check_range(modes, len(COMPARISONS), "a mode")
    _check_range(roots, count, "a root")
    members = _numbers(node, "membership_values") if node.has("membership_values") else np.zeros(0)
    sets = iter(np.split(members, np.flatnonzero(np.isnan(members))))
    branches = []
    for i, comparison in enumerate(COMPARISONS[mode] for mode in modes):
        values = next(sets, None) if comparison == "MEMBER" else splits[i : i + 1]
        if values is None:
            raise InvalidModel("membership_values has fewer sets than the nodes need")
        test = (comparison, features[i], values.tolist(), bool(nan_is_true[i]))
        branches.append(Branch(*test, yes[i], no[i]))
    scores = _scores(
        samples(node.input(0), node.input(0).dtype),
        Forest.of(leaves, branches, [leaves + root for root in roots]),
        Votes(np.arange(leaves), targets, weights),
        node.integer("n_targets"),
        _coded(node, "aggregate_function", AGGREGATES, 1),
    )
    return transformed(scores, _coded(node, "post_transform", TRANSFORMS, 0))
