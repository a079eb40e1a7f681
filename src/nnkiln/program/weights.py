"""A program's weights as the compiler leaves them: many arrays, which are to lie end to end.

Fresh memory costs about as much as copying does, so they go to a cache entry a block at a time.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnkiln.program.aligned import aligned_zeros

# It stays in the second cache from its copy to its checksum and its write.
BLOCK_BYTES = 256 << 10
LARGE_BYTES = 32 << 20


class ScatteredWeights:
    """The arrays may have any strides, and may still be views of the model's files."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._arrays: list[np.ndarray[Any, Any]] = []

    def __len__(self) -> int:
        return self.nbytes

    def append(self, array: np.ndarray[Any, Any], alignment: int) -> int:
        """Gives its offset. Zeros follow it, up to the alignment."""
        offset, padding = self.nbytes, np.zeros(-array.nbytes % alignment, np.uint8)
        self._arrays += [array, padding]
        self.nbytes += array.nbytes + padding.nbytes
        return offset

    def blocks(self) -> Iterator[memoryview]:
        for array in self._arrays:
            yield from _blocks(array)

    def joined(self) -> np.ndarray[Any, Any]:
        """Each array is let go once it is copied, so this can be called only once."""
        self._collect()
        packed, end = aligned_zeros(self.nbytes), self.nbytes
        while self._arrays:
            array = self._arrays.pop()
            end -= array.nbytes
            np.ndarray(array.shape, array.dtype, packed.data, end)[...] = array
        return packed

    def discard(self) -> None:
        self._arrays.clear()
        self._collect()

    def _collect(self) -> None:
        """The compiler's graphs hold the arrays too, and their nodes are in cycles."""
        if self.nbytes > LARGE_BYTES:
            gc.collect()


def _blocks(array: np.ndarray[Any, Any]) -> Iterator[memoryview]:
    if array.nbytes <= BLOCK_BYTES:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    elif rows := BLOCK_BYTES // array[0].nbytes:
        for first in range(0, len(array), rows):
            yield from _blocks(array[first : first + rows])
    else:
        for row in array:
            yield from _blocks(row)
