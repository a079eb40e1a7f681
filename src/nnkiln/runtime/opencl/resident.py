"""One program's share of an OpenCL device: its kernels, weights, arena and queue."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np

from nnkiln.errors import Error, InvalidState, LimitExceeded
from nnkiln.program.abi import BLOCK_WORDS, Status
from nnkiln.program.device import DeviceRecord
from nnkiln.program.program import Program
from nnkiln.runtime.core.forks import renew_after_fork
from nnkiln.runtime.core.memory import initialise_locks
from nnkiln.runtime.core.native import keep_forever
from nnkiln.runtime.opencl.devices import FORKED, DriverError, cl, find_device, loader


class Resident:
    """`address` is that of the DeviceRecord. The device's memory is freed when this is gone."""

    def __init__(self, program: Program, engine: str, flush_denormals: bool) -> None:
        device = self._device = find_device(engine)
        self.library = loader()
        context = device.context
        content = program.weights if program.weights.size else np.zeros(1, np.uint8)
        try:
            loaded: Any = (
                device.load(program.binary, flush_denormals) if program.entry_points else None
            )
            kernels = [cl.Kernel(loaded, name) for name in program.entry_points]
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            queue = cl.CommandQueue(context, properties=profiling)
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            weights = cl.Buffer(context, flags, hostbuf=content)
        except cl.MemoryError:
            raise LimitExceeded(f"{device.name} has no room for the model's weights") from None
        except cl.Error as error:
            raise DriverError(f"{device.name} cannot load the model: {error}") from None
        handles = np.array([kernel.int_ptr for kernel in kernels], np.int64)
        blocks = np.zeros(BLOCK_WORDS * program.blocks, np.int64)
        self._kept = (loaded, kernels, queue, weights, handles, blocks)
        self._record = DeviceRecord(
            context=context.int_ptr,
            queue=queue.int_ptr,
            kernels=handles.ctypes.data,
            weights=weights.int_ptr,
            limit=device.max_buffer_bytes,
            blocks=blocks.ctypes.data,
        )
        initialise_locks(self._record)
        self.address = ctypes.addressof(self._record)
        weakref.finalize(self, _release_arena, self._record).atexit = False
        renew_after_fork(self)

    def failure(self, status: int) -> Error | None:
        """For the failures that mean something else on a device."""
        device = self._device
        if status == Status.NO_MEMORY:
            return LimitExceeded(
                f"the run needs more memory than it can have on {device.name}, where its tensors "
                f"may take {device.max_buffer_bytes:,} bytes"
            )
        if status != Status.DEVICE:
            return None
        if self._record.forked:
            return InvalidState(FORKED)
        names = {code: name for name, code in vars(cl.status_code).items() if name.isupper()}
        name = names.get(self._record.last_error, f"error {self._record.last_error}")
        return DriverError(f"the run failed on {device.name}: {name}")

    def after_fork(self) -> None:
        """The driver's threads are gone, so even releasing an object could hang."""
        self._record.forked = 1
        keep_forever(self._kept)


def _release_arena(record: DeviceRecord) -> None:
    """The native code made it."""
    if record.arena and not record.forked:
        loader().clReleaseMemObject(ctypes.c_void_p(record.arena))
