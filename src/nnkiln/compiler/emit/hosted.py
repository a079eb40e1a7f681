"""Writes the steps of a model that runs in a process, whose Host has threads, memory and time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np

from nnkiln.codegen.function import Function, Record
from nnkiln.codegen.values import Index, Pointer, Value
from nnkiln.compiler.emit import tape
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.emit.step_writer import StepWriter, region_kernel
from nnkiln.compiler.emit.tape import Code, Tapes
from nnkiln.compiler.emit.writer import MAX_BYTES, floor_quotient
from nnkiln.compiler.plan.steps import Launch, Repeat, Reserve, Step, Tiles, launches_in
from nnkiln.ir.types import f64, i64, u8, u32
from nnkiln.program.abi import FRAME_STATUS, FRAME_THREADS, Host, Status

# Tiles that would leave over a quarter of the threads idle are taken in turn, and their kernels
# shared instead. That cannot gain much after this many rounds, nor for kernels with less work.
MANY_ROUNDS = 8
LONG_KERNEL = 60_000
# A tape adds some 20 ns to a launch, and saves a millisecond of compiling. Short programs and the
# bodies of short loops are the ones whose kernels may be that brief.
MIN_TAPED_LAUNCHES = 100
_PLAY = "play"


class HostedWriter(StepWriter):
    def __init__(self, assembly: Assembly, tapes: Tapes) -> None:
        super().__init__(assembly)
        self.host, self.tapes = self.f.record(self.f.parameters[5], Host), tapes

    def another(self) -> Self:
        return type(self)(self.assembly, self.tapes)

    def steps(self, steps: Sequence[Step]) -> None:
        if sum(1 for _ in launches_in(steps)) < MIN_TAPED_LAUNCHES:
            super().steps(steps)
            return
        stretches = [list(run) for _, run in itertools.groupby(steps, tape.is_straight)]
        self.each(stretches, type(self)._stretch)

    def _stretch(self, steps: list[Step]) -> None:
        if tape.is_straight(steps[0]):
            status = self.f.call(_PLAY, *self.f.parameters, self.tapes.add(steps))
            self.give_if(status.differs(0), status)
            self.forget_sizes()
        else:
            super().steps(steps)

    def reserve(self, step: Reserve) -> Value:
        number, size = self.size(step.buffer.place), self.size(step.bytes)
        return self.f.call(self.host["reserve"], self.host.start, number, size)

    def expired(self, step: Repeat, count: Value) -> Value:
        return self.f.call(self.host["expired"], self.host.start, count).differs(0)

    def call_kernel(self, step: Launch) -> None:
        f = self.f
        kernel = f.address_of(step.function)
        tasks, work = self.size(step.tasks), self.size(step.work)
        f.do(self.host["launch"], self.host.start, kernel, self.arguments, tasks, work, step.number)

    def call_region(self, step: Tiles, kernel: str) -> None:
        if not step.shared:
            super().call_region(step, kernel)
            return
        f, count, work = self.f, self.size(step.count), self.size(step.work)
        _share(
            f,
            self.host,
            self.frame,
            f.address_of(kernel),
            self.arguments,
            count,
            work,
            step.kernels,
        )


def _share(
    f: Function,
    host: Record,
    frame: Pointer,
    region: Value,
    arguments: Pointer,
    count: Value,
    work: Value,
    kernels: Index,
) -> None:
    threads = frame[FRAME_THREADS]
    rest = count % threads
    is_brief = (rest > 1) & (work < count * (kernels * LONG_KERNEL))
    is_even = (rest * 4 >= threads * 3) | (count >= threads * MANY_ROUNDS)
    together = (is_brief | is_even).select(count, count - rest)
    f.do(host["launch"], host.start, region, arguments, together, work, -1)
    f.do(region, arguments, together, count, 0)


def write_player(tapes: Tapes) -> None:
    """It takes a `StepWriter`'s parameters and a tape's offset, and gives the run's status."""
    module = tapes.assembly.module
    if not tapes.content:
        return
    for name, step in tapes.regions.items():
        kernel = region_kernel(
            tapes.assembly, step, lambda f, given, words: f.call(_PLAY, *words, given[8])
        )
        module.define(name, kernel)
    f = Function(module.isa, [i64] * 7, i64)
    registers = f.local(tapes.registers)
    for index, word in enumerate(f.parameters[:6]):
        registers[index] = word
    registers[tape.ZERO], registers[tape.ONE] = 0, 1
    frame, host = f.pointer(f.parameters[tape.FRAME]), f.record(f.parameters[tape.HOST], Host)
    arguments = registers + tape.ARGUMENTS
    place = f.variable((f.table(np.frombuffer(tapes.content, u8)) + f.parameters[6]).address)
    with f.forever():
        words = f.pointer(place.value, u32)
        place.value += tape.INSTRUCTION.size
        code, result = words[0] & 0xFF, (words[0] >> 8).cast(i64)
        a, b = (registers[words[index].cast(i64)] for index in (1, 2))
        number = (words + 3).as_type(i64).load()

        def fail_if(condition: Value, status: Index) -> None:
            with f.when(condition):
                f.give(status)

        with f.when(code.equals(Code.AFFINE)):
            registers[result] = a * number + b
        with f.when(code.differs(Code.AFFINE)):
            with f.when(code.equals(Code.LAUNCH)):
                kernel_address = f.address_among(list(tapes.functions), number)
                f.do(host["launch"], host.start, kernel_address, arguments, a, b, result)
            with f.when(code.equals(Code.MULTIPLY)):
                is_vast = abs(a.cast(f64) * b.cast(f64)) > MAX_BYTES
                fail_if(number.differs(0) & is_vast, Status.NO_MEMORY)
                registers[result] = a * b
            with f.when(code.equals(Code.DIVIDE)):
                registers[result] = floor_quotient(a, b)
            with f.when(code.equals(Code.LEAST) | code.equals(Code.GREATEST)):
                registers[result] = (code.equals(Code.LEAST) ^ (a < b)).select(b, a)
            with f.when(code.equals(Code.LOAD)):
                registers[result] = f.pointer(a)[number]
            with f.when(code.equals(Code.STORE)):
                frame[number] = b
            fail_if(code.equals(Code.CHECK) & (a > b), number)
            fail_if(code.equals(Code.STOP) & a.differs(0), a)
            with f.when(code.equals(Code.RESERVE)):
                registers[result] = address = f.call(host["reserve"], host.start, number, a)
                fail_if(address.equals(0), Status.NO_MEMORY)
            with f.when(code.equals(Code.REGION)):
                region = f.address_among(list(tapes.functions), number)
                with f.when(result.equals(0)):
                    f.do(region, arguments, 0, a, 0)
                with f.when(result.differs(0)):
                    _share(f, host, frame, region, arguments, a, b, result)
            fail_if(code.equals(Code.END), frame[FRAME_STATUS])
    module.define(_PLAY, f)
