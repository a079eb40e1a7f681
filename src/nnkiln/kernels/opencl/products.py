"""Matrix products and convolutions on an OpenCL device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnkiln import dims
from nnkiln.codegen.values import Index, Pointer, Value, Variable, lesser
from nnkiln.dims import Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Group
from nnkiln.ir.layout import Axis, merged, split_last, total
from nnkiln.ir.types import f16, f32
from nnkiln.kernels.expression import Epilogue
from nnkiln.kernels.kernel import TYPICAL_LENGTH, Cursor
from nnkiln.kernels.opencl.kernel import HERE, DeviceKernel, power_of_two_above
from nnkiln.kernels.product.problem import BIAS, REST, WEIGHTS, X, describe

# With fewer pixels or columns, a tile would share too little of what it loads.
MIN_SIDE = 4
# With the greatest depth, both slabs of 8-byte sums then fit the least local memory, 32 KiB.
MAX_SIDE = 128
# The sums that one item keeps along a side of its group's tile, the most first.
SUMS_PER_SIDE = (4, 2, 1)
# The steps that a tile may take between barriers, and what the barriers cost, in steps.
DEPTHS = (16, 8, 4)
BARRIER_STEPS = 2


def product(k: DeviceKernel, group: Group) -> None:
    problem = _Product(k, group)
    if any(dims.at_most(total(side), MIN_SIDE - 1) for side in (problem.pixels, problem.columns)):
        _direct(k, problem)
    else:
        _tiled(k, problem)


class _Product:
    """The loops of `kernels.problem`, merged, and what becomes of each sum."""

    def __init__(self, k: DeviceKernel, group: Group) -> None:
        node = group.anchor
        assert node is not None
        operands = [k.tensor(value) for value in node.inputs]
        self._epilogue = Epilogue(k, group)
        problem = describe(node, [*(t.strides for t in operands), *self._epilogue.strides])
        self.cursor: Cursor = (*(t.pointer for t in operands), *self._epilogue.cursor)
        self.groups, self.pixels = merged(problem.groups), merged(problem.pixels)
        self.columns, self.steps = [problem.columns], merged(problem.steps)
        self._dtype = node.output.dtype
        self.sum_type = f32 if self._dtype == f16 else self._dtype
        self.is_convolution = isinstance(node.op, ops.Conv)
        is_depthwise = self.is_convolution and self.groups and node.inputs[1].shape[-2] == 1
        k.name = "depthwise" if is_depthwise else type(node.op).__name__.lower()
        k.multiply_adds = node.output.type.size * total(self.steps)

    def begin(self, at: Cursor) -> Variable:
        """From the bias, as on the CPU, so that most float sums round just as they do there."""
        return Variable(at[BIAS].load().cast(self.sum_type))

    def finish(self, at: Cursor, sum: Value) -> None:
        self._epilogue.store(at[REST:], (0,) * len(at[REST:]), HERE, sum.cast(self._dtype))


def _direct(k: DeviceKernel, p: _Product) -> None:
    """One item for each result. In a depthwise convolution, neighbours take channels."""
    outer = p.pixels + p.groups if p.is_convolution else p.groups + p.pixels
    with k.nest(merged(outer + p.columns), p.cursor) as (at, _):
        sum = p.begin(at)
        with k.loops(p.steps, at[:BIAS]) as (factors, _):
            x, weight = (factor.load().cast(p.sum_type) for factor in factors)
            sum.value = x.multiply_add(weight, sum.value)
        p.finish(at, sum.value)


class _Side(NamedTuple):
    """A tile's extent along the pixels or the columns: `items` work items, each with `sums`."""

    axes: Sequence[Axis]
    items: int
    sums: int

    @property
    def length(self) -> int:
        return self.items * self.sums

    @property
    def tiles(self) -> Size:
        return dims.ceil_div(total(self.axes), self.length)


def _tiled(k: DeviceKernel, p: _Product) -> None:
    """A group makes a tile of pixels by columns, from slabs that it stages in local memory.

    An item's sums lie `items` apart, so that neighbours read and write neighbouring columns.
    Where a tile overhangs, its items repeat the last pixel or column and store nothing.
    """
    rows, columns = _choose_tile(k, p)
    outer, run = split_last(p.steps, 2)
    length = dims.estimate(run.extent, TYPICAL_LENGTH)
    depth = min(DEPTHS, key=lambda depth: -(-length // depth) * (depth + BARRIER_STEPS))
    tiles = [*p.groups, *(p.columns[0].without_movement(side.tiles) for side in (rows, columns))]
    number, item = k.work_groups(total(tiles), rows.items * columns.items)
    origin, (*_, tile_row, tile_column) = k.locate(tiles, p.cursor, number)
    first_pixel, first_column = tile_row * rows.length, tile_column * columns.length

    def operands_at(side: _Side, place: Index) -> Cursor:
        return k.locate(side.axes, origin, lesser(place, k.size(total(side.axes)) - 1))[0]

    def stage(operand: int, side: _Side, first: Index) -> _Slab:
        def source(place: Index) -> Pointer:
            return operands_at(side, first + place)[operand]

        strides = [k.size(axis.strides[operand]) for axis in (*outer, run)]
        return _Slab(k, item, p, side.length, depth, run.extent, strides, source)

    x_slab, weight_slab = stage(X, rows, first_pixel), stage(WEIGHTS, columns, first_column)
    row, column = k.divide(item, columns.items)
    places = [first_column + column + j * columns.items for j in range(columns.sums)]
    sums = [[p.begin(operands_at(columns, place)) for place in places] for _ in range(rows.sums)]
    with k.loops([Axis(axis.extent, ()) for axis in outer], ()) as (_, taps):
        with k.loop(k.size(run.extent), step=depth) as start:
            x_slab.fill(taps, start)
            weight_slab.fill(taps, start)
            k.barrier()
            with k.loop(depth) as step:
                xs, weights = x_slab.at(step, row), weight_slab.at(step, column)
                factors = [weights[j * columns.items] for j in range(columns.sums)]
                for i, line in enumerate(sums):
                    x = xs[i * rows.items]
                    for weight, sum in zip(factors, line, strict=True):
                        sum.value = x.multiply_add(weight, sum.value)
            k.barrier()

    with k.loop(rows.sums) as down:
        pixel = first_pixel + row + down * rows.items
        line_sums = [_pick([line[j].value for line in sums], down) for j in range(columns.sums)]
        with k.when(pixel < k.size(total(p.pixels))), k.loop(columns.sums) as j:
            across = first_column + column + j * columns.items
            with k.when(across < k.size(total(p.columns))):
                at, _ = k.locate(p.columns, k.locate(p.pixels, origin, pixel)[0], across)
                p.finish(at, _pick(line_sums, j))


def _pick(values: Sequence[Value], index: Index) -> Value:
    """Keeps the sums in registers, as an array would not, and the epilogue's code single."""
    if isinstance(index, int):
        return values[index]
    picked = values[0]
    for place, value in enumerate(values[1:], 1):
        picked = index.equals(place).select(value, picked)
    return picked


def _choose_tile(k: DeviceKernel, p: _Product) -> tuple[_Side, _Side]:
    """The largest that still gives each compute unit a group."""
    pixels = total(p.pixels)
    # One symbolic size is a batch, which is often 1. Two are a batch and a length.
    typical = TYPICAL_LENGTH if len(dims.dims_in([pixels])) > 1 else 1
    height = max(dims.estimate(pixels, typical), MIN_SIDE)
    width = dims.estimate(total(p.columns), TYPICAL_LENGTH)
    square = 1 << (k.target.core.work_group.bit_length() // 2)
    for most_sums in SUMS_PER_SIDE:
        columns = _side(p.columns, width, square, most_sums)
        rows = _side(p.pixels, height, k.target.core.work_group // columns.items, most_sums)
        tiles = -(-height // rows.length) * -(-width // columns.length)
        if tiles * dims.estimate(total(p.groups)) >= k.target.core.compute_units:
            break
    return rows, columns


def _side(axes: Sequence[Axis], count: int, most_items: int, most_sums: int) -> _Side:
    length = min(power_of_two_above(count), most_items * most_sums, MAX_SIDE)
    sums = min(most_sums, length)
    return _Side(axes, length // sums, sums)


class _Slab:
    """One operand's part of a tile in local memory: `depth` steps of `width` pixels or columns.

    `source` gives the operand at a place along the width. `strides` are its strides along the
    outer steps, and then along the innermost run, which has `run` steps.
    """

    def __init__(
        self,
        k: DeviceKernel,
        item: Value,
        p: _Product,
        width: int,
        depth: int,
        run: Size,
        strides: Sequence[Index],
        source: Callable[[Index], Pointer],
    ) -> None:
        self._k, self._strides = k, strides
        self._length, self._is_whole = k.size(run), run % depth == 0
        along_steps = strides[-1] == 1
        # Items that fill it along the steps would otherwise all write to one bank.
        self._pitch = width + along_steps
        self._memory = k.shared(depth * self._pitch, p.sum_type)
        self._has_a_share = depth * width >= k.group_size or item < depth * width
        self._copies: list[tuple[Index, Pointer, Pointer]] = []
        for first in range(0, depth * width, k.group_size):
            major, minor = k.divide(item + first, depth if along_steps else width)
            step, place = (minor, major) if along_steps else (major, minor)
            self._copies.append((step, source(place), self.at(step, place)))

    def at(self, step: Index, place: Index) -> Pointer:
        return self._memory + (step * self._pitch + place)

    def fill(self, taps: Sequence[Index], start: Index) -> None:
        """From step `start` of the innermost run on. Steps past its end are zeros."""
        with self._k.when(self._has_a_share):
            for step, source, cell in self._copies:
                position = self._k.value(start + step)
                inside = position if self._is_whole else position.at_most(self._length - 1)
                moves = zip((*taps, inside), self._strides, strict=True)
                value = source[sum(steps * stride for steps, stride in moves)].cast(cell.dtype)
                cell.store(value if self._is_whole else (position < self._length).select(value, 0))
