"""Waking an asyncio task when a job ends."""

from __future__ import annotations

import asyncio
import threading
import weakref
from contextlib import suppress

from nnkiln.runtime.jobs.hub import wait_for
from nnkiln.runtime.jobs.mailbox import Mailbox

# How often a relay looks whether its loop has closed.
_RELAY_SECONDS = 0.5


class LoopMailbox(Mailbox["asyncio.Future[None]"]):
    """One for each event loop. The loop keeps it alive, as one of its readers.

    A loop that takes no readers, like the default one on Windows, gets a thread to relay.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self.loop = loop  # while this lives, no other loop can have the same id
        if type(loop).add_reader is asyncio.AbstractEventLoop.add_reader:
            threading.Thread(target=self._relay, name="nnkiln relay", daemon=True).start()
        else:
            loop.add_reader(self.fileno(), self._wake_all)

    def _wake_all(self) -> None:
        while (future := self.take()) is not None:
            _wake(future)

    def _relay(self) -> None:
        with suppress(RuntimeError):  # the loop has just closed
            while not self.loop.is_closed():
                if (future := wait_for(self.take, self.signal, _RELAY_SECONDS)) is not None:
                    self.loop.call_soon_threadsafe(_wake, future)


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


_mailboxes: weakref.WeakValueDictionary[int, LoopMailbox] = weakref.WeakValueDictionary()


def running_mailbox() -> LoopMailbox:
    loop = asyncio.get_running_loop()
    return _mailboxes.get(id(loop)) or _mailboxes.setdefault(id(loop), LoopMailbox(loop))
