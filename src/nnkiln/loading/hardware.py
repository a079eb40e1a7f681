"""What programs are compiled for: this machine's CPU, or an OpenCL device that it drives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnkiln import targets
from nnkiln.errors import Unsupported
from nnkiln.program.program import Draft, Program

if TYPE_CHECKING:
    from nnkiln.ir.network import Network
    from nnkiln.runtime.opencl.devices import Device


class Hardware:
    """`target` is what the kernels run on. `identity` is its part of a cache key."""

    def __init__(self, target: str, engine: str, flush_denormals: bool) -> None:
        self.host = self.target = targets.find_runnable(target)
        self.identity: tuple[object, ...] = (repr(self.host),)
        self.device: Device | None = None
        self._flush_denormals = flush_denormals
        if engine != "cpu":
            from nnkiln.runtime.opencl.devices import find_device

            self.device = find_device(engine)
            if not (flush_denormals or self.device.keeps_denormals):
                raise Unsupported(f"{self.device.name} cannot keep denormals")
            if not self.device.has_long_integers:
                raise Unsupported(f"{self.device.name} lacks 64-bit integers, which nnkiln needs")
            self.target = self.device.target
            self.identity += (self.device.identity, flush_denormals)

    def compile(self, network: Network) -> Draft:
        if self.device is None:
            from nnkiln.compiler.pipeline import draft_network

            return draft_network(network, self.host)
        from nnkiln.compiler.opencl import compile_for_device

        flush = self._flush_denormals
        return compile_for_device(network, self.host, self.device, flush_denormals=flush)

    def unless_stale(self, record: Any) -> Any:
        """A stored record, or None for a program that the driver no longer takes."""
        if self.device and isinstance(record, Program):
            return record if self.device.accepts(record.binary, self._flush_denormals) else None
        return record
