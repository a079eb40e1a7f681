"""Transposed convolution, as an ordinary one followed by interleaving; and its sums alone."""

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
        weights = build.flip(_split_into_phases(weights, 2 * axis, stride, dilation), 2 * axis)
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


def overlap_add(x: Value, strides: Sequence[int], dilations: Sequence[int]) -> Value:
    """y[n, i·stride + t·dilation] += x[n, t, i], with as many axes of t and of i as strides.

    The result may end in a few zeros.
    """
    rank = len(strides)
    for stride, dilation in zip(strides, dilations, strict=True):
        # The next axis of taps is always axis 1, and its positions come `rank` axes later.
        x = _split_into_phases(x, 1, stride, dilation) if stride > 1 else build.expand_dims(x, 2)
        x = _staggered_sum(x, rank + 2, dilation if stride == 1 else 1)
        x = build.move_axis(x, 1, rank + 1)
        x = build.reshape(x, (*x.shape[:rank], x.shape[rank] * stride, *x.shape[rank + 2 :]))
    return x


def _staggered_sum(x: Value, axis: int, step: int) -> Value:
    """Adds the rows that axis 1 counts and `axis` runs along, each `step` further on."""
    if step == 1 and dims.at_most(x.shape[axis], x.shape[1]):
        x = build.transpose(x, [{1: axis, axis: 1}.get(i, i) for i in range(x.rank)])
    (items, rows, *between), (length, *tail) = x.shape[:axis], x.shape[axis:]
    if rows == 1:
        return build.squeeze(x, 1)
    # Read as if each began a step sooner than it does, every row is in its place.
    total, unit, lines = length + (rows - 1) * step, dims.product(tail), dims.product(between)
    line, stride = length * unit, (lines * length - step) * unit
    if isinstance(line, int) and isinstance(stride, int) and stride > 0:
        flat = build.reshape(x, (items, rows * lines * line, 1))
        shifted = build.windows(flat, [(lines - 1) * line + total * unit], [stride], [1])
        shifted = build.windows(shifted, [1, total * unit], [1, line], [1, 1])
        shifted = build.reshape(shifted, (items, rows, lines, total * unit))
        places = build.iota(total * unit) - build.expand_dims(build.iota(rows), 1, 2) * step * unit
        shifted = build.where((places >= 0) & (places < line), shifted, 0)
    else:  # with zeros between the rows, they need not overlap
        padded = _resized(build.move_axis(x, 1, axis - 1), axis, total + step)
        flat = build.reshape(padded, (items * lines, rows * (total + step) * unit))
        shifted = build.slice_axis(flat, 1, 0, rows * total * unit)
        shifted = build.reshape(shifted, (items * lines, rows, total * unit))
    return build.reshape(build.reduce("add", shifted, [1]), (items, *between, total, *tail))


def _split_into_phases(weights: Value, axis: int, stride: int, dilation: int) -> Value:
    """Replaces one axis of the window by [taps, stride]."""
    head, size, tail = weights.shape[:axis], weights.shape[axis], weights.shape[axis + 1 :]
    spread = _resized(build.expand_dims(weights, axis + 1), axis + 1, dilation)
    spread = build.reshape(spread, (*head, size * dilation, *tail))
    taps = dims.ceil_div((size - 1) * dilation + 1, stride)
    return build.reshape(_resized(spread, axis, taps * stride), (*head, taps, stride, *tail))


def _resized(x: Value, axis: int, size: Size) -> Value:
    after = [size - x.shape[axis] if i == axis else 0 for i in range(x.rank)]
    return pad_constant(x, [0] * x.rank, after)
