"""Delivering the notices of ended tasks to mailboxes, which stand behind queues and `await`."""

from __future__ import annotations

from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Value
from nnkiln.native.library import Library
from nnkiln.native.system import system
from nnkiln.native.waiting import locked
from nnkiln.program.abi import Mailbox, Notice, Order, Task

library = Library()

# These four are called with the mutex held.


@library.function
def set_bell(f: Function, address: Value) -> None:
    """Rings or silences it, if the mailbox has one and has changed."""
    mailbox = f.record(address, Mailbox)
    is_due = mailbox["ready"].differs(0).select(1, 0)
    with f.when((mailbox["ringing"] >= 0) & mailbox["is_rung"].differs(is_due)):
        mailbox["is_rung"] = is_due
        with f.when(is_due.differs(0)):
            system(f).ring(mailbox["ringing"])
        with f.when(is_due.equals(0)):
            system(f).silence(mailbox["listening"])


@library.function
def deliver(f: Function, hub: Value, address: Value) -> None:
    mailbox = f.record(f.record(address, Notice)["mailbox"], Mailbox)
    f.call("chain_append", mailbox.at("ready"), address)
    f.call("set_bell", mailbox.start)
    f.call("advance_word", hub, mailbox["signal"])


@library.function
def deliver_placed(f: Function, hub: Value, address: Value) -> None:
    """Delivers in order, up to the first notice whose task has not ended."""
    with f.forever() as leave_if:
        first = f.record(address, Mailbox)["placed"]
        leave_if(first.equals(0))
        leave_if(f.record(first, Notice)["ended"].equals(0))
        f.call("chain_remove", first)
        f.call("deliver", hub, first)


@library.function
def post(f: Function, hub: Value, address: Value) -> None:
    notice = f.record(address, Notice)
    notice["ended"] = 1
    with f.when(notice["order"].equals(Order.AT_END)):
        f.give(f.call("deliver", hub, address))
    f.call("deliver_placed", hub, notice["mailbox"])


@library.function
def place_notice(f: Function, hub: Value, address: Value) -> None:
    """Gives a notice whose order is LATER its place."""
    mailbox = f.record(f.record(address, Notice)["mailbox"], Mailbox)
    with locked(f, hub):
        f.call("chain_append", mailbox.at("placed"), address)
        f.call("deliver_placed", hub, mailbox.start)


@library.function
def watch_task(f: Function, hub: Value, address: Value, added: Value) -> None:
    """Adds a notice to a task that has been accepted, and may have ended."""
    task, notice = f.record(address, Task), f.record(added, Notice)
    with locked(f, hub):
        f.record(notice["mailbox"], Mailbox)["room"] -= 1
        with f.when(task["ended"].equals(0)):
            notice["sibling"] = task["notices"]
            task["notices"] = added
        with f.when(task["ended"].differs(0)):
            f.call("post", hub, added)


@library.function
def take_notice(f: Function, hub: Value, address: Value) -> None:
    """The oldest delivered notice, or 0."""
    mailbox = f.record(address, Mailbox)
    with locked(f, hub):
        first = mailbox["ready"]
        with f.when(first.differs(0)):
            f.call("chain_remove", first)
            mailbox["room"] += 1
            f.call("set_bell", address)
    f.give(first)


@library.function
def ring_if_due(f: Function, hub: Value, address: Value) -> None:
    with locked(f, hub):
        f.call("set_bell", address)
