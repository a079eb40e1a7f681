"""Memory that native code uses: executable images, locks and a model's state."""

from __future__ import annotations

import ctypes
import functools
import os
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkiln import limits
from nnkiln.errors import Unsupported
from nnkiln.program.abi import ALIGNMENT, LINE_WORDS
from nnkiln.program.aligned import aligned_zeros
from nnkiln.program.image import Image
from nnkiln.runtime.core.forks import renew_after_fork
from nnkiln.system import host


@functools.cache
def _import_address(name: str, library: ctypes.CDLL | None = None) -> int:
    """From `library`, Python or the system's libraries."""
    own = ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value
    if address := own or host.function_address(name):
        return address
    raise Unsupported(f"this system's libraries lack the function {name}")


class Code:
    """An image in executable memory.

    It may import the functions of `base`, which must outlive it, and those of a `library`.
    """

    def __init__(
        self, image: Image, base: Code | None = None, library: ctypes.CDLL | None = None
    ) -> None:
        self._functions = image.functions
        linked = bytearray(image.code)
        for name, offset in image.imports.items():
            inherited = base.address(name) if base and name in base._functions else 0
            address = inherited or _import_address(name, library)
            struct.pack_into("<Q", linked, offset, address)
        self._pages = host.ExecutablePages(linked)

    def address(self, function: str) -> int:
        return self._pages.start + self._functions[function]

    def call(self, function: str, *words: int) -> int:
        """Calls a function of 64-bit words, without Python's lock."""
        return self.function(function, len(words), locked=False)(*words)

    def function(self, name: str, parameters: int, *, locked: bool) -> Callable[..., int]:
        """A function of 64-bit words. One that is `locked` keeps Python's lock."""
        kind = ctypes.PYFUNCTYPE if locked else ctypes.CFUNCTYPE
        return kind(ctypes.c_int64, *[ctypes.c_void_p] * parameters)(self.address(name))


def free(address: int) -> None:
    """Releases heap memory that native code handed over."""
    host.free(address)


def initialise_locks(record: ctypes.Structure) -> None:
    """Its `mutex`, and each condition variable in its `wake`, for whichever of those it has."""
    for name, initialise in (("mutex", host.initialise_mutex), ("wake", host.initialise_condition)):
        if field := getattr(type(record), name, None):
            for offset in range(field.offset, field.offset + field.size, 8 * LINE_WORDS):
                initialise(ctypes.addressof(record) + offset)


class State:
    """The tensors that last between runs, and the mutex with which runs take turns.

    After the `variables` comes a line for random numbers: the number of the run, and the seed.
    """

    def __init__(self, variables: bytes, seed: int | None) -> None:
        self._variables, self._seed = variables, seed
        with limits.within_memory("the model's state", len(variables)):
            self.content = aligned_zeros(len(variables) + ALIGNMENT)
            self.content[:] = self.initial()
        self.mutex = aligned_zeros(8 * LINE_WORDS)
        host.initialise_mutex(self.mutex.ctypes.data)
        renew_after_fork(self)

    def initial(self) -> np.ndarray[Any, Any]:
        return np.frombuffer(self._variables + self._generator(), np.uint8)

    def _generator(self) -> bytes:
        seed = os.urandom(8) if self._seed is None else struct.pack("<Q", self._seed)
        return (bytes(8) + seed).ljust(ALIGNMENT, b"\0")

    def after_fork(self) -> None:
        host.initialise_mutex(self.mutex.ctypes.data)
        if self._seed is None:  # or every child would draw what its parent does
            self.content[-ALIGNMENT:] = np.frombuffer(self._generator(), np.uint8)
