"""Python's handle on the native code for jobs. A process has at most one."""

from __future__ import annotations

import ctypes
import numbers
import os
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from nnkiln.errors import InvalidInput
from nnkiln.program import abi
from nnkiln.program.image import Image
from nnkiln.runtime.core.forks import Lock, renew_after_fork
from nnkiln.runtime.core.memory import Code, initialise_locks
from nnkiln.runtime.core.native import NativeRuntime, keep_forever
from nnkiln.system import host
from nnkiln.system.quotas import usable_cpus

T = TypeVar("T")

# A wait returns to Python this often, so that it can run signal handlers: Ctrl-C interrupts it.
WAIT_SLICE = 0.05
MIN_SWEEP = 16


class Hub:
    """Never freed, so the interpreter can exit while workers still use the `pending` jobs."""

    def __init__(self, native: NativeRuntime, image: Image) -> None:
        self._record = abi.Hub()
        self.address = ctypes.addressof(self._record)
        self.pending: dict[Any, None] = {}
        self._sweep_at = MIN_SWEEP
        code = self._code = Code(image, native.code)

        def on_hub(name: str, parameters: int, locked: bool = True) -> Callable[..., int]:
            return partial(code.function(name, 1 + parameters, locked=locked), self.address)

        self.start_task = on_hub("start_task", 1)
        self.start_tasks = on_hub("start_tasks", 2)
        self.cancel_task = on_hub("cancel_task", 1)
        self.end_task = on_hub("end_task", 1)
        self.watch_task = on_hub("watch_task", 2)
        self.place_notice = on_hub("place_notice", 1)
        self.take_notice = on_hub("take_notice", 1)
        self.ring_if_due = on_hub("ring_if_due", 1)
        self.announce = on_hub("announce", 1)
        self._await_change = on_hub("await_change", 3, locked=False)
        self.read_word = code.function("read_word", 1, locked=True)
        self.stop_crew = code.function("crew_stop", 1, locked=True)
        self._open()
        keep_forever(self)

    def _open(self) -> None:
        ctypes.memset(self.address, 0, ctypes.sizeof(abi.Hub))
        self._record.may_spin = usable_cpus() > 1
        self._record.cpu_number = host.cpu_number_function()
        initialise_locks(self._record)

    def await_change(self, word: int, seen: int, deadline: float | None) -> bool:
        """Whether the word at that address came to differ from `seen` before the deadline."""
        while True:
            left = WAIT_SLICE if deadline is None else min(deadline - time.monotonic(), WAIT_SLICE)
            if left <= 0:
                return self.read_word(word) != seen
            if self._await_change(word, seen, int(left * 1e9)) != seen:
                return True

    def keep(self, job: Any) -> None:
        """Holds a job until it is settled. Those that nobody asks after are swept up here."""
        if len(self.pending) >= self._sweep_at:
            self._sweep_at = 2 * len(self.pending)
            for earlier in self.pending.copy():
                earlier.done()
            self._sweep_at = max(MIN_SWEEP, 2 * len(self.pending))
        self.pending[job] = None

    def after_fork(self) -> None:
        self._open()
        for job in self.pending.copy():
            job._abandon()


class _Process:
    """Made before any queue or crew, so that a forked child renews the hub before them."""

    def __init__(self) -> None:
        self.hub: Hub | None = None
        self.lock = Lock()
        self.has_hub = threading.Event()
        renew_after_fork(self)

    def after_fork(self) -> None:
        self.has_hub = threading.Event()
        if self.hub is not None:
            self.has_hub.set()
            self.hub.after_fork()


_process = _Process()


def current_hub() -> Hub | None:
    return _process.hub


def open_hub(native: NativeRuntime, image: Callable[[], Image]) -> Hub:
    if _process.hub is None:
        with _process.lock.held:
            if _process.hub is None:
                _process.hub = Hub(native, image())
                _process.has_hub.set()
    return _process.hub


def deadline_in(timeout: float | None) -> float | None:
    if timeout is None:
        return None
    if not isinstance(timeout, float | int | numbers.Real) or timeout != timeout:
        raise InvalidInput(f"timeout must be a number of seconds or None, not {timeout!r}")
    return time.monotonic() + timeout


def wait_for(
    attempt: Callable[[], T | None], signal: ctypes.c_int64, timeout: float | None
) -> T | None:
    """Repeats `attempt` whenever `signal` changes, until it gives something or time is up."""
    deadline = deadline_in(timeout)
    while True:
        seen = signal.value
        if (found := attempt()) is not None:
            return found
        left = WAIT_SLICE if deadline is None else deadline - time.monotonic()
        if left <= 0:
            return None
        if _process.hub is None:  # nothing has been submitted yet
            _process.has_hub.wait(min(left, WAIT_SLICE))
        else:
            _process.hub.await_change(ctypes.addressof(signal), seen, deadline)


class Crew:
    """A runtime's workers. They start with the first job, and stop when this is gone."""

    def __init__(self, hub: Hub, size: int) -> None:
        self.hub, self._size = hub, size
        self._record = abi.Crew()
        self.address = ctypes.addressof(self._record)
        self.after_fork()
        weakref.finalize(self, _stop, hub, self._record).atexit = False
        renew_after_fork(self)

    def after_fork(self) -> None:
        ctypes.memset(self.address, 0, ctypes.sizeof(abi.Crew))
        self._record.hub, self._record.size = self.hub.address, self._size
        self._record.process = os.getpid()
        initialise_locks(self._record)


def _stop(hub: Hub, record: abi.Crew) -> None:
    """A forked child may collect a crew before renewing it, and has no such threads to stop."""
    if record.process == os.getpid():
        hub.stop_crew(ctypes.addressof(record))
