"""Which value of a graph is which tensor of the user's model, for comparing them one by one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value


class Tap(NamedTuple):
    """A result of one of the model's own nodes.

    `handle` is how another runtime asks for it: a name or an index in the graph that was entered,
    or None in a graph that this one calls. `repeat` counts the earlier taps of the same `origin`
    and `tensor`, which a graph that is called twice has.
    """

    origin: str
    operator: str
    tensor: str
    value: Value
    handle: str | int | None
    repeat: int = 0

    @property
    def key(self) -> tuple[str, str, int]:
        """The same in every translation."""
        return self.origin, self.tensor, self.repeat


_Key = tuple[str, str]
_recorded: ContextVar[tuple[list[Tap], dict[_Key, int]] | None] = ContextVar("taps", default=None)


@contextmanager
def recording() -> Iterator[list[Tap]]:
    """The taps of a translation, in order."""
    taps: list[Tap] = []
    token = _recorded.set((taps, {}))
    try:
        yield taps
    finally:
        _recorded.reset(token)


def note(origin: str, operator: str, tensor: str, value: object, handle: str | int | None) -> None:
    """Passes over what is known while compiling, and what lies inside a loop or a branch."""
    recorded = _recorded.get()
    if recorded and isinstance(value, Value) and value.known is None and current().parent is None:
        taps, counts = recorded
        repeat = counts[origin, tensor] = counts.get((origin, tensor), -1) + 1
        taps.append(Tap(origin, operator, tensor, value, handle, repeat))
