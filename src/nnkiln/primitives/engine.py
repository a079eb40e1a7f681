"""The device that primitives run on."""

from __future__ import annotations

import hashlib
from typing import Literal

from nnkiln.loading import options
from nnkiln.loading.hardware import Hardware
from nnkiln.loading.images import runtime_key
from nnkiln.loading.store import Store
from nnkiln.program.cache import CacheOption
from nnkiln.program.key import key_of


class Engine:
    """A device, and how primitives run on it. `kind` is as `engine` for `load`, as are the rest.

    An engine's blob holds the native runtime, which is otherwise compiled on first use, and says
    which device, driver and platform it was made for.
    """

    def __init__(
        self,
        kind: str = "cpu",
        *,
        target: str = "host",
        threads: int | Literal["auto"] = 1,
        cache: CacheOption = True,
        cache_blob: bytes | None = None,
    ) -> None:
        self._options = options.run_options(threads, "flush", 1.0, kind)
        self._hardware = Hardware(target, kind, self._options.flush_denormals)
        self._target = self._hardware.target
        self._kind = kind.partition(":")[0]
        self._subject = hashlib.sha256(f"engine {self._kind}".encode()).digest()
        self._store = Store(cache, cache_blob)
        self._store.require_subject(self._subject, "kind of engine, or for no engine")

    @property
    def kind(self) -> str:
        return self._kind

    @property
    def target(self) -> str:
        """The name of the CPU that code is generated for; never "host"."""
        return self._hardware.host.name

    @property
    def cache_blob_id(self) -> bytes:
        """A key to keep the blob under. It costs no compiling."""
        return key_of("engine", hardware=self._hardware.identity, runtime=runtime_key())

    def cache_blob(self) -> bytes:
        return self._store.export(self._subject, {self.cache_blob_id: self._hardware.identity})

    def __repr__(self) -> str:
        options = self._options
        return f"Engine({options.engine!r}, target={self.target!r}, threads={options.threads})"
