"""A program in memory, ready to run."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from nnkiln import dims, limits
from nnkiln.dims import Size
from nnkiln.errors import Error, InvalidInput, InvalidState, LimitExceeded
from nnkiln.program.abi import (
    FAILED_FRAMES,
    SPARE_BLOCKS,
    TICKET_SHIFT,
    TICKETS,
    Instance,
    PortRecord,
    Status,
    Usage,
)
from nnkiln.program.aligned import aligned
from nnkiln.program.image import Image
from nnkiln.program.program import Program
from nnkiln.runtime.core.memory import Code, State
from nnkiln.runtime.core.native import NativeRuntime
from nnkiln.runtime.core.texts import spelling

if TYPE_CHECKING:
    from nnkiln.runtime.opencl.resident import Resident


class RunOptions(NamedTuple):
    """How a program is run. On the CPU these need no other code, only other settings."""

    threads: int
    flush_denormals: bool
    loop_timeout: float
    engine: str = "cpu"
    seed: int | None = None


class LoopTimeout(LimitExceeded):
    """Tells a limit on time from one on memory."""


class Executable:
    """Its memory is freed by `free`, or when it and all its builtins are gone."""

    def __init__(
        self,
        program: Program,
        native: NativeRuntime,
        options: RunOptions,
        state: State | None,
        usage: Usage | None = None,
    ) -> None:
        self.program = program
        self.native = native
        self.usage = Usage() if usage is None else usage
        self.output_names = tuple(port.name for port in program.outputs)
        self.gives_text = any(port.texts is not None for port in program.outputs)
        self._options = options
        self._resident: Resident | None = None
        with limits.within_memory("loading the model", program.weights.nbytes):
            code, weights = self._load_here() if options.engine == "cpu" else self._load_on_device()
        self._state = state
        ports = (*program.inputs, *program.outputs)
        late = (False,) * len(program.inputs) + program.late_outputs
        ranks = [len(port.shape or ()) for port in ports]
        self._ports = (PortRecord * len(ports))()
        for record, port, rank, is_late in zip(self._ports, ports, ranks, late, strict=True):
            # NumPy's own descriptors are immortal, and are the ones that clean arrays have.
            record.dtype = id(np.dtype(port.dtype.name))
            record.itemsize, record.rank, record.late = port.dtype.itemsize, rank, is_late
        for _, output, _ in program.extensions:
            self._ports[len(program.inputs) + output].extends = 1
        self._spares: list[object] = [None] * SPARE_BLOCKS
        self._failed_frames = np.zeros((FAILED_FRAMES, program.frame_words), np.int64)
        self.instance = Instance(
            run=code.address("run"),
            measure=code.address("measure"),
            shapes=code.address("shapes"),
            weights=weights,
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
            memory_limit=limits.MEMORY.most,
            loop_nanoseconds=int(min(options.loop_timeout * 1e9, 2**62)),
            usage=ctypes.addressof(self.usage),
            failed_frames=self._failed_frames.ctypes.data,
        )
        self.binding = native.binding(ctypes.addressof(self.instance), self._spares)
        self.has_late_outputs = any(late)
        self.task_words = len(ports) + sum(ranks)
        self._free_workspaces = weakref.finalize(self, _free_workspaces, native, self.instance)
        self._free_workspaces.atexit = False

    def _load_here(self) -> tuple[Code, int]:
        """Gives the code, and what its `run` takes as the weights."""
        code, weights = Code(self.program.image), aligned(self.program.weights)
        self._memory: tuple[object, ...] = (code, weights)
        return code, weights.ctypes.data

    def _load_on_device(self) -> tuple[Code, int]:
        from nnkiln.runtime.opencl.resident import Resident

        self._resident = Resident(self.program, self._options.engine, self._options.flush_denormals)
        code = Code(self.program.image, library=self._resident.library)
        self._memory = (code,)
        return code, self._resident.address

    def builtin(self, declined: Callable[..., Any] | None = None) -> Callable[..., Any]:
        """Runs on clean arrays. Anything else goes to `declined`, or gives None."""
        native = self.native.builtin(self.binding, self, declined, self.fail)
        return spelling(native, self.program.outputs)

    def free(self) -> None:
        """Only once it is closed and no run is in flight. What describes the program remains."""
        self._free_workspaces()
        self._memory, self._resident = (), None
        self._spares[:] = [None] * SPARE_BLOCKS
        nothing = Image(b"", {}, {})
        self.program = replace(self.program, image=nothing, weights=np.empty(0), binary=b"")

    def failure(self, status: int) -> Error:
        if self._resident and (error := self._resident.failure(status)):
            return error
        if status >= Status.SHORTAGE:
            return limits.memory_refusal("the run", status - Status.SHORTAGE)
        if status >= Status.FIRST_CHECK:
            return InvalidInput(self._failed_check(*divmod(status, 1 << TICKET_SHIFT)))
        if status == Status.NO_MEMORY:
            return limits.MEMORY.refusal("the run needs a tensor too large to measure")
        if status == Status.TIMEOUT:
            seconds = self._options.loop_timeout
            return LoopTimeout(f"a loop ran for longer than loop_timeout={seconds} s")
        if status == Status.MISMATCH:
            return InvalidInput("an input changed while the model was using it")
        assert status in (Status.CLOSED, Status.DEVICE), status
        return unloaded()

    def _failed_check(self, ticket: int, code: int) -> str:
        """With the run's sizes; or with their formulas, if later failures have displaced them."""
        frame = self._failed_frames[ticket % FAILED_FRAMES].tolist()
        sizes = {name: frame[slot] for name, slot in self.program.slots.items()}
        if (self.instance.tickets - ticket) % TICKETS > FAILED_FRAMES:
            sizes.clear()
        parts = self.program.checks[code - Status.FIRST_CHECK]
        return "".join(part if isinstance(part, str) else _size_text(part, sizes) for part in parts)

    def fail(self, status: int) -> NoReturn:
        raise self.failure(status)

    def initial_state(self) -> bytes:
        """For runs that keep a state of their own."""
        return self._state.initial()[: len(self.program.state)].tobytes() if self._state else b""

    def reset(self) -> None:
        if self._state is not None:
            initial = self._state.initial()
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


def _size_text(size: Size, sizes: Mapping[str, int]) -> str:
    try:
        return str(dims.evaluate(size, sizes))
    except (KeyError, ZeroDivisionError):
        return str(size)


def _free_workspaces(native: NativeRuntime, instance: Instance) -> None:
    for workspace in filter(None, instance.idle):
        native.code.call("free_workspace", workspace)
    instance.idle[:] = [0] * len(instance.idle)


def unloaded() -> InvalidState:
    return InvalidState("the model has been unloaded")
