"""Writes the three functions through which a model is called; `program.abi` describes them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nnkiln import dims
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.emit.hosted import HostedWriter, write_player
from nnkiln.compiler.emit.step_writer import StepWriter
from nnkiln.compiler.emit.tape import Tapes
from nnkiln.compiler.emit.writer import Writer
from nnkiln.compiler.plan.steps import (
    Branch,
    Check,
    Launch,
    Repeat,
    Step,
    Tiles,
    launches_in,
)
from nnkiln.compiler.plan.storage import Buffer
from nnkiln.dims import Dim, Size
from nnkiln.ir.types import Array
from nnkiln.program.abi import FRAME_STATUS, FRAME_WORK, Status
from nnkiln.program.signature import Port

# What a loop counts for in a run's estimated cycles: enough to release Python's lock.
LOOP_WORK = 10**6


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
        if isinstance(step, Launch | Tiles) and bound.issuperset(dims.dims_in([step.work])):
            yield step.work
        elif isinstance(step, Launch | Tiles | Branch | Repeat):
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

    writer = HostedWriter(assembly, Tapes(assembly, launches_in(steps)))
    writer.steps(steps[len(list(leading_checks(steps))) :])
    writer.each(list(late), hand_over)
    writer.f.give(writer.frame[FRAME_STATUS])
    assembly.module.define("run", writer.f)
    write_player(writer.tapes)
