"""A run whose buffers are bound: the Python side of a native Task."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nnkiln.program.abi import Status, Task
from nnkiln.runtime.core import buffers, memory
from nnkiln.runtime.core.arguments import GivenInput
from nnkiln.runtime.core.buffers import Array, Move, Segments
from nnkiln.runtime.core.executable import Executable
from nnkiln.runtime.core.results import Destination, is_plain, room_in
from nnkiln.runtime.core.texts import spelled


@functools.cache
def _task_type(words: int) -> Any:
    return type("Task", (Task,), {"_fields_": [("tail", ctypes.c_int64 * words)]})


class Run:
    """Keeps alive all that its task points at.

    Native code does the whole of most runs. One that `has_epilogue` has results that Python must
    place in `finish`: late ones, and those for strided or byte-swapped arrays.
    """

    __slots__ = (
        "__weakref__",
        "_destinations",
        "_kept",
        "_scatters",
        "_staged",
        "address",
        "executable",
        "has_epilogue",
        "results",
        "task",
    )

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self.task = _task_type(executable.task_words)()
        self.address = ctypes.addressof(self.task)
        self.has_epilogue = executable.has_late_outputs
        self._destinations: Sequence[Destination] = ()

    def bind(self, inputs: tuple[object, ...], out: object) -> bool:
        """Takes what the builtin would, one array for each input; False for anything else."""
        executable = self.executable
        made = executable.native.bind_task(executable.binding, self.address, inputs, out)
        if status := self.task.status:
            if status == Status.MISMATCH:
                return False
            executable.fail(status)
        self._kept: list[object] = [inputs]
        results: Any = made if type(made) is tuple else (made,)
        self.results: Sequence[Any] = results
        if executable.has_late_outputs:
            self._staged: Sequence[Any] = self.results
            first = len(inputs)
            late = [first + i for i, result in enumerate(self.results) if result is None]
            weakref.finalize(self, _free_late_results, self.task, late).atexit = False
        return True

    def bind_anything(
        self, sources: Sequence[GivenInput], destinations: Sequence[Destination], owners: object
    ) -> None:
        """`owners` are the objects whose memory the arguments are views of."""
        if not self.bind(tuple(source.array for source in sources), None):
            self.executable.fail(Status.MISMATCH)
        self._kept += (sources, destinations, owners)
        self.task.gathers = self._table(
            move
            for array, segments in sources
            if segments is not None
            for move in buffers.gathering(segments, array)
        )
        self._scatters: list[Move] = []
        self._staged = self.results
        if self.executable.has_late_outputs:
            self._destinations = destinations
        else:
            self._aim_at(self._rooms(self.results, destinations), sources)

    def _rooms(self, results: Sequence[Array], given: Sequence[Destination]) -> list[Destination]:
        ports = self.executable.program.outputs
        shapes = {port.name: result.shape for port, result in zip(ports, results, strict=True)}
        pairs = zip(given, ports, strict=True)
        return [None if place is None else room_in(place, port, shapes) for place, port in pairs]

    def _aim_at(self, rooms: Sequence[Destination], sources: Sequence[GivenInput]) -> None:
        """A result goes straight to its room if it can, and otherwise by way of its own array."""
        results = list(self.results)
        for_python: list[Destination] = [None] * len(rooms)
        for index, room in enumerate(rooms):
            if isinstance(room, Segments):
                self.copy_afterwards(buffers.scattering(results[index], room))
            elif room is not None and is_plain(room):
                address, own = buffers.address_of(room), results[index]
                if any(np.may_share_memory(room, source.array) for source in sources):
                    self.copy_afterwards([(address, buffers.address_of(own), own.nbytes)])
                    self._kept.append(own)
                else:
                    self.task.tail[len(sources) + index] = address
                results[index] = room
            elif room is not None:
                for_python[index] = room
                self.has_epilogue = True
        self._staged = results
        self._destinations = for_python
        self.results = [a if b is None else b for a, b in zip(results, for_python, strict=True)]

    def copy_afterwards(self, moves: Iterable[Move]) -> None:
        """Adds to the copies that follow each successful run."""
        self._scatters += moves
        self.task.scatters = self._table(self._scatters)

    def keep(self, *owners: object) -> None:
        self._kept += owners

    def _table(self, moves: Iterable[Move]) -> int:
        words = [word for move in moves for word in move]
        if not words:
            return 0
        table = np.array([len(words) // 3, *words], np.int64)
        self._kept.append(table)
        return buffers.address_of(table)

    def finish(self) -> dict[str, Array]:
        """The results of a task that has succeeded. If one does not fit, no buffer is changed."""
        if self.has_epilogue:
            late = self.executable.has_late_outputs
            results = self._with_late_results() if late else list(self._staged)
            rooms = self._rooms(results, self._destinations or [None] * len(results))
            for index, room in enumerate(rooms):
                if isinstance(room, Segments):
                    buffers.scatter(results[index], room)
                elif room is not None:
                    np.copyto(room, results[index])
                    results[index] = room
            self.results = results
        executable, given = self.executable, self.results
        if executable.gives_text:
            given = list(map(spelled, given, executable.program.outputs))
        return dict(zip(executable.output_names, given, strict=True))

    def _with_late_results(self) -> list[Array]:
        program, tail = self.executable.program, self.task.tail
        position = len(tail) - self.executable.instance.output_shape_words
        results = []
        for index, port in enumerate(program.outputs):
            shape = tail[position : position + len(port.shape or ())]
            position += len(shape)
            result = self._staged[index]
            if result is None:
                result = np.empty([size for size in shape if size >= 0], port.dtype.name)
                source = tail[len(program.inputs) + index]
                ctypes.memmove(buffers.address_of(result), source, result.nbytes)
            results.append(result)
        return results


def _free_late_results(task: Any, places: Sequence[int]) -> None:
    for place in places:
        memory.free(task.tail[place])


def run_all(runs: Sequence[Run]) -> int:
    """Runs them on this thread, in one native call, until one fails. Gives the number done."""
    addresses = (ctypes.c_int64 * len(runs))(*[run.address for run in runs])
    return runs[0].executable.native.run_tasks(addresses, len(runs)) if runs else 0
