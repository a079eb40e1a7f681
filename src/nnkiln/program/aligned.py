"""Bytes that start on a cache line."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.program.abi import ALIGNMENT


def aligned_zeros(size: int) -> np.ndarray[Any, Any]:
    room = np.zeros(size + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:size]


def aligned(content: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """`content` itself, if it is."""
    if content.ctypes.data % ALIGNMENT == 0:
        return content
    copy = aligned_zeros(content.size)
    copy[:] = content
    return copy
