"""Matrix products and convolutions, described as the same loops."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.dims import Shape, Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Node
from nnkiln.ir.layout import Axis, axes_of, merged, total
from nnkiln.records import record

# Places in a cursor, and in an axis's strides. The epilogue's tensors follow.
X, WEIGHTS, BIAS, REST = range(4)


@record
class Problem:
    """out[group, pixel, column] = bias[column] + Σ x[group, pixel, step] · w[group, step, column]

    `steps` move only x and the weights; the other axes move every tensor.
    """

    groups: tuple[Axis, ...]
    pixels: tuple[Axis, ...]
    columns: Axis
    steps: tuple[Axis, ...]

    @property
    def depth(self) -> Size:
        return total(self.steps)

    def simplified(self) -> Problem:
        """With neighbouring axes merged, and at least one axis of pixels and one of steps."""
        pixels = merged(self.pixels) or [self.columns.without_movement(1)]
        steps = merged(self.steps) or [Axis(1, (1, 0))]
        return Problem(self.groups, tuple(pixels), self.columns, tuple(steps))

    @property
    def line(self) -> Axis:
        """The innermost pixels, along which a tile's rows lie."""
        return self.pixels[-1]

    @property
    def run(self) -> Axis:
        """The innermost steps."""
        return self.steps[-1]


def describe(node: Node, strides: Sequence[Shape]) -> Problem:
    """`strides` are those of the node's three inputs, and then of the epilogue's tensors."""
    x, weights, bias, *rest = strides
    shape, weights_type = node.output.shape, node.inputs[1].type
    still = (0,) * (len(shape) - 1)
    if isinstance(node.op, ops.MatMul):
        batch = len(weights) - 2
        along_weights = (*weights[:batch], *still[batch:], weights[-1])
        *axes, columns = axes_of(shape, [(*x[:-1], 0), along_weights, (*still, *bias), *rest])
        run = Axis(weights_type.shape[-2], (x[-1], weights[-2]))
        return Problem(tuple(axes[:batch]), tuple(axes[batch:]), columns, (run,))

    assert isinstance(node.op, ops.Conv)
    windows = node.op.windows(weights_type).element_strides(x)
    positions, taps = windows[: len(still)], windows[len(still) :]
    along = [(*positions, 0), (*still, weights[-1]), (*still, *bias), *rest]
    *pixels, channels = axes_of(shape, along)
    columns = Axis(channels.extent // node.op.groups, channels.strides)
    next_inputs = taps[-1] * weights_type.shape[-2]
    next_outputs = (stride * columns.extent for stride in columns.strides[WEIGHTS:])
    groups = Axis(node.op.groups, (next_inputs, *next_outputs))
    steps = axes_of(weights_type.shape[:-1], [taps, weights[:-1]])
    return Problem((groups,), tuple(pixels), columns, tuple(steps))
