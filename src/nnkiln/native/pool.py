"""The thread pool that shares one kernel's tasks.

The caller opens a job by making `ticket` odd, works on it like any helper, and closes it by making
`ticket` even. A helper announces itself in `helping` and then checks that the job is still open,
so the caller never waits for a thread that is asleep or has not been scheduled. Each thread starts
on its own share of the tasks, which keeps the same rows in the same cache from layer to layer, and
then takes from the others' shares.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Value
from nnkiln.native.library import Library
from nnkiln.native.system import nanoseconds, system
from nnkiln.program.abi import LINE_WORDS, Pool

library = Library()

# A worker sleeps after so long without a run, or within one.
IDLE_NANOSECONDS, BUSY_NANOSECONDS = 100_000, 2_000_000
# Most waits are over before the clock is first read.
SPINS_PER_CLOCK = 64
CLAIMS_PER_SHARE = 4


class _Patience:
    """Times a wait by the clock, since a pause takes from a cycle to 50 ns."""

    def __init__(self, f: Function) -> None:
        self._f, self._spins, self._start = f, f.variable(0), f.variable(0)

    def restart(self) -> None:
        self._spins.value = 0

    @contextmanager
    def spin(self) -> Iterator[Value]:
        """Pauses. Now and then it also runs the body, with the nanoseconds waited."""
        f = self._f
        f.pause()
        self._spins.value += 1
        with f.when((self._spins.value % SPINS_PER_CLOCK).equals(0)):
            now, is_first = nanoseconds(f), self._spins.value.equals(SPINS_PER_CLOCK)
            self._start.value = is_first.select(now, self._start.value)
            yield now - self._start.value


@library.function
def pool_help(f: Function, address: Value, thread: Value) -> None:
    pool = f.record(address, Pool)
    threads, grain = pool["threads"], pool["grain"]
    with f.loop(threads) as distance:
        share = pool.at("ranges") + (thread + distance) % threads * LINE_WORDS
        with f.forever() as leave_if:
            leave_if(share.atomic_load() >= share[1])
            begin = share.atomic_add(grain)
            leave_if(begin >= share[1])
            end = (begin + grain).at_most(share[1])
            f.do(pool["kernel"], pool["arguments"], begin, end, thread)


@library.function
def pool_worker(f: Function, address: Value) -> None:
    pool = f.record(address, Pool)
    ticket = pool.at("ticket")
    thread = pool.at("joined").atomic_add(1) + 1
    served, patience = f.variable(0), _Patience(f)
    with f.forever():
        seen = ticket.atomic_load()
        with f.when(seen.differs(served.value)):
            served.value = seen
            patience.restart()
            with f.when((seen & 1).equals(1)):
                pool.at("helping").atomic_add(1)
                with f.when(ticket.atomic_load().equals(seen)):
                    f.float_mode = pool["float_mode"]
                    f.call("pool_help", address, thread)
                pool.at("helping").atomic_add(-1)
        with patience.spin() as waited, f.when(waited > IDLE_NANOSECONDS):
            with f.when(pool.at("busy").atomic_load().equals(0) | (waited > BUSY_NANOSECONDS)):
                system(f).lock(pool.at("mutex"))
                pool.at("sleepers").atomic_add(1)
                with f.forever() as leave_if:
                    leave_if(ticket.atomic_load().differs(seen))
                    system(f).wait(pool.at("wake"), pool.at("mutex"))
                pool.at("sleepers").atomic_add(-1)
                system(f).unlock(pool.at("mutex"))


@library.function
def pool_start(f: Function, address: Value) -> None:
    """A thread that cannot be made costs only speed: the others take its share."""
    pool = f.record(address, Pool)
    pool["started"] = 1
    with system(f).starting_threads(), f.loop(pool["threads"] - 1):
        system(f).start_thread(f.local(1), "pool_worker", address)


@library.function
def pool_run(f: Function, address: Value, kernel: Value, arguments: Value, tasks: Value) -> None:
    """The caller holds `busy`. `kernel` stays set until the last helper has left."""
    pool = f.record(address, Pool)
    threads = pool["threads"]
    with f.when(pool["started"].equals(0)):
        f.call("pool_start", address)
    pool["kernel"] = kernel
    pool["arguments"] = arguments
    pool["grain"] = (tasks // (threads * CLAIMS_PER_SHARE)).at_least(1)
    pool["float_mode"] = f.float_mode
    with f.loop(threads) as thread:
        share = pool.at("ranges") + thread * LINE_WORDS
        share[0] = tasks * thread // threads
        share[1] = tasks * (thread + 1) // threads
    pool.at("ticket").atomic_add(1)
    with f.when(pool.at("sleepers").atomic_load() > 0):
        system(f).lock(pool.at("mutex"))
        system(f).wake_all(pool.at("wake"))
        system(f).unlock(pool.at("mutex"))
    f.call("pool_help", address, 0)
    pool.at("ticket").atomic_add(1)
    patience = _Patience(f)
    with f.forever() as leave_if:
        leave_if(pool.at("helping").atomic_load().equals(0))
        with patience.spin() as waited, f.when(waited > IDLE_NANOSECONDS):
            system(f).give_way()
    pool["kernel"] = 0
