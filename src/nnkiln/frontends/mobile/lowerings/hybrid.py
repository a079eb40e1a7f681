"""Floats times 8-bit weights. Each sample is quantised as it arrives, over its own range."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnkiln.frontends.mobile.lowerings.products import Product, Weights, transposed
from nnkiln.frontends.mobile.tensors import Quant, Tensor, unsupported_types
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.types import f32, i8, i16, i32


def weights_of(weights: Tensor, channel_axis: int, arrange: Callable[[Value], Value]) -> Weights:
    """Hybrid weights are symmetric int8, even where an old converter calls them uint8."""
    if weights.dtype.itemsize != 1:
        raise unsupported_types(weights)
    quant = weights.parameters
    symmetric = Quant(quant.scales, 0 * quant.zero_points, quant.axis)
    return Weights.of(Tensor.of(build.bitcast(weights.value, i8), symmetric), channel_axis, arrange)


def _symmetric(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The int8 values and their scales."""
    reach = build.reduce("max", build.apply("abs", x), axes, keep=True)
    reach = build.where(reach <= 0, 127, reach)
    steps = build.apply("round_away", x * (127 / reach))
    return build.cast(build.clamp(steps, -127, 127), i8), reach / 127


def _asymmetric(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The int8 values, their scales and their int32 zero points."""
    low = build.cast(
        build.clamp(build.reduce("min", x, axes, keep=True), None, 0), build.widest_float()
    )
    high = build.cast(build.clamp(build.reduce("max", x, axes, keep=True), 0), build.widest_float())
    step = build.where(high <= low, 1, (high - low) / 255)
    below, above = -low / step, high / step
    # The end nearer to zero places the zero point with the smaller error.
    zero = build.where(128 + below < 127 + above, below - 128, 127 - above)
    zero = build.cast(build.apply("round_away", build.clamp(zero, -128, 127)), f32)
    scale = build.cast(step, f32)
    stored = build.apply("round_away", zero + x * (1 / scale))
    return build.cast(stored, i8), scale, build.cast(zero, i32)


def matmul(x: Value, weights: Weights, asymmetric: bool) -> Value:
    """Each row is a sample."""
    if asymmetric:
        stored, scale, zero = _asymmetric(x, [-1])
        totals = build.reduce(
            "add", build.cast(weights.value, i32), [-2], keep=weights.value.rank > 2
        )
        sums = build.matmul(stored, weights.value) - zero * totals
    else:
        stored, scale = _symmetric(x, [-1])
        sums = build.matmul(stored, weights.value)
    return build.cast(sums, f32) * (scale * weights.scales)


def linear(x: Value, weights: Tensor, bias: Value | None, asymmetric: bool) -> Value:
    """x · weightsᵀ + bias, for float or 8-bit weights."""
    if weights.is_float:
        return build.matmul(x, transposed(build.cast(weights.value, x.dtype)), bias)
    product = matmul(x, weights_of(weights, 0, transposed), asymmetric)
    return product if bias is None else product + bias


def convolve(
    product: Product, x: Value, weights: Weights, bias: Value | None, asymmetric: bool
) -> Value:
    """Each image is a sample."""
    axes = range(1, x.rank)
    if asymmetric:
        stored, scale, zero = _asymmetric(x, axes)
        steps = build.cast(stored, i16) - build.cast(zero, i16)
        result = build.cast(product(Tensor.of(steps), weights.value, None), f32)
        result = result * weights.scales * scale
    else:
        stored, scale = _symmetric(x, axes)
        result = build.cast(product(Tensor.of(stored), weights.value, None), f32)
        result = result * (scale * weights.scales)
    return result if bias is None else result + bias
