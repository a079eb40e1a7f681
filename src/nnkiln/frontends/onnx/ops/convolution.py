"""Convolution, its transpose, and the rearrangement of columns into an image."""

from __future__ import annotations

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.frontends.common.convolution import conv_transpose, overlap_add
from nnkiln.frontends.common.padding import pad_constant, pad_space
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.frontends.onnx.operands import (
    auto_pad,
    channels_first,
    channels_last,
    filter_taps,
    filters_last,
    per_axis,
    read_window,
    sizes_in,
)
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require


@lowering("Conv")
def conv(node: OnnxNode) -> Value:
    x, weights = node.input(0), node.input(1)
    window = read_window(node, x.shape[2:], filter_taps(node, x, weights))
    y = build.conv(
        pad_space(channels_last(x), window.before, window.after),
        filters_last(weights),
        node.optional(2),
        strides=window.strides,
        dilations=window.dilations,
        groups=node.integer("group", 1),
    )
    return channels_first(y)


@lowering("ConvTranspose")
def transposed_conv(node: OnnxNode) -> Value:
    x, weights, bias = node.input(0), node.input(1), node.optional(2)
    taps, groups = filter_taps(node, x, weights), node.integer("group", 1)
    require(groups > 0, f"the number of groups must be positive, not {groups}")
    rank = len(taps)
    strides, dilations = per_axis(node, "strides", rank, 1), per_axis(node, "dilations", rank, 1)
    extra = per_axis(node, "output_padding", rank, 0)
    full = [
        (x.shape[2 + i] - 1) * strides[i] + (taps[i] - 1) * dilations[i] + 1 + extra[i]
        for i in range(rank)
    ]
    before, output = _kept_part(node, full, [x.shape[2 + i] * strides[i] for i in range(rank)])
    inputs, outputs = weights.shape[0] // groups, weights.shape[1]
    grouped = build.reshape(weights, (groups, inputs, outputs, *taps))
    filters = build.transpose(grouped, [*range(3, grouped.rank), 1, 0, 2])
    y = conv_transpose(
        channels_last(x),
        build.reshape(filters, (*taps, inputs, groups * outputs)),
        strides=strides,
        dilations=dilations,
        before=before,
        output=output,
        groups=groups,
    )
    return channels_first(y if bias is None else y + build.reshape(bias, y.shape[-1:]))


def _kept_part(node: OnnxNode, full: list[Size], same: list[Size]) -> tuple[list[Size], list[Size]]:
    """The start and the size of the output within the `full` result of a transposed convolution."""
    rank, mode = len(full), auto_pad(node)
    pads = per_axis(node, "pads", 2 * rank, 0)
    output: list[Size] = list(node.integers("output_shape", ())[-rank:])
    if not output and mode == "VALID":
        return [0] * rank, full
    if not output and mode == "NOTSET":
        return list(pads[:rank]), [full[i] - pads[i] - pads[rank + i] for i in range(rank)]
    output = output or same
    require(len(output) == rank, f"output_shape must have {rank} elements, but is {output}")
    totals = [dims.maximum(whole - kept, 0) for whole, kept in zip(full, output, strict=True)]
    return [t // 2 if mode == "SAME_UPPER" else t - t // 2 for t in totals], output


@lowering("Col2Im")
def columns_to_image(node: OnnxNode) -> Value:
    columns = node.input(0)
    require(columns.rank == 3, f"the columns must have rank 3, but are {columns.type}")
    image, taps = tuple(sizes_in(node.input(1))), tuple(sizes_in(node.input(2)))
    window = read_window(node, image, taps)
    padded = tuple(map(sum, zip(window.before, image, window.after, strict=True)))
    places = build.windows(
        build.full((1, *padded, 1), 0, columns.dtype), taps, window.strides, window.dilations
    ).shape[1 : 1 + len(taps)]
    batch, channels = columns.shape[0], columns.shape[1] // dims.product(taps)
    blocks = build.reshape(columns, (batch * channels, *taps, *places))
    sums = overlap_add(blocks, window.strides, window.dilations)
    y = build.reshape(sums, (batch, channels, *sums.shape[1:]))
    after = (
        n + skip - have for n, skip, have in zip(image, window.before, y.shape[2:], strict=True)
    )
    return pad_constant(y, [0, 0, *(-skip for skip in window.before)], [0, 0, *after])
