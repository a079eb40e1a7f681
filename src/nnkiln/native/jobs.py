"""A job's life: it is accepted or refused, may wait in a chain, and ends exactly once.

A task with no crew is one that Python does; it only ends here.
"""

from __future__ import annotations

from nnkiln.codegen.function import Function, Record
from nnkiln.codegen.values import Value
from nnkiln.native.library import Library
from nnkiln.native.system import nanoseconds, system
from nnkiln.native.waiting import locked
from nnkiln.program.abi import Crew, Instance, Mailbox, Notice, Order, Status, Task, Usage

library = Library()


def _usage(f: Function, task: Record) -> Record:
    return f.record(f.record(task["instance"], Instance)["usage"], Usage)


# These four are called with the mutex held.


@library.function
def hand_to_crew(f: Function, address: Value) -> None:
    crew = f.record(f.record(address, Task)["crew"], Crew)
    f.call("chain_append", crew.at("tasks"), address)
    queued = crew.at("queued").atomic_add(1) + 1
    with f.when((queued > crew["spinners"]) & (crew["sleepers"] > 0)):
        system(f).wake_one(crew.at("wake"))


@library.function
def refusal(f: Function, address: Value) -> None:
    """Why the task cannot be accepted now, or 0."""
    task = f.record(address, Task)
    with f.when(task["crew"].differs(0)):
        with f.when(f.record(task["instance"], Instance)["closed"].differs(0)):
            f.give(Status.CLOSED)
        with f.when(f.call("crew_start", task["crew"]).equals(0)):
            f.give(Status.NO_MEMORY)
    with f.when(task["vacancies"].differs(0)), f.when(f.pointer(task["vacancies"])[0] <= 0):
        f.give(Status.POOL_EMPTY)
    with f.when(task["notices"].differs(0)):
        mailbox = f.record(f.record(task["notices"], Notice)["mailbox"], Mailbox)
        f.give((mailbox["room"] <= 0).select(Status.QUEUE_FULL, 0))


@library.function
def accept(f: Function, address: Value) -> None:
    task = f.record(address, Task)
    task["accepted"] = 1
    with f.when(task["timed"].differs(0)):
        task["accepted_at"] = nanoseconds(f)
    with f.when(task["vacancies"].differs(0)):
        f.pointer(task["vacancies"])[0] -= 1
    with f.when(task["notices"].differs(0)):
        notice = f.record(task["notices"], Notice)
        mailbox = f.record(notice["mailbox"], Mailbox)
        mailbox["room"] -= 1
        with f.when(notice["order"].equals(Order.AT_START)):
            f.call("chain_append", mailbox.at("placed"), notice.start)
    with f.when(task["crew"].differs(0)):
        usage = _usage(f, task)
        usage["jobs"] += 1
        with f.when(f.record(task["instance"], Instance)["state"].differs(0)):
            with f.when(usage["claimed"].differs(0)):
                f.give(f.call("chain_append", usage.at("backlog"), address))
            usage["claimed"] = task["has_state"] = 1
        f.call("hand_to_crew", address)


@library.function
def conclude(f: Function, hub: Value, address: Value, status: Value) -> None:
    """`ended` is written last: from then on, Python may free all that the task points at."""
    task = f.record(address, Task)
    task["status"] = status
    with f.when(task["timed"].differs(0)):
        task["ended_at"] = nanoseconds(f)
    with f.when(task["crew"].differs(0)):
        usage = _usage(f, task)
        cancelled = status.equals(Status.CANCELLED)
        usage["cancelled"] += cancelled.select(1, 0)
        usage["job_runs"] += cancelled.select(0, 1)
        usage["job_failures"] += (cancelled | status.equals(0)).select(0, 1)
        with f.when(task["has_state"].differs(0)):
            heir = usage["claimed"] = usage["backlog"]
            with f.when(heir.differs(0)):
                f.call("chain_remove", heir)
                f.record(heir, Task)["has_state"] = 1
                f.call("hand_to_crew", heir)
    with f.when(task["vacancies"].differs(0)):
        f.pointer(task["vacancies"])[0] += 1
    with f.forever() as leave_if:
        notice = task["notices"]
        leave_if(notice.equals(0))
        task["notices"] = f.record(notice, Notice)["sibling"]
        f.call("post", hub, notice)
    f.call("advance_word", hub, task.at("ended"))


@library.function
def start_task(f: Function, hub: Value, address: Value) -> None:
    """Gives 0, or the reason for refusing. The caller holds Python's lock."""
    with locked(f, hub):
        reason = f.call("refusal", address)
        with f.when(reason.equals(0)):
            f.call("accept", address)
    f.give(reason)


@library.function
def start_tasks(f: Function, hub: Value, addresses: Value, count: Value) -> None:
    """Gives the number accepted before the first refusal, whose reason is that task's status."""
    with f.loop(count) as index:
        address = f.pointer(addresses)[index]
        reason = f.call("start_task", hub, address)
        with f.when(reason.differs(0)):
            f.record(address, Task)["status"] = reason
            f.give(index)
    f.give(count)


@library.function
def cancel_task(f: Function, hub: Value, address: Value) -> None:
    """Ends a task that no worker has taken. Gives whether it has been cancelled, now or before."""
    task = f.record(address, Task)
    with locked(f, hub):
        with f.when(task["chain"].differs(0)):
            crew = f.record(task["crew"], Crew)
            with f.when(task["chain"].equals(crew.at("tasks").address)):
                crew.at("queued").atomic_add(-1)
            f.call("chain_remove", address)
            f.call("conclude", hub, address, Status.CANCELLED)
        cancelled = task["status"].equals(Status.CANCELLED)
    f.give(cancelled.select(1, 0))


@library.function
def end_task(f: Function, hub: Value, address: Value) -> None:
    with locked(f, hub):
        f.call("conclude", hub, address, 0)
