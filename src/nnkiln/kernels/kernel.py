"""What every kernel is written with: its tensors, symbolic sizes and loop nests."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Protocol, TypeAlias

import numpy as np

from nnkiln import dims
from nnkiln.codegen.body import Span
from nnkiln.codegen.emitter import word_type
from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Index, Pointer, Value, greater, join, lesser, transposed
from nnkiln.dims import Atom, Dim, Expr, Shape, Size
from nnkiln.ir import graph
from nnkiln.ir.layout import Axis, total
from nnkiln.ir.op import Rule
from nnkiln.ir.types import Array, DType, TensorType, i64
from nnkiln.program.abi import ALIGNMENT, FRAME_STATUS
from nnkiln.records import record
from nnkiln.targets import Target

# Outer loops are shared among threads until they make this many tasks; the rest stay plain loops,
# which need no division to find their place.
ENOUGH_TASKS = 16
# Schedules are chosen for a symbolic batch of 1 and, where they must guess, for this inner length.
TYPICAL_LENGTH = 64
# A longer formula is worked out by the kernel's caller.
MAX_TERMS = 4
# A row of this many elements hides what it costs to take its sizes as arguments.
LONG_ROW = 128

Cursor: TypeAlias = tuple[Pointer, ...]
# A tensor of the graph, an array to store with the weights, the type of scratch memory, or a size.
Argument: TypeAlias = graph.Value | Array | TensorType | Size
Question: TypeAlias = tuple[Callable[..., bool], Shape]


def are_enough_tasks(count: Size) -> bool:
    return dims.estimate(count) >= ENOUGH_TASKS


class Surroundings(Protocol):
    """What a kernel may ask of the compiler."""

    def strides(self, value: graph.Value) -> Shape: ...

    def is_weight(self, value: graph.Value) -> bool: ...

    def failure_code(self, message: Rule, /) -> int: ...


@record
class Tensor:
    pointer: Pointer
    shape: Shape
    strides: Shape

    @property
    def dtype(self) -> DType:
        return self.pointer.dtype

    @property
    def stretched(self) -> Shape:
        """The strides with which the axes of size 1 repeat."""
        return tuple(0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True))


class Kernel(Function):
    """A function that does a range of independent tasks. It has one `nest`, which makes them.

    Open sizes arrive as arguments, so its code names no dimension, and serves layers that differ
    only in those. `work` is a rough count of cycles, from which the runtime decides whether
    threads are worth waking.

    A kernel with an `outline` writes its code from that and its elementwise nodes alone, so
    groups with equal outlines need it written only once, whatever their tensors' sizes.
    """

    def __init__(self, target: Target, surroundings: Surroundings) -> None:
        self.target = target
        super().__init__(target.isa, [word_type(target.isa)] * 3)
        self.surroundings = surroundings
        self.arguments: list[Argument] = []
        self.name = "kernel"
        self.tasks: Size = 1
        self.work: Size = 0
        self.multiply_adds: Size = 0
        self.factors: tuple[str, ...] = ()  # their types, if not those of the first two inputs
        self.choices: Hashable = ()  # what the weights' contents decided about the code
        self.outline: Hashable = None
        self.answers: dict[Question, bool] = {}
        self.dealt: set[graph.Value] = set()
        self._frame = self._find_frame()
        self._sizes: dict[Expr, Value] = {}
        self._loose: dict[str, Size] = {}

    def _find_frame(self) -> Pointer:
        return self.pointer(self.pointer(self.parameters[0])[0], i64)

    def _word(self, given: Argument) -> Value:
        self.arguments.append(given)
        return self.pointer(self.parameters[0])[len(self.arguments)]

    def _argument(self, source: graph.Value | Array | TensorType) -> Pointer:
        with self.code.at_entry():
            return self.pointer(self._word(source), source.dtype)

    def _given(self, size: Expr) -> Value:
        if size not in self._sizes:
            with self.code.at_entry():
                self._sizes[size] = self._word(size)
        return self._sizes[size]

    def _atom(self, atom: Atom) -> Value:
        return self._given(Expr((((atom,), 1),)))

    def tensor(self, value: graph.Value) -> Tensor:
        strides = self.surroundings.strides(value)
        return Tensor(self._argument(value), value.shape, strides)

    def packed(self, array: Array) -> Pointer:
        """An array that the kernel made while compiling, stored with the weights."""
        return self._argument(array)

    def scratch(self, count: Size, dtype: DType) -> Pointer:
        """Memory that is the kernel's own while it runs. Its tasks must share it out."""
        return self._argument(TensorType(dtype, (count,)))

    def tasks_with_scratch(self, iterations: Size) -> Size:
        """Among how many tasks to share the iterations, where each task needs memory."""
        if self.target.policy.is_device:
            return iterations
        return dims.minimum(iterations, 2 * ENOUGH_TASKS) if self.target.policy.has_tasks else 1

    def buffer(self, count: int, dtype: DType) -> Pointer:
        """An array on the stack, in which no vector straddles two cache lines."""
        start = self.local(count + ALIGNMENT // dtype.itemsize, dtype)
        return self.pointer((start.address + (ALIGNMENT - 1)) & -ALIGNMENT, dtype)

    def deal(self, value: graph.Value, order: Sequence[int]) -> None:
        """Stores a constant vector, asked for already, with its elements in `order`.

        `read_dealt` then needs no shuffle. A position past the end stands for padding.
        """
        content = value.constant
        if content is None or content.size != content.shape[-1] or content.size == 1:
            return
        self.dealt.add(value)
        dealt = content.ravel().take(order, mode="clip")
        self.arguments = [dealt if given is value else given for given in self.arguments]

    def size(self, size: Size) -> Index:
        if not isinstance(size, Expr):
            return size
        if len(size.terms) > MAX_TERMS:
            return self._given(size)
        return self.code.once(size, lambda: self._sum(size))

    def _sum(self, size: Expr) -> Value:
        terms = (math.prod(map(self._atom, atoms)) * factor for atoms, factor in size.terms)
        return self.value(sum(terms))

    def loosens(self, shape: Shape, row: Size = LONG_ROW) -> bool:
        """Whether to take fixed sizes as arguments too, which pays where some are open anyway.

        A light kernel on a short `row` shows the cost sooner, so it waits for two open sizes.
        """
        policy, open_sizes = self.target.policy, sum(isinstance(size, Expr) for size in shape)
        is_light = len(shape) < 3 or not dims.at_most(LONG_ROW, row)
        return policy.has_tasks and not policy.is_device and open_sizes > is_light

    def loose(self, size: Size, unit: int = 1) -> Size:
        """Stands for `size`, of which the code then knows at most that `unit` divides it."""
        if isinstance(size, int) and size % unit:
            return size
        unit = math.gcd(dims.split_factor(size)[0], unit)
        name = f"?loose{len(self._loose)}"
        self._loose[name] = size // unit
        return dims.size_of(Dim(name)) * unit

    def actual(self, size: Size) -> Size:
        """What a formula of `loose` sizes stands for."""
        return dims.substitute(size, self._loose)

    def ask(self, test: Callable[..., bool], *sizes: Size) -> bool:
        """Tests the `actual` sizes. The code then serves only layers that answer the same."""
        answer = self.answers[test, sizes] = test(*map(self.actual, sizes))
        return answer

    def loose_axes(self, axes: Iterable[Axis]) -> list[Axis]:
        return [Axis(self.loose(a.extent), tuple(map(self.loose, a.strides))) for a in axes]

    def loose_row(self, row: Axis, unit: int) -> Axis:
        """Vectors lie along it, so strides of 0 and 1 stay in the code."""
        strides = tuple(
            stride if stride in (0, 1) else self.loose(stride) for stride in row.strides
        )
        return Axis(self.loose(row.extent, unit), strides)

    def fail_if(self, condition: Value, message: Rule) -> None:
        """Makes the run fail once this kernel has ended. The kernel itself goes on."""
        with self.when(condition.any()):
            self._frame[FRAME_STATUS] = self.surroundings.failure_code(message)

    # Loops

    def moved(self, cursor: Cursor, axis: Axis, steps: Index) -> Cursor:
        pairs = zip(cursor, axis.strides, strict=True)
        return tuple(p if stride == 0 else p + steps * self.size(stride) for p, stride in pairs)

    @contextmanager
    def loops(self, axes: Sequence[Axis], cursor: Cursor) -> Iterator[tuple[Cursor, list[Index]]]:
        """Plain nested loops. Yields the moved cursor, and the position on each axis."""
        positions: list[Index] = []
        with ExitStack() as stack:
            for axis in axes:
                positions.append(stack.enter_context(self.loop(self.size(axis.extent))))
                cursor = self.moved(cursor, axis, positions[-1])
            yield cursor, positions

    @contextmanager
    def nest(
        self, axes: Sequence[Axis], cursor: Cursor, *, is_flat: bool = False
    ) -> Iterator[tuple[Cursor, list[Index]]]:
        """Like `loops`, for independent iterations, which threads may share.

        In one that `is_flat`, each iteration is a task.
        """
        if not self.target.policy.has_tasks:
            with self.loops(axes, cursor) as place:
                yield place
            return
        shared = len(axes) if is_flat else 0
        while shared < len(axes) and not self.ask(are_enough_tasks, total(axes[:shared])):
            shared += 1
        self.tasks = total(axes[:shared])
        _, begin, end = self.parameters
        with self._tasks(axes[:shared], cursor, begin, end) as (cursor, positions):
            with self.loops(axes[shared:], cursor) as (inner, rest):
                yield inner, positions + rest

    @contextmanager
    def _tasks(
        self, axes: Sequence[Axis], cursor: Cursor, begin: Value, end: Value
    ) -> Iterator[tuple[Cursor, list[Index]]]:
        """Dividing by an open size is slow, so there the first task's place is counted on."""
        if all(isinstance(axis.extent, int) for axis in axes[1:]):
            with self.loop(end, start=begin) as task:
                yield self.locate(axes, cursor, task)
            return
        counters = list(map(self.variable, self._digits(axes, begin)))
        with self.loop(end, start=begin):
            yield self._at(axes, cursor, [counter.value for counter in counters])
            carry: Index = 1
            for axis, counter in zip(axes[:0:-1], counters[:0:-1], strict=True):
                if axis.extent != 1:
                    wraps = (counter.value + carry).equals(self.size(axis.extent))
                    counter.value = wraps.select(0, counter.value + carry)
                    carry = wraps.cast(self.word)
            counters[0].value += carry

    def locate(
        self, axes: Sequence[Axis], cursor: Cursor, iteration: Index
    ) -> tuple[Cursor, list[Index]]:
        """What `loops` would yield in that iteration."""
        return self._at(axes, cursor, self._digits(axes, iteration))

    def _digits(self, axes: Sequence[Axis], iteration: Index) -> list[Index]:
        positions: list[Index] = []
        for axis in reversed(axes[1:]):
            iteration, position = self.divide(iteration, self.size(axis.extent))
            positions.insert(0, position)
        return [iteration, *positions][: len(axes)]

    def _at(
        self, axes: Sequence[Axis], cursor: Cursor, digits: Sequence[Index]
    ) -> tuple[Cursor, list[Index]]:
        positions = [0 if a.extent == 1 else p for a, p in zip(axes, digits, strict=True)]
        for axis, position in zip(axes, positions, strict=True):
            cursor = self.moved(cursor, axis, position)
        return cursor, positions

    def divide(self, task: Index, extent: Index) -> tuple[Index, Index]:
        """The quotient and the remainder. Unsigned division is the cheaper."""
        unsigned = np.dtype(f"u{self.word.itemsize}")
        divisor = self.value(greater(extent, 1)).cast(unsigned)
        quotient = (self.value(task).cast(unsigned) // divisor).cast(self.word)
        return quotient, task - quotient * extent

    # Vectors along an axis

    def read(self, start: Pointer, stride: Size, span: Span) -> Value:
        """The span's elements of a row. A stride of 0 gives a scalar."""
        if stride == 0:
            return start.load()
        if stride == 1:
            return (start + span.start).load(span.lanes, span.active)
        step = self.size(stride)
        first = start + span.start * step
        return join([first[lesser(lane, span.active - 1) * step] for lane in range(span.lanes)])

    def read_dealt(self, value: graph.Value, start: Pointer, stride: Size, span: Span) -> Value:
        """Like `read`, with the lanes in the span's order."""
        if value in self.dealt:
            return (start + span.start).load(span.lanes)
        result = self.read(start, stride, span)
        return result.shuffle(span.order) if span.order and result.lanes > 1 else result

    def read_across(
        self, start: Pointer, stride: Size, span: Span, rows: int, dtype: DType | None = None
    ) -> list[Value]:
        """The span in each of `rows` rows that lie side by side, by transposing whole vectors."""
        step, side = self.size(stride), max(span.lanes, 1 << (rows - 1).bit_length())
        first = start + span.start * step
        columns = [
            (first + lesser(lane, span.active - 1) * step).load(side, rows) for lane in range(side)
        ]
        columns = columns if dtype is None else [column.cast(dtype) for column in columns]
        return [row.resized(span.lanes) for row in transposed(columns)[:rows]]

    def write(self, start: Pointer, stride: Size, span: Span, value: Value) -> None:
        value = value.splat(span.lanes)
        if stride == 1:
            (start + span.start).store(value, span.active)
            return
        step = self.size(stride)
        first = start + span.start * step
        for lane in range(span.active if isinstance(span.active, int) else span.lanes):
            with self.when(lane < span.active):
                first[lane * step] = value.lane(lane)
