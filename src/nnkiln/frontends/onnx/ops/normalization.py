"""Normalisations, and dropout, which does nothing outside training."""

from __future__ import annotations

from nnkiln import dims
from nnkiln.frontends.common import normalization
from nnkiln.frontends.common.normalization import inverse_deviation, moments, standardise
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.frontends.onnx.operands import channels_first, channels_last
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import f32, f64


def _per_channel(vector: Value, x: Value) -> Value:
    """A vector shaped to broadcast along axis 1 of `x`."""
    channels = x.shape[1] if x.rank > 1 else 1
    return build.reshape(build.cast(vector, x.dtype), (channels, *[1] * (x.rank - 2)))


@lowering("BatchNormalization")
def batch_normalization(node: OnnxNode) -> list[Value]:
    x, *parameters = node.inputs
    epsilon, momentum = node.real("epsilon", 1e-5), node.real("momentum", 0.9)
    if node.flag("spatial", True):
        gain, bias, mean, variance = (_per_channel(vector, x) for vector in parameters)
    else:
        gain, bias, mean, variance = parameters
    running = []
    if node.flag("training_mode"):
        average, _, spread = moments(x, [axis for axis in range(x.rank) if axis != 1])
        for old, new, like in ((mean, average, parameters[2]), (variance, spread, parameters[3])):
            blend = old * momentum + new * (1 - momentum)
            running.append(build.cast(build.reshape(blend, like.shape), like.dtype))
        mean, variance = average, spread
    factor = gain * inverse_deviation(variance, epsilon)
    return [build.cast(x * factor + (bias - mean * factor), x.dtype), *running]


@lowering("InstanceNormalization")
def instance_normalization(node: OnnxNode) -> Value:
    x, gain, bias = node.inputs
    require(x.rank >= 2, f"{x.type} has no axis of channels")
    y = standardise(x, range(2, x.rank), node.real("epsilon", 1e-5))
    return y * _per_channel(gain, x) + _per_channel(bias, x)


def _stashed(node: OnnxNode, x: Value) -> Value:
    """`x` in the type for statistics: float32, or float64 if the input or the node has that."""
    return build.cast(x, f64 if f64 in (node.dtype("stash_type", f32), x.dtype) else f32)


@lowering("GroupNormalization")
def group_normalization(node: OnnxNode) -> Value:
    x, gain, bias = node.inputs
    groups = node.integer("num_groups")
    require(x.rank >= 2 and groups > 0, f"cannot split {x.type} into {groups} groups")
    rest = dims.product((x.shape[1] // groups, *x.shape[2:]))
    grouped = build.reshape(x, (x.shape[0], groups, rest))
    y = standardise(_stashed(node, grouped), [2], node.real("epsilon", 1e-5))
    y = build.cast(y, x.dtype)
    if node.opset >= 21:  # before, there was one gain for each group instead of each channel
        y = build.reshape(y, x.shape)
    return build.reshape(y * _per_channel(gain, y) + _per_channel(bias, y), x.shape)


def _trailing_axes(node: OnnxNode, x: Value) -> range:
    return range(build.normalise_axis(node.integer("axis", -1), x.rank), x.rank)


@lowering("LayerNormalization")
def layer_normalization(node: OnnxNode) -> list[Value]:
    x, gain, bias = node.input(0), node.input(1), node.optional(2)
    mean, centred, variance = moments(_stashed(node, x), _trailing_axes(node, x))
    factor = inverse_deviation(variance, node.real("epsilon", 1e-5))
    y = centred * factor * build.cast(gain, factor.dtype)
    y = y if bias is None else y + build.cast(bias, y.dtype)
    stash = node.dtype("stash_type", f32)
    statistics = [build.cast(v, stash) for v in (mean, factor) if len(node.proto.output) > 1]
    return [build.cast(y, x.dtype), *statistics]


@lowering("RMSNormalization")
def rms_normalization(node: OnnxNode) -> list[Value]:
    """Only ONNX Runtime's own form of the operator has the second output."""
    x, gain = _stashed(node, node.input(0)), node.input(1)
    power = normalization.mean(x * x, _trailing_axes(node, x), keep=True)
    factor = inverse_deviation(power, node.real("epsilon", 1e-5))
    y = build.cast(x * factor * build.cast(gain, x.dtype), gain.dtype)
    return [y, build.cast(factor, node.dtype("stash_type", f32))]


@lowering("MeanVarianceNormalization")
def mean_variance_normalization(node: OnnxNode) -> Value:
    _, centred, variance = moments(node.input(0), node.integers("axes", (0, 2, 3)))
    return centred / (build.apply("sqrt", variance) + node.real("epsilon", 1e-9))


@lowering("LpNormalization")
def lp_normalization(node: OnnxNode) -> Value:
    x, axes, p = node.input(0), [node.integer("axis", -1)], node.integer("p", 2)
    require(p in (1, 2), f"p must be 1 or 2, not {p}")
    if p == 1:
        norm = build.reduce("add", build.apply("abs", x), axes, keep=True)
    else:
        norm = build.apply("sqrt", build.reduce("add", x * x, axes, keep=True))
    return build.where(build.apply("equal", norm, 0), 0, x / norm)


@lowering("LRN")
def local_response_normalization(node: OnnxNode) -> Value:
    size = node.integer("size")
    require(0 < size <= dims.MAX_DIM, f"size must be positive, not {size}")
    y = normalization.local_response(
        channels_last(node.input(0)),
        (size - 1) // 2,
        size // 2,
        bias=node.real("bias", 1.0),
        alpha=node.real("alpha", 1e-4) / size,
        beta=node.real("beta", 0.75),
    )
    return channels_first(y)
