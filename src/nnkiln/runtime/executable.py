"""A program in memory, ready to run."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from nnkiln.errors import InvalidInput, LimitExceeded
from nnkiln.program.abi import Instance, PortRecord, Status
from nnkiln.program.program import Program
from nnkiln.runtime.memory import Code, State, aligned
from nnkiln.runtime.native import NativeRuntime

MEMORY_LIMIT = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@dataclass(frozen=True)
class RunOptions:
    """The options that need no other code, only other settings."""

    threads: int
    flush_denormals: bool
    loop_timeout: float


class Executable:
    """Its memory is freed when it and all its builtins are gone."""

    def __init__(
        self, program: Program, native: NativeRuntime, options: RunOptions, state: State | None
    ) -> None:
        self.program = program
        self.native = native
        self._code = Code(program.image)
        self._weights = aligned(program.weights)
        self._state = state
        ports = (*program.inputs, *program.outputs)
        late = (False,) * len(program.inputs) + program.late_outputs
        ranks = [len(port.shape or ()) for port in ports]
        self._ports = (PortRecord * len(ports))()
        for record, port, rank, is_late in zip(self._ports, ports, ranks, late, strict=True):
            # NumPy's own descriptors are immortal, and are the ones that clean arrays have.
            record.dtype = id(np.dtype(port.dtype.name))
            record.itemsize, record.rank, record.late = port.dtype.itemsize, rank, is_late
        self.instance = Instance(
            run=self._code.address("run"),
            measure=self._code.address("measure"),
            shapes=self._code.address("shapes"),
            weights=self._weights.ctypes.data,
            state=state.content.ctypes.data if state else 0,
            state_mutex=state.mutex.ctypes.data if state else 0,
            ports=ctypes.addressof(self._ports),
            inputs=len(program.inputs),
            outputs=len(program.outputs),
            has_late_outputs=any(late),
            frame_words=program.frame_words,
            input_shape_words=sum(ranks[: len(program.inputs)]),
            output_shape_words=sum(ranks[len(program.inputs) :]),
            blocks=program.blocks,
            pool=native.pool(options.threads),
            flush_denormals=options.flush_denormals,
            memory_limit=MEMORY_LIMIT,
            loop_nanoseconds=int(min(options.loop_timeout * 1e9, 2**62)),
        )
        self._fail = partial(_raise_failure, program.checks, options)
        weakref.finalize(self, _free_workspaces, native, self.instance).atexit = False

    def builtin(self, declined: Callable[..., Any] | None = None) -> Callable[..., Any]:
        """Runs on clean arrays. Anything else goes to `declined`, or gives None."""
        return self.native.builtin(ctypes.addressof(self.instance), self, declined, self._fail)

    def reset(self) -> None:
        if self._state is not None:
            initial = self._state.initial
            address = ctypes.addressof(self.instance)
            self.native.code.call("replace_state", address, initial.ctypes.data, initial.size)

    def time_kernels(self, run: Callable[[], object]) -> list[float]:
        """The seconds that each kernel takes during `run`, with which no other run may overlap."""
        nanoseconds = np.zeros(len(self.program.kernels) + 1, np.int64)
        self.instance.timings = nanoseconds.ctypes.data
        try:
            run()
        finally:
            self.instance.timings = 0
        return [float(count) * 1e-9 for count in nanoseconds[:-1]]


def _free_workspaces(native: NativeRuntime, instance: Instance) -> None:
    for workspace in filter(None, instance.idle):
        native.code.call("free_workspace", workspace)


def _raise_failure(checks: tuple[str, ...], options: RunOptions, status: int) -> NoReturn:
    if status == Status.NO_MEMORY:
        raise LimitExceeded(f"the run needs more memory than the {MEMORY_LIMIT:,} bytes there are")
    if status == Status.TIMEOUT:
        raise LimitExceeded(f"a loop ran for longer than loop_timeout={options.loop_timeout} s")
    raise InvalidInput(checks[status - Status.FIRST_CHECK])
