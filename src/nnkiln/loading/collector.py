"""Slows Python's garbage collector while a model loads."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 500_000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """At its usual pace, it spends a third of a compile walking live modules and graphs."""
    usual = gc.get_threshold()
    is_ours = 0 < usual[0] < _OBJECTS_PER_COLLECTION
    if is_ours:
        gc.set_threshold(_OBJECTS_PER_COLLECTION, *usual[1:])
    try:
        yield
    finally:
        if is_ours:
            gc.set_threshold(*usual)
