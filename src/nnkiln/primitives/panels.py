"""The product kernel's own layout of weights, as a blocked layout.

It is worked out from the target alone, so that describing a primitive imports no compiler. Weights
go to the kernel as they are only where `kernels.packing` agrees with it.
"""

from __future__ import annotations

from typing import NamedTuple

from nnkiln.primitives.layouts import Layout
from nnkiln.targets import Target


class Panels(NamedTuple):
    """`width` outputs lie side by side, each with `depth` inputs that one instruction sums."""

    width: int
    depth: int

    def layout(self, rank: int, outputs: int, inputs: int) -> str:
        """`outputs` and `inputs` are logical axes; the others are the window."""
        window = (axis for axis in range(rank) if axis not in (outputs, inputs))
        blocks = ((outputs, self.width), (inputs, self.depth))
        return str(Layout((outputs, *window, inputs), blocks[: 1 + (self.depth > 1)]))


def panels_for(target: Target, dtype: str, outputs: int) -> Panels:
    depth = 1 if dtype == "f32" else (target.narrow_dot or target.wide_dot).depth
    return Panels(target.panel_width(outputs), depth)
