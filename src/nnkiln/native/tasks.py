"""Runs whose buffers are bound ahead of time: what jobs, batches of requests and bursts share.

A task holds no workspace. It takes one only while it runs, so that a thousand waiting jobs or
open bursts need no more of them than there are threads at work.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from nnkiln.codegen.function import Function, Record
from nnkiln.codegen.values import Pointer, Value
from nnkiln.native.entry import LOCKED_WORK, count_run, port_record, require_room, tensor_bytes
from nnkiln.native.library import (
    Library,
    attempt,
    call_with_status,
    items,
    shortage_of,
    without_python_lock,
)
from nnkiln.native.system import nanoseconds
from nnkiln.program.abi import (
    FRAME_WORK,
    Binding,
    BurstRecord,
    Instance,
    Status,
    Task,
    Usage,
    Workspace,
)

library = Library()


def _tail(task: Record) -> Pointer:
    """Tensors, input shapes and output shapes: in the order that a workspace has them too."""
    return task.start + ctypes.sizeof(Task) // 8


def _bound_words(instance: Record) -> Value:
    return instance["inputs"] + instance["outputs"] + instance["input_shape_words"]


@library.function
def bind_task(f: Function, bound: Value, address: Value, inputs: Value, out: Value) -> None:
    """Binds a tuple of arrays as `model(*inputs, out=out)` would, and gives what that would.

    Late outputs are None. After a failure the result is None, and the task has the status.
    """
    binding, task = f.record(bound, Binding), f.record(address, Task)
    instance = f.record(binding["instance"], Instance)
    none = binding["none"]
    task["instance"] = binding["instance"]
    task["status"] = Status.CLOSED
    with f.when(instance["closed"].equals(0)):
        taken = f.call("take_workspace", binding["instance"])
        with f.when(taken.equals(0)):
            f.give(f.call("PyErr_NoMemory"))
        workspace, usage = f.record(taken, Workspace), f.record(instance["usage"], Usage)
        usage["calls"] += 1
        given = out.equals(none).select(0, out)
        status = task["status"] = f.call("bind_call", bound, taken, items(f, inputs), given)
        with f.when(status.equals(0)):
            tensors = f.pointer(workspace["tensors"])
            with f.loop(instance["outputs"]) as index:
                with f.when(port_record(f, instance, instance["inputs"] + index)["late"] > 0):
                    f.do("Py_IncRef", none)
                    f.pointer(workspace["objects"])[index] = none
                    tensors[instance["inputs"] + index] = 0
            f.copy(_tail(task), tensors, _bound_words(instance))
            task["work"] = f.pointer(workspace["frame"])[FRAME_WORK]
        result = f.call("collect_results", taken, status)
        f.call("give_back_workspace", taken)
        usage["calls"] -= 1
        with f.when(status <= 0):
            f.give(result)
    f.do("Py_IncRef", none)
    f.give(none)


@library.function
def move_bytes(f: Function, table: Value) -> None:
    with f.when(table.differs(0)), f.loop(f.pointer(table)[0]) as index:
        move = f.pointer(table) + (1 + 3 * index)
        f.do("memmove", move[0], move[1], move[2])


@library.function
def keep_late_outputs(f: Function, address: Value, taken: Value) -> None:
    """Copies the late results, and all the shapes, out of a workspace that is about to go."""
    task, workspace = f.record(address, Task), f.record(taken, Workspace)
    instance = f.record(task["instance"], Instance)
    needed = require_room(f, workspace, 1)
    shapes = f.pointer(workspace["output_shapes"])
    f.copy(_tail(task) + _bound_words(instance), shapes, instance["output_shape_words"])
    position = f.variable(0)
    with f.loop(instance["inputs"] + instance["outputs"], start=instance["inputs"]) as index:
        port = port_record(f, instance, index)
        with f.when(port["late"].differs(0)):
            size = tensor_bytes(f, shapes + position.value, port)
            kept = f.call("realloc", _tail(task)[index], size.at_least(1))
            with f.when(kept.equals(0)):
                f.give(shortage_of(needed))
            _tail(task)[index] = kept
            f.do("memmove", kept, f.pointer(workspace["tensors"])[index], size)
        position.value += port["rank"]


@contextmanager
def _each_output_size(
    f: Function, task: Record, workspace: Record
) -> Iterator[tuple[Value, Value]]:
    """If the task grows: each size with its word of `growth`."""
    count = f.record(task["instance"], Instance)["output_shape_words"]
    with f.when(task["capacity"].differs(0)), f.loop(count) as index:
        yield f.pointer(workspace["output_shapes"])[index], f.pointer(task["growth"])[index]


@library.function
def prepare_task(f: Function, address: Value, taken: Value) -> None:
    """One that has outgrown its buffers does not match."""
    task, workspace = f.record(address, Task), f.record(taken, Workspace)
    instance = f.record(task["instance"], Instance)
    f.copy(f.pointer(workspace["tensors"]), _tail(task), _bound_words(instance))
    workspace["extension_capacity"] = task["capacity"]
    attempt(f, "prepare", taken)
    task["work"] = f.pointer(workspace["frame"])[FRAME_WORK]
    with _each_output_size(f, task, workspace) as (size, word):
        with f.when((word < 0).select(size > task["capacity"], size.differs(word))):
            f.give(Status.MISMATCH)


@library.function
def check_task(f: Function, address: Value) -> None:
    """The status with which a run would begin. It is called with Python's lock."""
    instance = f.record(address, Task)["instance"]
    with f.when(f.record(instance, Instance)["closed"].differs(0)):
        f.give(Status.CLOSED)
    taken = f.call("take_workspace", instance)
    with f.when(taken.equals(0)):
        f.give(Status.NO_MEMORY)
    status = f.call("prepare_task", address, taken)
    f.call("give_back_workspace", taken)
    f.give(status)


@library.function
def serve_in(f: Function, address: Value, taken: Value) -> None:
    task = f.record(address, Task)
    instance = f.record(task["instance"], Instance)
    f.call("move_bytes", task["gathers"])
    attempt(f, "prepare_task", address, taken)
    with f.when(task["state"].equals(0)):
        attempt(f, "execute_in_turn", taken)
    with f.when(task["state"].differs(0)):
        attempt(f, "execute", taken, task["state"])
    with f.when(instance["has_late_outputs"].differs(0)):
        attempt(f, "keep_late_outputs", address, taken)
    f.call("move_bytes", task["scatters"])
    with _each_output_size(f, task, f.record(taken, Workspace)) as (size, word), f.when(word < 0):
        _tail(task)[-1 - word] = size


@library.function
def serve_task(f: Function, address: Value) -> None:
    """Runs a bound task, without Python, and gives its status."""
    task = f.record(address, Task)
    taken = f.call("take_workspace", task["instance"])
    with f.when(taken.equals(0)):
        f.give(Status.NO_MEMORY)
    workspace = f.record(taken, Workspace)
    with f.when(task["timed"].differs(0)):
        task["run_nanoseconds"] = -nanoseconds(f)
        workspace["timed"], workspace["device_nanoseconds"] = 1, -1
    status = f.call("serve_in", address, taken)
    with f.when(task["timed"].differs(0)):
        on_host, on_device = (
            task["run_nanoseconds"] + nanoseconds(f),
            workspace["device_nanoseconds"],
        )
        task["run_nanoseconds"] = (on_device < 0).select(on_host, on_device)
        workspace["timed"] = 0
    f.call("give_back_workspace", taken)
    f.give(status)


@library.function
def run_tasks(f: Function, addresses: Value, count: Value) -> None:
    """Runs one model's tasks in order, until one fails. Gives the number that succeeded.

    There must be at least one. It is called with Python's lock, and releases it unless they are
    all brief.
    """
    tasks = f.pointer(addresses)
    first = f.record(tasks[0], Task)
    instance = f.record(first["instance"], Instance)
    with f.when(instance["closed"].differs(0)):
        first["status"] = Status.CLOSED
        f.give(0)
    usage = f.record(instance["usage"], Usage)
    work, done, status = f.variable(0), f.variable(0), f.variable(0)
    with f.loop(count) as index:
        work.value += f.record(tasks[index], Task)["work"].at_most(LOCKED_WORK)
    may_wait = instance["state"].differs(0) & first["state"].equals(0)
    usage["calls"] += 1
    with without_python_lock(f, (work.value >= LOCKED_WORK) | may_wait), f.forever() as leave_if:
        status.value = f.call("serve_task", tasks[done.value])
        f.record(tasks[done.value], Task)["status"] = status.value
        leave_if(status.value.differs(0))
        done.value += 1
        leave_if(done.value.equals(count))
    usage["calls"] -= 1
    usage["runs"] += done.value
    with f.when(status.value > Status.MISMATCH):
        count_run(usage, status.value)
    f.give(done.value)


@library.function
def burst_entry(f: Function, self: Value, _: Value) -> None:
    """The builtin `burst.run`.

    Its `self` is a tuple: a BurstRecord's address, None, and a function of the status, which
    is called after a failure or for an epilogue. `in_use` is cleared here and not by that
    function, which a pending Ctrl-C may keep from starting.
    """
    burst = f.record(f.call("PyLong_AsVoidPtr", items(f, self)[0]), BurstRecord)
    none, complete = items(f, self)[1], items(f, self)[2]
    with f.when(burst["in_use"].differs(0)):
        f.give(call_with_status(f, complete, f.constant(Status.IN_USE)))
    burst["in_use"] = 1
    status = f.variable(Status.MISMATCH)
    with f.when(burst["task"].differs(0)):
        f.call("run_tasks", burst.at("task"), 1)
        status.value = f.record(burst["task"], Task)["status"]
    with f.when(status.value.differs(0) | burst["has_epilogue"].differs(0)):
        result = call_with_status(f, complete, status.value)
        burst["in_use"] = 0
        f.give(result)
    burst["in_use"] = 0
    f.do("Py_IncRef", none)
    f.give(none)
