"""Transposed convolution, as an ordinary one followed by interleaving."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.frontends.common.padding import pad_constant, pad_space
from nnkiln.ir import build
from nnkiln.ir.graph import Value


def conv_transpose(
    x: Value,
    weights: Value,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Size],
    output: Sequence[Size],
    groups: int = 1,
) -> Value:
    """y[i·stride + t·dilation − before] += x[i] · weights[t], over `output` positions.

    Layouts and types are `ops.Conv`'s. The outputs with the same remainder by the stride (a phase)
    come from a small convolution of their own, so no time is spent on inserted zeros.
    """
    rank = len(strides)
    for axis, (stride, dilation) in enumerate(zip(strides, dilations, strict=True)):
        weights = _split_into_phases(weights, 2 * axis, stride, dilation)
    taps, (inputs, outputs) = weights.shape[: 2 * rank : 2], weights.shape[-2:]
    weights = build.reshape(weights, (*weights.shape[:-1], groups, outputs // groups))
    order = [*range(0, 2 * rank, 2), 2 * rank, 2 * rank + 1, *range(1, 2 * rank, 2), -1]
    weights = build.transpose(weights, order)
    weights = build.reshape(weights, (*taps, inputs, outputs * dims.product(strides)))
    border = [size - 1 for size in taps]
    ones = [1] * rank
    y = build.conv(
        pad_space(x, border, border), weights, strides=ones, dilations=ones, groups=groups
    )
    batch, *positions, _ = y.shape
    y = build.reshape(y, (batch, *positions, groups, *strides, outputs // groups))
    interleaved = [i for axis in range(rank) for i in (1 + axis, rank + 2 + axis)]
    full = [size * stride for size, stride in zip(positions, strides, strict=True)]
    y = build.reshape(build.transpose(y, [0, *interleaved, rank + 1, -1]), (batch, *full, outputs))
    after = [want + skip - have for want, skip, have in zip(output, before, full, strict=True)]
    return pad_constant(y, (0, *(-skip for skip in before), 0), (0, *after, 0))


def _split_into_phases(weights: Value, axis: int, stride: int, dilation: int) -> Value:
    """Replaces one axis of the window by [taps, stride], with the taps reversed."""
    head, size, tail = weights.shape[:axis], weights.shape[axis], weights.shape[axis + 1 :]
    spread = _resized(build.expand_dims(weights, axis + 1), axis + 1, dilation)
    spread = build.reshape(spread, (*head, size * dilation, *tail))
    taps = dims.ceil_div((size - 1) * dilation + 1, stride)
    phases = build.reshape(_resized(spread, axis, taps * stride), (*head, taps, stride, *tail))
    return build.flip(phases, axis)


def _resized(x: Value, axis: int, size: Size) -> Value:
    after = [size - x.shape[axis] if i == axis else 0 for i in range(x.rank)]
    return pad_constant(x, [0] * x.rank, after)
