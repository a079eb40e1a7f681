"""The product by short columns that each lie in a row, as the keys in a decoder's cache do.

Vectors lie along the depth, so the weights are read once, in order, and never transposed. The
vectors of sums for neighbouring columns are then folded into one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnkiln import dims
from nnkiln.codegen.body import Span
from nnkiln.codegen.values import Value, lesser
from nnkiln.dims import Size
from nnkiln.ir.layout import merged
from nnkiln.ir.types import DType, f32
from nnkiln.kernels.expression import Epilogue
from nnkiln.kernels.kernel import Cursor, Kernel
from nnkiln.kernels.product.problem import BIAS, REST, WEIGHTS, Problem, X
from nnkiln.targets import Target

MAX_DEPTH = 256
COLUMNS_PER_TASK = 128
ROWS_PER_TASK = 48
VECTORS_AHEAD = 2


def suits_depth(target: Target, dtype: DType, depth: Size) -> bool:
    lanes = target.isa.lanes(f32)
    is_short = isinstance(depth, int) and 1 < lanes <= depth <= MAX_DEPTH
    return dtype == f32 and is_short and target.policy.unrolls and not target.policy.is_device


def product_across(k: Kernel, problem: Problem, epilogue: Epilogue, start: Cursor) -> None:
    (*lines, line), columns, run = problem.pixels, problem.columns, problem.run
    lanes, depth = k.lanes(f32), dims.estimate(run.extent)
    parts = [Span(first, lanes, min(depth - first, lanes)) for first in range(0, depth, lanes)]
    counts = (
        dims.ceil_div(line.extent, ROWS_PER_TASK),
        dims.ceil_div(columns.extent, COLUMNS_PER_TASK),
    )
    axes = [*merged(problem.groups), *lines, *map(line.without_movement, counts)]
    with k.nest(axes, start) as (cursor, (*_, chunk, stretch)):
        first_row, first = chunk * ROWS_PER_TASK, stretch * COLUMNS_PER_TASK
        cursor = k.moved(cursor, columns, first)
        step = k.size(columns.strides[WEIGHTS])
        for span in k.spans(lesser(k.size(columns.extent) - first, COLUMNS_PER_TASK), lanes):
            end = lesser(first_row + ROWS_PER_TASK, k.size(line.extent))
            with k.loop(end, start=first_row) as row:
                at = k.moved(cursor, line, row)
                x = [k.read(at[X], run.strides[X], part).splat(lanes) for part in parts]

                def sums(
                    lane: int, at: Cursor = at, x: list[Value] = x, span: Span = span
                ) -> Value:
                    column = at[WEIGHTS] + span.start * step + lesser(lane, span.active - 1) * step
                    total = x[0].like(0)
                    for part, factor in zip(parts, x, strict=True):
                        if k.target.policy.prefetches and span.active == lanes:
                            (column + (VECTORS_AHEAD * lanes * step + part.start)).prefetch()
                        total = k.read(column, 1, part).cast(f32).multiply_add(factor, total)
                    return total

                bias = k.read(at[BIAS], columns.strides[BIAS], span)
                result = _folded(sums, range(lanes), lanes).resized(span.lanes) + bias
                epilogue.store(at[REST:], columns.strides[REST:], span, result)


def _folded(sums: Callable[[int], Value], which: Sequence[int], lanes: int) -> Value:
    """For n of them, lane i holds a part of the sum of number i % n."""
    half = len(which) // 2
    if not half:
        return sums(which[0])
    a, b = _folded(sums, which[:half], lanes), _folded(sums, which[half:], lanes)
    upper = [i + lanes - half if i & half else i for i in range(lanes)]
    lower = [i + lanes if i & half else i + half for i in range(lanes)]
    return a.shuffle(upper, b) + a.shuffle(lower, b)
