"""The kernel for matrix products and for all convolutions but the depthwise.

Pixels and steps may each span several strided axes, so a convolution reads its input in place.
A tile of neighbouring pixels by a few vectors of columns stays in registers for the whole sum,
and then passes through the epilogue. Weights are read in panels as wide as the tile if they are
packed, and else where they lie.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nnkiln import dims
from nnkiln.codegen.function import Span
from nnkiln.codegen.values import Index, Pointer, Value, Variable, greater, join, lesser, split
from nnkiln.dims import Size
from nnkiln.ir import ops
from nnkiln.ir.layout import Axis, dense_strides, merged, total
from nnkiln.ir.types import Array, i32, i64, u8
from nnkiln.kernels.expression import Epilogue
from nnkiln.kernels.kernel import ENOUGH_TASKS, TYPICAL_LENGTH, Cursor, Kernel
from nnkiln.kernels.multiplier import Multiplier, find_dot, split_in_place
from nnkiln.kernels.outliers import budgeted_dot, split_outliers
from nnkiln.kernels.packing import is_packed, pack
from nnkiln.kernels.problem import BIAS, REST, WEIGHTS, X, describe
from nnkiln.kernels.tiling import MAX_VECTORS, can_be_shorter, choose_tile
from nnkiln.passes.fuse import Group

# A task covers about this many bytes of activations, which then stay in the first-level cache.
CHUNK_BYTES = 16 * 1024
# Weights beyond this are streamed a panel at a time, and the activations are read again instead.
RESIDENT_WEIGHT_BYTES = 96 * 1024
# Where the activations would not stay in the second-level cache either, they are cut into chunks of
# this size, and the weights are streamed for each.
LARGE_CHUNK_BYTES = 160 * 1024
# The inner loop is unrolled to about this many multiplies, or wholly if it has few more.
UNROLLED_MULTIPLIES = 32


def prepare_contraction(k: Kernel, group: Group) -> Callable[[], None]:
    return _Contraction(k, group).emit


def _with_weight_strides(axes: Sequence[Axis], innermost: Size) -> list[Axis]:
    """`axes`, along which the weights lie densely in units of `innermost`."""
    strides = dense_strides(tuple(axis.extent for axis in axes))
    return [
        Axis(axis.extent, (axis.strides[X], stride * innermost, *axis.strides[BIAS:]))
        for axis, stride in zip(axes, strides, strict=True)
    ]


class _Contraction:
    def __init__(self, k: Kernel, group: Group) -> None:
        node = group.anchor
        assert node is not None
        weights = node.inputs[1]
        x, bias = k.tensor(node.inputs[0]), k.tensor(node.inputs[2])
        self.k = k
        self.bias = node.inputs[2]
        self.epilogue = Epilogue(k, group)
        self.packed = is_packed(weights) and weights.type.size != 0
        given = None if self.packed and weights.constant is not None else k.tensor(weights)
        strides = given.strides if given and not self.packed else dense_strides(weights.shape)
        problem = describe(node, [x.strides, strides, bias.strides, *self.epilogue.strides])
        self.groups, self.columns = problem.groups, problem.columns
        still = self.columns.without_movement(1)
        *self.lines, self.line = merged(problem.pixels) or [still]
        *self.steps, self.run = merged(problem.steps) or [Axis(1, (1, 0))]
        self.depth = total(problem.steps)
        self.pixels = total(problem.pixels)
        # How many of the pixels' windows share each activation, roughly.
        self.overlap = max(dims.estimate(total(problem.steps[:-1])), 1)

        contiguous = self.packed and self.run.strides[X] == 1
        dot = find_dot(k.target, x.dtype, weights.dtype, self.run.extent) if contiguous else None
        if dot is None and contiguous and x.dtype == u8:
            dot = budgeted_dot(k.target, node)
        panels = weights.produced_by(ops.Packed)
        assert not panels or panels[1][0].shape[-1] == (dot.depth if dot else 1), "wrong packing"
        self.multiplier = Multiplier(k, bias.dtype, dot)
        self.lanes = self.multiplier.lanes
        vectors = dims.estimate(dims.ceil_div(self.columns.extent, self.lanes), TYPICAL_LENGTH)
        width = dims.estimate(panels[1][0].shape[-2]) // self.lanes if panels else None
        steps = dims.estimate(self.depth, TYPICAL_LENGTH) // self.multiplier.depth
        self.tile = choose_tile(self.line.extent, max(vectors, 1), steps, self.multiplier, width)
        self.panel = self.tile.vectors * self.lanes
        # Narrow results are stored two vectors at a time, whose columns are dealt to suit that.
        narrows = self.epilogue.result.dtype.itemsize < bias.dtype.itemsize
        self.paired = narrows and k.target.narrows_in_pairs and isinstance(self.columns.extent, int)
        self.dealt = self.paired and bias.dtype == i32 and given is None
        self.extra_steps: Cursor = ()
        pointer = given.pointer if given else k.packed(self._pack(np.asarray(weights.constant)))
        self.cursor = (x.pointer, pointer, bias.pointer, *self.epilogue.cursor)
        if self.packed:
            self._step_through_panels()
        weight_bytes = dims.estimate(weights.type.size) * weights.dtype.itemsize
        self.streams = self.packed and weight_bytes > RESIDENT_WEIGHT_BYTES and not k.target.compact
        self.first_panel: Index = 0
        self.ahead: tuple[Variable, Value] | None = None

        k.name = type(node.op).__name__.lower()
        k.choices = (dot, bool(self.extra_steps))
        k.multiply_adds = node.output.type.size * self.depth
        per_vector = self.depth // self.multiplier.depth + self.epilogue.instructions
        k.work = dims.ceil_div(node.output.type.size, self.lanes) * per_vector // 2

    # Weights

    def _pairs(self, vectors: int) -> Iterator[range]:
        """The vectors that are stored together, of a block of whole panels and perhaps a part."""
        for start in range(0, vectors, self.tile.vectors):
            end = min(start + self.tile.vectors, vectors)
            step = 2 if self.paired else 1
            yield from (range(first, min(first + step, end)) for first in range(start, end, step))

    def _order(self, pair: range) -> tuple[int, ...] | None:
        if not self.dealt or len(pair) == 1:
            return None
        return tuple(itertools.chain(*split_in_place(2 * self.lanes)))

    def _pack(self, content: Array) -> Array:
        axes = [*self.groups, *self.steps, self.run, self.columns]
        shape = [dims.estimate(axis.extent) for axis in axes]
        strides = [dims.estimate(axis.strides[WEIGHTS]) for axis in axes]
        flat = np.ascontiguousarray(content)
        logical = np.lib.stride_tricks.as_strided(flat, shape, [s * flat.itemsize for s in strides])
        count = shape[-1]
        columns = [
            pair[0] * self.lanes + lane
            for pair in self._pairs(-(-count // self.lanes))
            for lane in self._order(pair) or range(len(pair) * self.lanes)
        ]
        if self.dealt and total(self.groups) == 1:
            for constant in (self.bias, *self.epilogue.operands):
                self.k.deal(constant, columns)
        columns = [c if c < count else -1 for c in columns] + [-1] * (-len(columns) % self.panel)
        matrices = logical.reshape(dims.estimate(total(self.groups)), -1, *shape[-2:])
        packed = pack(matrices, self.multiplier.depth, columns, self.panel)
        if self.multiplier.operand_registers == 2:
            packed, extra = split_outliers(packed[0, :, 0], self.lanes)
            if extra.positions.size:
                arrays = (extra.starts, extra.positions, extra.weights)
                self.extra_steps = tuple(map(self.k.packed, arrays))
        return packed

    def _step_through_panels(self) -> None:
        depth = self.multiplier.depth
        run = dims.ceil_div(self.run.extent, depth) * depth * self.panel
        self.panel_elements = dims.estimate(total(self.steps) * run)
        panels = dims.ceil_div(self.columns.extent, self.panel)
        self.groups = _with_weight_strides(self.groups, panels * self.panel_elements)
        self.steps = _with_weight_strides(self.steps, run)
        (self.run,) = _with_weight_strides([self.run], self.panel)

    def _weights(self, block: Pointer, vector: int, span: Span) -> Value:
        """One vector of weights for the step at `block`."""
        width = self.lanes * self.multiplier.depth
        if self.packed:
            panel, place = divmod(vector, self.tile.vectors)
            loaded = (block + (panel * self.panel_elements + place * width)).load(width)
        else:
            loaded = self.k.read(block, self.columns.strides[WEIGHTS], span)
        return loaded.cast(self.multiplier.weight_type).splat(width)

    # Tasks

    def emit(self) -> None:
        k, line, height = self.k, self.line, self.tile.rows
        row_bytes = dims.estimate(self.depth, TYPICAL_LENGTH) * self.cursor[X].dtype.itemsize
        all_bytes = dims.estimate(self.pixels) * row_bytes // self.overlap
        long_lines = dims.estimate(line.extent) >= 4 * height
        both_large = self.streams and all_bytes > 2 * LARGE_CHUNK_BYTES and long_lines
        chunk_bytes = LARGE_CHUNK_BYTES if both_large else CHUNK_BYTES
        chunk = height * max(4, chunk_bytes // max(row_bytes * height, 1))
        chunks = line.without_movement(dims.ceil_div(line.extent, chunk))
        panels = line.without_movement(dims.ceil_div(self.columns.extent, self.panel))
        groups, pixels = merged(self.groups), [*self.lines, chunks]
        few_chunks = dims.estimate(total([*groups, *pixels])) < ENOUGH_TASKS // 4
        panels_first = not both_large and (self.streams or few_chunks)
        axes = [*groups, panels, *pixels] if panels_first else [*groups, *pixels, panels]
        may_be_short = can_be_shorter(line.extent, height)
        with k.nest(axes, self.cursor) as (cursor, positions):
            panel = positions.pop(len(groups) if panels_first else -1)
            *line_numbers, first = *positions[len(groups) : -1], positions[-1] * chunk
            rows = k.size(line.extent)
            with k.when(not may_be_short or rows >= height):
                for at, spans in self._column_block(cursor, panel, 1):
                    if self.streams and panels_first:
                        self._start_prefetching(at[WEIGHTS], *self._tiles_done(line_numbers, first))
                    elif self.streams:
                        self._start_prefetching(at[WEIGHTS], 0, lesser(rows, chunk) // height)
                    self._rows(at, spans, first, chunk)
            self.ahead = None
            if may_be_short:
                with k.when(rows < height):
                    self._single_rows(cursor, panel)

    def _tiles_done(self, line_numbers: list[Index], first: Index) -> tuple[Index, Index]:
        """How many of a panel's tiles come before this task, and how many there are."""
        k = self.k
        per_line = k.size(dims.ceil_div(self.line.extent, self.tile.rows))
        lines: Index = 0
        for axis, number in zip(self.lines, line_numbers, strict=True):
            lines = lines * k.size(axis.extent) + number
        return lines * per_line + first // self.tile.rows, k.size(total(self.lines)) * per_line

    def _start_prefetching(self, panel: Pointer, done: Index, tiles: Index) -> None:
        """The tiles that use a panel in a row share the fetching of the next one."""
        tiles = self.k.value(greater(tiles, 1))
        step_bytes = self.panel * self.multiplier.depth * panel.dtype.itemsize
        advance = (step_bytes - 1 + tiles) // tiles
        steps = self.panel_elements // (self.panel * self.multiplier.depth)
        start = (panel + self.panel_elements).address + done * steps * advance
        self.ahead = Variable(start), advance

    def _column_block(
        self, cursor: Cursor, panel: Index, panels: int
    ) -> Iterator[tuple[Cursor, list[Span]]]:
        """The vectors of `panels` panels from `panel` on: all whole, or else cut by the end."""
        k, lanes, width = self.k, self.lanes, self.panel * panels
        count = k.size(self.columns.extent)
        rest = k.size(self.columns.extent % width)
        start = panel * self.panel
        self.first_panel = panel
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
        stored: dict[range, Span] = {}
        biases: list[Value] = []
        for pair in self._pairs(len(spans)):
            active = sum((spans[vector].active for vector in pair[1:]), spans[pair[0]].active)
            lanes = len(pair) * self.lanes
            span = stored[pair] = Span(spans[pair[0]].start, lanes, active, self._order(pair))
            bias = k.read_dealt(self.bias, cursor[BIAS], along[BIAS], span).splat(lanes)
            biases += split(bias, len(pair))
        sums = [[Variable(bias) for bias in biases] for _ in range(height)]
        with k.loops(self.steps, cursor[:BIAS]) as ((x, weights), _):
            self._run(x, weights, sums, spans)
        if self.extra_steps:
            self._take_extra_steps(cursor[X], sums, spans)
        rows = [k.moved(cursor, self.line, row)[REST:] for row in range(height)]
        for pair, span in stored.items():
            values = [join([row[vector].value for vector in pair]) for row in sums]
            self.epilogue.store_rows(rows, along[REST:], span, values, self.line.strides[REST:])

    def _take_extra_steps(self, x: Pointer, sums: list[list[Variable]], spans: list[Span]) -> None:
        k, depth, width = self.k, self.multiplier.depth, self.tile.vectors
        starts, positions, weights = self.extra_steps
        ahead, self.ahead = self.ahead, None
        for panel, first in enumerate(range(0, len(spans), width)):
            begin, end = (starts[self.first_panel + panel + i].cast(i64) for i in (0, 1))
            part = [row[first : first + width] for row in sums]
            with k.loop(end, start=begin) as step:
                at = x + positions[step].cast(i64), weights + step * (self.panel * depth)
                self._step(at, depth, part, spans[first : first + width])
        self.ahead = ahead

    def _run(
        self, x: Pointer, weights: Pointer, sums: list[list[Variable]], spans: list[Span]
    ) -> None:
        """The innermost axis of the depth."""
        k, depth = self.k, self.multiplier.depth
        length = k.size(self.run.extent)
        multiplies = len(sums) * len(spans) * self.multiplier.operand_registers
        unrolls = isinstance(length, int) and not k.target.compact
        unroll = max(UNROLLED_MULTIPLIES // multiplies, 1) if unrolls else 1
        if isinstance(length, int) and length <= 2 * unroll * depth:
            unroll = max(length // depth, 1)
        elif isinstance(length, int):  # an even split leaves no steps to write out after the loop
            unroll = next(n for n in range(unroll, 0, -1) if length // depth % n == 0 or n == 1)
        stride = unroll * depth
        looped = length if stride == 1 else length - length % stride
        with k.loop(looped, step=stride, tight=True) as position:
            at = k.moved((x, weights), self.run, position)
            for step in range(0, stride, depth):
                self._step(k.moved(at, self.run, step), depth, sums, spans)
        if isinstance(length, int) and isinstance(looped, int) and looped < length:
            last = k.moved((x, weights), self.run, looped)[WEIGHTS]
            self._step((x + max(length - depth, 0), last), min(length, depth), sums, spans)

    def _step(
        self, cursor: Cursor, count: int, sums: list[list[Variable]], spans: list[Span]
    ) -> None:
        """Holds the operands of the tile's shorter side, and loads the others one by one."""
        k, multiplier = self.k, self.multiplier
        if self.ahead is not None:
            address, advance = self.ahead
            k.pointer(address.value).prefetch()
            address.value += advance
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
