"""Operators that read an image at computed positions."""

from __future__ import annotations

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.frontends.common import sampling
from nnkiln.frontends.common.indexing import coordinate
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.frontends.onnx.operands import (
    channels_first,
    channels_last,
    filter_taps,
    filters_last,
    read_window,
    require_equal,
    sizes_in,
)
from nnkiln.frontends.reader import static_size
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import f32, f64

_MODES = {
    "linear": sampling.linear,
    "nearest": sampling.nearest,
    "cubic": sampling.cubic,
    "bilinear": sampling.linear,
    "bicubic": sampling.cubic,
}


def _component(x: Value, index: int) -> Value:
    return build.squeeze(build.slice_axis(x, -1, index, 1), -1)


def _reflected(positions: Value, size: Size, about_centres: bool) -> Value:
    """Whole positions, mirrored about the edge pixels' centres or about their outer sides."""
    period = dims.maximum(2 * size - 2, 1) if about_centres else 2 * size
    phase = positions % period
    return build.apply("min", phase, -phase + (period if about_centres else period - 1))


@lowering("GridSample", since=16)
def grid_sample(node: OnnxNode) -> Value:
    x, grid = node.inputs
    space, aligned = x.shape[2:], node.flag("align_corners")
    rule = f"a grid of {grid.type} does not suit {x.type}"
    require(x.rank == grid.rank > 2, rule)
    require_equal(grid.shape[-1], len(space), rule)
    build.require_at_most(grid.shape[0], x.shape[0], "there are more grids than images")
    find_taps = _MODES[node.choice("mode", *_MODES)]
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    dtype = f64 if f64 in (x.dtype, grid.dtype) else f32
    taps = []
    for axis, size in enumerate(space):
        unit = build.cast(_component(grid, len(space) - 1 - axis), dtype) + 1
        along = find_taps(unit / 2 * (size - 1) if aligned else (unit * size - 1) / 2)
        positions = along.positions
        if padding == "border":
            positions = build.apply("min", build.clamp(positions, 0), size - 1)
        elif padding == "reflection":
            positions = _reflected(positions, size, aligned)
        taps.append(sampling.Taps(positions, along.weights))
    images = build.cast(channels_last(x), dtype)
    y = sampling.interpolate(images, coordinate(grid.shape[:-1], 0), taps)
    return channels_first(build.cast(y, x.dtype))


@lowering("AffineGrid", since=20)
def affine_grid(node: OnnxNode) -> Value:
    theta, space = node.input(0), tuple(sizes_in(node.input(1))[2:])
    rank, aligned = len(space), node.flag("align_corners")
    require(theta.rank == 3 and rank in (2, 3), f"{theta.type} does not suit {rank} axes of space")
    # With the components first, the arithmetic runs along whole rows of the grid.
    rows = build.reshape(theta, (theta.shape[0], rank, *[1] * rank, rank + 1))
    grid = _component(rows, rank)
    for axis, size in enumerate(space):
        steps = build.cast(coordinate(space, axis), theta.dtype) * 2
        unit = steps / dims.maximum(size - 1, 1) if aligned else (steps + 1) / size
        grid = grid + (unit - 1) * _component(rows, rank - 1 - axis)
    return build.move_axis(grid, 1, -1)


@lowering("DeformConv", since=19)
def deform_conv(node: OnnxNode) -> Value:
    """Each window is sampled into a row of its own, which an ordinary convolution then reduces."""
    x, weights, offsets, mask = node.input(0), node.input(1), node.input(2), node.optional(4)
    window = read_window(node, x.shape[2:], filter_taps(node, x, weights))
    (batch, channels, *space), groups = x.shape, node.integer("offset_group", 1)
    require(groups > 0, f"offset_group must be positive, not {groups}")
    rank, count = len(space), dims.product(window.taps)
    outputs = window.slide(channels_last(x)).shape[1 : 1 + rank]
    points = (batch, *outputs, *window.taps, groups)

    def by_point(given: Value, width: int) -> Value:
        """[batch, groups · taps · width, *outputs] as [*points, width]."""
        split = build.reshape(given, (batch, groups, count, width, dims.product(outputs)))
        return build.reshape(build.transpose(split, (0, 4, 2, 1, 3)), (*points, width))

    shifts, taps = by_point(offsets, rank), []
    for axis in range(rank):
        start = coordinate(points, 1 + axis) * window.strides[axis] - window.before[axis]
        regular = start + coordinate(points, 1 + rank + axis) * window.dilations[axis]
        taps.append(sampling.linear(build.cast(regular, x.dtype) + _component(shifts, axis)))
    images = channels_last(build.reshape(x, (batch * groups, channels // groups, *space)))
    chosen = coordinate(points, 0) * groups + coordinate(points, -1)
    samples = sampling.interpolate(images, chosen, taps)
    samples = samples if mask is None else samples * by_point(mask, 1)
    y = build.conv(
        build.reshape(samples, (batch, dims.product(outputs) * count, channels)),
        build.reshape(filters_last(weights), (count, weights.shape[1], weights.shape[0])),
        node.optional(3),
        strides=[static_size(count)],
        dilations=[1],
        groups=node.integer("group", 1),
    )
    return channels_first(build.reshape(y, (batch, *outputs, weights.shape[0])))
