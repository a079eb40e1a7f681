"""The library's three functions, and the steps behind them as direct calls."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.codegen.emitter import word_type
from nnkiln.codegen.function import Function
from nnkiln.codegen.module import Module
from nnkiln.codegen.values import Value
from nnkiln.compiler.assembly import Assembly
from nnkiln.compiler.step_writer import StepWriter
from nnkiln.compiler.steps import Launch, Repeat, Step
from nnkiln.compiler.storage import Buffer
from nnkiln.exporting.interface import Interface, Result, tensor_bytes
from nnkiln.ir.types import i32, i64, u8
from nnkiln.program.abi import FRAME_DIMS, FRAME_STATUS, FRAME_WORK, Status

WEIGHTS = "weights"
# Nothing estimates a run's cycles here, so that word counts down the iterations that are left.
FRAME_ITERATIONS = FRAME_WORK


class _DirectWriter(StepWriter):
    """Needs no host: each kernel does all of its tasks in one call."""

    def call_kernel(self, step: Launch) -> None:
        self.f.do(step.function, self.arguments, 0, self.size(step.tasks).cast(self.f.word))

    def reserve(self, buffer: Buffer) -> Value:
        raise AssertionError("a model with blocks is refused before its steps are written")

    def expired(self, step: Repeat, count: Value) -> Value:
        if isinstance(step.until, int):
            return self.f.constant(0).differs(0)
        left = self.frame[FRAME_ITERATIONS]
        self.frame[FRAME_ITERATIONS] = left - 1
        return left <= 0


def write_run(
    assembly: Assembly, steps: Sequence[Step], interface: Interface, max_iterations: int
) -> None:
    module = assembly.module
    writer = _DirectWriter(assembly)
    writer.steps(steps)
    writer.f.give(writer.frame[FRAME_STATUS].cast(writer.f.word))
    body = module.share("steps", writer.f)

    f = Function(module.target, [word_type(module.target)] * 4, i32)
    inputs, outputs, state, workspace = f.parameters

    def require(address: Value, alignment: int) -> None:
        with f.when(address.equals(0) | (address & (alignment - 1)).differs(0)):
            f.give(Result.ERROR_ARGUMENT)

    if interface.state_bytes:
        require(state, interface.alignment)
    if interface.workspace_bytes:
        require(workspace, interface.alignment)
    tensors = f.local(len(interface.inputs) + len(interface.outputs))
    sides = (inputs, interface.inputs, 0), (outputs, interface.outputs, len(interface.inputs))
    for addresses, ports, first in sides:
        if ports:
            require(addresses, 1)
        for index, port in enumerate(ports):
            tensors[first + index] = address = f.pointer(addresses)[index]
            if tensor_bytes(port):
                require(address, port.dtype.itemsize)
    frame = f.local(FRAME_DIMS + len(assembly.slots), i64)
    frame[FRAME_STATUS] = 0
    frame[FRAME_ITERATIONS] = max_iterations
    status = f.call(body, tensors, f.data(WEIGHTS), state, workspace, frame, 0)
    failure = status.equals(Status.TIMEOUT).select(Result.ERROR_LOOP_LIMIT, Result.ERROR_INPUT)
    f.give(status.equals(0).select(Result.OK, failure).cast(i32))
    module.define(f"{interface.name}_run", f)


def write_reset(module: Module, interface: Interface, state: bytes) -> None:
    f = Function(module.target, [word_type(module.target)])
    if state:
        with f.when(f.parameters[0].differs(0)), f.loop(len(state)) as place:
            initial = f.table(np.frombuffer(state, u8))[place] if any(state) else 0
            f.pointer(f.parameters[0], u8)[place] = initial
    module.define(f"{interface.name}_reset", f)


def write_query(module: Module, interface: Interface) -> None:
    f = Function(module.target, [], word_type(module.target))
    f.give(f.table(np.frombuffer(interface.record(), u8)).address)
    module.define(f"{interface.name}_query", f)
