"""Deciding where Winograd's algorithm beats direct convolution, and rewriting the graph for it.

Integers stay exact: every step is taken modulo 2³², and the ranges are checked first.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from nnkiln import dims
from nnkiln.ir import build, ops
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value
from nnkiln.ir.ops.winograd import Winograd, transform
from nnkiln.ir.types import Array, f32, i16
from nnkiln.passes.rewrite import Rules
from nnkiln.passes.target.ranges import range_of
from nnkiln.targets import Target
from nnkiln.targets.cores import Core

# More points lose more digits. Two axes multiply their errors, and integers need whole points.
MAX_POINTS_ON_ONE_AXIS = 8
MAX_POINTS = 6
# A vector at one point of either transform takes as long as this many loads.
TRANSFORM_LOADS = 4.0
# To begin and end one vector of sums.
SUM_CYCLES = 1.5
# The size that an open side of the model's input is taken to have.
TYPICAL_SIDE = 256
# It must promise this share of the direct time, to pay for its larger weights and its error.
WORTHWHILE = 0.8
# Wide layers of a signal have few positions. There it doubled the weights, and gained nothing.
MAX_SIGNAL_FILTER_BYTES = 4_000_000

_algorithm = cache(Winograd)  # each works out its matrices once


def winograd_rules(target: Target) -> Rules:
    rules = Rules("winograd")
    rules.rule(ops.Conv)(partial(use_winograd, target))
    return rules


def use_winograd(
    target: Target, op: ops.Conv, x: Value, weights: Value, bias: Value
) -> Value | None:
    shape = op.infer(x.type, weights.type, bias.type).shape
    plain = op.groups == 1 and {*op.strides, *op.dilations} == {1} and x.rank <= 4
    if op.exact or not plain or weights.constant is None or x.dtype not in (f32, i16) or 0 in shape:
        return None
    if not weights.constant.size:
        return None
    sizes = [dims.estimate(shape[0]), *(dims.estimate(n, TYPICAL_SIDE) for n in shape[1:])]
    if min(sizes) < 1:
        return None
    filters = weights.constant
    if x.rank == 3 and filters.nbytes > MAX_SIGNAL_FILTER_BYTES:
        return None

    def cycles(axes: Sequence[Winograd]) -> float:
        return _cycles(target, axes, sizes, filters.shape[-2], x.dtype.itemsize)

    limit = WORTHWHILE * _direct_cycles(target, sizes, filters.shape, x.dtype.itemsize)
    algorithms = _algorithms(filters.shape[:-2], whole=x.dtype == i16)
    candidates = sorted((axes for axes in algorithms if cycles(axes) <= limit), key=cycles)
    largest = reach = math.inf
    if candidates and x.dtype == i16:
        largest = max(float(np.abs(bound).max()) for bound in range_of(x))
        reach = largest * _gain(filters)
    for axes in candidates:
        grid = (dims.ceil_div(n, axis.outputs) for n, axis in zip(shape[1:-1], axes, strict=True))
        back = ops.WinogradOutput(axes, shape, (shape[0], *grid), reach)
        if x.dtype == i16 and not _is_exact(back, largest):
            continue
        transformed = transform(filters, [axis.weights for axis in axes], 0, f32)
        if max(transformed.max(), -transformed.min()) < (2**15 if x.dtype == i16 else np.inf):
            return _rewritten(back, x, transformed.astype(x.dtype, copy=False), bias)
    return None


def _algorithms(window: Sequence[int], *, whole: bool) -> Iterator[tuple[Winograd, ...]]:
    filtered_axes = sum(taps > 1 for taps in window)
    most = MAX_POINTS_ON_ONE_AXIS if filtered_axes == 1 and not whole else MAX_POINTS
    choices = [
        [_algorithm(size - taps + 1, taps, whole) for size in range(4, most + 1, 2) if size > taps]
        if taps > 1
        else [_algorithm(1, 1, whole)]
        for taps in window
    ]
    return itertools.product(*choices) if filtered_axes else iter(())


def _product_cycles(target: Target, rows: int, depth: int, columns: int, itemsize: int) -> float:
    vectors = -(-4 * columns // target.isa.vector_bytes)
    steps = depth / (target.isa.wide_dot.depth if itemsize == 2 else 1)
    step_cycles = target.core.cycles_per_multiply(target.isa.vector_bytes)
    step_cycles *= 1 if itemsize == 4 or target.isa.wide_dot.accumulates else 1.3
    return rows * vectors * (steps * step_cycles + SUM_CYCLES)


def _or_waiting(core: Core, cycles: float, weight_bytes: int) -> float:
    return max(cycles, weight_bytes / core.memory_bytes * (weight_bytes > 2 * core.second_cache))


def _direct_cycles(
    target: Target, sizes: Sequence[int], filters: Sequence[int], itemsize: int
) -> float:
    cycles = _product_cycles(
        target, math.prod(sizes[:-1]), math.prod(filters[:-1]), sizes[-1], itemsize
    )
    return _or_waiting(target.core, cycles, math.prod(filters) * itemsize)


def _cycles(
    target: Target, axes: Sequence[Winograd], sizes: Sequence[int], inputs: int, itemsize: int
) -> float:
    batch, *space, outputs = sizes
    tiles = batch * math.prod(-(-n // axis.outputs) for n, axis in zip(space, axes, strict=True))
    points = math.prod(axis.size for axis in axes)
    products = points * _product_cycles(target, tiles, inputs, outputs, itemsize)
    vectors = -(-inputs * itemsize // target.isa.vector_bytes) - (
        -outputs * 4 // target.isa.vector_bytes
    )
    per_vector = TRANSFORM_LOADS * target.core.cycles_per_load(target.isa.vector_bytes)
    transforms = tiles * points * vectors * per_vector
    return _or_waiting(target.core, products, points * inputs * outputs * itemsize) + transforms


def _gain(filters: Array) -> float:
    """The most by which a result can exceed the largest input."""
    magnitudes = np.abs(filters.reshape(-1, filters.shape[-1]).astype(np.int32))
    return float(magnitudes.sum(0).max())


def _is_exact(back: ops.WinogradOutput, largest: float) -> bool:
    """Whether the transformed input fits int16, and the result survives being scaled."""
    growth = math.prod(max(sum(map(abs, row)) for row in axis.input) for axis in back.axes)
    return bool(largest * growth < 2**15 and back.reach < 2 ** (31 - back.unscale[1]))


def _rewritten(back: ops.WinogradOutput, x: Value, weights: Array, bias: Value) -> Value:
    tiled = zip(back.tiles[1:], back.axes, back.shape[1:-1], strict=True)
    extra = [0, *(count * axis.outputs - size for count, axis, size in tiled), 0]
    before: Sequence[dims.Size] = [0] * x.rank
    fill = 0.0
    if (padded := x.produced_by(ops.Pad)) is not None:
        pad, (x,) = padded
        before, fill = pad.before, pad.fill
        extra = [a + b for a, b in zip(extra, pad.after, strict=True)]
    points = current().add(ops.WinogradInput(back.axes), build.pad(x, before, extra, fill))
    sums = build.matmul(points, build.constant(weights.reshape(-1, *weights.shape[-2:])))
    return current().add(back, sums, bias)
