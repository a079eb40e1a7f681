"""Telling someone at a terminal why nothing seems to be happening."""

from __future__ import annotations

import itertools
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

PATIENCE_SECONDS = 1.0
_REDRAW_SECONDS = 0.2


@contextmanager
def compiling(name: str) -> Iterator[None]:
    """Shows one line on standard error if the block takes long, and wipes it afterwards."""
    if not _is_terminal(sys.stderr):
        yield
        return
    done = threading.Event()
    printable = "".join(filter(str.isprintable, name))[:40]
    painter = threading.Thread(target=_paint, args=(sys.stderr, printable, done), daemon=True)
    painter.start()
    try:
        yield
    finally:
        done.set()
        painter.join()


def _is_terminal(stream: TextIO) -> bool:
    try:
        return stream.isatty()
    except (AttributeError, ValueError):  # absent or closed
        return False


def _paint(stream: TextIO, name: str, done: threading.Event) -> None:
    start = time.monotonic()
    if PATIENCE_SECONDS and done.wait(PATIENCE_SECONDS):
        return
    with suppress(OSError, ValueError):
        for spoke in itertools.cycle("|/-\\"):
            line = f"{spoke} nnkiln is compiling {name}: {time.monotonic() - start:.0f} s"
            print(f"\r{line}", end="", file=stream, flush=True)
            if done.wait(_REDRAW_SECONDS):
                break
        print(f"\r{' ' * len(line)}\r", end="", file=stream, flush=True)
