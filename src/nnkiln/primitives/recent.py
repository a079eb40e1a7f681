"""The process's cache of compiled primitives, which drops the least recently used."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable

from nnkiln.primitives.checks import integer
from nnkiln.program.program import Program
from nnkiln.system import host


class _Recent:
    def __init__(self) -> None:
        self.capacity = 1024
        self._programs: dict[bytes, Program] = {}  # the most recently used comes last
        self.renew_locks()

    def renew_locks(self) -> None:
        self._lock = threading.Lock()
        self._turns: weakref.WeakValueDictionary[bytes, threading.Lock] = (
            weakref.WeakValueDictionary()
        )

    def fetch(self, key: bytes, make: Callable[[], Program]) -> Program:
        """Threads that want one key wait for one `make`. A failure is not remembered."""
        with self._lock:
            turn = self._turns.setdefault(key, threading.Lock())
        with turn:
            program = self._programs.get(key) or make()
            with self._lock:
                self._programs.pop(key, None)
                self._programs[key] = program
            self.trim()
            return program

    def trim(self) -> None:
        with self._lock:
            while len(self._programs) > self.capacity:
                del self._programs[next(iter(self._programs))]


programs = _Recent()
# A forked child has none of the threads that may have held a lock.
host.at_fork(after_in_child=programs.renew_locks)


def cache_capacity() -> int:
    """How many compiled primitives the process keeps for reuse."""
    return programs.capacity


def set_cache_capacity(entries: int) -> None:
    """0 keeps none. Primitives that exist go on working."""
    programs.capacity = integer("the capacity", entries, 0)
    programs.trim()
