"""Padding: the amounts that windows need, and the modes beyond a constant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.types import boolean

# "reflect" mirrors about the edge element; "symmetric" repeats it.
Mode: TypeAlias = Literal["edge", "reflect", "symmetric", "wrap"]


def same_padding(size: Size, taps: Size, stride: int, dilation: int = 1) -> tuple[Size, Size]:
    """The amounts that give ceil(size / stride) positions. An odd element goes after."""
    reach = (taps - 1) * dilation + 1
    if reach == 1:
        return 0, 0
    total = (dims.ceil_div(size, stride) - 1) * stride + reach - size
    # A needless maximum would triple the formula for a run-time size at every layer.
    total = total if dims.at_most(stride, reach) else dims.maximum(total, 0)
    return total // 2, total - total // 2


def pad_space(x: Value, before: Sequence[Size], after: Sequence[Size], fill: float = 0) -> Value:
    """Pads the axes between the batch and the channels."""
    return build.pad(x, (0, *before, 0), (0, *after, 0), fill)


def pad_constant(
    x: Value, before: Sequence[Size], after: Sequence[Size], fill: Value | float = 0
) -> Value:
    """A negative amount removes elements. `fill` may be a scalar that takes the run to know."""
    head, tail = ([dims.maximum(amount, 0) for amount in side] for side in (before, after))
    if not isinstance(fill, Value):
        padded = build.pad(x, head, tail, fill)
    elif fill.constant is not None:
        padded = build.pad(x, head, tail, fill.constant.item())
    else:
        inside = build.pad(build.full(x.shape, True, boolean), head, tail)
        padded = build.where(inside, build.pad(x, head, tail), fill)
    for axis, (size, first, last) in enumerate(zip(x.shape, before, after, strict=True)):
        padded = build.slice_axis(padded, axis, dims.maximum(-first, 0), size + first + last)
    return padded


def pad_from_content(x: Value, before: Sequence[Size], after: Sequence[Size], mode: Mode) -> Value:
    """Pads with the tensor's own elements, after negative amounts have removed some."""
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        skipped = dims.maximum(-first, 0)
        size = x.shape[axis] - skipped - dims.maximum(-last, 0)
        x = build.slice_axis(x, axis, skipped, size)
        first, last = dims.maximum(first, 0), dims.maximum(last, 0)
        if (first, last) != (0, 0):
            head, tail = (
                [build.gather(x, _source(build.iota(count) + start, size, mode), axis)]
                * (count != 0)
                for start, count in ((-first, first), (size, last))
            )
            x = build.concat([*head, x, *tail], axis)
    return x


def _source(positions: Value, size: Size, mode: Mode) -> Value:
    if mode == "edge":
        return positions  # a gather clamps
    if mode == "wrap":
        return positions % size
    period = 2 * size - 2 if mode == "reflect" else 2 * size
    phase = positions % period
    return build.apply("min", phase, -phase + (period if mode == "reflect" else period - 1))
