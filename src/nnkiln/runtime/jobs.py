"""Work that goes on while its caller does something else."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from nnkiln.errors import Busy, Error, InvalidInput, InvalidState, LimitExceeded
from nnkiln.program.abi import Order, Status, Task
from nnkiln.runtime.executable import unloaded
from nnkiln.runtime.forks import Lock
from nnkiln.runtime.hub import Crew, Hub, deadline_in
from nnkiln.runtime.queues import CompletionPool, Queue
from nnkiln.runtime.runs import Run
from nnkiln.runtime.scheduler import Turn, ordered_turn

_ENDED = Task.ended.offset
_settling = Lock()


@dataclass(frozen=True)
class Request:
    """One of the runs of `run_many` or `submit_many`, with the options of `run` or `submit`."""

    inputs: Mapping[str, Any]
    _: KW_ONLY
    out: Mapping[str, Any] | None = None
    dims: Mapping[str, int] | None = None
    queue: Queue | None = None
    pool: CompletionPool | None = None
    user: Any = None
    measure: bool = False


@dataclass(frozen=True)
class Timing:
    """Seconds: `running` on a worker, and in `total` from submission to the job's end.

    On an OpenCL device, `running` is the time of the kernels, by the device's own clock.
    """

    running: float
    total: float


class Job:
    """A run, load or unload in progress. `user` and `queue` are as they were given.

    A run's buffers are kept alive until it ends, and must not be changed before then.
    """

    __slots__ = (
        "__weakref__",
        "_address",
        "_error",
        "_hub",
        "_is_settled",
        "_kept",
        "_notice",
        "_queue",
        "_run",
        "_task",
        "_value",
        "user",
    )

    def __init__(self, hub: Hub, run: Run | None, queue: Queue | None, user: Any) -> None:
        if queue is not None and not isinstance(queue, Queue):
            raise InvalidInput(f"queue must be an nnkiln.Queue, not {type(queue).__name__}")
        self._queue = queue
        self.user = user
        self._hub = hub
        self._run = run
        self._task = Task() if run is None else run.task
        self._address = ctypes.addressof(self._task)
        self._kept: list[object] = []
        self._notice = 0
        self._is_settled = False
        self._value: Any = None
        self._error: BaseException | None = None

    @property
    def queue(self) -> Queue | None:
        return self._queue

    def done(self) -> bool:
        """Whether the job has ended, in any way."""
        if not self._is_settled and self._hub.read_word(self._address + _ENDED):
            self._settled()
        return self._is_settled

    def result(self, timeout: float | None = None) -> Any:
        """Waits, and gives what `Model.run` would, or raises the job's error.

        Raises TimeoutError after `timeout` seconds; the job goes on.
        """
        if not self._wait(timeout):
            raise TimeoutError(f"the job did not end within {timeout} s")
        if self._error is not None:
            raise self._error
        return self._value

    def cancel(self) -> bool:
        """Ends a run that no worker has taken yet. Tells whether the job is cancelled."""
        return bool(self._hub.cancel_task(self._address)) and self.done()

    @property
    def error(self) -> BaseException | None:
        """What `result` raises; None for a job that succeeded or has not ended."""
        return self._error if self.done() else None

    @property
    def timing(self) -> Timing | None:
        """None unless the job was submitted with `measure=True`, and has succeeded."""
        task = self._task
        if not task.timed or not self.done() or self._error is not None:
            return None
        return Timing(task.run_nanoseconds * 1e-9, (task.ended_at - task.accepted_at) * 1e-9)

    def __await__(self) -> Generator[Any, None, Any]:
        if not self.done():
            from nnkiln.runtime.awaiting import running_mailbox

            mailbox = running_mailbox()
            future = mailbox.loop.create_future()
            self._kept.append(mailbox)
            self._hub.watch_task(self._address, mailbox.expect(future))
            try:
                yield from future
            finally:
                if future.cancelled():
                    self.cancel()
        return self.result()

    def __repr__(self) -> str:
        outcome = "done" if self.error is None else f"failed with {self.error!r}"
        return f"<nnkiln.Job {outcome if self._is_settled else 'pending'}>"

    def _wait(self, timeout: float | None) -> bool:
        # Asking first spares a finished job the release of Python's lock.
        if self._is_settled or (self._task.ended and self.done()):
            return True
        ended = self._hub.await_change(self._address + _ENDED, 0, deadline_in(timeout))
        return ended and self._settled()._is_settled

    def _settled(self) -> Job:
        """Takes the outcome of a task that has ended, and lets go of its buffers and its model."""
        with _settling.held:
            if not self._is_settled:
                run, status = self._run, self._task.status
                if status:
                    self._error = _failure(run, status)
                elif run is not None:
                    try:
                        self._value = run.finish()
                    except (Error, MemoryError) as error:
                        self._error = error.with_traceback(None)
                self._is_settled = True
                self._run = None
                self._kept = []
        self._hub.pending.pop(self, None)
        return self

    def _enlist(self, turn: Turn | None) -> None:
        """Readies the task for its start. Unless that accepts it, `_withdraw` must follow."""
        self._hub.keep(self)
        if (queue := self._queue) is not None:
            order = queue._order if turn is None else Order.LATER
            self._notice = self._task.notices = queue._mailbox.expect(self, order)

    def _withdraw(self) -> None:
        self._hub.pending.pop(self, None)
        if self._queue is not None:
            self._queue._mailbox.forget(self._notice)

    def _abandon(self) -> None:
        """In a forked child, where no worker will finish it."""
        task = self._task
        if not task.accepted:
            self._withdraw()
            return
        task.chain = 0
        if not task.ended:
            task.status, task.ended = Status.FORKED, 1
        self._settled()


def _failure(run: Run | None, status: int) -> BaseException:
    if status == Status.CANCELLED:
        from concurrent.futures import CancelledError

        return CancelledError("the job was cancelled")
    if status == Status.FORKED:
        return InvalidState("the job belongs to the process that this one was forked from")
    assert run is not None
    return run.executable.failure(status)


def _refusal(status: int) -> Error:
    if status == Status.POOL_EMPTY:
        return Busy("the completion pool is exhausted")
    if status == Status.QUEUE_FULL:
        return Busy("the queue is full")
    if status == Status.NO_MEMORY:
        return LimitExceeded("the system would not start a worker thread")
    return unloaded()


def job_for(
    run: Run, crew: Crew, queue: Queue | None, pool: CompletionPool | None, user: Any, measure: bool
) -> Job:
    job, task = Job(crew.hub, run, queue, user), run.task
    job._kept += (crew, pool)
    task.crew = crew.address
    if measure:
        task.timed = 1
    if pool is not None:
        if not isinstance(pool, CompletionPool):
            raise InvalidInput(f"pool must be an nnkiln.CompletionPool, not {type(pool).__name__}")
        task.vacancies = ctypes.addressof(pool._vacancies)
    return job


def start(job: Job) -> Job:
    """Raises the reason if the job is refused."""
    turn = None if job._queue is None else ordered_turn()
    try:
        job._enlist(turn)
        if reason := job._hub.start_task(job._address):
            raise _refusal(reason)
    finally:
        if not job._task.accepted:
            job._withdraw()
        elif turn is not None:
            turn.forward(job, job._notice)
    return job


def start_all(jobs: Sequence[Job]) -> list[Job]:
    """Starts them in one native call, up to the first that finds its pool or queue full."""
    turn = ordered_turn()
    try:
        for job in jobs:
            job._enlist(turn)
        addresses = (ctypes.c_int64 * len(jobs))(*[job._address for job in jobs])
        count = jobs[0]._hub.start_tasks(addresses, len(jobs)) if jobs else 0
    finally:
        for job in jobs:
            if not job._task.accepted:
                job._withdraw()
            elif turn is not None and job._queue is not None:
                turn.forward(job, job._notice)
    if jobs and not count and not isinstance(reason := _refusal(jobs[0]._task.status), Busy):
        raise reason
    return list(jobs[:count])


def do_in_background(job: Job, work: Callable[[], None]) -> None:
    """Gives a started job that has no run a Python thread, for which the interpreter will wait."""

    def do() -> None:
        try:
            work()
        except BaseException as error:
            job._error = error
        finally:
            job._hub.end_task(job._address)
            job.done()

    thread = threading.Thread(target=do, name="nnkiln", daemon=False)
    try:
        thread.start()
    except RuntimeError:  # no more threads are allowed
        do()


def wait_for_runs(hub: Hub, usage: object) -> None:
    """Waits for the jobs of the model with these counters, which must accept no more."""
    for job in hub.pending.copy():
        run = job._run
        if run is not None and run.executable.usage is usage and job._task.accepted:
            job._wait(None)
