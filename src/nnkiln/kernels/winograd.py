"""Kernels for Winograd's transforms: a tile at a time, vectorised across channels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from fractions import Fraction
from functools import partial

from nnkiln import dims
from nnkiln.codegen.body import Span
from nnkiln.codegen.values import MAX_ABREAST, Index, Pointer, Value, lesser
from nnkiln.dims import Shape
from nnkiln.ir import ops
from nnkiln.ir.graph import Group
from nnkiln.ir.layout import Axis, axes_of, dense_strides
from nnkiln.ir.ops.winograd import Matrix, Winograd
from nnkiln.kernels.expression import Epilogue
from nnkiln.kernels.kernel import Cursor, Kernel

Place = tuple[int, ...]
Grid = dict[Place, Pointer]


def _combination(terms: Sequence[tuple[Fraction, Value]]) -> Value:
    """Σ factor · value, starting from a term that needs no multiplication."""
    ordered = sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1)
    total = None
    for factor, value in ordered:
        number = float(factor) if value.dtype.kind == "f" else int(factor)
        if total is None:
            total = value if factor == 1 else value * number
        elif abs(factor) == 1:
            total = total + value if factor > 0 else total - value
        else:
            total = value.multiply_add(number, total)
    assert total is not None
    return total


def _evaluate(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    """Bᵀ·values. The rows of opposite points are an odd part plus and minus an even part."""
    results = [_combination(list(zip(matrix[0], values, strict=True)))]
    for row in matrix[1:-1:2]:
        terms = list(zip(row, values, strict=True))
        even, odd = _combination(terms[::2]), _combination(terms[1::2])
        results += [even + odd, even - odd]
    return results + [_combination(list(zip(row, values, strict=True))) for row in matrix[1:][-1:]]


def _interpolate(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    """Aᵀ·values. Opposite points enter even rows as their sum, and odd rows as their difference."""
    results = []
    for index, row in enumerate(matrix):
        ends = sorted({0, len(values) - 1})
        pairs = [
            (row[i], values[i] - values[i + 1] if index % 2 else values[i] + values[i + 1])
            for i in range(1, len(values) - 1, 2)
        ]
        results.append(_combination([*((row[i], values[i]) for i in ends), *pairs]))
    return results


def _separably(
    matrices: Sequence[Matrix],
    multiply: Callable[[Matrix, Sequence[Value]], list[Value]],
    load: Callable[[Place], Value],
    store: Callable[[Place, list[Value]], None],
) -> None:
    """Applies a matrix along each axis. `store` gets each finished line along the last axis."""
    shape = [len(matrix[0]) for matrix in matrices]
    values: dict[Place, Value] = {}
    for axis, matrix in enumerate(matrices):
        results: dict[Place, Value] = {}
        for rest in itertools.product(*map(range, shape[:axis] + shape[axis + 1 :])):
            line = [(*rest[:axis], i, *rest[axis:]) for i in range(shape[axis])]
            products = multiply(matrix, [values[p] if axis else load(p) for p in line])
            results.update(zip(line, products, strict=False))
            if axis == len(matrices) - 1:
                store(rest, products)
        values, shape[axis] = results, len(matrix)


def _offset(k: Kernel, place: Sequence[Index], strides: Shape) -> Index:
    return sum((i * k.size(stride) for i, stride in zip(place, strides, strict=True)), 0)


def _grid(k: Kernel, start: Pointer, shape: Sequence[int], strides: Shape) -> Grid:
    """Each address is one step from another, since open strides' multiples would fill the stack."""
    grid = {(0,) * len(shape): start}
    for place in itertools.islice(itertools.product(*map(range, shape)), 1, None):
        axis = next(axis for axis, position in enumerate(place) if position)
        before = (*place[:axis], place[axis] - 1, *place[axis + 1 :])
        grid[place] = grid[before] + k.size(strides[axis])
    return grid


def prepare_input_transform(k: Kernel, group: Group) -> Callable[[], None]:
    node = group.last
    op = node.op
    assert isinstance(op, ops.WinogradInput)
    x, out = k.tensor(node.inputs[0]), k.tensor(node.output)
    tiles, window = (
        op.windows.infer(node.inputs[0].type).shape[: len(x.shape) - 1],
        op.windows.window,
    )
    strides, lanes = op.windows.element_strides(x.strides), k.lanes(x.dtype)
    next_tile = [stride * out.strides[1] for stride in dense_strides(tiles)]
    axes = axes_of(tiles, [strides, next_tile])
    channels = Axis(x.shape[-1], (x.strides[-1], out.strides[-1]))
    next_pixel = strides[len(tiles) : -1]
    next_point = tuple(stride * out.strides[0] for stride in dense_strides(window))
    k.name, k.work = "input_transform", 3 * node.output.type.size // lanes
    if k.loosens(x.shape):
        axes, channels = k.loose_axes(axes), k.loose_row(channels, lanes)
        next_pixel, next_point = tuple(map(k.loose, next_pixel)), tuple(map(k.loose, next_point))
    k.outline = outline = op.axes, tuple(axes), channels, next_pixel, next_point
    return partial(_input_transform, k, (x.pointer, out.pointer), *outline)


def _input_transform(
    k: Kernel,
    start: Cursor,
    algorithms: Sequence[Winograd],
    tiles: Sequence[Axis],
    channels: Axis,
    next_pixel: Shape,
    next_point: Shape,
) -> None:
    sizes, lanes = [algorithm.size for algorithm in algorithms], k.lanes(start[0].dtype)
    reading, writing = channels.strides
    with k.nest(tiles, start) as ((source, target), _):
        for span in k.spans(k.size(channels.extent), lanes, is_even=channels.extent % lanes == 0):
            pixels = _grid(k, source + span.start * k.size(reading), sizes, next_pixel)
            points = _grid(k, target + span.start * k.size(writing), sizes, next_point)
            here = replace(span, start=0)

            def load(place: Place, pixels: Grid = pixels, span: Span = here) -> Value:
                return k.read(pixels[place], reading, span).splat(span.lanes)

            def store(
                rest: Place, line: list[Value], points: Grid = points, span: Span = here
            ) -> None:
                for last, value in enumerate(line):
                    k.write(points[*rest, last], writing, span, value)

            _separably([algorithm.input for algorithm in algorithms], _evaluate, load, store)


def prepare_output_transform(k: Kernel, group: Group) -> Callable[[], None]:
    assert group.anchor is not None and isinstance(group.anchor.op, ops.WinogradOutput)
    op = group.anchor.op
    sums, bias = map(k.tensor, group.anchor.inputs)
    epilogue = Epilogue(k, group)
    next_tile = [stride * sums.strides[1] for stride in dense_strides(op.tiles)]
    sizes = tuple(axis.size for axis in op.axes)
    next_point = tuple(stride * sums.strides[0] for stride in dense_strides(sizes))
    *pixels, channels = axes_of(op.shape, epilogue.strides)
    lanes = k.lanes(sums.dtype)
    # A whole cache line of channels at a time, since the points lie far apart.
    narrows = epilogue.result.dtype != sums.dtype
    width = max(
        64 // sums.dtype.itemsize, lanes * (MAX_ABREAST if epilogue.is_curved else 1 + narrows)
    )
    k.name = "output_transform"
    k.work = dims.product(op.shape) * (6 + epilogue.instructions) // (2 * lanes)
    tiles = axes_of(op.tiles, [next_tile])
    if k.loosens(op.shape):
        tiles, pixels = k.loose_axes(tiles), k.loose_axes(pixels)
        channels, next_point = k.loose_row(channels, width), tuple(map(k.loose, next_point))
    unscale = None if sums.dtype.kind == "f" else op.unscale
    along = sums.strides[-1], bias.strides[0]
    outline = op.axes, tuple(tiles), tuple(pixels), channels, next_point, along, width, unscale
    k.outline = outline
    return partial(_output_transform, k, epilogue, (sums.pointer, bias.pointer), *outline)


def _output_transform(
    k: Kernel,
    epilogue: Epilogue,
    start: Cursor,
    algorithms: Sequence[Winograd],
    tiles: Sequence[Axis],
    pixels: Sequence[Axis],
    channels: Axis,
    next_point: Shape,
    along: Shape,
    width: int,
    unscale: tuple[int, int] | None,
) -> None:
    """A tile's results wait on the stack, and pass through the epilogue in a loop.

    `start` has the sums and the bias, and `along` their strides from channel to channel.
    """
    (sums, bias), (next_sum, next_bias), lanes = start, along, k.lanes(start[0].dtype)
    sides = tuple(algorithm.outputs for algorithm in algorithms)
    sizes = tuple(algorithm.size for algorithm in algorithms)
    block = k.buffer(math.prod(sides) * width, sums.dtype)
    next_result = tuple(stride * width for stride in dense_strides(sides))
    with k.nest(tiles, (sums,)) as ((tile,), numbers):
        corner: Cursor = k.moved(epilogue.cursor, pixels[0], numbers[0])
        counts: list[Index] = []
        for axis, side, number in zip(pixels[1:], sides, numbers[1:], strict=True):
            corner = k.moved(corner, axis, number * side)
            exact = axis.extent % side == 0
            counts.append(side if exact else lesser(k.size(axis.extent) - number * side, side))
        for span in k.spans(k.size(channels.extent), width, is_even=channels.extent % width == 0):
            for part in k.spans(span.active, lanes):
                first = tile + (span.start + part.start) * k.size(next_sum)
                points, here = _grid(k, first, sizes, next_point), replace(part, start=0)

                def load(place: Place, points: Grid = points, span: Span = here) -> Value:
                    return k.read(points[place], next_sum, span)

                def store(rest: Place, line: list[Value], part: Span = part) -> None:
                    for last, value in enumerate(line):
                        (block + _offset(k, (*rest, last), next_result) + part.start).store(value)

                _separably(
                    [algorithm.output for algorithm in algorithms], _interpolate, load, store
                )

            biases = k.read(bias, next_bias, span)
            with ExitStack() as loops:
                place = [loops.enter_context(k.loop(count)) for count in counts]
                row = corner
                for axis, position in zip(pixels[1:], place, strict=True):
                    row = k.moved(row, axis, position)
                value = (block + _offset(k, place, next_result)).load(span.lanes)
                if unscale is not None:
                    value = (value * unscale[0]) >> unscale[1]
                epilogue.store(row, channels.strides, span, value + biases)
