"""What the kernel language needs of a language that it is printed in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nnkiln.ir.types import DType
from nnkiln.targets.instructions import InstructionSet

Result = TypeVar("Result")


class Register(NamedTuple):
    """A typed operand. One lane is a scalar."""

    dtype: DType
    lanes: int
    name: str


def word_type(isa: InstructionSet) -> DType:
    """The type of addresses and indices."""
    return np.dtype(f"i{isa.word_bytes}")


class Emitter(ABC):
    """One function's instructions. Addresses are untyped; `offset` counts in bytes."""

    def __init__(self, isa: InstructionSet) -> None:
        self.isa = isa
        self.word = word_type(isa)
        self.parameters: list[Register] = []
        self._declared: list[str] = []
        self._lines: list[str] = []
        self._entry: list[str] = []
        self._computed: dict[Hashable, Any] = {}
        self._at_entry: dict[Hashable, Any] = {}
        self._names = 0

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """What is computed inside may not have run for the code that follows."""
        before = len(self._computed)
        yield
        while len(self._computed) > before:
            self._computed.popitem()

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is written inside runs first of all. It may use only the parameters."""
        elsewhere = self._lines, self._computed
        self._lines, self._computed = self._entry, self._at_entry
        yield
        self._lines, self._computed = elsewhere

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Reuses what was computed under that key, if that is sure to have run."""
        if key not in self._computed:
            self._computed[key] = compute()
        result: Result = self._computed[key]
        return result

    @abstractmethod
    def constant(self, value: Any, dtype: DType, lanes: int = 1) -> Register:
        """A number in every lane, or a list with a number for each lane."""

    @abstractmethod
    def binary(self, operator: str, a: Register, b: Register) -> Register:
        """Integers wrap around."""

    @abstractmethod
    def select(self, condition: Register, a: Register, b: Register) -> Register: ...

    @abstractmethod
    def convert(self, x: Register, dtype: DType) -> Register:
        """Floats must be within an integer result's range."""

    @abstractmethod
    def bitcast(self, x: Register, dtype: DType) -> Register: ...

    @abstractmethod
    def builtin(self, function: str, *operands: Register) -> Register:
        """A function, by LLVM's name for it, whose result has its first operand's type."""

    @abstractmethod
    def opaque(self, x: Register) -> Register:
        """The same value, about which the code generator need know nothing."""

    @abstractmethod
    def call(
        self, callee: str | Register, result: DType | None, operands: Sequence[Register]
    ) -> Register | None: ...

    @abstractmethod
    def slot(self, dtype: DType, lanes: int) -> str:
        """The address of a variable, which will be kept in a register."""

    @abstractmethod
    def table(self, content: bytes) -> str:
        """The address of read-only bytes."""

    @abstractmethod
    def offset(self, address: str, distance: Register) -> str: ...

    @abstractmethod
    def load(self, address: str, dtype: DType, lanes: int, mask: Register | None) -> Register:
        """Lanes that are masked off are zero, and their memory is not touched."""

    @abstractmethod
    def store(self, address: str, x: Register, mask: Register | None) -> None: ...

    @abstractmethod
    def when(self, condition: Register) -> AbstractContextManager[None]: ...

    @abstractmethod
    def forever(self) -> AbstractContextManager[str]:
        """Repeats its body. Yields the label that `leave` takes."""

    @abstractmethod
    def leave(self, label: str, condition: Register) -> None: ...
