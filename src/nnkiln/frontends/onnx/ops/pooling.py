"""Pools, and the inverse of max pooling."""

from __future__ import annotations

from dataclasses import replace

from nnkiln import dims
from nnkiln.dims import Shape
from nnkiln.frontends.common.indexing import coordinate, flat_index, flatten
from nnkiln.frontends.common.normalization import mean
from nnkiln.frontends.common.pooling import Window, pool, taps_within
from nnkiln.frontends.onnx.node import OnnxNode
from nnkiln.frontends.onnx.operands import channels_first, channels_last, sizes_in, widening
from nnkiln.frontends.onnx.registry import lowering
from nnkiln.frontends.onnx.windows import auto_pad, read_window
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import i64


def pool_windows(node: OnnxNode, space: Shape) -> tuple[Window, Window]:
    """The window as stated, and with the further padding that `ceil_mode` implies."""
    window = read_window(node, space, node.integers("kernel_shape"))
    if not node.flag("ceil_mode") or auto_pad(node).startswith("SAME"):
        return window, window
    after = []
    for axis, size in enumerate(space):
        stride, end = window.strides[axis], window.before[axis] + size
        reach = (window.taps[axis] - 1) * window.dilations[axis] + 1
        steps = dims.ceil_div(end + window.after[axis] - reach, stride)
        # Needless extremes would multiply the formula for a run-time size at every layer.
        if not dims.at_most(window.after[axis] + stride, reach):
            steps = dims.minimum(steps, (end - 1) // stride)  # no window starts beyond the input
        amount = steps * stride + reach - end
        after.append(amount if dims.at_most(stride, reach) else dims.maximum(amount, 0))
    return window, replace(window, after=tuple(after))


@lowering("MaxPool")
@widening
def max_pool(node: OnnxNode) -> list[Value]:
    x = channels_last(node.input(0))
    _, window = pool_windows(node, x.shape[1:-1])
    y = pool("max", x, window)
    column_major = node.flag("storage_order")
    if not node.wants(1):
        return [channels_first(y)]
    return [channels_first(y), channels_first(_winners(x, y, window, column_major))]


def _winners(x: Value, y: Value, window: Window, column_major: bool) -> Value:
    """Where each maximum first occurs, as a flat position in the channels-first input."""
    space, rank = x.shape[1:-1], x.rank - 2
    pixels = dims.product(space)
    places = window.slide(build.reshape(build.iota(pixels), (1, *space, 1)), -1)
    taps = range(1 + rank, 1 + 2 * rank)
    patches = window.slide(x)
    is_nan = ~build.apply("equal", patches, patches)
    hit = (build.apply("equal", patches, build.expand_dims(y, *taps)) | is_nan) & (places >= 0)
    place = build.reduce("min", build.where(hit, places, build.constant(pixels, i64)), taps)
    if column_major:
        along = [place // dims.product(space[i + 1 :]) % size for i, size in enumerate(space)]
        place = flat_index(along[::-1], space[::-1])
    planes = [coordinate(y.shape, 0), coordinate(y.shape, -1), place]
    return flat_index(planes, (x.shape[0], x.shape[-1], pixels))


def average_divisor(node: OnnxNode, x: Value, sums: Value, stated: Window, used: Window) -> Value:
    """How many taps count towards each of the `sums` of windows over the channels-last `x`."""
    space = x.shape[1:-1]
    low: Shape = (0,) * len(space)
    counts_padding = node.flag("count_include_pad")
    if (counts_padding and stated == used) or used.before == used.after == low:
        return build.constant(dims.product(used.taps), sums.dtype)
    if counts_padding:
        low = tuple(-amount for amount in stated.before)
        space = tuple(size + amount for size, amount in zip(space, stated.after, strict=True))
    return taps_within(used, sums.shape[1:-1], low, space, sums.dtype)


@lowering("AveragePool")
@widening
def average_pool(node: OnnxNode) -> Value:
    x = channels_last(node.input(0))
    stated, used = pool_windows(node, x.shape[1:-1])
    sums = pool("add", x, used)
    return channels_first(sums / average_divisor(node, x, sums, stated, used))


def _powers(x: Value, p: int) -> Value:
    require(p > 0, f"p must be positive, not {p}")
    return x * x if p == 2 else build.apply("pow", build.apply("abs", x), p)


def _root(x: Value, p: int) -> Value:
    return build.apply("sqrt", x) if p == 2 else build.apply("pow", x, 1 / p)


@lowering("LpPool")
@widening
def lp_pool(node: OnnxNode) -> Value:
    x, p = channels_last(node.input(0)), node.integer("p", 2)
    _, window = pool_windows(node, x.shape[1:-1])
    return channels_first(_root(pool("add", _powers(x, p), window), p))


@lowering("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
@widening
def global_pool(node: OnnxNode) -> Value:
    x = channels_last(node.input(0))
    space = range(1, x.rank - 1)
    if node.op_type == "GlobalAveragePool":
        return channels_first(mean(x, space, keep=True))
    if node.op_type == "GlobalMaxPool":
        return channels_first(build.reduce("max", x, space, keep=True))
    p = node.integer("p", 2)
    return channels_first(_root(build.reduce("add", _powers(x, p), space, keep=True), p))


@lowering("MaxUnpool")
def max_unpool(node: OnnxNode) -> Value:
    x, indices, stated = node.input(0), node.input(1), node.optional(2)
    window = read_window(node, x.shape[2:], node.integers("kernel_shape"))
    space = (
        (size - 1) * window.strides[i] + window.taps[i] - window.before[i] - window.after[i]
        for i, size in enumerate(x.shape[2:])
    )
    shape = (*x.shape[:2], *space) if stated is None else tuple(sizes_in(stated))
    places = build.check_index(flatten(indices), dims.product(shape), wrap=False)
    zeros = build.full((dims.product(shape),), 0, x.dtype)
    return build.reshape(build.scatter(zeros, places, flatten(x)), shape)
