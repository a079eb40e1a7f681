"""Pooling over [batch, *space, channels]."""

from __future__ import annotations

from dataclasses import replace

from nnkiln import dims
from nnkiln.dims import Shape
from nnkiln.frontends.common.padding import pad_space
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.ops.reductions import Combine, identity_of
from nnkiln.ir.types import DType
from nnkiln.records import record

_LEAST_SEPARATED_SIDE = 5


@record
class Window:
    """A sliding window's geometry, with one entry for each axis of space in every field.

    `positions` keeps only that many of the places where the window fits.
    """

    taps: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape
    positions: Shape = ()

    def slide(self, x: Value, fill: float = 0) -> Value:
        """[batch, *positions, *taps, channels]."""
        padded = pad_space(x, self.before, self.after, fill)
        patches = build.windows(padded, self.taps, self.strides, self.dilations)
        for axis, count in enumerate(self.positions, 1):
            patches = build.slice_axis(patches, axis, 0, count)
        return patches

    def coordinates(self, axis: int, positions: Shape) -> Value:
        """[position, tap]: where each tap falls on one axis of the unpadded input."""
        starts = build.iota(positions[axis]) * self.strides[axis] - self.before[axis]
        return build.expand_dims(starts, 1) + build.iota(self.taps[axis]) * self.dilations[axis]


def pool(combine: Combine, x: Value, window: Window) -> Value:
    """Padding never affects the result."""
    for part in _one_axis_at_a_time(window, x.shape[1:-1]):
        patches = part.slide(x, identity_of(combine, x.dtype))
        x = build.reduce(combine, patches, range(x.rank - 1, patches.rank - 1))
    return x


def _one_axis_at_a_time(window: Window, space: Shape) -> list[Window]:
    """Large windows that overlap then take the sum of their sides, and not the product."""
    padded = map(sum, zip(window.before, space, window.after, strict=True))
    roams = not any(dims.at_most(n, taps + 1) for n, taps in zip(padded, window.taps, strict=True))
    is_large = all(dims.at_most(_LEAST_SEPARATED_SIDE, taps) for taps in window.taps)
    if not roams or not is_large or set(window.strides) != {1}:
        return [window]

    def only(axis: int, sizes: Shape, others: int) -> Shape:
        return tuple(size if i == axis else others for i, size in enumerate(sizes))

    return [
        replace(
            window,
            taps=only(axis, window.taps, 1),
            before=only(axis, window.before, 0),
            after=only(axis, window.after, 0),
            positions=window.positions[: axis + 1],
        )
        for axis in range(len(space))
    ]


def taps_within(window: Window, positions: Shape, low: Shape, high: Shape, dtype: DType) -> Value:
    """[*positions, 1]: how many taps fall in [low, high), which is an average's divisor."""
    count = build.constant(1, dtype)
    for axis, size in enumerate(positions):
        where = window.coordinates(axis, positions)
        inside = build.cast((where >= low[axis]) & (where < high[axis]), dtype)
        along = build.reduce("add", inside, [1])
        count = count * build.reshape(along, (size, *[1] * (len(positions) - axis)))
    return count
