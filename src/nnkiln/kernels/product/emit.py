"""Writes the code of a planned product.

Pixels and steps may each span several strided axes, so a convolution reads its input in place.
A tile of neighbouring pixels by a few vectors of columns stays in registers for the whole sum,
and then passes through the epilogue. Weights are read in panels as wide as the tile if they are
packed, and else where they lie.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

from nnkiln import dims
from nnkiln.codegen.body import Span
from nnkiln.codegen.values import Index, Pointer, Value, Variable, greater, join, lesser, split
from nnkiln.dims import Size
from nnkiln.ir import graph
from nnkiln.ir.layout import dense_strides, merged, total
from nnkiln.ir.types import f32, i64, u16, u32
from nnkiln.kernels.expression import Epilogue
from nnkiln.kernels.kernel import Cursor, Kernel
from nnkiln.kernels.product.across import product_across, suits_depth
from nnkiln.kernels.product.multiplier import regroup
from nnkiln.kernels.product.outliers import split_outliers
from nnkiln.kernels.product.plan import ProductPlan, loosened, plan_product
from nnkiln.kernels.product.problem import BIAS, REST, WEIGHTS, Problem, X, describe
from nnkiln.kernels.product.weights import is_packed, stored_type
from nnkiln.program.abi import ALIGNMENT
from nnkiln.records import record

# The inner loop is unrolled to about this many multiplies, or wholly if it has few more.
UNROLLED_MULTIPLIES = 32
FEW_MULTIPLIES = 12  # where code must be small

Sums: TypeAlias = list[list[Variable]]


def prepare_product(k: Kernel, group: graph.Group) -> Callable[[], None]:
    node = group.anchor
    assert node is not None
    weights = node.inputs[1]
    x, bias = k.tensor(node.inputs[0]), k.tensor(node.inputs[2])
    epilogue = Epilogue(k, group)
    content = weights.constant if is_packed(weights) else None
    given = k.tensor(weights) if content is None else None
    strides = given.strides if given and not is_packed(weights) else dense_strides(weights.shape)
    problem = describe(node, [x.strides, strides, bias.strides, *epilogue.strides])
    plan = plan_product(k, node, problem, epilogue)
    layout, problem = plan.layout, plan.problem
    extra_steps: Cursor = ()
    if content is not None:
        if layout.dealt and total(problem.groups) == 1:
            for constant in (node.inputs[2], *epilogue.operands):
                k.deal(constant, layout.columns(dims.estimate(problem.columns.extent)))
        content = layout.pack(content, problem)
        if plan.multiplier.has_halves:
            content, extra = split_outliers(content[0, :, 0], layout.lanes)
            extra_steps = tuple(map(k.packed, extra)) if extra.positions.size else ()
        pointer = k.packed(content)
    else:
        assert given is not None
        pointer = given.pointer.as_type(stored_type(weights))

    k.name = type(node.op).__name__.lower()
    k.factors = (x.dtype.name, (x if x.dtype == f32 else weights).dtype.name)
    k.multiply_adds = node.output.type.size * problem.depth
    per_vector = problem.depth // layout.depth + epilogue.instructions
    k.work = dims.ceil_div(node.output.type.size, layout.lanes) * per_vector // 2
    between_panels = layout.panel_elements(problem)
    if plan.packed:
        *stack, between_panels = given.strides if given else (between_panels,)
        problem = layout.through_panels(problem, stack)
    start = (x.pointer, pointer, bias.pointer, *epilogue.cursor)
    is_across = not plan.packed and problem.run.strides[WEIGHTS] == 1 and not problem.steps[:-1]
    is_wide = not dims.at_most(problem.columns.extent, k.lanes(f32) - 1)
    if is_across and is_wide and suits_depth(k.target, x.dtype, problem.depth):
        return lambda: product_across(k, problem, epilogue, start)
    plan = replace(plan, problem=problem)
    if plan.is_loose:
        plan, between_panels = loosened(k, plan), k.loose(between_panels)
    k.outline = plan, between_panels, tuple(p.dtype for p in (*start, *extra_steps))
    writer = _ProductWriter(k, plan, between_panels, epilogue, node.inputs[2], extra_steps)
    return partial(writer.tasks, start)


class _Squares(Sums):
    """The sums of each two rows."""


class _Block(NamedTuple):
    """The vectors of columns that a tile takes, from the panel numbered `panel` on.

    While it is read, the address in `ahead` is prefetched, and moves on by the value beside it.
    The activations of the tile's `rows` lie at those offsets.
    """

    spans: list[Span]
    panel: Index
    ahead: tuple[Variable, Value] | None = None
    rows: Sequence[Index] = ()


@record
class _ProductWriter:
    """The plan's problem has the strides of the weights as they are stored."""

    k: Kernel
    plan: ProductPlan
    between_panels: Size
    epilogue: Epilogue
    bias: graph.Value
    extra_steps: Cursor

    @property
    def _panel_elements(self) -> Index:
        return self.k.size(self.between_panels)

    @property
    def problem(self) -> Problem:
        return self.plan.problem

    def tasks(self, start: Cursor) -> None:
        k, plan, (*lines, line) = self.k, self.plan, self.problem.pixels
        chunks = line.without_movement(dims.ceil_div(line.extent, plan.chunk))
        count = dims.ceil_div(self.problem.columns.extent, plan.layout.panel)
        groups, pixels = merged(self.problem.groups), [*lines, chunks]
        panels = line.without_movement(count)
        axes = [*groups, panels, *pixels] if plan.panels_first else [*groups, *pixels, panels]
        may_be_short = plan.few_rows == "apart"
        with k.nest(axes, start, is_flat=plan.is_uniform) as (cursor, positions):
            panel = positions.pop(len(groups) if plan.panels_first else -1)
            *line_numbers, first = *positions[len(groups) : -1], positions[-1] * k.size(plan.chunk)
            rows = k.size(line.extent)
            with k.when(not may_be_short or rows >= plan.tile.rows):
                for at, block in self._blocks(cursor, panel, 1):
                    if plan.prefetches:
                        done, tiles = self._tiles_on_panel(line_numbers, first, rows)
                        block = block._replace(ahead=self._next_panel(at[WEIGHTS], done, tiles))
                    self._rows(at, block, first)
            if may_be_short:
                with k.when(rows < plan.tile.rows):
                    self._few_rows(cursor, panel)

    def _tiles_on_panel(
        self, line_numbers: list[Index], first: Index, rows: Index
    ) -> tuple[Index, Index]:
        """How many of a panel's tiles come before this task, and how many there are."""
        k, height, (*lines, line) = self.k, self.plan.tile.rows, self.problem.pixels
        if not self.plan.panels_first:
            return 0, lesser(rows, k.size(self.plan.chunk)) // height
        per_line = k.size(dims.ceil_div(line.extent, height))
        before: Index = 0
        for axis, number in zip(lines, line_numbers, strict=True):
            before = before * k.size(axis.extent) + number
        return before * per_line + first // height, k.size(total(lines)) * per_line

    def _next_panel(self, panel: Pointer, done: Index, tiles: Index) -> tuple[Variable, Value]:
        """The tiles that use a panel in a row share the fetching of the next one."""
        tiles = self.k.value(greater(tiles, 1))
        step = self.plan.layout.panel * self.plan.layout.depth
        advance = (step * panel.dtype.itemsize - 1 + tiles) // tiles
        steps = self._panel_elements // step
        start = (panel + self._panel_elements).address + done * steps * advance
        return Variable(start), advance

    def _blocks(self, cursor: Cursor, panel: Index, panels: int) -> Iterator[tuple[Cursor, _Block]]:
        """The vectors of `panels` panels from `panel` on: all whole, or else cut by the end."""
        k, layout, columns = self.k, self.plan.layout, self.problem.columns
        lanes, width = layout.lanes, layout.panel * panels
        count, rest = k.size(columns.extent), k.size(columns.extent % width)
        start = panel * layout.panel
        at = list(k.moved(cursor, columns, start))
        if self.plan.packed:
            at[WEIGHTS] = cursor[WEIGHTS] + panel * self._panel_elements
        if not dims.at_most(columns.extent, width - 1):
            with k.when(rest == 0 or start + width <= count):
                yield (
                    tuple(at),
                    _Block([Span(f, lanes, lanes) for f in range(0, width, lanes)], panel),
                )
        if rest != 0:
            with k.when(start + width > count):
                if isinstance(rest, int):
                    firsts: Sequence[Index] = range(0, rest, lanes)
                else:  # a vector wholly past the end repeats the last column
                    firsts = [lesser(first, rest - 1) for first in range(0, width, lanes)]
                spans = [Span(first, lanes, lesser(rest - first, lanes)) for first in firsts]
                yield tuple(at), _Block(spans, panel)

    def _rows(self, cursor: Cursor, block: _Block, first: Index) -> None:
        """The tiles of one chunk of the line."""
        k, line, tile, chunk = (
            self.k,
            self.problem.line,
            self.plan.tile,
            self.k.size(self.plan.chunk),
        )
        rows, rest = k.size(line.extent), k.size(line.extent % tile.rows)
        end = rows - rest if tile.tail else rows
        last = lesser(rows, tile.rows) - 1 if self.plan.few_rows == "repeated" else tile.rows - 1
        with k.loop(lesser(first + chunk, end), start=first, step=tile.rows) as row:
            overlapped = row if rest == 0 or tile.tail else lesser(row, rows - (last + 1))
            self._tile(k.moved(cursor, line, overlapped), tile.rows, block, last)
        if tile.tail and isinstance(rest, int) and rest:
            with k.when(first + chunk >= rows):
                self._tile(k.moved(cursor, line, end), rest, block, rest - 1)

    def _few_rows(self, cursor: Cursor, panel: Index) -> None:
        """Fewer rows than a tile has go by the number that they are sure to be a multiple of."""
        k, line = self.k, self.problem.line
        height = max(dims.split_factor(line.extent)[0], 1)
        panels = self.plan.panels_for_one_row if height == 1 else 1
        with k.when(k.value(panel % panels).equals(0)):
            for at, block in self._blocks(cursor, panel, panels):
                with k.loop(k.size(line.extent), step=height) as row:
                    self._tile(k.moved(at, line, row), height, block, height - 1)

    def _tile(self, cursor: Cursor, height: int, block: _Block, last: Index) -> None:
        """The rows after the `last` repeat it."""
        k, layout, spans = self.k, self.plan.layout, block.spans
        line, along = self.problem.line, self.problem.columns.strides
        places = [lesser(row, last) if row else 0 for row in range(height)]
        block = block._replace(rows=[place * k.size(line.strides[X]) for place in places])
        stored: dict[range, Span] = {}
        biases: list[Value] = []
        for pair in layout.pairs(len(spans)):
            active = sum((spans[vector].active for vector in pair[1:]), spans[pair[0]].active)
            lanes = len(pair) * layout.lanes
            span = stored[pair] = Span(spans[pair[0]].start, lanes, active, layout.order(pair))
            bias = k.read_dealt(self.bias, cursor[BIAS], along[BIAS], span).splat(lanes)
            biases += split(bias, len(pair))
        sums = [[Variable(bias) for bias in biases] for _ in range(height)]
        with (
            self._in_squares(sums) as held,
            k.loops(self.problem.steps[:-1], cursor[:BIAS]) as (at, _),
        ):
            self._run(at, held, block)
        if self.extra_steps:
            self._take_extra_steps(cursor[X], sums, block)
        rows = [k.moved(cursor, line, place)[REST:] for place in places]
        columns = [
            (span, [join([row[vector].value for vector in pair]) for row in sums])
            for pair, span in stored.items()
        ]
        self.epilogue.store_tile(rows, along[REST:], line.strides[REST:], columns, last)

    @contextmanager
    def _in_squares(self, sums: Sums) -> Iterator[Sums]:
        """Where rows go in pairs, each pair is one list of squares. An odd row is doubled."""
        if self.plan.multiplier.rows == 1:
            yield sums
            return
        lowers = [*sums[1::2], [Variable(total.value) for total in sums[-1]]]
        pairs = [list(zip(*rows, strict=True)) for rows in zip(sums[::2], lowers, strict=False)]
        for pair in itertools.chain(*pairs):
            regroup(*pair)
        yield _Squares([list(itertools.chain(*row)) for row in pairs])
        for pair in itertools.chain(*pairs):
            regroup(*pair)

    def _step_in_squares(self, cursor: Cursor, count: int, sums: _Squares, block: _Block) -> None:
        k, dot = self.k, self.plan.multiplier.dot
        assert dot is not None
        rows = [(cursor[X] + offset).load(dot.depth, count) for offset in block.rows]
        pairs = [
            join([rows[first], rows[min(first + 1, len(rows) - 1)]])
            for first in range(0, len(rows), 2)
        ]
        for vector, span in enumerate(block.spans):
            for half, weights in enumerate(split(self._weights(cursor[WEIGHTS], vector, span), 2)):
                for activations, squares in zip(pairs, sums, strict=True):
                    square = squares[2 * vector + half]
                    square.value = k.dot(dot, square.value, activations, weights)

    def _take_extra_steps(self, x: Pointer, sums: Sums, block: _Block) -> None:
        k, layout = self.k, self.plan.layout
        starts, positions, weights = self.extra_steps
        for panel, first in enumerate(range(0, len(block.spans), layout.vectors)):
            begin, end = (starts[block.panel + panel + i].cast(i64) for i in (0, 1))
            vectors = slice(first, first + layout.vectors)
            part = [row[vectors] for row in sums]
            with k.loop(end, start=begin) as step:
                at = x + positions[step].cast(i64), weights + step * (layout.panel * layout.depth)
                self._step(at, layout.depth, part, _Block(block.spans[vectors], 0, rows=block.rows))

    def _run(self, cursor: Cursor, sums: Sums, block: _Block) -> None:
        """The innermost axis of the depth."""
        k, run, depth = self.k, self.problem.run, self.plan.layout.depth
        length = k.size(run.extent)
        multiplies = len(sums) * len(block.spans) * self.plan.multiplier.operand_registers
        most = UNROLLED_MULTIPLIES if k.target.policy.unrolls else FEW_MULTIPLIES
        unroll, factor = max(most // multiplies, 1), dims.split_factor(run.extent)[0]
        sure_steps = factor // depth if isinstance(length, int) or factor % depth == 0 else 1
        if k.isa.loads_first:
            unroll = 1
        elif isinstance(length, int) and length <= 2 * unroll * depth:
            unroll = max(sure_steps, 1)
        else:  # an even split leaves no steps to write out after the loop
            unroll = next(n for n in range(unroll, 0, -1) if max(sure_steps, 1) % n == 0)
        stride = unroll * depth
        looped = k.size(run.extent - run.extent % stride)
        # Running pointers gain nothing over open strides, and cost WebAssembly its offsets.
        is_tight = not (self.plan.is_loose or k.isa.system == "wasm")
        with k.loop(looped, step=stride, tight=is_tight) as position:
            at = k.moved(cursor, run, position)
            for step in range(0, stride, depth):
                self._step(k.moved(at, run, step), depth, sums, block)
        if isinstance(length, int) and isinstance(looped, int) and looped < length:
            last = k.moved(cursor, run, looped)[WEIGHTS]
            self._step((cursor[X] + max(length - depth, 0), last), min(length, depth), sums, block)

    def _step(self, cursor: Cursor, count: int, sums: Sums, block: _Block) -> None:
        """Holds the operands of the tile's shorter side, and loads the others one by one."""
        k, multiplier, spans = self.k, self.plan.multiplier, block.spans
        if block.ahead is not None:
            address, advance = block.ahead
            for line in range(self.plan.prefetches):
                k.pointer(address.value + line * ALIGNMENT).prefetch()
            address.value += advance
        if isinstance(sums, _Squares):
            self._step_in_squares(cursor, count, sums, block)
            return
        places = [(row, vector) for row in range(len(sums)) for vector in range(len(spans))]
        if len(sums) < len(spans):
            places.sort(key=lambda place: place[1])
        activations: dict[int, Value] = {}
        weights: dict[int, Value] = {}
        for row, vector in places:
            if vector not in weights:
                weights[vector] = self._weights(cursor[WEIGHTS], vector, spans[vector])
            if row not in activations:
                activations[row] = multiplier.broadcast(cursor[X] + block.rows[row], count)
            total = sums[row][vector]
            total.value = multiplier.add_products(k, total.value, activations[row], weights[vector])

    def _weights(self, step: Pointer, vector: int, span: Span) -> Value:
        layout = self.plan.layout
        width = layout.lanes * layout.depth
        if self.plan.packed and not isinstance(span.start, int):  # the last of an open count
            depth = layout.depth
            loaded = self.k.read(step, 1, Span(span.start * depth, width, span.active * depth))
        elif self.plan.packed:
            panel, place = divmod(vector, layout.vectors)
            loaded = (step + (panel * self._panel_elements + place * width)).load(width)
        else:
            loaded = self.k.read(step, self.problem.columns.strides[WEIGHTS], span)
        if loaded.dtype == u16 and self.plan.multiplier.sum_type == f32:
            loaded = (loaded.cast(u32) << 16).bitcast(f32)
        return loaded.cast(self.plan.multiplier.weight_type).splat(width)
