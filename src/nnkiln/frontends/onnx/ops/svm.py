"""Support vector machines, with LIBSVM's meaning."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from nnkiln.errors import Unsupported
from nnkiln.frontends.onnx.items import Item
from nnkiln.frontends.onnx.node import OnnxNode
from nnkiln.frontends.onnx.operands import shaped
from nnkiln.frontends.onnx.ops.features import ml, samples
from nnkiln.frontends.onnx.ops.predictors import (
    best_label,
    class_labels,
    matrix,
    post_transform,
    transformed,
)
from nnkiln.ir import build, flow
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import Array, f32

# LIBSVM's constants. It stops well short of convergence, so they are part of the answer.
LEAST_PROBABILITY = 1e-7
MAX_SWEEPS = 100
TOLERANCE = 0.005


def _kernel(node: OnnxNode, vectors: Array) -> Value:
    """[batch, vectors]."""
    x, kind = (
        samples(node.input(0), f32),
        node.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID"),
    )
    parameters = node.reals("kernel_params", ()) or (0.0, 0.0, 0.0)
    require(len(parameters) == 3, f"it takes 3 kernel_params, not {len(parameters)}")
    gamma, offset, degree = parameters
    if kind == "RBF":  # |x|² − 2x·v + |v|² would cancel for nearby points
        gaps = build.expand_dims(shaped(x, (x.shape[0], vectors.shape[1]), "X"), 1) - vectors
        return build.apply("exp", build.reduce("add", gaps * gaps, [2]) * -gamma)
    dots = build.matmul(x, build.constant(vectors.T))
    if kind == "POLY":
        return build.apply("pow", dots * gamma + offset, degree)
    return dots if kind == "LINEAR" else build.apply("tanh", dots * gamma + offset)


def _vector(node: OnnxNode, name: str, length: int) -> Value:
    return shaped(build.constant(np.array(node.reals(name), f32)), (length,), name)


@ml("SVMRegressor")
def svm_regressor(node: OnnxNode) -> Value:
    count, weights = node.integer("n_supports", 0), matrix(node, "coefficients", 1)
    if count:
        features = _kernel(node, matrix(node, "support_vectors", count))
    else:
        node.ignore("kernel_type", "kernel_params", "support_vectors")
        features = samples(node.input(0), f32)
    y = build.matmul(features, build.constant(weights.T), _vector(node, "rho", 1))
    if node.flag("one_class"):
        y = build.cast(y > 0, f32) * 2 - 1
    return transformed(y, post_transform(node))


@ml("SVMClassifier")
def svm_classifier(node: OnnxNode) -> list[Item]:
    """One contest for each pair of classes. The class that wins most is the label."""
    labels, counts = class_labels(node, "classlabels_ints"), node.integers("vectors_per_class", ())
    classes = labels.size
    if not any(counts):
        raise Unsupported("a classifier without support vectors; use LinearClassifier")
    require(
        len(counts) == classes and min(counts) >= 0, "vectors_per_class does not suit the classes"
    )
    duals = matrix(node, "coefficients", classes - 1)
    require(duals.shape[1] == sum(counts), f"coefficients do not suit {sum(counts)} vectors")
    rho = _vector(node, "rho", classes * (classes - 1) // 2)
    first, second = np.array([*itertools.combinations(range(classes), 2)]).T
    owners = np.repeat(np.arange(classes), counts)[:, None]
    weights = duals[second - 1].T * (owners == first) + duals[first].T * (owners == second)
    kernels = _kernel(node, matrix(node, "support_vectors", sum(counts)))
    scores = build.matmul(kernels, build.constant(weights), rho)
    as_first, as_second = np.eye(classes, dtype=f32)[first], np.eye(classes, dtype=f32)[second]
    wins = build.matmul(build.cast(scores > 0, f32), build.constant(as_first - as_second))
    label = best_label(labels, wins + as_second.sum(0))
    if node.reals("prob_a", ()) + node.reals("prob_b", ()):
        slope, shift = (_vector(node, name, first.size) for name in ("prob_a", "prob_b"))
        chances = build.apply("sigmoid", -(scores * slope + shift))
        chances = build.clamp(chances, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        places = np.zeros((classes, classes), int)
        places[first, second] = np.arange(first.size)
        places[second, first] = np.arange(first.size) + first.size
        beats = build.gather(build.concat([chances, 1 - chances], 1), build.constant(places), 1)
        scores = _coupled(beats * (1 - np.eye(classes)), classes)
    elif classes == 2:
        scores = build.concat([-scores, scores], 1)
    return [label, transformed(scores, post_transform(node))]


def _coupled(beats: Value, classes: int) -> Value:
    """Class probabilities from [batch, i, j], the chance that i beats j; by Wu, Lin and Weng."""
    loses = build.move_axis(beats, 1, 2)
    diagonal = build.reduce("add", loses * loses, [2])
    form = build.expand_dims(diagonal, 2) * np.eye(classes) - beats * loses

    def errors(p: Value) -> Value:
        slopes = build.reduce("add", form * build.expand_dims(p, 1), [2])
        return build.reduce("add", p * slopes, [1], keep=True) - slopes

    def unsettled(p: Value) -> Value:
        worst = build.reduce("max", build.apply("abs", errors(p)), [1], keep=True)
        return worst >= TOLERANCE / classes

    def adjust(index: Value, carried: Sequence[Value]) -> tuple[None, list[Value], list[Value]]:
        (p,) = carried
        step = build.expand_dims(build.gather(errors(p) / diagonal, index, 1), 1)
        is_own = build.apply("equal", build.iota(classes), index)
        return None, [build.where(is_own, p + step, p) / (1 + step)], []

    def sweep(count: Value, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        (p,) = carried
        moving = unsettled(p)
        p = build.where(moving, flow.repeat(classes, [p], adjust)[0], p)
        return build.reduce("max", moving, [0, 1]) & (count + 1 < MAX_SWEEPS), [p], []

    even = build.full(diagonal.shape, 1 / classes, f32)
    return flow.repeat_while(build.constant(True), [even], sweep)[0]
