"""Writes the `run` of a model on an OpenCL device: uploads, a queue of launches, downloads.

On the device, an address is an offset into the weights or the arena. The arena holds the status,
the state, the workspace, the caller's tensors and then the blocks. The steps wait for the device
only where they need a value from it: a condition, or a size that the data decides.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.codegen.values import Index, Value
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.emit.functions import leading_checks
from nnkiln.compiler.emit.step_writer import StepWriter
from nnkiln.compiler.emit.writer import Writer
from nnkiln.compiler.opencl import driver
from nnkiln.compiler.opencl.assembly import DeviceAssembly, DeviceLaunch
from nnkiln.compiler.pipeline import Plan
from nnkiln.compiler.plan.steps import Launch, Repeat, Reserve
from nnkiln.compiler.plan.storage import View, bytes_of
from nnkiln.dims import Size
from nnkiln.native.execution import ITERATIONS_PER_CLOCK
from nnkiln.native.library import attempt
from nnkiln.native.system import system
from nnkiln.program.abi import ALIGNMENT, BLOCK_WORDS, FRAME_STATUS, Status, Workspace
from nnkiln.program.device import DeviceRecord

STATE_OFFSET = ALIGNMENT


class _DeviceWriter(StepWriter):
    """Its own word is the DeviceRecord."""

    assembly: DeviceAssembly

    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly)
        self.device = self.f.record(self.f.parameters[5], DeviceRecord)

    def argument_words(self, step: Launch) -> list[Value]:
        return super().argument_words(step)[1:]  # a device has no frame

    def call_kernel(self, step: Launch) -> None:
        assert isinstance(step, DeviceLaunch)
        parameters = (self.arguments, len(step.arguments))
        grid = (self.size(step.tasks), step.group_size)
        self.f.call("device_launch", self.device.start, step.entry, *parameters, *grid, step.number)

    def reserve(self, step: Reserve) -> Value:
        number, size = self.size(step.buffer.place), self.size(step.bytes)
        return self.f.call("device_reserve", self.device.start, number, size)

    def expired(self, step: Repeat, count: Value) -> Value:
        """Waiting keeps the queue short, and makes the clock count the device's work."""
        with self.f.when((count % ITERATIONS_PER_CLOCK).equals(0)):
            attempt(self.f, "device_wait", self.device.start)
        host = self.f.record(self.device["host"], Workspace)
        return self.f.call(host["expired"], host.start, count).differs(0)

    def _fetch(self, buffer: str, offset: Index, size: int, destination: Value) -> None:
        device = self.device
        self.f.call("device_download", device.start, device[buffer], offset, size, destination)
        attempt(self.f, "device_wait", device.start)

    def scalar(self, view: View) -> Value:
        cell = self.f.local(1, view.dtype)
        buffer = "weights" if view.buffer.kind == "weights" else "arena"
        self._fetch(buffer, self.first(view).address, view.dtype.itemsize, cell.address)
        return cell.load()

    def stop_if_failed(self) -> None:
        if self.assembly.kernels_may_fail:
            self._fetch("arena", 0, 8, (self.frame + FRAME_STATUS).address)
            super().stop_if_failed()


def write_run(assembly: DeviceAssembly, plan: Plan, input_bytes: Sequence[Size]) -> None:
    driver.library.add_to(assembly.module)
    _write_queueing(assembly, plan, input_bytes)
    w = Writer(assembly, 6, frame=4)
    f = w.f
    tensors, address, state, _, frame, host = f.parameters
    device = f.record(address, DeviceRecord)
    w.give_if(device["forked"].differs(0), Status.DEVICE)
    system(f).lock(device.at("mutex"))
    device["host"], device["error"], device["used"] = host, 0, 0
    f.record(host, Workspace)["device_nanoseconds"] = 0
    f.call("memset", device["blocks"], 0, 8 * BLOCK_WORDS * plan.blocks)
    queued = f.call("queue_run", tensors, address, state, frame)
    waited = f.call("device_wait", address)
    with f.when(waited.differs(0)):
        device["last_error"] = device["error"]
    system(f).unlock(device.at("mutex"))
    w.give_if(waited.differs(0), waited)
    f.give(queued.differs(0).select(queued, w.frame[FRAME_STATUS]))
    assembly.module.define("run", f)


def _write_queueing(assembly: DeviceAssembly, plan: Plan, input_bytes: Sequence[Size]) -> None:
    """`queue_run(tensors, device, state, frame)`, after which the queue must be waited for."""
    steps = _DeviceWriter(assembly)
    steps.steps(plan.steps[len(list(leading_checks(plan.steps))) :])
    late = {view for view in plan.outputs if view.buffer.kind == "block"}
    for index, view in enumerate(plan.outputs, len(input_bytes)):
        if view in late:
            steps.tensors[index] = steps.start(view.buffer).address
    steps.f.give(0)
    assembly.module.define("queue_steps", steps.f)

    w = Writer(assembly, 4, frame=3)
    f = w.f
    tensors, (_, address, state, frame) = f.pointer(f.parameters[0]), f.parameters
    device = f.record(address, DeviceRecord)
    status = (w.frame + FRAME_STATUS).address
    workspace = driver.aligned(f.constant(STATE_OFFSET + len(plan.state)))
    end = workspace + driver.aligned(w.size(plan.workspace_bytes))
    sizes = [*input_bytes, *(0 if view in late else view.buffer.bytes for view in plan.outputs)]
    offsets = f.local(len(sizes))
    for index, size in enumerate(sizes):
        offsets[index] = end
        end += driver.aligned(w.size(size))
    f.call("device_allot", address, end)

    f.call("device_upload", address, 0, 8 * assembly.kernels_may_fail, status)
    f.call("device_upload", address, STATE_OFFSET, len(plan.state), state)
    for index, size in enumerate(input_bytes):
        f.call("device_upload", address, offsets[index], w.size(size), tensors[index])

    attempt(f, "queue_steps", offsets, 0, STATE_OFFSET, workspace, frame, address)

    arena, host = device["arena"], f.record(device["host"], Workspace)
    for index, view in enumerate(plan.outputs, len(input_bytes)):
        count = w.size(bytes_of(view.type))
        if view in late:
            tensors[index] = f.call(host["reserve"], host.start, w.size(view.buffer.place), count)
            w.give_if(tensors[index].equals(0), Status.NO_MEMORY)
        f.call("device_download", address, arena, offsets[index], count, tensors[index])
    f.call("device_download", address, arena, STATE_OFFSET, len(plan.state), state)
    f.call("device_download", address, arena, 0, 8 * assembly.kernels_may_fail, status)
    f.give(0)
    assembly.module.define("queue_run", f)
