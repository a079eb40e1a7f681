"""The inside of a function of the kernel language: its variables and its control flow.

Python's `for` and `if` act while compiling; the `with` blocks here act at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nnkiln.codegen.emitter import Emitter
from nnkiln.codegen.llvm import on_cpu
from nnkiln.codegen.values import Index, Number, Pointer, Value, Variable
from nnkiln.ir.types import Array, DType, boolean
from nnkiln.records import record

# Most CPUs mask narrow elements one lane at a time, which makes a wide mask longer than a loop.
MAX_MASKED_LANES = 16


@record
class Span:
    """`active` consecutive positions from `start`, held in a vector of `lanes`.

    With an `order`, lane i holds position `order[i]`.
    """

    start: Index
    lanes: int
    active: Index
    order: tuple[int, ...] | None = None


class Body:
    """Adds to the function that `code` is writing. `word` is the default type."""

    def __init__(self, code: Emitter) -> None:
        self.code = code
        self.isa = code.isa
        self.word = code.word

    def lanes(self, dtype: DType) -> int:
        return self.isa.lanes(dtype)

    def _or_word(self, dtype: DType | None) -> DType:
        return self.word if dtype is None else dtype

    def constant(self, number: Any, dtype: DType | None = None, lanes: int = 1) -> Value:
        return Value(self.code, self.code.constant(number, self._or_word(dtype), lanes))

    def value(self, number: Number, dtype: DType | None = None) -> Value:
        return number if isinstance(number, Value) else self.constant(number, dtype)

    def variable(self, initial: Number) -> Variable:
        return Variable(self.value(initial))

    def local(self, count: int, dtype: DType | None = None) -> Pointer:
        """An array on the stack."""
        dtype = self._or_word(dtype)
        return Pointer(self.code, on_cpu(self.code).stack(max(count, 1) * dtype.itemsize), dtype)

    def table(self, content: Array) -> Pointer:
        """A small read-only array, stored with the code."""
        return Pointer(self.code, self.code.table(content.tobytes()), content.dtype)

    # Control

    @contextmanager
    def when(self, condition: Value | bool) -> Iterator[None]:
        if condition is True:
            yield
            return
        with self.code.when(self.value(condition, boolean).register):
            yield

    @contextmanager
    def forever(self) -> Iterator[Callable[[Value], None]]:
        """Repeats its body. Yields a function that leaves the loop if a condition holds."""
        with self.code.forever() as after:
            yield lambda condition: self.code.leave(after, condition.register)

    @contextmanager
    def loop(
        self, stop: Index, *, start: Index = 0, step: int = 1, tight: bool = False
    ) -> Iterator[Index]:
        """Like `range`, for a positive step.

        LLVM turns addresses into running pointers only in a `tight` loop. Elsewhere the counter is
        hidden from it, since that analysis took 40% of compile time and gained nothing.
        """
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            yield start
            return
        counter = self.variable(start)
        with self.when(start < stop), self.forever() as leave_if:
            position = counter.value
            yield position
            following = position + step if tight else (position + step).opaque()
            counter.value = following
            leave_if(following >= stop)

    @contextmanager
    def each_lane(self, condition: Value) -> Iterator[Index]:
        """Repeats its body for each lane that holds, in order. At least one must."""
        if condition.lanes == 1:
            yield 0
            return
        left = Variable(Value(self.code, on_cpu(self.code).lane_bits(condition.register)))
        with self.forever() as leave_if:
            zero_is_undefined = self.constant(True, boolean).register
            first = self.code.builtin("cttz", left.value.register, zero_is_undefined)
            yield Value(self.code, first).cast(self.word)
            left.value &= left.value - 1
            leave_if(left.value.equals(0))

    def spans(self, count: Index, lanes: int, *, is_even: bool = False) -> Iterator[Span]:
        """Covers `count` positions with whole vectors in a loop, then one partial vector.

        Use it in a Python `for`, whose body is emitted once for each of the two. The caller
        may know that the count `is_even`: a whole number of vectors.
        """
        rest = 0 if is_even else count % lanes
        whole = count - rest
        if whole != 0:
            with self.loop(whole, step=lanes) as start:
                yield Span(start, lanes, lanes)
        yield from self.last_span(whole, rest, lanes)

    def last_span(self, start: Index, count: Index, lanes: int) -> Iterator[Span]:
        """Covers fewer than `lanes` positions."""
        if isinstance(count, int):
            if count:
                yield Span(start, 1 << (count - 1).bit_length(), count)
        elif lanes <= MAX_MASKED_LANES:
            with self.when(count > 0):
                yield Span(start, lanes, count)
        else:
            with self.loop(start + count, start=start) as position:
                yield Span(position, 1, 1)
