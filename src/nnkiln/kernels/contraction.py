"""The kernel for matrix products and for all convolutions but the depthwise.

    out[pixel, column] = bias[column] + Σ x[pixel + step] · weights[step, column]

Pixels and steps may each span several strided axes, so a convolution reads its input in place.
A tile of `rows` neighbouring pixels by a few vectors of columns stays in registers for the whole
sum, and then passes through the epilogue.

Constant weights are packed as [group][panel][step][column in the panel][depth of one step], so a
tile reads them in one stream. Other weights are read where they lie.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln import dims
from nnkiln.codegen.function import Span
from nnkiln.codegen.values import Index, Pointer, Value, Variable, greater, lesser
from nnkiln.dims import Shape, Size
from nnkiln.ir import ops
from nnkiln.ir.types import Array, i8
from nnkiln.kernels.expression import Epilogue
from nnkiln.kernels.kernel import ENOUGH_TASKS, TYPICAL_LENGTH, Cursor, Kernel, Tensor
from nnkiln.kernels.layout import Axis, axes_of, dense_strides, merged, total
from nnkiln.kernels.multiplier import Multiplier, find_dot
from nnkiln.kernels.tiling import MAX_VECTORS, choose_tile
from nnkiln.passes.fuse import Group

# A task covers about this many bytes of activations, which then stay in the first-level cache.
CHUNK_BYTES = 16 * 1024
# Weights beyond this are read a panel at a time, and the activations are read again instead.
RESIDENT_WEIGHT_BYTES = 128 * 1024
# With so few pixels, reading int8 weights and widening them beats reading them twice as large.
FEW_PIXELS = 12
# The inner loop is unrolled to about this many multiplies, or wholly if it has twice as many.
UNROLLED_MULTIPLIES = 32

# Places in the cursor. The epilogue's tensors follow.
X, WEIGHTS, BIAS, REST = range(4)


@dataclass(frozen=True)
class Problem:
    """`pixels` and `columns` move the whole cursor; `steps` move only x and the weights."""

    groups: list[Axis]
    pixels: list[Axis]
    columns: Axis
    steps: list[Axis]


def contraction(k: Kernel, group: Group) -> None:
    assert group.anchor is not None
    op = group.anchor.op
    x_value, weights_value, bias_value = group.anchor.inputs
    x, bias, epilogue = k.tensor(x_value), k.tensor(bias_value), Epilogue(k, group)
    content = weights_value.constant
    if content is None:
        weights = k.tensor(weights_value)
    else:
        weights = Tensor(bias.pointer, weights_value.shape, dense_strides(weights_value.shape))
    shape = group.anchor.output.shape
    if isinstance(op, ops.Conv):
        k.name = "conv"
        strides = op.windows(weights_value.type).element_strides(x.strides)
        problem = _convolution(shape, strides, weights, bias, epilogue.strides, op.groups)
    else:
        k.name = "matmul"
        problem = _matrix_product(shape, x, weights, bias, epilogue.strides)
    cursor = (x.pointer, weights.pointer, bias.pointer, *epilogue.cursor)
    _Contraction(k, problem, epilogue, cursor, content).emit()


def _matrix_product(
    shape: Shape, x: Tensor, weights: Tensor, bias: Tensor, rest: Sequence[Shape]
) -> Problem:
    batch = len(weights.shape) - 2
    still = (0,) * (len(shape) - 1)
    along_weights = (*weights.strides[:batch], *still[batch:], weights.strides[-1])
    *axes, columns = axes_of(
        shape, [(*x.strides[:-1], 0), along_weights, (*still, *bias.strides), *rest]
    )
    # The two depths are equal in every run, but packing needs the one that is a number.
    depth = weights.shape[-2] if isinstance(weights.shape[-2], int) else x.shape[-1]
    steps = [Axis(depth, (x.strides[-1], weights.strides[-2]))]
    return Problem(axes[:batch], axes[batch:], columns, steps)


def _convolution(
    shape: Shape, windows: Shape, weights: Tensor, bias: Tensor, rest: Sequence[Shape], groups: int
) -> Problem:
    """`windows` are the strides of x as [batch, *positions, *window, channels]."""
    still = (0,) * (len(shape) - 1)
    along = [(*windows[: len(still)], 0), (*still, weights.strides[-1]), (*still, *bias.strides)]
    *pixels, channels = axes_of(shape, [*along, *rest])
    columns = Axis(channels.extent // groups, channels.strides)
    next_group = (
        windows[-1] * weights.shape[-2],
        *(s * columns.extent for s in columns.strides[1:]),
    )
    steps = axes_of(weights.shape[:-1], [windows[len(still) :], weights.strides[:-1]])
    return Problem([Axis(groups, next_group)], pixels, columns, steps)


def _with_weight_stride(axis: Axis, stride: Size) -> Axis:
    return Axis(axis.extent, (axis.strides[X], stride, *axis.strides[BIAS:]))


class _Contraction:
    def __init__(
        self, k: Kernel, problem: Problem, epilogue: Epilogue, cursor: Cursor, content: Array | None
    ) -> None:
        self.k = k
        self.epilogue = epilogue
        self.cursor = cursor
        self.groups = problem.groups
        self.columns = problem.columns
        still = Axis(1, (0,) * len(cursor))
        *self.lines, self.line = merged(problem.pixels) or [still]
        *self.steps, self.run = merged(problem.steps) or [Axis(1, (1, 0))]
        self.depth = total(problem.steps)
        self.packed = content is not None and content.size > 0
        dot = None
        if content is not None and self.run.strides[X] == 1:
            dot = find_dot(k.target, cursor[X].dtype, content.dtype)
        self.multiplier = Multiplier(k, cursor[BIAS].dtype, dot)
        self.lanes = self.multiplier.lanes
        vectors = dims.estimate(dims.ceil_div(self.columns.extent, self.lanes), TYPICAL_LENGTH)
        self.tile = choose_tile(self.line.extent, max(vectors, 1), self.multiplier.spare_registers)
        self.panel = self.tile.vectors * self.lanes
        self.panel_elements = 0
        if content is not None and self.packed:
            self._pack(content, problem)
        pixels = total([*problem.groups, *problem.pixels])
        k.multiply_adds = pixels * self.columns.extent * self.depth
        per_vector = self.depth // self.multiplier.depth + epilogue.instructions
        k.work = pixels * dims.ceil_div(self.columns.extent, self.lanes) * per_vector // 2

    # Weights

    def _run_positions(self) -> list[list[int]]:
        """For each step of the innermost run, the activations that it counts; -1 counts none.

        A last partial step reads backwards over its neighbour, so as not to read past the run.
        """
        length, depth = dims.estimate(self.run.extent), self.multiplier.depth
        whole, rest = divmod(length, depth)
        positions = [list(range(step * depth, step * depth + depth)) for step in range(whole)]
        counted, skipped = list(range(length - rest, length)), [-1] * (depth - rest)
        return positions + ([skipped + counted if whole else counted + skipped] if rest else [])

    def _pack(self, content: Array, problem: Problem) -> None:
        axes = [*self.groups, *self.steps, self.run, self.columns]
        shape = [dims.estimate(axis.extent) for axis in axes]
        strides = [dims.estimate(axis.strides[WEIGHTS]) * content.itemsize for axis in axes]
        logical = np.lib.stride_tricks.as_strided(np.ascontiguousarray(content), shape, strides)
        matrices = logical.reshape(dims.estimate(total(self.groups)), -1, *shape[-2:])
        narrow = content.dtype == i8 and dims.estimate(total(problem.pixels)) <= FEW_PIXELS
        stored = content.dtype if narrow else self.multiplier.weight_type
        panels = -(-shape[-1] // self.panel)
        padded = np.zeros((*matrices.shape[:2], shape[-2] + 1, panels * self.panel), stored)
        padded[:, :, :-1, : shape[-1]] = matrices
        stepped = padded[:, :, self._run_positions()]
        by_panel = stepped.reshape(*stepped.shape[:-1], panels, self.panel)
        packed = np.ascontiguousarray(by_panel.transpose(0, 4, 1, 2, 5, 3))

        self.cursor = (self.cursor[X], self.k.packed(packed), *self.cursor[BIAS:])
        self.panel_elements = packed[0, 0].size
        run_elements = packed[0, 0, 0].size
        self.groups = self._restrided(self.groups, packed[0].size)
        self.steps = self._restrided(self.steps, run_elements)
        self.run = _with_weight_stride(self.run, self.panel)

    @staticmethod
    def _restrided(axes: list[Axis], innermost: int) -> list[Axis]:
        strides = dense_strides(tuple(axis.extent for axis in axes))
        return [_with_weight_stride(a, s * innermost) for a, s in zip(axes, strides, strict=True)]

    def _weights(self, block: Pointer, vector: int, span: Span) -> Value:
        """One vector of weights for the step at `block`."""
        if self.packed:
            panel, place = divmod(vector, self.tile.vectors)
            width = self.lanes * self.multiplier.depth
            loaded = (block + (panel * self.panel_elements + place * width)).load(width)
        else:
            loaded = self.k.read(block, self.columns.strides[WEIGHTS], span)
        return loaded.cast(self.multiplier.weight_type).splat(self.lanes * self.multiplier.depth)

    # Tasks

    def emit(self) -> None:
        k, line, height = self.k, self.line, self.tile.rows
        row_bytes = dims.estimate(self.depth, TYPICAL_LENGTH) * self.cursor[X].dtype.itemsize
        chunk = height * max(4, CHUNK_BYTES // max(row_bytes * height, 1))
        outer = [*merged(self.groups), *self.lines]
        chunks = line.without_movement(dims.ceil_div(line.extent, chunk))
        panels = line.without_movement(dims.ceil_div(self.columns.extent, self.panel))
        weight_bytes = (
            dims.estimate(self.depth * self.columns.extent) * self.cursor[WEIGHTS].dtype.itemsize
        )
        few_chunks = dims.estimate(total([*outer, chunks])) < ENOUGH_TASKS // 4
        panels_first = weight_bytes > RESIDENT_WEIGHT_BYTES or (few_chunks and not self.groups[1:])
        axes = [panels, *outer, chunks] if panels_first else [*outer, chunks, panels]
        factor, _ = dims.split_factor(line.extent)
        may_be_short = factor < height and not dims.at_most(height, line.extent)
        with k.nest(axes, self.cursor) as (cursor, positions):
            panel, index = (positions[0], positions[-1]) if panels_first else positions[:-3:-1]
            rows = k.size(line.extent)
            with k.when(not may_be_short or rows >= height):
                for at, spans in self._column_block(cursor, panel, 1):
                    self._rows(at, spans, index * chunk, chunk)
            if may_be_short:
                with k.when(rows < height):
                    self._single_rows(cursor, panel)

    def _column_block(
        self, cursor: Cursor, panel: Index, panels: int
    ) -> Iterator[tuple[Cursor, list[Span]]]:
        """The vectors of `panels` panels from `panel` on: all whole, or else cut by the end."""
        k, lanes, width = self.k, self.lanes, self.panel * panels
        count = k.size(self.columns.extent)
        rest = k.size(self.columns.extent % width)
        start = panel * self.panel
        at = list(k.moved(cursor, self.columns, start))
        if self.packed:
            at[WEIGHTS] = cursor[WEIGHTS] + panel * self.panel_elements
        if not dims.at_most(self.columns.extent, width - 1):
            with k.when(rest == 0 or start + width <= count):
                yield tuple(at), [Span(first, lanes, lanes) for first in range(0, width, lanes)]
        if rest != 0:
            with k.when(start + width > count):
                if isinstance(rest, int):
                    firsts: Sequence[Index] = range(0, rest, lanes)
                else:  # a vector wholly past the end repeats the last column
                    firsts = [lesser(first, rest - 1) for first in range(0, width, lanes)]
                yield tuple(at), [Span(f, lanes, lesser(rest - f, lanes)) for f in firsts]

    def _rows(self, cursor: Cursor, spans: list[Span], first: Index, count: int) -> None:
        """The tiles of one chunk of the line."""
        k, height = self.k, self.tile.rows
        rows = k.size(self.line.extent)
        rest = k.size(self.line.extent % height)
        end = rows - rest if self.tile.tail else rows
        with k.loop(lesser(first + count, end), start=first, step=height) as row:
            overlapped = row if rest == 0 or self.tile.tail else lesser(row, rows - height)
            self._tile(k.moved(cursor, self.line, overlapped), height, spans)
        if self.tile.tail and isinstance(rest, int) and rest:
            with k.when(first + count >= rows):
                self._tile(k.moved(cursor, self.line, end), rest, spans)

    def _single_rows(self, cursor: Cursor, panel: Index) -> None:
        """Fewer rows than a tile has: each goes alone, over enough panels to fill the pipes."""
        k = self.k
        static = isinstance(self.columns.extent, int)
        panels = max(MAX_VECTORS // self.tile.vectors, 1) if static else 1
        with k.when(k.value(panel % panels).equals(0)):
            for at, spans in self._column_block(cursor, panel, panels):
                with k.loop(k.size(self.line.extent)) as row:
                    self._tile(k.moved(at, self.line, row), 1, spans)

    # One tile

    def _tile(self, cursor: Cursor, height: int, spans: list[Span]) -> None:
        k, along = self.k, self.columns.strides
        biases = [k.read(cursor[BIAS], along[BIAS], span).splat(self.lanes) for span in spans]
        sums = [[Variable(bias) for bias in biases] for _ in range(height)]
        with k.loops(self.steps, cursor[:BIAS]) as ((x, weights), _):
            self._run(x, weights, sums, spans)
        for row, variables in enumerate(sums):
            at = k.moved(cursor, self.line, row)
            self.epilogue.store_vectors(
                at[REST:], along[REST:], spans, [v.value for v in variables]
            )

    def _run(
        self, x: Pointer, weights: Pointer, sums: list[list[Variable]], spans: list[Span]
    ) -> None:
        """The innermost axis of the depth."""
        k, depth = self.k, self.multiplier.depth
        length = k.size(self.run.extent)
        unroll = max(UNROLLED_MULTIPLIES // (len(sums) * len(spans)), 1) if self.packed else 1
        if isinstance(length, int) and length <= 3 * unroll * depth:
            unroll = max(length // depth, 1)
        stride = unroll * depth
        looped = length if stride == 1 else length - length % stride
        with k.loop(looped, step=stride, tight=True) as position:
            at = k.moved((x, weights), self.run, position)
            for step in range(0, stride, depth):
                self._step(k.moved(at, self.run, step), depth, sums, spans)
        if isinstance(length, int) and isinstance(looped, int):
            for step in range(looped, length, depth):
                back = min(step, greater(length - depth, 0))
                at = (
                    k.moved((x, x), self.run, back)[X],
                    k.moved((x, weights), self.run, step)[WEIGHTS],
                )
                self._step(at, min(length, depth), sums, spans)

    def _step(
        self, cursor: Cursor, count: int, sums: list[list[Variable]], spans: list[Span]
    ) -> None:
        """Holds the operands of the tile's shorter side, and loads the others one by one."""
        k, multiplier = self.k, self.multiplier
        row_stride = k.size(self.line.strides[X])
        places = [(row, vector) for row in range(len(sums)) for vector in range(len(spans))]
        if len(sums) < len(spans):
            places.sort(key=lambda place: place[1])
        activations: dict[int, Value] = {}
        weights: dict[int, Value] = {}
        for row, vector in places:
            if vector not in weights:
                weights[vector] = self._weights(cursor[WEIGHTS], vector, spans[vector])
            if row not in activations:
                activations[row] = multiplier.broadcast(cursor[X] + row * row_stride, count)
            total = sums[row][vector]
            total.value = multiplier.add_products(total.value, activations[row], weights[vector])
