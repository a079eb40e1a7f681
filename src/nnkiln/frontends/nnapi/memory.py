"""Places in the caller's memory pools."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from nnkiln.errors import Error


@dataclass(frozen=True)
class Region:
    """`length` bytes from `offset` in a pool, as the value of a constant."""

    pool: Any
    offset: int
    length: int


def pool_bytes(pool: Any, failure: type[Error]) -> memoryview:
    """A pool is a `SharedMemory`, or any contiguous buffer: an `mmap`, a bytearray, an array."""
    try:
        view = memoryview(getattr(pool, "buf", pool))
        return view.cast("B") if view.nbytes else memoryview(bytearray())
    except (TypeError, ValueError) as error:
        raise failure(f"a pool must be open, contiguous memory: {error}") from None


def bytes_at(pool: Any, offset: int, length: int, failure: type[Error]) -> memoryview:
    view = pool_bytes(pool, failure)
    try:
        start, end = operator.index(offset), operator.index(offset) + operator.index(length)
    except TypeError:
        raise failure(f"an offset and a length are integers, not {offset!r}, {length!r}") from None
    if not 0 <= start <= end <= len(view):
        raise failure(
            f"{length} bytes from offset {offset} lie outside a pool of {len(view)} bytes"
        )
    return view[start:end]
