"""Where finished jobs are delivered, and what bounds the jobs in flight."""

from __future__ import annotations

import ctypes
import numbers
from typing import TYPE_CHECKING

from nnkiln.errors import InvalidInput, InvalidState
from nnkiln.program.abi import Order
from nnkiln.runtime.forks import renew_after_fork
from nnkiln.runtime.hub import wait_for
from nnkiln.runtime.mailbox import UNBOUNDED, Mailbox

if TYPE_CHECKING:
    from nnkiln.runtime.jobs import Job


def checked_count(name: str, count: object, most: int = UNBOUNDED) -> int:
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or int(count) < 1:
        raise InvalidInput(f"{name} must be a positive integer, not {count!r}")
    if int(count) > most:
        raise InvalidInput(f"{name} must be at most {most}, not {count}")
    return int(count)


class Queue:
    """Receives the jobs that were started with `queue=`, as each ends.

    With a `size`, at most that many jobs may be on their way or unread; one more raises `Busy`.
    """

    _order = Order.AT_END

    def __init__(self, size: int | None = None) -> None:
        self._mailbox: Mailbox[Job] = _mailbox(size, None)

    def get(self, timeout: float | None = None) -> Job | None:
        """The next finished job, or None if there is none within `timeout` seconds."""
        mailbox = self._mailbox
        job = mailbox.take() or wait_for(mailbox.take, mailbox.signal, timeout)
        return None if job is None else job._settled()

    def fileno(self) -> int:
        """A descriptor that is readable while a job is waiting. Never read or close it."""
        return self._mailbox.fileno()


class ScheduledQueue(Queue):
    """From `Scheduler.queue`. `signal` is the word that the scheduler waits on."""

    def __init__(self, size: int | None, signal: ctypes.c_int64, sync: str) -> None:
        self._mailbox = _mailbox(size, signal)
        self._order = Order.AT_START if sync == "ordered" else Order.AT_END
        self._sync = sync

    def get(self, timeout: float | None = None) -> Job | None:
        raise InvalidState("a scheduled queue is read with its scheduler's schedule()")


def _mailbox(size: int | None, signal: ctypes.c_int64 | None) -> Mailbox[Job]:
    return Mailbox(UNBOUNDED if size is None else checked_count("size", size), signal)


class CompletionPool:
    """Admits `size` jobs at a time, on any models; one more raises `Busy`.

    A job gives its place back when it ends, whether or not anyone has asked for its result.
    """

    def __init__(self, size: int) -> None:
        self._size = checked_count("size", size)
        self._vacancies = ctypes.c_int64(self._size)
        renew_after_fork(self)

    def after_fork(self) -> None:
        self._vacancies.value = self._size
