"""Boxes in images: their overlaps, and pooling what lies inside them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnkiln.dims import Size
from nnkiln.ir import build, flow
from nnkiln.ir.graph import Value
from nnkiln.ir.types import i64


def columns(x: Value, count: int) -> list[Value]:
    x = build.reshape(x, (*x.shape[:-1], count))
    return [build.squeeze(build.slice_axis(x, -1, i, 1), -1) for i in range(count)]


def for_each(count: Size, compute: Callable[[Value], Value]) -> Value:
    return flow.repeat(count, [], lambda index, _: (None, [], [compute(index)]))[0]


class Boxes(NamedTuple):
    top: Value
    left: Value
    bottom: Value
    right: Value

    @staticmethod
    def of(boxes: Value, centred: bool) -> Boxes:
        a, b, c, d = columns(boxes, 4)
        if centred:
            return Boxes(b - d / 2, a - c / 2, b + d / 2, a + c / 2)
        return Boxes(*(build.apply(f, *pair) for f in ("min", "max") for pair in ((a, c), (b, d))))

    def at(self, indices: Value) -> Boxes:
        return Boxes(*(build.gather(side, indices) for side in self))

    def area(self) -> Value:
        return build.clamp(self.bottom - self.top, 0) * build.clamp(self.right - self.left, 0)

    def overlap(self, other: Boxes) -> Value:
        """Intersection over union. Two empty boxes give NaN, which exceeds no threshold."""
        inner = map(build.apply, ("max", "max", "min", "min"), self, other)
        shared = Boxes(*inner).area()
        return shared / (self.area() + other.area() - shared)


def max_in_bins(images: Value, owner: Value, edges: Sequence[Value], bins: Sequence[int]) -> Value:
    """[*bins, channels]: the maxima over a box of image `owner`. An empty bin gives zero.

    `images` have their channels last. `edges` are the left, top, right and bottom, in pixels.
    """
    count, height, width, channels = images.shape
    pixels = build.reshape(images, (count * height * width, channels))

    def spans(axis: int, first: Value, last: Value) -> tuple[Value, Value]:
        """[bins, widest]: each bin's positions, with its last repeated; and whether it has any."""
        step = build.clamp(last - first + 1, 1) / bins[axis]
        index = build.expand_dims(build.iota(bins[axis], step.dtype), 1)
        ends = build.apply("floor", index * step), build.apply("ceil", (index + 1) * step)
        start, end = (
            build.apply("min", build.clamp(build.cast(at + first, i64), 0), images.shape[1 + axis])
            for at in ends
        )
        widest = build.measure(build.clamp(build.reduce("max", end - start, [0, 1]), 0))
        return build.apply("min", start + build.iota(widest), end - 1), start < end

    left, top, right, bottom = (build.apply("round_away", edge) for edge in edges)
    (down, has_rows), (across, has_columns) = spans(0, top, bottom), spans(1, left, right)
    places = build.expand_dims((owner * height + down) * width, 1, 3)
    inside = build.gather(pixels, places + build.expand_dims(across, 1))
    filled = build.expand_dims(has_rows, 1) & has_columns
    return build.where(filled, build.reduce("max", inside, [2, 3]), 0)
