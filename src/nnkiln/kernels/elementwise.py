"""The kernel for any chain of elementwise nodes, and so also for every copy and fill."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from nnkiln import dims
from nnkiln.codegen.body import Span
from nnkiln.codegen.values import MAX_ABREAST, lesser
from nnkiln.ir.graph import Group
from nnkiln.ir.layout import Axis, axes_of, split_last, total
from nnkiln.ir.types import DType
from nnkiln.kernels.expression import Epilogue
from nnkiln.kernels.kernel import Cursor, Kernel, are_enough_tasks
from nnkiln.program.abi import ALIGNMENT

# A long row is cut into tasks of this many vectors.
VECTORS_PER_TASK = 128
# Lanes that are loaded one at a time make long code and gain nothing from width.
MAX_STRIDED_LANES = 8
# A transposing kernel repeats its arithmetic for each row of a square.
MAX_TRANSPOSING_INSTRUCTIONS = 12
MAX_SQUARE = 16
# A task transposes so many rows that lie near each other. Those further apart are each a stream
# of their own, so it takes just enough to write whole cache lines.
TRANSPOSED_PER_TASK, NEAR_BYTES = 128, 512
# The processor fetches ahead along this many streams of rows.
MAX_STREAMS = 16


def vector_lanes(k: Kernel, dtypes: Sequence[DType], row: Axis) -> int:
    """One register of the widest type; two where a narrower type would not fill half of one."""
    widths = [dtype.itemsize for dtype in dtypes]
    doubled = min(widths) < max(widths) and k.isa.narrows_in_pairs
    lanes = min(map(k.lanes, dtypes)) * (2 if doubled else 1)
    return lanes if set(row.strides) <= {0, 1} else min(lanes, MAX_STRIDED_LANES)


def row_spans(
    k: Kernel,
    outer: Sequence[Axis],
    row: Axis,
    cursor: Cursor,
    lanes: int,
    together: int = 1,
    find_row: Callable[[Cursor], Cursor] = lambda at: at,
) -> Iterator[tuple[Cursor, Span]]:
    """The kernel's nest over all rows and along each. Use it like `Function.spans`.

    As far as they go, spans are of `together` vectors. `find_row` may move each row's cursor.
    """
    if k.target.policy.is_device:
        with k.nest([*outer, row.without_movement(row.extent)], cursor) as (at, (*_, position)):
            yield find_row(at), Span(position, 1, 1)
        return
    wide = lanes * together
    block = lanes * VECTORS_PER_TASK
    enough_tasks = not k.target.policy.has_tasks or k.ask(are_enough_tasks, total(outer))
    is_one_task = enough_tasks or k.ask(dims.at_most, row.extent, block)
    blocks = row.without_movement(1 if is_one_task else dims.ceil_div(row.extent, block))
    with k.nest([*outer, blocks], cursor) as (at, (*_, index)):
        at, length, rest = find_row(at), k.size(row.extent), k.size(row.extent % wide)
        whole = length - rest
        if whole != 0:
            end = whole if is_one_task else lesser(index * block + block, whole)
            with k.loop(end, start=index * block, step=wide) as start:
                yield at, Span(start, wide, wide)
        if rest != 0:
            with k.when(is_one_task or index * block + block >= length):
                for span in k.spans(rest, lanes) if together > 1 else k.last_span(0, rest, lanes):
                    yield at, Span(whole + span.start, span.lanes, span.active)


def prepare_elementwise(k: Kernel, group: Group) -> Callable[[], None]:
    """result[i] = expression(operands[i]), for operands with any strides."""
    epilogue = Epilogue(k, group)
    shape = epilogue.result.shape
    outer, row = split_last(axes_of(shape, epilogue.strides), len(epilogue.cursor))
    lanes = vector_lanes(k, epilogue.dtypes, row)
    k.name = "elementwise"
    k.work = dims.product(shape) * epilogue.instructions // (2 * lanes)
    if (across := _axis_to_transpose(k, epilogue, outer, row)) is not None:
        others = [axis for axis in outer if axis is not across]
        return _prepare_squares(k, epilogue, others, across, row)
    if _deals_rows(k, outer, row):
        outer[-2:] = outer[-1], outer[-2]
    is_long = set(row.strides) <= {0, 1} and not dims.at_most(row.extent, lanes * MAX_ABREAST - 1)
    together = MAX_ABREAST if epilogue.is_curved and is_long else 1
    if outer and k.loosens(shape, row.extent):
        outer, row = k.loose_axes(outer), k.loose_row(row, lanes * together)
    k.outline = outline = tuple(outer), row, lanes, together
    return partial(_by_rows, k, epilogue, *outline)


def _by_rows(
    k: Kernel, epilogue: Epilogue, outer: Sequence[Axis], row: Axis, lanes: int, together: int
) -> None:
    for cursor, span in row_spans(k, outer, row, epilogue.cursor, lanes, together):
        epilogue.store(cursor, row.strides, span)


def _deals_rows(k: Kernel, outer: Sequence[Axis], row: Axis) -> bool:
    """Whether it sends its source's rows in turn to a few places, as in splitting heads.

    Going in the result's order would then skip through the source, and wait for every row.
    """
    if len(outer) < 2 or row.strides != (1, 1) or not k.target.policy.prefetches:
        return False
    places = outer[-2]
    return places.strides[0] == row.extent and dims.at_most(places.extent, MAX_STREAMS)


def _axis_to_transpose(
    k: Kernel, epilogue: Epilogue, outer: Sequence[Axis], row: Axis
) -> Axis | None:
    """The axis along which the operands that are strided along `row` are contiguous."""
    strided = [index for index, stride in enumerate(row.strides) if stride not in (0, 1)]
    is_light = epilogue.instructions <= MAX_TRANSPOSING_INSTRUCTIONS and k.target.policy.copies
    if not strided or row.strides[-1] != 1 or not is_light or k.target.policy.is_device:
        return None
    return next((a for a in outer if all(a.strides[index] == 1 for index in strided)), None)


def _prepare_squares(
    k: Kernel, epilogue: Epilogue, outer: Sequence[Axis], across: Axis, row: Axis
) -> Callable[[], None]:
    lanes = min(MAX_SQUARE, *map(k.lanes, epilogue.dtypes))
    lanes = min(lanes, MAX_STRIDED_LANES) if dims.at_most(across.extent, lanes - 1) else lanes
    size = epilogue.result.dtype.itemsize
    are_near = all(dims.at_most(stride * size, NEAR_BYTES) for stride in row.strides)
    per_task = TRANSPOSED_PER_TASK if are_near else max(ALIGNMENT // size, lanes)
    side = min(lanes, across.extent) if isinstance(across.extent, int) else lanes
    if k.loosens(epilogue.result.shape, side):
        outer, across = k.loose_axes(outer), k.loose_row(across, side)
        row = Axis(row.extent if isinstance(row.extent, int) else k.loose(row.extent), row.strides)
    k.outline = outline = tuple(outer), across, row, lanes, side, per_task
    return partial(_by_squares, k, epilogue, *outline)


def _by_squares(
    k: Kernel,
    epilogue: Epilogue,
    outer: Sequence[Axis],
    across: Axis,
    row: Axis,
    lanes: int,
    side: int,
    per_task: int,
) -> None:
    """A square's strided operands are loaded as whole vectors, and then transposed."""
    blocks = Axis(dims.ceil_div(across.extent, side), tuple(s * side for s in across.strides))
    pieces = row.without_movement(dims.ceil_div(row.extent, per_task))
    with k.nest([*outer, pieces, blocks], epilogue.cursor) as (corner, (*_, piece, block)):
        start = piece * per_task
        corner, left = k.moved(corner, row, start), k.size(across.extent) - block * side
        length = k.size(row.extent)
        length = length if pieces.extent == 1 else lesser(length - start, per_task)
        is_even = across.extent % side == 0
        with k.when(is_even or left >= side):
            for span in k.spans(length, lanes):
                operands = zip(epilogue.operands, corner, row.strides, strict=False)
                squares = {
                    value: k.read_across(pointer, stride, span, side)
                    for value, pointer, stride in operands
                    if stride not in (0, 1)
                }
                for index in range(side):
                    at = k.moved(corner, across, index)
                    given = {value: square[index] for value, square in squares.items()}
                    k.write(at[-1], 1, span, epilogue.compute(at, row.strides, span, given))
        if not is_even:
            with k.when(left < side), k.loop(left) as position:
                for span in k.spans(length, lanes):
                    epilogue.store(k.moved(corner, across, position), row.strides, span)
