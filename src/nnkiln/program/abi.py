"""How a compiled model, the native runtime and Python agree to meet.

A model exports three functions. Every argument is a 64-bit word.

`measure(tensors, input_shapes, frame)` checks the inputs' shapes and guarded values, binds the
dimensions in `frame`, and returns the workspace's bytes, or a failure code negated.

`run(tensors, weights, state, workspace, frame, host)` returns 0 or a failure code. `tensors` holds
the inputs' addresses and then the outputs'. An output whose size is decided in mid-run is *late*:
`run` stores its address instead of reading it.

`shapes(frame, output_shapes)` writes every output's shape; a late one's is right after `run`. It
has -1 for a leading axis that an output of open rank lacks.

A kernel is `kernel(arguments, begin, end)`: it does that range of its independent tasks. Its first
argument is the frame. A region is a kernel whose tasks are tiles. It also takes the number of the
thread that calls it, and launches the kernels of its body.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import Any

ALIGNMENT = 64
MAX_THREADS = 64
IDLE_WORKSPACES = 16
SPARE_BLOCKS = 2  # one holds the past while the other takes the present
WAIT_BUCKETS = 64
BLOCK_WORDS = 2  # a growable block's address, and its capacity
LINE_WORDS = 8  # one cache line; also room for any system's mutex or condition variable

# The frame starts with these words. The dimensions follow.
FRAME_STATUS = 0
FRAME_WORK = 1  # an estimate of the run's cycles
FRAME_DIMS = 2
# The first dimension is the number of threads: the most before `measure`, and then the run's own.
FRAME_THREADS = FRAME_DIMS
THREADS = "?threads"
# The second is the positions that each of a program's extensions has room for; 0 if they are dense.
FRAME_CAPACITY = FRAME_DIMS + 1
CAPACITY = "?capacity"

FAILED_FRAMES = 16
TICKET_SHIFT = 24
TICKETS = 1 << 36


class Status(IntEnum):
    """Failure codes. From FIRST_CHECK on, they index the program's own messages.

    A check's code has a ticket above TICKET_SHIFT, which finds the run's frame: see Instance.
    A run that lacks a known amount of memory gives SHORTAGE plus the bytes that it needs in all.
    """

    MISMATCH = 1
    NO_MEMORY = 2
    TIMEOUT = 3
    CLOSED = 4
    CANCELLED = 5
    FORKED = 6
    POOL_EMPTY = 7
    QUEUE_FULL = 8
    IN_USE = 9
    DEVICE = 10
    FIRST_CHECK = 16
    SHORTAGE = 1 << 62


def words(*names: str, **arrays: int) -> list[tuple[str, Any]]:
    """The fields of a structure of 64-bit words, followed by arrays of them."""
    scalars: list[tuple[str, Any]] = [(name, ctypes.c_int64) for name in names]
    return scalars + [(name, ctypes.c_int64 * count) for name, count in arrays.items()]


class Host(ctypes.Structure):
    """The services that `run` calls, each with the host as its first argument.

    `launch(host, kernel, arguments, tasks, work, step)` runs all of a kernel's tasks. A region's
    `step` is negative.
    `reserve(host, block, bytes)` grows a block, keeping its content; it returns the address, or 0.
    `expired(host, iteration)` tells a loop that its time is up.
    """

    _fields_ = words("launch", "reserve", "expired")


class Workspace(ctypes.Structure):
    """All that one run at a time needs of its own. It starts as a Host does.

    While `timed` is set, a run on a device leaves its kernels' time in `device_nanoseconds`.
    `needed` is the memory that the run would have held after a `reserve` that failed.
    `memory` is the aligned part of `allocation`.
    """

    _fields_ = words(
        "launch", "reserve", "expired", "instance", "pool", "deadline", "allocation", "memory",
        "capacity", "reserved", "frame", "tensors", "input_shapes", "output_shapes", "blocks",
        "objects", "timed", "device_nanoseconds", "needed", "extension_capacity",
        "largest_block", "peak", "small_runs", "patience",
    )  # fmt: skip


class PortRecord(ctypes.Structure):
    """`dtype` is the address of NumPy's descriptor."""

    _fields_ = words("dtype", "itemsize", "rank", "late", "extends")


class Instance(ctypes.Structure):
    """A loaded program. `ports` points at one PortRecord for each input, then each output.

    `timings`, if set, points at one word for each step, to which its nanoseconds are added.
    While `closed` is set, no run may start; it is read and written under Python's lock.
    `failed_frames` is a ring of FAILED_FRAMES copies of the frames of runs that failed a check, so
    that their messages can give sizes. `tickets` counts them.
    """

    _fields_ = words(
        "run", "measure", "shapes", "weights", "state", "ports", "inputs", "outputs",
        "has_late_outputs", "frame_words", "input_shape_words", "output_shape_words", "blocks",
        "pool", "flush_denormals", "memory_limit", "loop_nanoseconds", "timings", "state_mutex",
        "usage", "closed", "failed_frames", "tickets", idle=IDLE_WORKSPACES,
    )  # fmt: skip


class Usage(ctypes.Structure):
    """One model's counters. Python's lock guards the first three, and the Hub's mutex the rest.

    `calls` are the runs now in flight on Python's threads. Jobs on a model with state run one at
    a time, in order: while one has `claimed` the state, the others stand in the Chain `backlog`.
    """

    _fields_ = words(
        "calls", "runs", "failures", "jobs", "job_runs", "job_failures", "cancelled", "claimed",
        backlog=2,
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


class ArrayObject(ctypes.Structure):
    """NumPy's PyArrayObject. `rank` and `flags` are 32-bit integers."""

    _fields_ = words(
        "references", "type", "data", "rank", "shape", "strides", "base", "dtype", "flags"
    )


class Binding(ctypes.Structure):
    """What the Python entry needs.

    `new_array` and `set_base` are NumPy's PyArray_NewFromDescr and PyArray_SetBaseObject. `spares`
    is a list of SPARE_BLOCKS arrays of bytes or Nones, which are all None unless it `has_spares`.
    `allocation` makes of an address from `malloc` the object that will free it.
    """

    _fields_ = words(
        "instance", "array_type", "tuple_type", "new_array", "out_keyword", "none", "set_base",
        "byte_type", "spares", "has_spares", "allocation",
    )  # fmt: skip


class Chain(ctypes.Structure):
    """A doubly linked list of Links. Zeros are an empty one."""

    _fields_ = words("first", "last")


class Link(ctypes.Structure):
    """`chain` is the Chain that the link is in, or 0."""

    _fields_ = words("next", "previous", "chain")


class Task(ctypes.Structure):
    """A run whose buffers are bound, or a job that Python does. It starts as a Link does.

    The tensors' addresses follow it, then the inputs' shapes, then the outputs'. A late output's
    address is of heap memory that the task owns. `state` replaces the model's own. `gathers` and
    `scatters` are copies to make before the run and after its success: each is 0, or points at
    a count followed by that many triples of destination, source and bytes.

    With a `capacity`, the program's extensions grow in place. `growth` then points at a word for
    each of the outputs' sizes: the size that it must be, or -1 less the number of the word after
    the Task that it replaces once the run has succeeded.

    The rest serves jobs. `vacancies` points at a completion pool's count, and `notices` at the
    first Notice. The clock is read only if `timed` is set.
    """

    _fields_ = words(
        "next", "previous", "chain", "instance", "state", "gathers", "scatters", "work", "status",
        "crew", "vacancies", "notices", "accepted", "ended", "has_state", "timed",
        "accepted_at", "ended_at", "run_nanoseconds", "capacity", "growth",
    )  # fmt: skip


class Order(IntEnum):
    """When a Notice takes its place among those that a Mailbox delivers."""

    AT_END = 0
    AT_START = 1
    LATER = 2


class Notice(ctypes.Structure):
    """Goes to `mailbox` once its task has ended. It starts as a Link does."""

    _fields_ = words("next", "previous", "chain", "sibling", "mailbox", "order", "ended")


class Mailbox(ctypes.Structure):
    """Two Chains of notices: those that may be taken, and those with a place in the order.

    `room` is how many more it may be promised. Each delivery adds one to the word at `signal`.
    `ringing` is -1, or one end of a Bell. That `is_rung`, and so `listening` is readable, exactly
    while `ready` is not empty.
    """

    _fields_ = words("room", "signal", "ringing", "listening", "is_rung", ready=2, placed=2)


class Crew(ctypes.Structure):
    """Job workers, and the Chain of `tasks` that they take from."""

    _fields_ = words(
        "hub", "process", "size", "started", "stopping", "queued", "spinners", "sleepers",
        tasks=2, wake=LINE_WORDS, threads=MAX_THREADS,
    )  # fmt: skip


class Hub(ctypes.Structure):
    """One for the process. Its mutex guards every job, notice, mailbox and crew.

    A thread that waits for a word to change sleeps on the condition in `wake` that the word's
    address picks, and counts itself in `sleepers`. `may_spin` is 0 where there is only one CPU.
    `caller_cpu` and `worker_cpu` are where a thread of each kind last began to wait, if there is
    a function at `cpu_number` to tell.
    """

    _fields_ = words(
        "may_spin", "cpu_number", "caller_cpu", "worker_cpu",
        mutex=LINE_WORDS, sleepers=WAIT_BUCKETS, wake=LINE_WORDS * WAIT_BUCKETS,
    )  # fmt: skip


class BurstRecord(ctypes.Structure):
    """`task` is 0 until buffers are bound. Python's lock guards `in_use`.

    With `has_epilogue`, Python has work to do after each run.
    """

    _fields_ = words("task", "in_use", "has_epilogue")
