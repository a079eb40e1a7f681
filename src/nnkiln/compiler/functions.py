"""Writes the three functions through which a model is called; `program.abi` describes them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from nnkiln import dims
from nnkiln.codegen.emitter import word_type
from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Index, Pointer, Value
from nnkiln.compiler.assembly import Assembly
from nnkiln.compiler.steps import (
    Branch,
    Check,
    Launch,
    ReadDim,
    Repeat,
    Reserve,
    SetDims,
    Step,
    StopIfFailed,
)
from nnkiln.compiler.storage import Buffer, View
from nnkiln.dims import Dim, Expr, Size
from nnkiln.ir.types import Array, DType, f64, i64, u8
from nnkiln.kernels.kernel import size_in_frame
from nnkiln.program.abi import FRAME_STATUS, FRAME_WORK, Host, Status
from nnkiln.program.signature import Port

# Sizes beyond this could overflow, and are far past any memory.
MAX_BYTES = 2.0**56
# What a loop counts for in a run's estimated cycles: enough to release Python's lock.
LOOP_WORK = 10**6
# A loop over a batch counts as one item, which is all that threads share, but as no less than this.
ITEM_WORK = 10**5
# LLVM takes quadratic time over a long function, so steps, ports and sums are split among several.
STEPS_PER_FUNCTION = 64

Item = TypeVar("Item")


def _pieces(items: Sequence[Item]) -> list[Sequence[Item]]:
    """No more than one function may call; each may need splitting again."""
    length = STEPS_PER_FUNCTION
    while length * STEPS_PER_FUNCTION < len(items):
        length *= STEPS_PER_FUNCTION
    return [items[start : start + length] for start in range(0, len(items), length)]


class Writer:
    """A function with access to the frame."""

    def __init__(
        self, assembly: Assembly, parameters: int, frame: int, result: DType | None = None
    ) -> None:
        self.assembly = assembly
        target = assembly.module.target
        word = word_type(target)
        self.f = Function(target, [word] * parameters, word if result is None else result)
        self.frame = self.f.pointer(self.f.parameters[frame], i64)
        self._signature = (parameters, frame)
        self._items = 0

    def another(self) -> Self:
        """A new function that takes the same arguments."""
        return type(self)(self.assembly, *self._signature)

    def each(self, items: Sequence[Item], write: Callable[[Self, Item], None]) -> None:
        """Writes the items in order: here while there is room, and else in further functions."""
        if len(items) <= STEPS_PER_FUNCTION and self._items <= 2 * STEPS_PER_FUNCTION:
            self._items += len(items)
            for item in items:
                write(self, item)
            return
        for piece in _pieces(items):
            part = self.another()
            part.each(piece, write)
            part.f.give(0)
            status = self.f.call(self.assembly.module.share("steps", part.f), *self.f.parameters)
            self.give_if(status.differs(0), status)

    def size(self, size: Size) -> Value:
        if parts := self._parts(size, Writer.size, i64):
            return sum(parts[1:], parts[0])
        return self.f.value(size_in_frame(size, self.frame, self.assembly), i64)

    def _parts(
        self, size: Size, compute: Callable[[Writer, Size], Value], dtype: DType
    ) -> list[Value]:
        """The parts of a long sum, each from a function of its own. A short one has none."""
        if not isinstance(size, Expr) or len(size.terms) <= STEPS_PER_FUNCTION:
            return []
        names = []
        for terms in _pieces(size.terms):
            part = Writer(self.assembly, 1, frame=0, result=dtype)
            part.f.give(compute(part, Expr(tuple(terms))))
            names.append(self.assembly.module.share("sum", part.f))
        return [self.f.call(name, self.frame, result=dtype) for name in names]

    def give_if(self, condition: Value, result: Index) -> None:
        with self.f.when(condition):
            self.f.give(result)

    def overflows(self, size: Size) -> Value:
        """Computed in floating point, and only where the dimensions' bounds leave any doubt."""
        if dims.bounds(size)[1] < MAX_BYTES:
            return self.f.constant(0).differs(0)
        return self._roughly(size) > MAX_BYTES

    def _roughly(self, size: Size) -> Value:
        if parts := self._parts(size, Writer._roughly, f64):
            return sum(parts[1:], parts[0])

        def real(x: Any) -> Value:
            return self.f.value(x, f64)

        functions = {
            "floordiv": lambda a, b: real(a) / abs(real(b)).at_least(1.0),
            "min": lambda a, b: real(a).at_most(b),
            "max": lambda a, b: real(a).at_least(b),
        }
        slot = self.assembly.slot
        return real(dims.fold(size, lambda dim: self.frame[slot(dim)].cast(f64), functions))


def write_measure(
    assembly: Assembly,
    inputs: Sequence[Port],
    guards: Mapping[str, Array],
    steps: Sequence[Step],
    workspace: Size,
    outputs: Size,
) -> None:
    """The leading checks in `steps` happen here. `outputs` is the bytes that the caller gives."""
    bound: set[Dim] = set()

    def bind(w: Writer, numbered: tuple[int, Size]) -> None:
        (index, size), shapes = numbered, w.f.pointer(w.f.parameters[1])
        dim = dims.as_atom(size)
        if isinstance(dim, Dim) and dim not in bound:
            bound.add(dim)
            w.frame[assembly.slot(dim)] = shapes[index]
            w.give_if((shapes[index] < dim.min) | (shapes[index] > dim.max), -Status.MISMATCH)
        else:
            w.give_if(shapes[index].differs(w.size(size)), -Status.MISMATCH)

    def guard(w: Writer, index: int) -> None:
        content = guards[inputs[index].name]
        expected = content.ravel().view(np.dtype(f"u{content.itemsize}"))
        actual = w.f.pointer(w.f.pointer(w.f.parameters[0])[index], expected.dtype)
        for place, bits in enumerate(expected.tolist()):
            w.give_if(actual[place].differs(bits), -Status.MISMATCH)

    w = Writer(assembly, 3, frame=2)
    w.each(_numbered_sizes(inputs), bind)
    w.each([index for index, port in enumerate(inputs) if port.name in guards], guard)
    w.each(list(leading_checks(steps)), lambda w, c: w.give_if(w.size(c.slack) < 0, -c.code))
    w.give_if(w.overflows(workspace + outputs), -Status.NO_MEMORY)
    w.frame[FRAME_STATUS] = 0
    w.frame[FRAME_WORK] = w.size(dims.sum_of(_work(steps, bound)))
    w.f.give(w.size(workspace))
    assembly.module.define("measure", w.f)


def _numbered_sizes(ports: Sequence[Port]) -> list[tuple[int, Size]]:
    return list(enumerate(size for port in ports for size in port.shape or ()))


def leading_checks(steps: Sequence[Step]) -> Iterator[Check]:
    for step in steps:
        if not isinstance(step, Check):
            return
        yield step


def _work(steps: Sequence[Step], bound: set[Dim]) -> Iterator[Size]:
    for step in steps:
        if isinstance(step, Launch) and bound.issuperset(dims.dims_in([step.work])):
            yield step.work
        elif isinstance(step, Repeat) and not step.timed:
            yield dims.maximum(sum(_work(step.body, bound), 0), ITEM_WORK)
        elif isinstance(step, Launch | Branch | Repeat):
            yield LOOP_WORK


def write_shapes(assembly: Assembly, outputs: Sequence[Port]) -> None:
    def store(w: Writer, numbered: tuple[int, Size]) -> None:
        w.f.pointer(w.f.parameters[1])[numbered[0]] = w.size(numbered[1])

    w = Writer(assembly, 2, frame=0)
    w.each(_numbered_sizes(outputs), store)
    w.f.give(0)
    assembly.module.define("shapes", w.f)


def write_run(assembly: Assembly, steps: Sequence[Step], late: Mapping[int, Buffer]) -> None:
    """`late` gives the block of each tensor whose address the run must store."""

    def hand_over(w: StepWriter, index: int) -> None:
        w.tensors[index] = w.start(late[index]).address

    writer = _HostedWriter(assembly)
    writer.steps(steps[len(list(leading_checks(steps))) :])
    writer.each(list(late), hand_over)
    writer.f.give(writer.frame[FRAME_STATUS])
    assembly.module.define("run", writer.f)


class StepWriter(Writer, ABC):
    """Writes steps into a function that returns 0 or a failure code.

    It takes the tensors, the weights, the state, the workspace, the frame, and one word more that
    is the subclass's own.
    """

    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly, 6, frame=4)
        f = self.f
        self.tensors = f.pointer(f.parameters[0])
        self.bases = dict(zip(("weights", "state", "workspace"), f.parameters[1:4], strict=True))
        self.arguments = f.local(0)
        self.room = 0
        self._sizes: dict[Size, Value] = {}

    def another(self) -> Self:
        return type(self)(self.assembly)

    def size(self, size: Size) -> Value:
        """Each size and atom is computed once, until a dimension changes or a block ends."""
        if not isinstance(size, Expr):
            return super().size(size)
        if size not in self._sizes:
            if dims.as_atom(size) or len(size.terms) > STEPS_PER_FUNCTION:
                self._sizes[size] = super().size(size)
            else:
                self._sizes[size] = self.f.value(sum(map(self._term, size.terms)), i64)
        return self._sizes[size]

    def _term(self, term: tuple[dims.Monomial, int]) -> Index:
        atoms, factor = term
        return math.prod(self.size(dims.size_of(atom)) for atom in atoms) * factor

    @abstractmethod
    def call_kernel(self, step: Launch) -> None:
        """Does all of the step's tasks, once `arguments` is filled in."""

    @abstractmethod
    def reserve(self, buffer: Buffer) -> Value:
        """Grows a block. Gives its address, or 0."""

    @abstractmethod
    def expired(self, step: Repeat, count: Value) -> Value:
        """Whether the loop may not begin another iteration."""

    def start(self, buffer: Buffer) -> Pointer:
        f = self.f
        if buffer.kind == "tensor":
            return f.pointer(self.tensors[self.size(buffer.place)], u8)
        if buffer.kind == "block":
            return f.pointer(self.frame[self._block_slot(buffer)], u8)
        place = self.assembly.weights_offset(buffer) if buffer.kind == "weights" else buffer.place
        return f.pointer(self.bases[buffer.kind], u8) + self.size(place)

    def _block_slot(self, buffer: Buffer) -> int:
        """A block's address is kept in the frame, beside the dimensions."""
        return self.assembly.slot(Dim(f"?block{buffer.place}"))

    def first(self, view: View) -> Pointer:
        return self.start(view.buffer).as_type(view.dtype) + self.size(view.offset)

    def steps(self, steps: Sequence[Step]) -> None:
        self.each(steps, type(self)._step)
        self._sizes.clear()

    def scalar(self, view: View) -> Value:
        """What the steps so far have left in a tensor of one element."""
        return self.first(view).load()

    def stop_if_failed(self) -> None:
        status = self.frame[FRAME_STATUS].cast(self.f.word)
        self.give_if(status.differs(0), status)

    def _step(self, step: Step) -> None:
        f, slot = self.f, self.assembly.slot
        match step:
            case Launch():
                self._launch(step)
            case Check(slack, code):
                self.give_if(self.size(slack) < 0, code)
            case StopIfFailed():
                self.stop_if_failed()
            case ReadDim(dim, source, code):
                self.stop_if_failed()
                value = self.scalar(source)
                self.give_if((value < dim.min) | (value > dim.max), code)
                self.frame[slot(dim)] = value
                self._sizes.clear()
            case SetDims(values):
                for dim, value in [(dim, self.size(size)) for dim, size in values.items()]:
                    self.give_if(value > dim.max, Status.NO_MEMORY)
                    self.frame[slot(dim)] = value
                self._sizes.clear()
            case Reserve(buffer):
                self.give_if(self.overflows(buffer.bytes), Status.NO_MEMORY)
                address = self.reserve(buffer)
                self.give_if(address.equals(0), Status.NO_MEMORY)
                self.frame[self._block_slot(buffer)] = address
            case Branch(condition, if_true, if_false):
                taken = self.scalar(condition)
                for flag, arm in ((taken, if_true), (~taken, if_false)):
                    with f.when(flag):
                        self.steps(arm)
            case Repeat(counter, until, body):
                self._sizes.clear()
                with f.forever() as leave_if:
                    count = self.frame[slot(counter)]
                    if isinstance(until, View):
                        leave_if(~self.scalar(until))
                    else:
                        leave_if(count >= self.size(until))
                    if step.timed:
                        expired = self.expired(step, count)
                        self.give_if(expired | (count >= dims.MAX_DIM), Status.TIMEOUT)
                    self.steps(body)
                    self.stop_if_failed()
                    self.frame[slot(counter)] = count + 1

    def argument_words(self, step: Launch) -> list[Value]:
        return [pointer.address for pointer in (self.frame, *map(self.first, step.arguments))]

    def _launch(self, step: Launch) -> None:
        words = self.argument_words(step)
        if len(words) > self.room:
            self.room = max(2 * len(words), 16)
            self.arguments = self.f.local(self.room)
        for index, word in enumerate(words):
            self.arguments[index] = word
        self.call_kernel(step)


class _HostedWriter(StepWriter):
    """Leaves threads, memory and time to the Host."""

    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly)
        self.host = self.f.record(self.f.parameters[5], Host)

    def reserve(self, buffer: Buffer) -> Value:
        size = self.size(buffer.bytes)
        return self.f.call(self.host["reserve"], self.host.start, self.size(buffer.place), size)

    def expired(self, step: Repeat, count: Value) -> Value:
        return self.f.call(self.host["expired"], self.host.start, count).differs(0)

    def call_kernel(self, step: Launch) -> None:
        f = self.f
        kernel = f.address_of(step.function)
        tasks, work = self.size(step.tasks), self.size(step.work)
        f.do(self.host["launch"], self.host.start, kernel, self.arguments, tasks, work, step.number)
