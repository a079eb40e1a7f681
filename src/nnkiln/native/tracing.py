"""A wrapper around a model's `run` that logs when each kernel starts and ends.

It is an image of its own, which imports from the runtime's, so that only a trace compiles it.
"""

from __future__ import annotations

import ctypes

from nnkiln.codegen.function import Function, Record
from nnkiln.codegen.values import Value
from nnkiln.native.library import Library
from nnkiln.native.system import nanoseconds, system
from nnkiln.program.abi import Instance, Workspace, words

library = Library()

SPAN_WORDS = 4  # the kernel's number, the monotonic clock before and after it, and the thread


class Log(ctypes.Structure):
    """What `Instance.timings` points at during a trace. `run` is the model's own function.

    `count` goes on past `capacity`, but nothing more is written to `spans`.
    """

    _fields_ = words("run", "spans", "count", "capacity")


def _log(f: Function, host: Value) -> Record:
    return f.record(f.record(f.record(host, Workspace)["instance"], Instance)["timings"], Log)


@library.function
def launch_traced(
    f: Function,
    host: Value,
    kernel: Value,
    arguments: Value,
    tasks: Value,
    work: Value,
    step: Value,
) -> None:
    log, start = _log(f, host), nanoseconds(f)
    f.call("launch_shared", host, kernel, arguments, tasks, work, step)
    with f.when(step >= 0):
        end, count = nanoseconds(f), log.at("count").atomic_add(1)
        with f.when(count < log["capacity"]):
            span = f.pointer(log["spans"]) + count * SPAN_WORDS
            span[0], span[1], span[2], span[3] = step, start, end, system(f).thread_number()


@library.function
def run_traced(
    f: Function,
    tensors: Value,
    weights: Value,
    state: Value,
    workspace: Value,
    frame: Value,
    host: Value,
) -> None:
    f.record(host, Workspace)["launch"] = f.address_of("launch_traced")
    f.give(f.call(_log(f, host)["run"], tensors, weights, state, workspace, frame, host))
