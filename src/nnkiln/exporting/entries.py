"""The three functions of a library whose sizes are fixed."""

from __future__ import annotations

import numpy as np

from nnkiln.codegen.emitter import word_type
from nnkiln.codegen.function import Function
from nnkiln.codegen.module import Module
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.exporting.interface import Interface
from nnkiln.exporting.steps import FRAME_ITERATIONS, WEIGHTS, require_pointer, result_of
from nnkiln.ir.types import i32, i64, u8
from nnkiln.program.abi import FRAME_DIMS, FRAME_STATUS


def write_run(assembly: Assembly, body: str, interface: Interface, max_iterations: int) -> None:
    module = assembly.module
    f = Function(module.isa, [word_type(module.isa)] * 4, i32)
    inputs, outputs, state, workspace = f.parameters
    if interface.state_bytes:
        require_pointer(f, state, interface.alignment)
    if interface.needs.workspace:
        require_pointer(f, workspace, interface.alignment)
    tensors = f.local(len(interface.ports))
    sides = (inputs, interface.inputs, 0), (outputs, interface.outputs, len(interface.inputs))
    for addresses, ports, first in sides:
        if ports:
            require_pointer(f, addresses, 1)
        for index, port in enumerate(ports):
            tensors[first + index] = address = f.pointer(addresses)[index]
            if interface.needs.tensors[first + index]:
                require_pointer(f, address, port.dtype.itemsize)
    frame = f.local(FRAME_DIMS + len(assembly.slots), i64)
    frame[FRAME_STATUS] = 0
    frame[FRAME_ITERATIONS] = max_iterations
    f.give(result_of(f.call(body, tensors, f.data(WEIGHTS), state, workspace, frame, 0)))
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
