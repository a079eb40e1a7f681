"""The integer sums that convolutions and fully connected layers share."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnkiln.dims import Size
from nnkiln.frontends.mobile.tensors import QUANTISED_TYPES, Element, Tensor, unsupported_types
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import Array, f64, i8, i16, i32, i64, u8
from nnkiln.records import record

# Takes the input, the weights and the bias. Pads with the input's zero point.
Product = Callable[[Tensor, Value, Value | None], Value]


@record
class Weights:
    """Quantised weights less their zero points, with output channels on the last axis."""

    value: Value
    scales: Array

    @staticmethod
    def of(weights: Tensor, channel_axis: int, arrange: Callable[[Value], Value]) -> Weights:
        if weights.dtype not in (i8, u8):
            raise unsupported_types(weights)
        quant = weights.parameters
        rule = f"the weights' scales must lie along axis {channel_axis}, not {quant.axis}"
        require(quant.axis in (None, channel_axis), rule)
        value = weights.value
        if weights.dtype == u8 or quant.zero_points.any():
            value = build.cast(value, i16) - quant.aligned(weights.rank)[1]
            known = value.constant
            if known is not None and np.array_equal(known, known.astype(i8)):
                value = build.cast(value, i8)
        return Weights(arrange(value), quant.scales)

    def sums(self) -> Value:
        """For each output channel, the sum of its weights."""
        axes = tuple(range(self.value.rank - 1))
        if self.value.constant is not None:  # without an int32 copy of the weights
            return build.constant(self.value.constant.sum(axes, i32))
        return build.reduce("add", build.cast(self.value, i32), axes)

    def ratio(self, x: Element, output: Element) -> Array:
        """The size of a step of the sums, in steps of the output."""
        ratio: Array = x.scale * self.scales.astype(f64) / output.scale
        return ratio


def multiply(x: Tensor, weights: Value, bias: Value | None) -> Value:
    return build.matmul(x.value, weights, bias)


def transposed(weights: Value) -> Value:
    return build.move_axis(weights, -2, -1)


def flat(bias: Tensor | None) -> Value | None:
    return None if bias is None else build.reshape(bias.value, [-1])


def bias_for(x: Element, channels: Size, bias: Tensor | None, bias_type: str) -> Value:
    """The bias, whose type is that of the sums. An absent one is zeros of `bias_type`.

    That option's default, FLOAT32, stands for int64 with int16 inputs, and else for int32.
    """
    if bias is not None:
        return build.reshape(bias.value, [-1])
    return build.full([channels], 0, i64 if x.dtype == i16 and bias_type != "INT32" else i32)


def accumulate(product: Product, x: Tensor, weights: Weights, bias: Value | None) -> Value:
    """Σ (x − zero_point) · weights + bias, in the bias's type, or int32 without one."""
    if x.dtype not in QUANTISED_TYPES:
        raise unsupported_types(x)
    if bias is not None and bias.dtype == i64 and x.dtype == i16:
        return _accumulate_wide(product, x, weights) + bias
    if x.zero_point:
        correction = weights.sums() * -x.zero_point
        bias = correction if bias is None else bias + correction
    return product(x, weights.value, bias)


def _accumulate_wide(product: Product, x: Tensor, weights: Weights) -> Value:
    require(x.zero_point == 0, f"an int16 input's zero point must be 0, not {x.zero_point}")
    known = weights.value.constant
    if known is not None:
        reach = np.abs(known.astype(i16)).sum(tuple(range(known.ndim - 1)), i64).max(initial=0)
        if reach < 2**16:
            return build.cast(product(x, weights.value, None), i64)
    # int32 could overflow, but not on one byte of each element.
    high, low = (
        build.cast(product(x.holding(build.cast(byte, dtype)), weights.value, None), i64)
        for byte, dtype in ((x.value >> 8, i8), (x.value, u8))
    )
    return (high << 8) + low
