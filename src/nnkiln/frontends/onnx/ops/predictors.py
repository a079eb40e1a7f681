"""Linear models, and what all predictors of ai.onnx.ml do with their scores."""

from __future__ import annotations

import math

import numpy as np

from nnkiln.frontends.common.activations import softmax
from nnkiln.frontends.onnx.items import Item, Text
from nnkiln.frontends.onnx.node import OnnxNode
from nnkiln.frontends.onnx.ops.features import ml, samples
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import Array, f32, i64
from nnkiln.program.signature import TEXT_ID

# In the order of TreeEnsemble's codes.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")

# ONNX Runtime's reading of a score that SOFTMAX_ZERO leaves out.
NEGLIGIBLE_SCORE = 1e-7
# The constant of Winitzki's inverse error function, which is what PROBIT means in practice.
WINITZKI = 0.147


def post_transform(node: OnnxNode) -> str:
    return node.choice("post_transform", *TRANSFORMS)


def transformed(scores: Value, transform: str) -> Value:
    match transform:
        case "SOFTMAX":
            return softmax(scores)
        case "LOGISTIC":
            return build.apply("sigmoid", scores)
        case "SOFTMAX_ZERO":
            powers = build.apply("exp", scores - build.reduce("max", scores, [-1], keep=True))
            powers = build.where(build.apply("abs", scores) > NEGLIGIBLE_SCORE, powers, 0)
            return powers / build.reduce("add", powers, [-1], keep=True)
        case "PROBIT":
            return _probit(scores)
    return scores


def _probit(p: Value) -> Value:
    x = 2 * p - 1
    log = build.apply("log", (1 - x) * (1 + x))
    middle = 2 / (math.pi * WINITZKI) + log / 2
    size = build.apply("sqrt", 2 * (build.apply("sqrt", middle * middle - log / WINITZKI) - middle))
    return build.where(x < 0, -size, size)


def class_labels(node: OnnxNode, name: str) -> Array:
    """Integers, or the ids of strings."""
    if strings := node.texts("classlabels_strings", ()):
        require(not node.integers(name, ()), "it has labels of two types")
        return node.scope.vocabulary.ids(strings)
    labels = np.array(node.integers(name), i64)
    require(labels.size > 0, "it has no classes")
    return labels


def best_label(labels: Array, scores: Value) -> Item:
    best = build.gather(build.constant(labels), build.arg_reduce("max", scores, -1))
    return Text(best) if labels.dtype == TEXT_ID else best


def matrix(node: OnnxNode, name: str, rows: int) -> Array:
    """An attribute that lists a matrix row by row."""
    flat = np.array(node.reals(name), f32)
    require(rows > 0 and flat.size % rows == 0, f"{flat.size} {name} do not make {rows} rows")
    return flat.reshape(rows, flat.size // rows)


def _linear(node: OnnxNode, outputs: int) -> Value:
    weights, intercepts = matrix(node, "coefficients", outputs), node.reals("intercepts", ())
    bias = build.constant(np.array(intercepts, f32)) if intercepts else None
    return build.matmul(samples(node.input(0), f32), build.constant(weights.T), bias)


@ml("LinearRegressor")
def linear_regressor(node: OnnxNode) -> Value:
    return transformed(_linear(node, node.integer("targets", 1)), post_transform(node))


@ml("LinearClassifier")
def linear_classifier(node: OnnxNode) -> list[Item]:
    node.ignore("multi_class")  # says how the model was trained
    labels = class_labels(node, "classlabels_ints")
    outputs = len(node.reals("intercepts", ())) or labels.size
    scores = _linear(node, outputs)
    if (outputs, labels.size) == (1, 2):
        scores = build.concat([-scores, scores], 1)
    require(scores.shape[1] == labels.size, f"{outputs} scores do not suit {labels.size} classes")
    return [best_label(labels, scores), transformed(scores, post_transform(node))]
