"""Where a sliding window goes, for convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from nnkiln.dims import Size
from nnkiln.frontends.common.padding import pad_space, same_padding
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require


@dataclass(frozen=True)
class Window:
    """One entry for each axis of space. Explicit `padding` is pairs of before and after.

    Only pools have a `size`; a convolution's is that of its weights.
    """

    padding: Literal["SAME", "VALID"] | tuple[tuple[int, int], ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    size: tuple[int, ...] = ()

    def amounts(self, space: Sequence[Size], taps: Sequence[Size]) -> list[tuple[Size, Size]]:
        """The padding before and after each axis of space."""
        rank = len(self.strides)
        require(len(space) == len(taps) == rank, f"its tensors must have {rank} axes of space")
        require(min(*self.strides, *self.dilations) > 0, "strides and dilations must be positive")
        if self.padding == "VALID":
            return [(0, 0)] * rank
        if self.padding != "SAME":
            return list(self.padding)
        axes = zip(space, taps, self.strides, self.dilations, strict=True)
        return [same_padding(*axis) for axis in axes]

    def padded(self, x: Value, taps: Sequence[Size], fill: float) -> Value:
        before, after = zip(*self.amounts(x.shape[1:-1], taps), strict=True)
        return pad_space(x, before, after, fill)
