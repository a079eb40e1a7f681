"""The best that one core of this machine can do, measured when first asked for."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

from nnkiln import targets
from nnkiln.compiler import probes
from nnkiln.runtime.memory import Code, aligned_zeros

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
        self._reader = Code(probes.read_probe(self._target))
        self._rates: dict[tuple[str, ...] | int, float] = {}

    def multiply_adds_per_second(self, factors: tuple[str, ...]) -> float:
        """For a product of these two types, on operands in the nearest cache."""
        if factors not in self._rates:
            image, per_step = probes.multiply_probe(self._target, factors)
            room = aligned_zeros(probes.ROOM_BYTES)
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
