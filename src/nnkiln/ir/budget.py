"""What one translation of a model has used of the limits that only translating can tell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from nnkiln import limits
from nnkiln.ir.types import Array


class Budget:
    """A folded constant may have `fold_room` elements, since weights are unpacked and joined."""

    def __init__(self) -> None:
        self.fold_room = 0
        self._primitives = 0
        self._folded_bytes = 0
        self._retries = 1

    def add_primitive(self) -> None:
        self._primitives += 1
        limits.PRIMITIVES.check(self._primitives, "the model becomes at least {} primitives")

    def add_constant(self, content: Array) -> None:
        """The model's own weights take several steps to convert, and each step makes a copy."""
        self._folded_bytes -= limits.FOLDING_CREDIT * content.nbytes
        self.fold_room = max(self.fold_room, limits.FOLDING_ROOM * content.size)

    def add_folded(self, content: Array, operands: Sequence[Array]) -> None:
        if not any(np.may_share_memory(content, operand) for operand in operands):
            self._folded_bytes += content.nbytes
        limits.FOLDED_BYTES.check(
            self._folded_bytes, "folding makes at least {} bytes more than the weights account for"
        )

    @contextmanager
    def retrying(self, attempt: int) -> Iterator[None]:
        """Around the translation of a loop's body, for the `attempt`-th time."""
        outer, self._retries = self._retries, self._retries * attempt
        try:
            limits.RETRIES.check(self._retries, "nested loops would be translated {} times")
            yield
        finally:
            self._retries = outer
