"""The threads that run jobs. They never take Python's lock, and sleep when there is no work."""

from __future__ import annotations

from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Value
from nnkiln.native.library import Library
from nnkiln.native.system import system
from nnkiln.native.waiting import locked, spin
from nnkiln.program.abi import Crew, Hub

library = Library()


@library.function
def crew_next(f: Function, address: Value) -> None:
    """Waits for a task; 0 means stop. The mutex is held on entry and on return."""
    crew = f.record(address, Crew)
    mutex = f.record(crew["hub"], Hub).at("mutex")
    # One spinner catches a caller's next job without a system call; more would only burn CPUs.
    with f.when(crew["tasks"].equals(0) & crew["spinners"].equals(0)):
        crew["spinners"] = 1
        system(f).unlock(mutex)
        spin(f, crew["hub"], lambda: crew.at("queued").atomic_load() > 0, is_worker=True)
        f.call("hub_lock", crew["hub"])
        crew["spinners"] = 0
    with f.forever() as leave_if:
        leave_if(crew["tasks"].differs(0) | crew["stopping"].differs(0))
        crew["sleepers"] += 1
        system(f).wait(crew.at("wake"), mutex)
        crew["sleepers"] -= 1
    task = crew["tasks"]
    with f.when(task.differs(0)):
        f.call("chain_remove", task)
        crew.at("queued").atomic_add(-1)
    f.give(task)


@library.function
def crew_worker(f: Function, address: Value) -> None:
    hub = f.record(address, Crew)["hub"]
    with locked(f, hub), f.forever() as leave_if:
        task = f.call("crew_next", address)
        leave_if(task.equals(0))
        system(f).unlock(f.record(hub, Hub).at("mutex"))
        status = f.call("serve_task", task)
        f.call("hub_lock", hub)
        f.call("conclude", hub, task, status)


@library.function
def crew_start(f: Function, address: Value) -> None:
    """Gives the number of workers, after making them if there are none. The mutex is held."""
    crew = f.record(address, Crew)
    with f.when(crew["started"].equals(0)), system(f).starting_threads(), f.loop(crew["size"]):
        thread = crew.at("threads") + crew["started"]
        made = system(f).start_thread(thread, "crew_worker", address)
        crew["started"] += made.select(1, 0)
    f.give(crew["started"])


@library.function
def crew_stop(f: Function, address: Value) -> None:
    crew = f.record(address, Crew)
    with locked(f, crew["hub"]):
        crew["stopping"] = 1
        system(f).wake_all(crew.at("wake"))
    with f.loop(crew["started"]) as number:
        system(f).join(crew.at("threads")[number])
