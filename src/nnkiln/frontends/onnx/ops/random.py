"""Operators that draw random numbers."""

from __future__ import annotations

import numpy as np

from nnkiln.dims import Shape
from nnkiln.frontends.common import draws
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.frontends.onnx.operands import scalar
from nnkiln.frontends.reader import static_array
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import DType, boolean, f32, f64, i32, i64


def _key(node: OnnxNode) -> Value:
    if not node.has("seed"):
        return draws.key()
    return draws.key(int(np.float64(node.real("seed")).view(np.uint64)))


def _wanted(node: OnnxNode) -> tuple[Shape, DType]:
    if node.op_type.endswith("Like"):
        return node.input(0).shape, node.dtype("dtype", node.input(0).dtype)
    return node.integers("shape"), node.dtype("dtype", f32)


@lowering("RandomUniform", "RandomUniformLike")
def random_uniform(node: OnnxNode) -> Value:
    (shape, dtype), low, high = _wanted(node), node.real("low", 0.0), node.real("high", 1.0)
    drawn = draws.uniform(_key(node), shape, dtype)
    scaled = build.cast(build.cast(drawn, f64 if dtype == f64 else f32) * (high - low) + low, dtype)
    first, end = np.array([low, high]).astype(dtype)
    # Rounding could give `high` itself.
    return build.clamp(scaled, high=float(np.nextafter(end, first))) if first < end else scaled


@lowering("RandomNormal", "RandomNormalLike")
def random_normal(node: OnnxNode) -> Value:
    shape, dtype = _wanted(node)
    drawn = draws.normal(_key(node), shape, dtype)
    return build.cast(drawn * node.real("scale", 1.0) + node.real("mean", 0.0), dtype)


@lowering("Bernoulli")
def bernoulli(node: OnnxNode) -> Value:
    x = node.input(0)
    chances = x if x.dtype == f64 else build.cast(x, f32)
    is_one = draws.uniform(_key(node), x.shape, chances.dtype) < chances
    return build.cast(is_one, node.dtype("dtype", x.dtype))


@lowering("Multinomial")
def multinomial(node: OnnxNode) -> Value:
    dtype, count = node.dtype("dtype", i32), node.integer("sample_size", 1)
    require(dtype in (i32, i64), f"it cannot give {dtype}")
    return build.cast(draws.classes(_key(node), node.input(0), count), dtype)


@lowering("Dropout")
def dropout(node: OnnxNode) -> list[Value]:
    node.ignore("ratio", "seed")  # the attribute is from before there was a training mode
    x, ratio, training = node.input(0), node.optional(1), node.optional(2)
    ratio = build.constant(0.5, f32) if ratio is None else build.cast(scalar(ratio), f32)
    if training is None or not static_array(scalar(training)) or ratio.constant == 0:
        return [x, build.full(x.shape, 1, boolean if node.opset >= 10 else x.dtype)]
    key = draws.key(node.integer("seed") if node.has("seed") else None)
    is_kept = draws.uniform(key, x.shape, f32) >= ratio
    return [build.where(is_kept, x / (1 - build.cast(ratio, x.dtype)), 0), is_kept]
