"""Repairs in a forked child, which has none of its parent's other threads."""

from __future__ import annotations

import threading
import weakref
from typing import Protocol

from nnkiln.system import host


class Renewable(Protocol):
    def after_fork(self) -> None: ...


_renewables: weakref.WeakKeyDictionary[Renewable, None] = weakref.WeakKeyDictionary()
_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


def renew_after_fork(renewable: Renewable) -> None:
    """While it lives. Objects are renewed in the order of these calls, after all locks."""
    _renewables[renewable] = None


def _renew_all() -> None:
    for lock in list(_locks):
        lock.held = threading.RLock()
    for renewable in list(_renewables):
        renewable.after_fork()


host.at_fork(after_in_child=_renew_all)


class Lock:
    """A re-entrant lock that is free in a forked child, whoever held it."""

    def __init__(self) -> None:
        self.held = threading.RLock()
        _locks.add(self)
