"""The best that one core of this machine can do, measured when first asked for."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from nnkiln import targets
from nnkiln.codegen.function import Function
from nnkiln.codegen.module import Module
from nnkiln.codegen.values import Variable
from nnkiln.ir.ops.products import accumulator_type
from nnkiln.ir.types import i8, i32, i64, u8
from nnkiln.program.aligned import aligned_zeros
from nnkiln.program.image import Image, link
from nnkiln.runtime.core.memory import Code
from nnkiln.targets import Target
from nnkiln.targets.products import find_dot

ROOM_BYTES = 1024
UNROLL = 4
READS_PER_STEP = 8


def multiply_probe(target: Target, factors: tuple[str, ...]) -> tuple[Image, int]:
    """`probe(steps, room)`, and the multiply-adds in a step. `room` has ROOM_BYTES."""
    x, weights = map(np.dtype, factors)
    budgeted = target.isa.budgeted_dot if (x, weights) == (u8, i8) else None
    dot, dtype = find_dot(target, x, weights) or budgeted, accumulator_type(x, weights)
    f = Function(target.isa, [i64, i64])
    lanes, room = f.lanes(dtype), f.pointer(f.parameters[1], dtype)
    height = 3 if dot and dot.saturates else 5  # enough sums to hide latency, and no spills
    sums = [Variable(f.constant(0, dtype, lanes)) for _ in range(2 * height)]
    # The operands are read afresh in each step, or one product would serve every step.
    with f.loop(f.parameters[0], tight=True):
        for _ in range(UNROLL):
            start = f.pointer(f.parameters[1].opaque(), dtype)
            width = lanes * (dot.depth if dot else 1)
            types = map(np.dtype, (dot.activations, dot.weights)) if dot else (dtype, dtype)
            rows, columns = (
                [(start.as_type(type) + index * width).load(width) for index in indices]
                for type, indices in zip(types, (range(2, 2 + height), range(2)), strict=True)
            )
            for total, (a, b) in zip(sums, itertools.product(rows, columns), strict=True):
                total.value = (
                    f.dot(dot, total.value, a, b) if dot else a.multiply_add(b, total.value)
                )
    for chain, total in enumerate(sums):
        (room + chain * lanes).store(total.value)
    return _linked(f), UNROLL * len(sums) * lanes * (dot.depth if dot else 1)


def read_probe(target: Target) -> Image:
    """`probe(passes, start, bytes)`, for a multiple of READS_PER_STEP vectors."""
    f = Function(target.isa, [i64, i64, i64])
    lanes, words = f.lanes(i32), f.pointer(f.parameters[1], i32)
    sums = [Variable(f.constant(0, i32, lanes)) for _ in range(READS_PER_STEP)]
    with f.loop(f.parameters[0]):
        with f.loop(f.parameters[2] >> 2, step=READS_PER_STEP * lanes, tight=True) as start:
            for index, total in enumerate(sums):
                total.value |= (words + start + index * lanes).load(lanes)
    for index, total in enumerate(sums):
        (words + index * lanes).store(total.value)
    return _linked(f)


def _linked(f: Function) -> Image:
    module = Module(f.isa)
    module.define("probe", f)
    return link(module.objects())


# A probe runs for about a millisecond, and the best of several runs counts.
TRIES = 15
STEPS = 50_000
BYTES_READ = 1 << 25
SMALLEST_ARRAY = 1 << 14
LARGEST_ARRAY = 1 << 28


def _best_seconds(run: Callable[[], object]) -> float:
    times = []
    for _ in range(TRIES):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


class Ceilings:
    def __init__(self, target: str) -> None:
        self._target = targets.find_runnable(target)
        self._reader = Code(read_probe(self._target))
        self._rates: dict[tuple[str, ...] | int, float] = {}

    def multiply_adds_per_second(self, factors: tuple[str, ...]) -> float:
        """For a product of these two types, on operands in the nearest cache."""
        if factors not in self._rates:
            image, per_step = multiply_probe(self._target, factors)
            room = aligned_zeros(ROOM_BYTES)
            run = partial(Code(image).call, "probe", STEPS, room.ctypes.data)
            self._rates[factors] = STEPS * per_step / _best_seconds(run)
        return self._rates[factors]

    def bytes_per_second(self, size: int) -> float:
        """For reading an array of about this size, again and again."""
        size = 1 << (min(max(size, SMALLEST_ARRAY), LARGEST_ARRAY).bit_length() - 1)
        if size not in self._rates:
            array, passes = aligned_zeros(size), max(BYTES_READ // size, 1)
            array[:] = 1  # untouched pages would all be one page
            run = partial(self._reader.call, "probe", passes, array.ctypes.data, size)
            self._rates[size] = passes * size / _best_seconds(run)
        return self._rates[size]

    def least_seconds(
        self, multiply_adds: int, factors: tuple[str, ...], size: int
    ) -> tuple[float, str]:
        """The time that a kernel must take, and whether arithmetic or memory sets it."""
        arithmetic = multiply_adds and multiply_adds / self.multiply_adds_per_second(factors)
        return max((arithmetic, "arithmetic"), (size / self.bytes_per_second(size), "memory"))
