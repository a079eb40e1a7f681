"""Reading a stored file so that processes share its pages."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref

import numpy as np

from nnkiln.program.blob import aligned_room

# Sharing less than this is not worth one of the process's limited number of mappings.
_SMALLEST_MAPPED = 256 << 10

# Before Python 3.13, `mmap.mmap` holds a file descriptor for as long as the mapping lasts.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


def content_of(descriptor: int, size: int) -> memoryview:
    """Read-only and aligned. It outlasts the descriptor, and the file's name too."""
    if size < _SMALLEST_MAPPED:
        room = aligned_room(size)
        return room[: os.preadv(descriptor, [room], 0)].toreadonly()
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    pages = _Pages(address, size)
    weakref.finalize(pages, _libc.munmap, address, size).atexit = False
    return np.asarray(pages).data


class _Pages:
    """The owner of a mapping, which every array made from it keeps alive."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address, True),
            "shape": (size,),
            "typestr": "|u1",
        }
