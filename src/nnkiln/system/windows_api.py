"""The functions of Windows that nnkiln calls from Python. Nearly every argument is a word."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

WORD = ctypes.c_void_p
INVALID_HANDLE = 2**64 - 1

kernel = ctypes.WinDLL("kernel32", use_last_error=True)
security = ctypes.WinDLL("advapi32", use_last_error=True)
c_runtime = ctypes.CDLL("ucrtbase")


def function(library: Any, name: str, result: Any = ctypes.c_int) -> Callable[..., Any]:
    """Takes Python's integers as 64 bits, and raises OSError for a result of 0 or no handle."""
    found = library[name]
    found.restype = result

    def call(*arguments: Any) -> Any:
        value = found(*(WORD(x) if isinstance(x, int) else x for x in arguments))
        if not value or value == INVALID_HANDLE:
            raise ctypes.WinError(ctypes.get_last_error())
        return value

    return call
