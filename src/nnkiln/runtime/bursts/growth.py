"""Fed-back state that grows in place, in buffers with room to spare.

The program reads the input and writes the output in one buffer, and native code gives the input
the output's length after each run. Python is needed only when the room runs out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from nnkiln import limits
from nnkiln.program.abi import ALIGNMENT
from nnkiln.program.aligned import aligned_zeros
from nnkiln.program.program import Program
from nnkiln.runtime.core import buffers
from nnkiln.runtime.core.buffers import Array
from nnkiln.runtime.core.runs import Run

LEAST_ROOM = 64


class _Tensor(NamedTuple):
    """`word` is where the task has the input's length, and `bound` the output's when bound."""

    buffer: Array
    axis: int
    word: int
    bound: int


def can_grow(program: Program, feeds: Mapping[str, str], lent: Collection[str]) -> bool:
    """One capacity serves all of a program's extensions, so all must be fed back."""
    pairs = [(program.outputs[o].name, program.inputs[i].name) for i, o, _ in program.extensions]
    is_fed = all(feeds.get(output) == name for output, name in pairs)
    is_free = all(name not in lent and name not in program.guards for p in pairs for name in p)
    return bool(pairs) and is_fed and is_free and not any(program.late_outputs)


class Growth:
    """Points a bound `run` at the buffers. `values` are what its inputs hold now."""

    def __init__(self, run: Run, values: Mapping[str, Array], old: Growth | None) -> None:
        program, self._task = run.executable.program, run.task
        ports = program.inputs
        ranks = (len(port.shape or ()) for port in ports)
        self._first_words = list(accumulate(ranks, initial=len(ports) + len(program.outputs)))
        self._places = {port.name: place for place, port in enumerate(ports)}
        needed = max(run.results[output].shape[axis] for _, output, axis in program.extensions)
        is_kept = old is not None and needed <= old.capacity
        self.capacity: int = old.capacity if old and is_kept else needed + needed // 2 + LEAST_ROOM
        shapes = {
            ports[index].name: (*shape[:axis], self.capacity, *shape[axis + 1 :])
            for index, _, axis in program.extensions
            for shape in [values[ports[index].name].shape]
        }
        held = {name: tensor.buffer for name, tensor in old.tensors.items()} if old else {}
        if shapes != {name: buffer.shape for name, buffer in held.items()}:
            held = _allocated(shapes, values)
        self.tensors: dict[str, _Tensor] = {}
        self.feeds: dict[str, str] = {}
        sizes = [list(result.shape) for result in run.results]
        for index, output, axis in program.extensions:
            name, word = ports[index].name, self._first_words[index] + axis
            buffer, value = held[name], values[name]
            part = _first(buffer, axis, value.shape[axis])
            if (value.ctypes.data, value.strides) != (part.ctypes.data, part.strides):
                part[...] = value
            self.tensors[name] = _Tensor(buffer, axis, word, sizes[output][axis])
            self.feeds[program.outputs[output].name] = name
            run.task.tail[index] = run.task.tail[len(ports) + output] = buffers.address_of(buffer)
            sizes[output][axis] = -1 - word
        table = np.array([size for shape in sizes for size in shape], np.int64)
        run.task.capacity, run.task.growth = self.capacity, buffers.address_of(table)
        run.keep(table, *(tensor.buffer for tensor in self.tensors.values()))

    def input(self, name: str) -> Array:
        buffer, axis, word, _ = self.tensors[name]
        return _first(buffer, axis, self._task.tail[word])

    def output(self, name: str) -> Array:
        buffer, axis, word, bound = self.tensors[self.feeds[name]]
        return _first(buffer, axis, max(self._task.tail[word], bound))

    def aim(self, name: str, array: Array) -> None:
        """Makes an input of the same type and rank read this array."""
        place, tail = self._places[name], self._task.tail
        tail[place] = buffers.address_of(array)
        tail[self._first_words[place] : self._first_words[place + 1]] = array.shape


def _allocated(
    shapes: Mapping[str, tuple[int, ...]], like: Mapping[str, Array]
) -> dict[str, Array]:
    """In one block, which the system can give large pages."""
    sizes = [math.prod(shape) * like[name].itemsize for name, shape in shapes.items()]
    *starts, total = accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
    with limits.within_memory("growing the burst's state", total):
        block = aligned_zeros(total)
    return {
        name: block[start : start + size].view(like[name].dtype).reshape(shape)
        for (name, shape), start, size in zip(shapes.items(), starts, sizes, strict=True)
    }


def _first(buffer: Array, axis: int, length: int) -> Array:
    return buffer[(slice(None),) * axis + (slice(length),)]


def stand_in(array: Array) -> Array:
    """Something contiguous of the same shape to bind, until `Growth` points the run elsewhere."""
    if array.flags.c_contiguous:
        return array
    return np.ndarray(array.shape, array.dtype, np.asarray(array.base).view(np.uint8).ravel().data)


class Tensors(dict[str, Array]):
    """A burst's arrays. Only those that grow take Python to look up."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__()
        self._names = names
        self._growing: Collection[str] = ()
        self._find: Callable[[str], Array] | None = None

    def grow(self, names: Collection[str] = (), find: Callable[[str], Array] | None = None) -> None:
        """Those that grew until now stay as they are."""
        self.update({name: self[name] for name in self._growing})
        self._growing, self._find = names, find
        for name in names:
            self.pop(name, None)

    def clear(self) -> None:
        self._growing = ()
        super().clear()

    def __missing__(self, name: str) -> Array:
        if self._find is None or name not in self._growing:
            raise KeyError(name)
        return self._find(name)

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._growing

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._names)

    def __len__(self) -> int:
        return super().__len__() + len(self._growing)

    def copy(self) -> dict[str, Array]:
        return {name: self[name] for name in self}

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._growing else super().get(name, default)

    def keys(self) -> Any:
        return self.copy().keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()

    def __repr__(self) -> str:
        return repr(self.copy())
