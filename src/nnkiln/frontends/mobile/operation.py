"""What a lowering is told about its node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from nnkiln.dims import Size
from nnkiln.frontends.common.padding import pad_space, same_padding
from nnkiln.frontends.mobile.tensors import Element
from nnkiln.frontends.registry import Registry
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.records import record

ROUNDINGS = ("litert-reference", "micro")

lowering = Registry()


@record
class Operation:
    """One node. `intermediates` give the scales inside an integer LSTM."""

    name: str
    outputs: tuple[Element, ...]
    rounding: str
    intermediates: tuple[Element, ...] = ()

    @property
    def output(self) -> Element:
        require(len(self.outputs) == 1, f"it must have one output, not {len(self.outputs)}")
        return self.outputs[0]

    @property
    def micro(self) -> bool:
        """Whether to follow TFLite Micro where it differs from LiteRT."""
        return self.rounding == "micro"


@record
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
