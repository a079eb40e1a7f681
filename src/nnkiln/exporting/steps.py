"""A plan's steps as direct calls, which need no host."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.codegen.emitter import word_type
from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Pointer, Value
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.emit.step_writer import StepWriter
from nnkiln.compiler.plan.steps import Launch, Repeat, Reserve, Step
from nnkiln.compiler.plan.storage import Buffer, block_start
from nnkiln.dims import Dim
from nnkiln.exporting.interface import Result
from nnkiln.ir.types import i32, i64, u8
from nnkiln.program.abi import FRAME_STATUS, FRAME_WORK, Status

WEIGHTS = "weights"
# Nothing estimates a run's cycles here, so that word counts down the iterations that are left.
FRAME_ITERATIONS = FRAME_WORK
# Blocks are taken in turn from the end of the workspace. These are offsets into it: where the next
# may begin, where the last must end, and where one that did not fit would have ended.
TAKEN, LIMIT, WANTED = Dim("?taken"), Dim("?limit"), Dim("?wanted")


def _room(block: Buffer) -> Dim:
    return Dim(f"?room{block.place}")


class DirectWriter(StepWriter):
    """Each kernel does all of its tasks in one call."""

    def call_kernel(self, step: Launch) -> None:
        self.f.do(step.function, self.arguments, 0, self.size(step.tasks).cast(self.f.word))

    def reserve(self, step: Reserve) -> Value:
        f, slot = self.f, self.assembly.slot
        size = f.local(1, i64)
        size[0] = self.size(step.bytes)
        start, room = (self.frame + slot(x) for x in (block_start(step.buffer), _room(step.buffer)))
        grow = _write_growth(self.assembly)
        return f.call(grow, self.frame, self.bases["workspace"], start, room, size).cast(i64)

    def expired(self, step: Repeat, count: Value) -> Value:
        if isinstance(step.until, int):
            return self.f.constant(0).differs(0)
        left = self.frame[FRAME_ITERATIONS]
        self.frame[FRAME_ITERATIONS] = left - 1
        return left <= 0


def _write_growth(assembly: Assembly) -> str:
    """A function that gives a block's address once it has so many bytes, or 0."""
    word = word_type(assembly.module.isa)
    f = Function(assembly.module.isa, [word] * 5, word)
    frame, workspace, *others = f.parameters
    start, room, size = (f.pointer(address, i64) for address in others)
    taken, limit, wanted = (
        f.pointer(frame, i64) + assembly.slot(d) for d in (TAKEN, LIMIT, WANTED)
    )
    least = size[0].at_least(1) + (assembly.alignment - 1) & -assembly.alignment
    old = start[0].cast(word)
    with f.when(least <= room[0]):
        f.give(old)
    with f.when(taken[0] + least > limit[0]):
        wanted[0] = taken[0] + least
        f.give(0)
    doubled = least.at_least(2 * room[0])
    new = workspace + taken[0].cast(word)
    copy_bytes(f, f.pointer(new, u8), f.pointer(old, u8), room[0])
    room[0] = (taken[0] + doubled <= limit[0]).select(doubled, least)
    taken[0] = taken[0] + room[0]
    f.give(new)
    return assembly.module.share("grow", f)


def copy_bytes(f: Function, destination: Pointer, source: Pointer, count: Value) -> None:
    count, lanes = count.cast(f.word), f.lanes(u8)
    whole = count & -lanes
    with f.loop(whole, step=lanes) as place:
        (destination + place).store((source + place).load(lanes))
    with f.loop(count, start=whole) as place:
        destination[place] = source[place]


def write_steps(assembly: Assembly, steps: Sequence[Step]) -> str:
    """A function that takes a `StepWriter`'s arguments."""
    writer = DirectWriter(assembly)
    writer.steps(steps)
    writer.f.give(writer.frame[FRAME_STATUS].cast(writer.f.word))
    return assembly.module.share("steps", writer.f)


def result_of(status: Value) -> Value:
    failure = status.equals(Status.TIMEOUT).select(Result.ERROR_LOOP_LIMIT, Result.ERROR_INPUT)
    return status.equals(0).select(Result.OK, failure).cast(i32)


def require_pointer(f: Function, address: Value, alignment: Value | int) -> None:
    with f.when(address.equals(0) | (address & (alignment - 1)).differs(0)):
        f.give(Result.ERROR_ARGUMENT)
