"""Where native code reports the ends of jobs, with a file descriptor on request."""

from __future__ import annotations

import ctypes
import weakref
from typing import Generic, TypeVar

from nnkiln.program import abi
from nnkiln.program.abi import Notice, Order
from nnkiln.runtime.core.forks import Lock, renew_after_fork
from nnkiln.runtime.jobs.hub import current_hub
from nnkiln.system import host

T = TypeVar("T")

UNBOUNDED = 2**62
_descriptor_lock = Lock()


class Mailbox(Generic[T]):
    """Gives back the item that came with each notice. Its jobs keep it alive until they end."""

    def __init__(self, size: int = UNBOUNDED, signal: ctypes.c_int64 | None = None) -> None:
        self.size = size
        self.signal = ctypes.c_int64() if signal is None else signal
        self._record = abi.Mailbox(size, ctypes.addressof(self.signal), ringing=-1)
        self._bell: host.Bell | None = None
        self._address = ctypes.addressof(self._record)
        self._ready = self._record.ready
        self._expected: dict[int, tuple[Notice, T]] = {}
        renew_after_fork(self)

    def expect(self, item: T, order: Order = Order.AT_END) -> int:
        """The address of a new notice, which must be given to a task or forgotten."""
        notice = Notice(mailbox=self._address, order=order)
        address = ctypes.addressof(notice)
        self._expected[address] = (notice, item)
        return address

    def forget(self, notice: int) -> None:
        self._expected.pop(notice, None)

    def take(self) -> T | None:
        if self._ready[0] and (hub := current_hub()) and (notice := hub.take_notice(self._address)):
            return self._expected.pop(notice)[1]
        return None

    def fileno(self) -> int:
        """Readable for as long as there is something to take."""
        with _descriptor_lock.held:
            if self._bell is None:
                bell = self._bell = host.Bell()
                weakref.finalize(self, bell.close).atexit = False
                self._record.listening, self._record.ringing = bell.listening, bell.ringing
                if hub := current_hub():
                    hub.ring_if_due(self._address)
            return self._bell.listening

    def after_fork(self) -> None:
        """Every job has ended by now. The chains are rebuilt, as a worker may have been in one."""
        record = self._record
        if self._bell is not None:
            self._bell.renew()
        record.is_rung = 0
        record.ready[:] = record.placed[:] = (0, 0)
        record.room = self.size - len(self._expected)
        if hub := current_hub():
            for address, (notice, _) in self._expected.items():
                notice.ended = 1
                hub.place_notice(address)
