"""Reading files that others may change: in parts, or mapped."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from nnkiln.system import host

# A smaller model is read, so that nothing that happens to its files meanwhile can matter.
LEAST_MAPPED_BYTES = 32 << 20
# A write within one tick of a file system's clock would leave the times as they are.
SETTLED_SECONDS = 3
_SWEEP_SECONDS = 0.05


def stamp_of(descriptor: int) -> tuple[int, ...] | None:
    """For a large file, numbers that any write changes, if the system has such."""
    status = os.fstat(descriptor)
    changed = host.change_time(status)
    if changed is None or status.st_size < LEAST_MAPPED_BYTES:
        return None
    is_settled = time.time() - changed / 1e9 >= SETTLED_SECONDS
    identity = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    return (*identity, changed) if is_settled else None


def read_fully(descriptor: int, room: memoryview, offset: int = 0) -> memoryview:
    """The part of `room` that the file fills."""
    done = 0
    while done < len(room) and (count := host.read_into(descriptor, room[done:], offset + done)):
        done += count
    return room[:done]


def read_part(descriptor: int, size: int, offset: int = 0) -> bytes:
    return bytes(read_fully(descriptor, np.empty(size, np.uint8).data, offset))


class _Pages:
    """The owner of a mapping, which every array made from it keeps alive."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size
        self.__array_interface__ = {
            "version": 3,
            "data": (address, True),
            "shape": (size,),
            "typestr": "|u1",
        }


_passing: list[weakref.ref[_Pages]] = []


def map_file(descriptor: int, size: int, *, is_passing: bool = False) -> memoryview:
    """Read-only. It outlasts the descriptor, and the file's name too.

    One that `is_passing` is read only by the compiler, a part at a time.
    """
    address = host.map_to_read(descriptor, size)
    pages = _Pages(address, size)
    weakref.finalize(pages, host.unmap, address, size).atexit = False
    if is_passing:
        _passing.append(weakref.ref(pages, _passing.remove))
    return np.asarray(pages).data


@contextmanager
def passing_pages_returned() -> Iterator[None]:
    """Meanwhile, the pages of passing mappings go back to the system's cache soon after use."""
    import threading

    done = threading.Event()

    def sweep() -> None:
        while not done.wait(_SWEEP_SECONDS):
            for pages in filter(None, [held() for held in _passing.copy()]):
                host.return_pages(pages.address, pages.size)

    sweeper = threading.Thread(target=sweep, name="nnkiln pages", daemon=True)
    sweeper.start()
    try:
        yield
    finally:
        done.set()
        sweeper.join()
