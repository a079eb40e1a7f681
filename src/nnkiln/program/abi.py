"""How a compiled model, the native runtime and Python agree to meet.

A model exports three functions. Every argument is a 64-bit word.

`measure(tensors, input_shapes, frame)` checks the inputs' shapes and guarded values, binds the
dimensions in `frame`, and returns the workspace's bytes, or a failure code negated.

`run(tensors, weights, state, workspace, frame, host)` returns 0 or a failure code. `tensors` holds
the inputs' addresses and then the outputs'. An output whose size is decided in mid-run is *late*:
`run` stores its address instead of reading it.

`shapes(frame, output_shapes)` writes every output's shape; a late one's is right after `run`.

A kernel is `kernel(arguments, begin, end)`: it does that range of its independent tasks. Its first
argument is the frame.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import Any

ALIGNMENT = 64
MAX_THREADS = 64
IDLE_WORKSPACES = 16
LINE_WORDS = 8  # one cache line; also room for a pthread mutex or condition variable

# The frame starts with these words. The dimensions follow.
FRAME_STATUS = 0
FRAME_WORK = 1  # an estimate of the run's cycles
FRAME_DIMS = 2


class Status(IntEnum):
    """Failure codes. From FIRST_CHECK on, they index the program's own messages."""

    MISMATCH = 1
    NO_MEMORY = 2
    TIMEOUT = 3
    FIRST_CHECK = 16


def words(*names: str, **arrays: int) -> list[tuple[str, Any]]:
    """The fields of a structure of 64-bit words, followed by arrays of them."""
    scalars: list[tuple[str, Any]] = [(name, ctypes.c_int64) for name in names]
    return scalars + [(name, ctypes.c_int64 * count) for name, count in arrays.items()]


class Host(ctypes.Structure):
    """The services that `run` calls, each with the host as its first argument.

    `launch(host, kernel, arguments, tasks, work, step)` runs all of a kernel's tasks.
    `reserve(host, block, bytes)` grows a block, keeping its content; it returns the address, or 0.
    `expired(host, iteration)` tells a loop that its time is up.
    """

    _fields_ = words("launch", "reserve", "expired")


class Workspace(ctypes.Structure):
    """All that one run at a time needs of its own. It starts as a Host does."""

    _fields_ = words(
        "launch", "reserve", "expired", "instance", "pool", "deadline", "memory", "capacity",
        "reserved", "frame", "tensors", "input_shapes", "output_shapes", "blocks", "objects",
    )  # fmt: skip


class PortRecord(ctypes.Structure):
    """`dtype` is the address of NumPy's descriptor."""

    _fields_ = words("dtype", "itemsize", "rank", "late")


class Instance(ctypes.Structure):
    """A loaded program. `ports` points at one PortRecord for each input, then each output.

    `timings`, if set, points at one word for each step, to which its nanoseconds are added.
    """

    _fields_ = words(
        "run", "measure", "shapes", "weights", "state", "ports", "inputs", "outputs",
        "has_late_outputs", "frame_words", "input_shape_words", "output_shape_words", "blocks",
        "pool", "flush_denormals", "memory_limit", "loop_nanoseconds", "timings", "state_mutex",
        idle=IDLE_WORKSPACES,
    )  # fmt: skip


class Pool(ctypes.Structure):
    """Worker threads. Words that different threads write lie on different cache lines.

    `ranges` holds a line for each thread: the next task of its share, and the share's end.
    """

    _fields_ = words(
        "threads", "started", "busy", "joined", "sleepers", "unused0", "unused1", "unused2",
        "ticket", "kernel", "arguments", "grain", "float_mode", "unused3", "unused4", "unused5",
        helping=LINE_WORDS, mutex=LINE_WORDS, wake=LINE_WORDS, ranges=LINE_WORDS * MAX_THREADS,
    )  # fmt: skip


class Binding(ctypes.Structure):
    """What the Python entry needs. `new_array` is NumPy's PyArray_NewFromDescr."""

    _fields_ = words("instance", "array_type", "tuple_type", "new_array", "out_keyword", "none")
