"""The Hub's mutex, waiting for a word to change, and the lists that the mutex guards."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Pointer, Value
from nnkiln.ir.types import i32, i64
from nnkiln.native.library import Library
from nnkiln.native.system import nanoseconds, system
from nnkiln.program.abi import LINE_WORDS, WAIT_BUCKETS, Chain, Hub, Link

library = Library()

# The mutex is held for far less time than it takes to sleep on it and be woken.
LOCK_SPINS = 200
# About what going to sleep and being woken costs, so spinning at worst doubles a wait's CPU time.
SPIN_NANOSECONDS = 50_000


@contextmanager
def locked(f: Function, hub: Value) -> Iterator[None]:
    """The body must not return."""
    f.call("hub_lock", hub)
    yield
    system(f).unlock(f.record(hub, Hub).at("mutex"))


def spin(f: Function, address: Value, until: Callable[[], Value], *, is_worker: bool) -> None:
    """Waits a short while, awake, unless the thread that it waits for seems to need this CPU."""
    hub = f.record(address, Hub)
    mine, other = ("worker_cpu", "caller_cpu") if is_worker else ("caller_cpu", "worker_cpu")
    is_apart = f.variable(1)
    with f.when(hub["cpu_number"].differs(0)):
        cpu = hub[mine] = f.call(hub["cpu_number"], result=i32).cast(i64)
        is_apart.value = cpu.differs(hub[other]).select(1, 0)
    with f.when(is_apart.value.differs(0) & hub["may_spin"].differs(0)):
        deadline = nanoseconds(f) + SPIN_NANOSECONDS
        with f.forever() as leave_if:
            leave_if(until())
            f.pause()
            leave_if(nanoseconds(f) > deadline)


def _bucket(f: Function, address: Value, word: Value) -> tuple[Pointer, Pointer]:
    """The count of sleepers and the condition variable for a word."""
    hub = f.record(address, Hub)
    number = ((word >> 4) ^ (word >> 10)) & (WAIT_BUCKETS - 1)
    return hub.at("sleepers") + number, hub.at("wake") + number * LINE_WORDS


@library.function
def hub_lock(f: Function, address: Value) -> None:
    hub = f.record(address, Hub)
    with f.loop(hub["may_spin"] * LOCK_SPINS):
        with f.when(system(f).try_lock(hub.at("mutex"))):
            f.give(0)
        f.pause()
    system(f).lock(hub.at("mutex"))


@library.function
def read_word(f: Function, word: Value) -> None:
    """Whoever reads a word so also sees all that its writer had written."""
    f.give(f.pointer(word).atomic_load())


@library.function
def advance_word(f: Function, hub: Value, word: Value) -> None:
    """Adds one to a word and wakes its waiters. The caller holds the mutex."""
    sleepers, condition = _bucket(f, hub, word)
    f.pointer(word).atomic_add(1)
    with f.when(sleepers[0] > 0):
        system(f).wake_all(condition)


@library.function
def announce(f: Function, hub: Value, word: Value) -> None:
    with locked(f, hub):
        f.call("advance_word", hub, word)


@library.function
def await_change(f: Function, hub: Value, word: Value, seen: Value, patience: Value) -> None:
    """Gives the word once it differs from `seen`, or after `patience` nanoseconds."""
    value = f.pointer(word)
    deadline = nanoseconds(f) + patience
    spin(f, hub, lambda: value.atomic_load().differs(seen), is_worker=False)
    with f.when(value.atomic_load().equals(seen)):
        sleepers, condition = _bucket(f, hub, word)
        with locked(f, hub):
            sleepers[0] += 1
            with f.forever() as leave_if:
                leave_if(value.atomic_load().differs(seen))
                left = deadline - nanoseconds(f)
                leave_if(left <= 0)
                system(f).wait_at_most(condition, f.record(hub, Hub).at("mutex"), left)
            sleepers[0] -= 1
    f.give(value.atomic_load())


@library.function
def chain_append(f: Function, address: Value, added: Value) -> None:
    chain, link = f.record(address, Chain), f.record(added, Link)
    last = chain["last"]
    link["next"], link["previous"], link["chain"] = 0, last, address
    _field_or(f, last, "next", chain.at("first"))[0] = added
    chain["last"] = added


@library.function
def chain_remove(f: Function, address: Value) -> None:
    link = f.record(address, Link)
    chain = f.record(link["chain"], Chain)
    _field_or(f, link["previous"], "next", chain.at("first"))[0] = link["next"]
    _field_or(f, link["next"], "previous", chain.at("last"))[0] = link["previous"]
    link["chain"] = 0


def _field_or(f: Function, link: Value, field: str, end: Pointer) -> Pointer:
    """A neighbour's field, or the chain's `end` where there is no neighbour."""
    return f.pointer(link.equals(0).select(end.address, f.record(link, Link).at(field).address))
