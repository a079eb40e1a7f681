"""Convolutions."""

from __future__ import annotations

from collections.abc import Callable

from nnkiln.frontends.reader import static_size
from nnkiln.frontends.tflite.lowerings.products import Product, Weights, accumulate, flat
from nnkiln.frontends.tflite.lowerings.registry import Operation, lowering
from nnkiln.frontends.tflite.lowerings.requantising import activate, requantise
from nnkiln.frontends.tflite.lowerings.tensors import Tensor, unsupported_types
from nnkiln.frontends.tflite.lowerings.windows import Window
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import u8


def _sliding(window: Window, groups: int) -> Product:
    def product(x: Tensor, weights: Value, bias: Value | None) -> Value:
        padded = window.padded(x.value, weights.shape[:-2], x.zero_point)
        return build.conv(
            padded, weights, bias, strides=window.strides, dilations=window.dilations, groups=groups
        )

    return product


def _outputs_last(weights: Value) -> Value:
    return build.move_axis(weights, 0, -1)


def _depthwise_layout(weights: Value) -> Value:
    return build.move_axis(weights, 0, 2)


@lowering("CONV_2D")
def conv_2d(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    window: Window,
    activation: str = "NONE",
) -> Value:
    x.require_rank(4, "the input")
    weights.require_rank(4, "the filter")
    channels, per_group = static_size(x.shape[3]), static_size(weights.shape[3])
    rule = f"the input's {channels} channels do not divide into the filter's groups of {per_group}"
    require(per_group > 0 and channels % per_group == 0, rule)
    product = _sliding(window, channels // per_group)
    return _convolve(op, product, x, weights, 0, _outputs_last, bias, activation)


@lowering("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    window: Window,
    depth_multiplier: int = 0,
    activation: str = "NONE",
) -> Value:
    """The schema calls `depth_multiplier` redundant: the kernels go by the filter's shape."""
    x.require_rank(4, "the input")
    weights.require_rank(4, "the filter")
    product = _sliding(window, static_size(x.shape[3]))
    return _convolve(op, product, x, weights, 3, _depthwise_layout, bias, activation)


def _convolve(
    op: Operation,
    product: Product,
    x: Tensor,
    weights: Tensor,
    channel_axis: int,
    arrange: Callable[[Value], Value],
    bias: Tensor | None,
    activation: str,
) -> Value:
    if weights.is_float:
        return activate(product(x, arrange(weights.value), flat(bias)), activation)
    if x.is_float:
        raise unsupported_types(x, weights)
    centred = Weights.of(weights, channel_axis, arrange)
    ratio = centred.ratio32(x, op.output) if x.dtype == u8 else centred.ratio(x, op.output)
    return requantise(accumulate(product, x, centred, flat(bias)), ratio, op.output, activation)
