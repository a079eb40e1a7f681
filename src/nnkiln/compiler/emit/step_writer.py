"""Writes a plan's steps as code, for a hosted model, an exported one or a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

from nnkiln import dims
from nnkiln.codegen.emitter import word_type
from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Pointer, Value
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.emit.writer import Writer
from nnkiln.compiler.plan.steps import (
    Branch,
    Check,
    Launch,
    Moments,
    ReadDim,
    Repeat,
    Reserve,
    SetDims,
    Step,
    StopIfFailed,
    Tiles,
)
from nnkiln.compiler.plan.storage import Buffer, View, block_start, scratch_start
from nnkiln.ir.types import i64, u8, u32
from nnkiln.program.abi import FRAME_DIMS, FRAME_STATUS, Status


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

    def another(self) -> Self:
        return type(self)(self.assembly)

    @abstractmethod
    def call_kernel(self, step: Launch) -> None:
        """Does all of the step's tasks, once `arguments` is filled in."""

    @abstractmethod
    def reserve(self, step: Reserve) -> Value:
        """Grows a block. Gives its address, or 0."""

    @abstractmethod
    def expired(self, step: Repeat, count: Value) -> Value:
        """Whether the loop may not begin another iteration."""

    def start(self, buffer: Buffer) -> Pointer:
        f = self.f
        if buffer.kind == "tensor":
            return f.pointer(self.tensors[self.size(buffer.place)], u8)
        if buffer.kind == "block":
            return f.pointer(self.frame[self.assembly.slot(block_start(buffer))], u8)
        place = self.assembly.weights_offset(buffer) if buffer.kind == "weights" else buffer.place
        scratch = buffer.depth and self.assembly.slot(scratch_start(buffer.depth))
        base = self.frame[scratch] if scratch else self.bases[buffer.kind]
        return f.pointer(base.cast(f.word), u8) + self.size(place)

    def first(self, view: View) -> Pointer:
        return self.start(view.buffer).as_type(view.dtype) + self.size(view.offset)

    def steps(self, steps: Sequence[Step]) -> None:
        self.each(steps, type(self)._step)
        self.forget_sizes()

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
                self.forget_sizes([dim])
            case SetDims(values):
                for dim, value in [(dim, self.size(size)) for dim, size in values.items()]:
                    self.give_if(value > dim.max, Status.NO_MEMORY)
                    self.frame[slot(dim)] = value
                self.forget_sizes(values)
            case Reserve(buffer, size):
                self.give_if(self.overflows(size), Status.NO_MEMORY)
                address = self.reserve(step)
                self.give_if(address.equals(0), Status.NO_MEMORY)
                self.frame[slot(block_start(buffer))] = address
            case Branch(Moments(counter, among), body):
                since = (self.frame[slot(counter)] - among.start).cast(u32)
                with f.when((since < len(among) * among.step) & (since % among.step).equals(0)):
                    self.steps(body)
            case Branch(View() as condition, if_true, if_false):
                taken = self.scalar(condition)
                for flag, arm in ((taken, if_true), (~taken, if_false)):
                    with f.when(flag):
                        self.steps(arm)
            case Repeat(counter, until, body):
                self.forget_sizes()
                with f.forever() as leave_if:
                    count = self.frame[slot(counter)]
                    if isinstance(until, View):
                        leave_if(~self.scalar(until))
                    else:
                        leave_if(count >= self.size(until))
                    expired = self.expired(step, count)
                    self.give_if(expired | (count >= dims.MAX_DIM), Status.TIMEOUT)
                    self.steps(body)
                    self.stop_if_failed()
                    self.frame[slot(counter)] = count + 1
            case Tiles():
                words = [
                    *f.parameters,
                    self.start(step.scratch).address,
                    self.size(step.stride).cast(f.word),
                ]
                self._fill_arguments(words)
                self.call_region(step, self._region_kernel(step))

    def call_region(self, step: Tiles, kernel: str) -> None:
        """Does all of the step's tiles, once `arguments` is filled in."""
        self.f.do(kernel, self.arguments, 0, self.size(step.count).cast(self.f.word), 0)

    def _region_kernel(self, step: Tiles) -> str:
        module, body = self.assembly.module, self.another()
        body.steps(step.body)
        body.f.give(body.frame[FRAME_STATUS].cast(body.f.word))
        tile = module.share("tile", body.f)
        f = region_kernel(self.assembly, step, lambda f, _, words: f.call(tile, *words))
        return module.share("region", f)

    def argument_words(self, step: Launch) -> list[Value]:
        given = (
            self.first(x).address if isinstance(x, View) else self.size(x).cast(self.f.word)
            for x in step.arguments
        )
        return [self.frame.address, *given]

    def _launch(self, step: Launch) -> None:
        self._fill_arguments(self.argument_words(step))
        self.call_kernel(step)

    def _fill_arguments(self, words: Sequence[Value]) -> None:
        if len(words) > self.room:
            self.room = max(2 * len(words), 16)
            self.arguments = self.f.local(self.room)
        for index, word in enumerate(words):
            self.arguments[index] = word


def region_kernel(
    assembly: Assembly, step: Tiles, run_tile: Callable[[Function, Pointer, list[Value]], Value]
) -> Function:
    """Runs a range of tiles on a copy of the frame. It stops at the first that fails.

    `run_tile` takes the kernel's arguments and those of a `StepWriter`, and gives a status.
    """
    number = assembly.slot(step.number)
    scratch = assembly.slot(scratch_start(step.scratch.depth + 1))
    words, isa = FRAME_DIMS + len(assembly.slots), assembly.module.isa
    f = Function(isa, [word_type(isa)] * 4)
    given, (_, begin, end, thread) = f.pointer(f.parameters[0]), f.parameters
    outer, frame = f.pointer(given[4], i64), f.local(words, i64)
    with f.loop(words) as word:
        frame[word] = outer[word]
    frame[scratch] = (given[6] + thread * given[7]).cast(i64)
    with f.loop(end, start=begin) as tile:
        frame[number] = tile
        status = run_tile(f, given, [frame.address if i == 4 else given[i] for i in range(6)])
        with f.when(status.differs(0)):
            outer[FRAME_STATUS] = status
            f.give()
    return f
