"""What generated code asks of the operating system: locks, threads, the clock and a bell.

The POSIX side uses nothing that macOS lacks. Python initialises each mutex and condition variable.
"""

from __future__ import annotations

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Index, Pointer, Value
from nnkiln.ir.types import i8, i32

# Room for a sigset_t, and the words of a timespec.
SIGNAL_SET_WORDS, MOMENT_WORDS = 16, 2
_SECOND, _MILLISECOND = 10**9, 10**6
_FOR_EVER = 0xFFFFFFFF


class Posix:
    def __init__(self, f: Function) -> None:
        self.f = f

    def _succeeds(self, function: str, *operands: Index | Pointer) -> Value:
        return self.f.call(function, *operands, result=i32).equals(0)

    def _must(self, function: str, *operands: Index | Pointer) -> None:
        """Only a damaged lock can fail, and going on without it would give wrong answers."""
        with self.f.when(~self._succeeds(function, *operands)):
            self.f.do("abort")

    def lock(self, mutex: Index | Pointer) -> None:
        self._must("pthread_mutex_lock", mutex)

    def try_lock(self, mutex: Pointer) -> Value:
        return self._succeeds("pthread_mutex_trylock", mutex)

    def unlock(self, mutex: Index | Pointer) -> None:
        self._must("pthread_mutex_unlock", mutex)

    def wait(self, condition: Pointer, mutex: Pointer) -> None:
        self._must("pthread_cond_wait", condition, mutex)

    def wait_at_most(self, condition: Pointer, mutex: Pointer, nanoseconds: Value) -> None:
        """macOS waits only by the time of day. If that is set back, a wake-up still ends it."""
        end, moment = self._clock(time.CLOCK_REALTIME) + nanoseconds, self.f.local(MOMENT_WORDS)
        moment[0], moment[1] = end // _SECOND, end % _SECOND
        self.f.do("pthread_cond_timedwait", condition, mutex, moment)

    def wake_one(self, condition: Pointer) -> None:
        self._must("pthread_cond_signal", condition)

    def wake_all(self, condition: Pointer) -> None:
        self._must("pthread_cond_broadcast", condition)

    @contextmanager
    def starting_threads(self) -> Iterator[None]:
        """They inherit a full mask, so that Python's signal handlers run on Python's threads."""
        signals, previous = (self.f.local(SIGNAL_SET_WORDS) for _ in range(2))
        self.f.do("sigfillset", signals)
        self.f.do("pthread_sigmask", signal.SIG_SETMASK, signals, previous)
        yield
        self.f.do("pthread_sigmask", signal.SIG_SETMASK, previous, 0)

    def start_thread(self, thread: Pointer, function: str, argument: Value) -> Value:
        return self._succeeds("pthread_create", thread, 0, self.f.address_of(function), argument)

    def join(self, thread: Value) -> None:
        self._must("pthread_join", thread, 0)

    def thread_number(self) -> Value:
        return self.f.call("pthread_self")

    def give_way(self) -> None:
        self.f.do("sched_yield")

    def _clock(self, clock: int) -> Value:
        moment = self.f.local(MOMENT_WORDS)
        self.f.do("clock_gettime", clock, moment)
        return moment[0] * _SECOND + moment[1]

    def nanoseconds(self) -> Value:
        """The monotonic clock."""
        return self._clock(time.CLOCK_MONOTONIC)

    def ring(self, descriptor: Value) -> None:
        self.f.do("write", descriptor, self._byte(), 1)

    def silence(self, descriptor: Value) -> None:
        """Only once after each `ring`, or it would wait."""
        self.f.do("read", descriptor, self._byte(), 1)

    def _byte(self) -> Pointer:
        cell = self.f.local(1)
        cell[0] = 0
        return cell


class Windows(Posix):
    """Its locks cannot fail."""

    def lock(self, mutex: Index | Pointer) -> None:
        self.f.do("AcquireSRWLockExclusive", mutex)

    def try_lock(self, mutex: Pointer) -> Value:
        return self.f.call("TryAcquireSRWLockExclusive", mutex, result=i8).differs(0)

    def unlock(self, mutex: Index | Pointer) -> None:
        self.f.do("ReleaseSRWLockExclusive", mutex)

    def wait(self, condition: Pointer, mutex: Pointer) -> None:
        self.f.do("SleepConditionVariableSRW", condition, mutex, _FOR_EVER, 0)

    def wait_at_most(self, condition: Pointer, mutex: Pointer, nanoseconds: Value) -> None:
        milliseconds = (nanoseconds + (_MILLISECOND - 1)) // _MILLISECOND
        self.f.do("SleepConditionVariableSRW", condition, mutex, milliseconds, 0)

    def wake_one(self, condition: Pointer) -> None:
        self.f.do("WakeConditionVariable", condition)

    def wake_all(self, condition: Pointer) -> None:
        self.f.do("WakeAllConditionVariable", condition)

    @contextmanager
    def starting_threads(self) -> Iterator[None]:
        yield

    def start_thread(self, thread: Pointer, function: str, argument: Value) -> Value:
        thread[0] = self.f.call("CreateThread", 0, 0, self.f.address_of(function), argument, 0, 0)
        return thread[0].differs(0)

    def join(self, thread: Value) -> None:
        self.f.do("WaitForSingleObject", thread, _FOR_EVER)
        self.f.do("CloseHandle", thread)

    def thread_number(self) -> Value:
        return self.f.call("GetCurrentThreadId") & 0xFFFFFFFF

    def give_way(self) -> None:
        self.f.do("SwitchToThread")

    def nanoseconds(self) -> Value:
        cells = self.f.local(2)
        self.f.do("QueryPerformanceCounter", cells)
        self.f.do("QueryPerformanceFrequency", cells + 1)
        ticks, rate = cells[0], cells[1]
        return ticks // rate * _SECOND + ticks % rate * _SECOND // rate

    def ring(self, descriptor: Value) -> None:
        self.f.do("send", descriptor, self._byte(), 1, 0)

    def silence(self, descriptor: Value) -> None:
        self.f.do("recv", descriptor, self._byte(), 1, 0)


def system(f: Function) -> Posix:
    return Windows(f) if f.isa.system == "windows" else Posix(f)


def nanoseconds(f: Function) -> Value:
    return system(f).nanoseconds()
