"""The geometry of a window that slides over a tensor's axes of space."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from nnkiln.primitives.checks import per_axis, require
from nnkiln.primitives.memory import MemoryDesc

PerAxis: TypeAlias = int | Sequence[int]


class Geometry(NamedTuple):
    """Each field has an entry for each axis of space."""

    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[int, ...]
    padding_end: tuple[int, ...]

    @property
    def reach(self) -> tuple[int, ...]:
        """How many elements a window spans."""
        return tuple(
            (taps - 1) * d + 1 for taps, d in zip(self.window, self.dilations, strict=True)
        )

    def positions(self, src: MemoryDesc) -> tuple[int, ...]:
        padded = list(map(sum, zip(src.dims[2:], self.padding, self.padding_end, strict=True)))
        room = [size - reach for size, reach in zip(padded, self.reach, strict=True)]
        require(min(room) >= 0, f"a window spans {list(self.reach)}, but padded src only {padded}")
        return tuple(spare // stride + 1 for spare, stride in zip(room, self.strides, strict=True))


def geometry_of(
    src: MemoryDesc,
    window: PerAxis,
    strides: PerAxis,
    dilations: PerAxis,
    padding: PerAxis,
    padding_end: PerAxis | None,
) -> Geometry:
    axes = len(src.dims) - 2
    require(1 <= axes <= 3, f"src needs a batch, channels and 1 to 3 axes of space, but is {src}")
    return Geometry(
        per_axis("window", window, axes, 1),
        per_axis("strides", strides, axes, 1),
        per_axis("dilations", dilations, axes, 1),
        per_axis("padding", padding, axes, 0),
        per_axis("padding_end", padding if padding_end is None else padding_end, axes, 0),
    )
