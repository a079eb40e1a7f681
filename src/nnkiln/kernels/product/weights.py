"""The layout in which the product kernel reads weights as one stream.

It is [group][panel][outer step][step of the innermost run][column in the panel][depth of a step].
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Value
from nnkiln.ir.layout import Axis, dense_strides, total
from nnkiln.ir.types import Array, DType
from nnkiln.kernels.product.multiplier import split_in_place
from nnkiln.kernels.product.problem import BIAS, WEIGHTS, Problem, X
from nnkiln.records import record


def is_packed(weights: Value) -> bool:
    """Whether they arrive in panels, or can be put in panels while compiling."""
    at_hand = weights.constant is not None or weights.produced_by(ops.Packed) is not None
    return at_hand and weights.type.size != 0


def stored_type(weights: Value) -> DType:
    panels = weights.produced_by(ops.Packed)
    return (panels[1][0] if panels else weights).dtype


@record
class PanelLayout:
    """A panel has `vectors` vectors of `lanes` columns, and a step takes `depth` activations.

    Narrow results and curves are stored a few vectors `together`, and scalar sums as one vector. If
    the columns are `dealt`, their order in each pair is the one that makes that cheapest.
    """

    lanes: int
    vectors: int
    depth: int
    together: int
    dealt: bool

    @property
    def panel(self) -> int:
        return self.vectors * self.lanes

    def pairs(self, vectors: int) -> Iterator[range]:
        """The vectors that are stored together, of a block of whole panels and perhaps a part."""
        for start in range(0, vectors, self.vectors):
            end = min(start + self.vectors, vectors)
            step = self.together
            yield from (range(first, min(first + step, end)) for first in range(start, end, step))

    def order(self, pair: range) -> tuple[int, ...] | None:
        if not self.dealt or len(pair) == 1:
            return None
        return tuple(itertools.chain(*split_in_place(2 * self.lanes)))

    def columns(self, count: int) -> list[int]:
        """The column in each lane of each vector; one past `count` is padding."""
        return [
            pair[0] * self.lanes + lane
            for pair in self.pairs(-(-count // self.lanes))
            for lane in self.order(pair) or range(len(pair) * self.lanes)
        ]

    def _run_elements(self, problem: Problem) -> Size:
        return dims.ceil_div(problem.run.extent, self.depth) * self.depth * self.panel

    def panel_elements(self, problem: Problem) -> Size:
        return total(problem.steps[:-1]) * self._run_elements(problem)

    def through_panels(self, problem: Problem, stack: Sequence[Size]) -> Problem:
        """`problem` with the strides of packed weights. Those of the groups may be in `stack`."""
        matrix = dims.ceil_div(problem.columns.extent, self.panel) * self.panel_elements(problem)
        outer = _with_dense_weights(problem.steps[:-1], self._run_elements(problem))
        return replace(
            problem,
            groups=_with_weights(problem.groups, stack)
            if stack
            else _with_dense_weights(problem.groups, matrix),
            steps=outer + _with_dense_weights([problem.run], self.panel),
        )

    def pack(self, content: Array, problem: Problem) -> Array:
        """`problem` has the strides of the dense `content`."""
        axes = [*problem.groups, *problem.steps, problem.columns]
        *_, run, count = shape = [dims.estimate(axis.extent) for axis in axes]
        columns = np.arange(count + -count % self.panel)
        if self.dealt:
            dealt = self.columns(count)
            columns[: len(dealt)] = dealt
        are_in_order = np.array_equal(columns, np.arange(count))
        if are_in_order and self.depth == 1 and total(problem.groups) == 1:
            # Only a view, whatever its strides, so that storing it is the one copy.
            return np.moveaxis(content.reshape(*content.shape[:-1], -1, self.panel), -2, 0)
        strides = [dims.estimate(axis.strides[WEIGHTS]) * content.itemsize for axis in axes]
        logical = np.lib.stride_tricks.as_strided(np.ascontiguousarray(content), shape, strides)
        matrices = logical.reshape(dims.estimate(total(problem.groups)), -1, run, count)
        if run % self.depth:
            matrices = np.pad(matrices, [(0, 0), (0, 0), (0, 1), (0, 0)])
            matrices = matrices.take(np.ravel(_run_positions(run, self.depth)), 2)
        if not are_in_order:
            matrices = np.pad(matrices, [(0, 0), (0, 0), (0, 0), (0, 1)]).take(
                columns, 3, mode="clip"
            )
        by_panel = (*matrices.shape[:2], -1, self.depth, len(columns) // self.panel, self.panel)
        return matrices.reshape(by_panel).transpose(0, 4, 1, 2, 5, 3)


def _with_dense_weights(axes: Sequence[Axis], innermost: Size) -> tuple[Axis, ...]:
    """`axes`, along which the weights lie densely in units of `innermost`."""
    strides = dense_strides(tuple(axis.extent for axis in axes))
    return _with_weights(axes, [stride * innermost for stride in strides])


def _with_weights(axes: Sequence[Axis], strides: Sequence[Size]) -> tuple[Axis, ...]:
    return tuple(
        Axis(axis.extent, (axis.strides[X], stride, *axis.strides[BIAS:]))
        for axis, stride in zip(axes, strides, strict=True)
    )


def _run_positions(length: int, depth: int) -> list[list[int]]:
    """For each step of the innermost run, the activations that it counts; -1 counts none.

    A last partial step reads backwards over its neighbour, so as not to read past the run.
    """
    whole, rest = divmod(length, depth)
    positions = [list(range(step * depth, step * depth + depth)) for step in range(whole)]
    counted, skipped = list(range(length - rest, length)), [-1] * (depth - rest)
    return positions + ([skipped + counted if whole else counted + skipped] if rest else [])
