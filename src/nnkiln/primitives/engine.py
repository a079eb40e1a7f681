"""The device that primitives run on."""

from __future__ import annotations

import hashlib
from typing import Literal

from nnkiln import targets
from nnkiln.errors import InvalidInput, Unsupported
from nnkiln.loading import options
from nnkiln.loading.images import runtime_key
from nnkiln.loading.store import Store
from nnkiln.program.cache import CacheOption
from nnkiln.program.key import key_of


class Engine:
    """A device, and how primitives run on it. `target`, `threads` and `cache` are as for `load`.

    An engine's blob holds the native runtime, which is otherwise compiled on first use.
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
        if kind == "opencl":
            raise Unsupported('there is no OpenCL engine yet; use Engine("cpu")')
        if kind != "cpu":
            raise InvalidInput(f'the kind of an engine is "cpu", not {kind!r}')
        self._kind = kind
        self._target = targets.find_runnable(target)
        self._options = options.run_options(threads, "flush", loop_timeout=1.0)
        self._subject = hashlib.sha256(f"engine {kind}".encode()).digest()
        self._store = Store(cache, cache_blob)
        self._store.require_subject(self._subject, "kind of engine, or for no engine")

    @property
    def kind(self) -> str:
        return self._kind

    @property
    def target(self) -> str:
        """The name of the CPU that code is generated for; never "host"."""
        return self._target.name

    @property
    def cache_blob_id(self) -> bytes:
        """A key to keep the blob under. It costs no compiling."""
        return key_of("engine", device=self._kind, target=repr(self._target), runtime=runtime_key())

    def cache_blob(self) -> bytes:
        return self._store.export(self._subject, {})

    def __repr__(self) -> str:
        return f"Engine({self.kind!r}, target={self.target!r}, threads={self._options.threads})"
