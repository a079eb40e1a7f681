"""The library's three functions, and the steps behind them as direct calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from nnkiln.codegen.emitter import word_type
from nnkiln.codegen.function import Function
from nnkiln.codegen.module import Module
from nnkiln.codegen.values import Value
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.emit.step_writer import StepWriter
from nnkiln.compiler.plan.steps import Launch, Repeat, Reserve, Step
from nnkiln.exporting.interface import Interface, Result, tensor_bytes
from nnkiln.ir.types import DType, f16, f32, i16, i32, i64, u8
from nnkiln.program.abi import FRAME_DIMS, FRAME_STATUS, FRAME_WORK, Status

WEIGHTS = "weights"
# Nothing estimates a run's cycles here, so that word counts down the iterations that are left.
FRAME_ITERATIONS = FRAME_WORK


class _DirectWriter(StepWriter):
    """Needs no host: each kernel does all of its tasks in one call."""

    def call_kernel(self, step: Launch) -> None:
        self.f.do(step.function, self.arguments, 0, self.size(step.tasks).cast(self.f.word))

    def reserve(self, step: Reserve) -> Value:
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

    f = Function(module.isa, [word_type(module.isa)] * 4, i32)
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
    f = Function(module.isa, [word_type(module.isa)])
    if state:
        with f.when(f.parameters[0].differs(0)), f.loop(len(state)) as place:
            initial = f.table(np.frombuffer(state, u8))[place] if any(state) else 0
            f.pointer(f.parameters[0], u8)[place] = initial
    module.define(f"{interface.name}_reset", f)


def write_query(module: Module, interface: Interface) -> None:
    f = Function(module.isa, [], word_type(module.isa))
    f.give(f.table(np.frombuffer(interface.record(), u8)).address)
    module.define(f"{interface.name}_query", f)


# The difference between the two exponents' biases, in float32's exponent field.
_REBIAS = (127 - 15) << 23


def _widened(half: Value) -> Value:
    bits = half.bitcast(i16).cast(i32)
    size = bits & 0x7FFF
    ordinary = (size << 13) + (size >= 0x7C00).select(size.like(2 * _REBIAS), _REBIAS)
    denormal = (size.cast(f32) * 2.0**-24).bitcast(i32)
    return ((size < 0x400).select(denormal, ordinary) | (bits & -(2**31))).bitcast(f32)


def _narrowed(x: Value) -> Value:
    """To the nearest, with ties to even."""
    bits = x.bitcast(i32)
    size = bits & 0x7FFFFFFF
    ordinary = ((size - _REBIAS + 0xFFF + ((size >> 13) & 1)) >> 13).at_most(0x7C00)
    # Beside a half, float32's last place is worth a float16 denormal's.
    denormal = (abs(x) + 0.5).bitcast(i32) - x.like(0.5).bitcast(i32)
    result = (size > 0x7F800000).select(0x7E00, (abs(x) < 2.0**-14).select(denormal, ordinary))
    return (result | ((bits >> 16) & 0x8000)).cast(i16).bitcast(f16)


_ROUTINES: dict[str, tuple[DType, DType, Callable[[Value], Value]]] = {
    "__extendhfsf2": (f16, f32, _widened),
    "__truncsfhf2": (f32, f16, _narrowed),
}


def supply(module: Module, imports: Iterable[str]) -> bool:
    """Defines those of `imports` that are here. Returns whether there were any."""
    names = [name for name in imports if name in _ROUTINES]
    for name in names:
        source, result, convert = _ROUTINES[name]
        f = Function(module.isa, [source], result)
        f.give(convert(f.parameters[0]))
        module.define(name, f)
    return bool(names)
