"""A model of a run on more threads than this machine has.

The run is planned for that many threads, and its tasks are then timed one claim after the other.
Each launch lasts until the last thread is done, plus a barrier. The memory's bandwidth and the
data that moves between cores are left out, so a real machine will gain less.
"""

import ctypes
import heapq
import time
from dataclasses import dataclass, field

import numpy as np

from nnkiln import targets
from nnkiln.codegen.module import Module
from nnkiln.native.execution import PARALLEL_WORK
from nnkiln.native.library import Library, nanoseconds
from nnkiln.native.pool import CLAIMS_PER_SHARE
from nnkiln.program.abi import FRAME_THREADS, Workspace
from nnkiln.program.image import link
from nnkiln.runtime.core.memory import Code

TASK_NANOSECONDS = 20_000
LAUNCHES = 500
library = Library()


@library.function
def steady_tasks(f, arguments, begin, end, thread):
    done = nanoseconds(f) + (end - begin) * TASK_NANOSECONDS
    with f.forever() as leave_if:
        leave_if(nanoseconds(f) >= done)


@library.function
def launch_steadily(f, pool, tasks):
    with f.loop(LAUNCHES):
        f.call("pool_run", pool, f.address_of("steady_tasks"), 0, tasks)


def measure_barrier(executable, threads):
    """The seconds that a launch on the model's own pool takes beyond its tasks."""
    module = Module(targets.find_runnable("host").isa)
    library.add_to(module)
    code = Code(link(module.objects()), executable.native.code)
    pool = executable.instance.pool
    times = [_timed(code.call, "launch_steadily", pool, threads) for _ in range(21)]
    return float(np.median(times)) / LAUNCHES - TASK_NANOSECONDS * 1e-9


def _function(words):
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * words)


Kernel, Hook = _function(4), _function(6)


@dataclass
class Launches:
    """Seconds: of the launches that stay on one thread, and of each claim of the others."""

    threads: int
    alone: float = 0.0
    shared: list = field(default_factory=list)

    @property
    def work(self):
        return self.alone + sum(map(sum, self.shared))

    def seconds(self, barrier):
        return self.alone + sum(self._longest(claims) + barrier for claims in self.shared)

    def _longest(self, claims):
        busy = [0.0] * self.threads
        for claim in claims:
            heapq.heapreplace(busy, busy[0] + claim)
        return max(busy)


def _timed(kernel, *arguments):
    start = time.perf_counter()
    kernel(*arguments)
    return time.perf_counter() - start


def _record(executable, call, threads):
    instance, launches = executable.instance, Launches(threads)
    real_run, alone = instance.run, executable.native.code.address("launch_alone")

    @Hook
    def launch(host, address, arguments, tasks, work, _):
        kernel, workspace = Kernel(address), Workspace.from_address(host)
        hook, workspace.launch = workspace.launch, alone  # for the kernels of a region's tiles
        overhead = min(_timed(kernel, arguments, 0, 0, 0) for _ in range(3))

        def claim(begin, end):
            return max(_timed(kernel, arguments, begin, end, 0) - overhead, 0)

        if tasks >= 2 and work >= PARALLEL_WORK:
            grain = max(tasks // (threads * CLAIMS_PER_SHARE), 1)
            firsts = range(0, tasks, grain)
            launches.shared.append([claim(first, min(first + grain, tasks)) for first in firsts])
        else:
            launches.alone += claim(0, tasks)
        workspace.launch = hook
        return 0

    @Hook
    def run(tensors, weights, state, memory, frame, host):
        (ctypes.c_int64 * (FRAME_THREADS + 1)).from_address(frame)[FRAME_THREADS] = threads
        Workspace.from_address(host).launch = ctypes.cast(launch, ctypes.c_void_p).value
        return Hook(real_run)(tensors, weights, state, memory, frame, host)

    instance.run = ctypes.cast(run, ctypes.c_void_p).value
    try:
        call()
    finally:
        instance.run = real_run
    return launches


def time_launches(executable, call, threads, runs=7):
    """Each claim's median. The model must have been loaded with at least that many threads."""
    records = [_record(executable, call, threads) for _ in range(runs)]
    same_launch = zip(*(record.shared for record in records), strict=True)
    shared = [np.median(claims, axis=0).tolist() for claims in same_launch]
    return Launches(threads, float(np.median([record.alone for record in records])), shared)
