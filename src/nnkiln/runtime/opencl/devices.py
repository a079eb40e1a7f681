"""The machine's OpenCL devices, and their drivers' compilers."""

from __future__ import annotations

import ctypes
import functools
import os
import warnings
from dataclasses import replace
from typing import Any

from nnkiln.errors import Error, InvalidState, Unsupported
from nnkiln.extras import needing
from nnkiln.program.device import MAX_BUFFER_BYTES
from nnkiln.runtime.core.forks import Lock
from nnkiln.runtime.core.native import keep_forever
from nnkiln.system import host
from nnkiln.targets import Target
from nnkiln.targets.cores import Core
from nnkiln.targets.instructions import SCALAR
from nnkiln.targets.policy import DEVICE

with needing("pyopencl", "the OpenCL engine"):
    import pyopencl as cl

__all__ = ["FORKED", "Device", "DriverError", "all_devices", "cl", "find_device", "loader"]

# A kernel that the driver finds too large for so many items gets fewer.
GPU_WORK_GROUP = 256
# A CPU runs a group as a loop. On PoCL, a float convolution was four times as fast as with 256.
CPU_WORK_GROUP = 64

_NO_DRIVER = (
    "no OpenCL device was found. Install your GPU's OpenCL driver, or PoCL to run on the CPU: "
    "apt install pocl-opencl-icd"
)
FORKED = (
    "OpenCL cannot be used in a process that was forked after its parent used it; "
    'start processes with multiprocessing\'s "spawn" or "forkserver"'
)

_first_use = Lock()


class DriverError(Error):
    """The driver reported a failure."""


class Device:
    """`identity` holds all that a compiled program depends on."""

    def __init__(self, handle: cl.Device) -> None:
        self._handle = handle
        platform = handle.platform
        self.name, self.platform = handle.name.strip(), platform.name.strip()
        self.driver = handle.driver_version.strip()
        self.is_gpu = bool(handle.type & cl.device_type.GPU)
        self.memory_bytes = handle.global_mem_size
        self.max_buffer_bytes = min(handle.max_mem_alloc_size // 4096 * 4096, MAX_BUFFER_BYTES)
        self.keeps_denormals = bool(handle.single_fp_config & cl.device_fp_config.DENORM)
        wanted = GPU_WORK_GROUP if self.is_gpu else CPU_WORK_GROUP
        items = min(handle.max_work_group_size, handle.max_work_item_sizes[0], wanted)
        doubles = "cl_khr_fp64" in handle.extensions.split()
        self.target = Target(
            replace(SCALAR, name="opencl", has_fma=True, has_rounding=True, has_doubles=doubles),
            DEVICE,
            Core(work_group=1 << (items.bit_length() - 1), compute_units=handle.max_compute_units),
        )
        is_embedded = handle.profile.strip() != "FULL_PROFILE"
        self.has_long_integers = not is_embedded or "cles_khr_int64" in handle.extensions.split()
        self.identity = (
            *(self.platform, platform.version, handle.vendor, self.name, handle.version),
            *(self.driver, repr(self.target)),
        )
        self._context: cl.Context | None = None
        self._latest: tuple[tuple[bytes, bool], Any] | None = None

    @property
    def context(self) -> cl.Context:
        with _first_use.held:
            if self._context is None:
                try:
                    self._context = cl.Context([self._handle])
                except cl.Error as error:
                    raise DriverError(f"{self.name} cannot be opened: {error}") from None
                keep_forever(self._context)  # job workers may still use it while Python exits
            return self._context

    def compile(self, source: str, flush_denormals: bool) -> tuple[bytes, dict[str, int]]:
        """The driver's binary for this device, and the largest group that each kernel may have."""
        try:
            program = self._built(flush_denormals, source)
            limits = {k.function_name: self._group_limit(k) for k in program.all_kernels()}
            return bytes(program.get_info(cl.program_info.BINARIES)[0]), limits
        except cl.Error as error:
            problem = f"the driver of {self.name} cannot compile the model: {error}"
            raise Unsupported(problem) from None

    def _group_limit(self, kernel: Any) -> int:
        wanted = cl.kernel_work_group_info.WORK_GROUP_SIZE
        return int(kernel.get_work_group_info(wanted, self._handle))

    def load(self, binary: bytes, flush_denormals: bool) -> Any:
        """The latest is kept, since a binary is tried when it is found, and then used."""
        wanted, latest = (binary, flush_denormals), self._latest
        if latest is None or latest[0] != wanted:
            try:
                latest = wanted, self._built(flush_denormals, [self._handle], [binary])
            except cl.Error as error:
                raise DriverError(f"{self.name} refuses a compiled program: {error}") from None
            self._latest = latest
        return latest[1]

    def accepts(self, binary: bytes, flush_denormals: bool) -> bool:
        """A driver can change without saying so in its version."""
        try:
            return not binary or self.load(binary, flush_denormals) is not None
        except DriverError:
            return False

    def _built(self, flush_denormals: bool, *content: Any) -> Any:
        """From source or from a binary, which need not remember its options."""
        options = ["-w", *["-cl-denorms-are-zero"] * flush_denormals]
        # Quantising divides, and must round as the CPU does.
        if self._handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        # pyopencl's wrapper of this class would keep a second cache, in another folder.
        program = cl._cl._Program(self.context, *content)
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program.build(" ".join(options).encode())  # many drivers write a log on success
        return program


@functools.cache
def _discovered() -> tuple[int, tuple[Device, ...]]:
    """The process that met the drivers, and their devices."""
    found = [
        handle
        for platform in _or_none(cl.get_platforms)
        for handle in _or_none(platform.get_devices)
    ]
    usable = (h for h in found if h.available and h.compiler_available and h.endian_little)
    return os.getpid(), tuple(sorted(map(Device, usable), key=lambda device: not device.is_gpu))


def _or_none(query: Any) -> Any:
    """OpenCL reports an empty list as an error."""
    try:
        return query()
    except cl.Error:
        return []


def all_devices() -> tuple[Device, ...]:
    """GPUs come first. Raises Unsupported if there is none."""
    with _first_use.held:
        process, devices = _discovered()
    if not devices:
        raise Unsupported(_NO_DRIVER)
    if process != os.getpid():
        raise InvalidState(FORKED)
    return devices


def find_device(engine: str) -> Device:
    """For "opencl", or "opencl:1"."""
    devices, number = all_devices(), int(engine.partition(":")[2] or 0)
    if number >= len(devices):
        names = ", ".join(
            f"opencl:{index} is {device.name}" for index, device in enumerate(devices)
        )
        raise Unsupported(f"this machine has no {engine}; {names}")
    return devices[number]


@functools.cache
def loader() -> ctypes.CDLL:
    """The OpenCL library that pyopencl uses."""
    return host.opencl_library(cl._cl.__file__)
