"""Intervals that hold every value of an integer tensor, for each channel where that is known."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.graph import Value
from nnkiln.ir.types import Array, extremes, f64, i64

# float64 arrays that broadcast along the tensor's last axis. They are exact below 2⁵³.
Range: TypeAlias = tuple[Array, Array]

# How many producers back to look. Quantised tensors are clamped every few nodes.
MAX_DEPTH = 12


def range_of(value: Value, depth: int = MAX_DEPTH) -> Range:
    least, greatest = (np.array(bound, f64) for bound in extremes(value.dtype))
    derived = _derive(value, depth - 1) if depth and value.dtype.kind in "iu" else None
    if derived is None or np.any(derived[0] < least) or np.any(derived[1] > greatest):
        return least, greatest  # anything can come of wrapping around
    return derived


def _overall(interval: Range) -> Range:
    return interval[0].min(), interval[1].max()


def _corners(a: Range, b: Range) -> Range:
    products = np.broadcast_arrays(*(x * y for x in a for y in b))
    return np.min(products, 0), np.max(products, 0)


def _derive(value: Value, depth: int) -> Range | None:
    if value.node is None or value.type.size == 0:
        return None
    if value.constant is not None:
        leading = tuple(range(value.rank - 1))
        return value.constant.min(leading).astype(f64), value.constant.max(leading).astype(f64)
    op, inputs = value.node.op, value.node.inputs

    def operand(index: int) -> Range:
        return range_of(inputs[index], depth)

    match op:
        case ops.Cast() | ops.Copy() | ops.Narrowed() if inputs[0].dtype.kind in "iu":
            offset = op.offset if isinstance(op, ops.Narrowed) else 0
            low, high = operand(0)
            return low - offset, high - offset
        case ops.IndexMap():
            return _overall(operand(0))
        case ops.Pad(fill=fill):
            low, high = _overall(operand(0))
            return np.minimum(low, fill), np.maximum(high, fill)
        case ops.Clamp(least, greatest):
            low, high = operand(0)
            return np.clip(low, least, greatest), np.clip(high, least, greatest)
        case ops.Saturate():
            low, high = operand(0)
            return op.reference(low), op.reference(high)
        case ops.Rescale(_, zero_point, least, greatest):
            shifts = [np.clip(bound, 1, 62) for bound in operand(2)]
            scales = _corners(operand(1), (2.0 ** -shifts[1], 2.0 ** -shifts[0]))
            low, high = _corners(operand(0), scales)
            low, high = np.floor(low) - 1 + zero_point, np.ceil(high) + 1 + zero_point
            return np.clip(low, least, greatest), np.clip(high, least, greatest)
        case ops.HighRescale():
            constants = [np.ravel(np.asarray(value.constant)) for value in inputs[1:]]
            low, high = (
                np.clip(b, -(2**31 >> op.left), (2**31 >> op.left) - 1) for b in operand(0)
            )
            return op.reference(low, *constants) - 1.0, op.reference(high, *constants) + 1.0
        case ops.ShortRescale(left):
            constants = [np.ravel(np.asarray(value.constant)) for value in inputs[1:]]
            low, high = (np.clip(b, -(2**31 >> left), (2**31 >> left) - 1) for b in operand(0))
            return op.reference(low, *constants) - 1.0, op.reference(high, *constants) + 1.0
        case ops.Map("add" | "sub" | "mul" | "shift_left" | "shift_right" as function):
            return _arithmetic(function, operand(0), operand(1))
        case ops.WinogradOutput():
            low, high = operand(1)
            return low - op.reach, high + op.reach
        case ops.Product() if inputs[1].constant is not None and inputs[1].type.size != 0:
            weights = inputs[1].constant.reshape(-1, inputs[1].constant.shape[-1])
            positive = np.maximum(weights, 0).sum(0, i64).astype(f64)
            negative = weights.sum(0, i64) - positive
            (low, high), bias = _overall(operand(0)), operand(2)
            if isinstance(op, ops.MatMul) and inputs[1].rank > 2:
                return None
            return (
                low * positive + high * negative + bias[0],
                high * positive + low * negative + bias[1],
            )
    return None


def _arithmetic(function: str, a: Range, b: Range) -> Range | None:
    if function == "add":
        return a[0] + b[0], a[1] + b[1]
    if function == "sub":
        return a[0] - b[1], a[1] - b[0]
    if function == "mul":
        return _corners(a, b)
    if np.any(b[0] < 0) or np.any(b[1] > 62):
        return None
    sign = 1 if function == "shift_left" else -1
    low, high = _corners(a, (2.0 ** (sign * b[0]), 2.0 ** (sign * b[1])))
    return np.floor(low), np.floor(high)
