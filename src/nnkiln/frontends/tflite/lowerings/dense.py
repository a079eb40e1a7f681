"""Matrix products."""

from __future__ import annotations

import numpy as np

from nnkiln.frontends.tflite.lowerings import requantising
from nnkiln.frontends.tflite.lowerings.products import Weights, accumulate, flat
from nnkiln.frontends.tflite.lowerings.registry import Operation, lowering
from nnkiln.frontends.tflite.lowerings.tensors import Element, Tensor, unsupported_types
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.types import Array, f64, i32, i64


def multiply(x: Tensor, weights: Value, bias: Value | None) -> Value:
    return build.matmul(x.value, weights, bias)


def transposed(weights: Value) -> Value:
    return build.move_axis(weights, -2, -1)


@lowering("FULLY_CONNECTED")
def fully_connected(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str = "NONE",
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Value:
    weights.require_rank(2, "the weights")
    if not keep_num_dims:
        x = x.holding(build.reshape(x.value, [-1, weights.shape[1]]))
    if weights.is_float:
        return requantising.activate(multiply(x, transposed(weights.value), flat(bias)), activation)
    if x.is_float:
        raise unsupported_types(x, weights)
    centred = Weights.of(weights, 0, transposed)
    sums = accumulate(multiply, x, centred, flat(bias))
    if not op.micro:
        return _rounded_once(sums, centred.ratio(x, op.output), op.output, activation)
    ratio = centred.ratio32 if weights.parameters.axis is None else centred.ratio
    return requantising.requantise(sums, ratio(x, op.output), op.output, activation)


def _rounded_once(sums: Value, ratio: Array, output: Element, activation: str) -> Value:
    """LiteRT multiplies in float64 and rounds ties away from zero."""
    if sums.dtype == i32 and output.dtype.itemsize == 1:
        store = requantising.store_op(output, activation, "single")
        steps = np.arange(store.low, store.high) - store.zero_point
        if (found := _equivalent_multipliers(ratio, steps)) is not None:
            return build.cast(build.rescale(sums, *found, store), output.dtype)
    rounded = build.apply("round_away", build.cast(sums, f64) * ratio)
    return requantising.saturate(rounded, output, activation)


def _equivalent_multipliers(ratio: Array, steps: Array) -> tuple[Array, Array] | None:
    """Integer multipliers and shifts that give what float64 does, for every int32 sum.

    Both roundings are monotonic, so they agree everywhere if they agree on the sums on either
    side of each step. A multiplier just above the ratio sends exact ties away from zero.
    """
    nearest, shift = requantising.multipliers(ratio)
    column, amount = ratio[:, None], shift[:, None].astype(i64)
    with np.errstate(divide="ignore"):
        edges = np.rint((steps + 0.5) / column)
    probes = np.concatenate([edges - 1, edges, edges + 1], axis=1).clip(-(2**31), 2**31 - 1)
    wanted = requantising.round_away(probes * column)
    probes = probes.astype(i64)
    chosen = nearest.astype(i64)
    pending = np.arange(ratio.size)
    for nudge in (0, 1, -1):
        chosen[pending] = np.clip(nearest[pending].astype(i64) + nudge, 0, 2**31 - 1)
        products = probes[pending] * chosen[pending, None]
        actual = (products + (1 << (amount[pending] - 1))) >> amount[pending]
        pending = pending[(actual != wanted[pending]).any(axis=1)]
    return None if pending.size else (chosen.astype(i32), shift)
