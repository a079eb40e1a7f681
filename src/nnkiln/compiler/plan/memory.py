"""Plans the workspace, so that buffers whose lives do not overlap share memory.

Sizes may be symbolic. Each is an integer times a unit, such as `batch` or `batch*length`; the
buffers of one unit are packed as integers, and that plan is right for every value of the unit.
Buffers of different units can take turns in one area, which is as large as the largest needs.
"""

from __future__ import annotations

import functools
import heapq
import itertools
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from nnkiln import dims
from nnkiln.compiler.plan.steps import (
    Branch,
    Check,
    Launch,
    ReadDim,
    Repeat,
    Reserve,
    SetDims,
    Step,
    Tiles,
)
from nnkiln.compiler.plan.storage import Buffer, View
from nnkiln.dims import Dim, Size
from nnkiln.program.abi import ALIGNMENT, THREADS

# Up to this many buffers are placed largest first, which packs tighter but takes quadratic time.
MAX_SORTED_BUFFERS = 400
# An area's start is a sum over those before it. Past this many symbols, a step computes it once.
MAX_START_SYMBOLS = 12
# These keep the formula for an area's size short.
MAX_UNITS = 8
MAX_AREA_SYMBOLS = 200
TYPICAL_SIZE = 256
# Where a unit has fewer bytes than this, their count is rounded up, and not the bytes of each.
FINE_BELOW = ALIGNMENT
FINE_UNITS = 16


@dataclass
class _Life:
    first: int
    last: int


class Timeline:
    """When each buffer is first and last needed, counted in steps."""

    def __init__(self) -> None:
        self.now = 0
        self.lives: dict[Buffer, _Life] = {}
        self.launches: dict[int, Launch] = {}  # those that can work in place, by their moment
        # For each buffer that was first used inside a loop that has ended, when that loop began.
        self._loop_starts: dict[Buffer, int] = {}

    def touch(self, buffers: Iterable[Buffer]) -> None:
        self.now += 1
        for buffer in buffers:
            life = self.lives.setdefault(buffer, _Life(self.now, self.now))
            # What is read after a loop holds slices that were written by every iteration.
            life.first, life.last = self._loop_starts.get(buffer, life.first), self.now

    def walk(self, steps: Sequence[Step]) -> set[Buffer]:
        """Returns the buffers that the steps use."""
        used: set[Buffer] = set()
        for step in steps:
            buffers: list[Buffer] = []
            match step:
                case Launch():
                    buffers = [view.buffer for view in step.views]
                    self.launches |= {self.now + 1: step} if step.in_place else {}
                case ReadDim():
                    buffers = [step.source.buffer]
                case Reserve():
                    buffers = [step.buffer]
                case Tiles():
                    buffers = [*step.buffers, step.scratch]
                case Branch():
                    flag = {step.condition.buffer} if isinstance(step.condition, View) else set()
                    self.touch(flag)
                    used |= flag | self.walk([*step.if_true, *step.if_false])
                case Repeat():
                    start = self.now
                    inside = self.walk(step.body)
                    used |= inside
                    # What was there before the loop is read again by every iteration.
                    buffers = [buffer for buffer in inside if self.lives[buffer].first <= start]
                    self._loop_starts.update(dict.fromkeys(inside.difference(buffers), start + 1))
                    buffers += [step.until.buffer] if isinstance(step.until, View) else []
            self.touch(buffers)
            used.update(buffers)
        return used


Unit: TypeAlias = tuple[Size, int]


def plan_memory(steps: list[Step], results: Iterable[Buffer], depth: int = 0) -> tuple[Size, int]:
    """Sets the place of each buffer at that `depth` of regions.

    Returns the workspace's bytes and the number of blocks. Steps that compute places may be
    inserted, after the leading checks.
    """
    timeline = Timeline()
    timeline.walk(steps)
    timeline.touch(results)
    lives = {buffer: life for buffer, life in timeline.lives.items() if buffer.depth == depth}
    heirs = overwrite(timeline.launches, lives)
    by_unit: dict[Unit, dict[Buffer, int]] = defaultdict(dict)
    for buffer in lives:
        if buffer.kind == "workspace":
            factor, rest = dims.split_factor(buffer.bytes)
            grain = ALIGNMENT if rest == 1 or factor >= FINE_BELOW else ALIGNMENT // FINE_UNITS
            by_unit[rest, grain][buffer] = -(-factor // grain) * grain
    start: Size = 0
    lengths: list[Size] = []
    starts: list[Step] = []
    for area in _areas(by_unit, lives):
        if isinstance(start, dims.Expr) and start.extent[0] > MAX_START_SYMBOLS:
            lines = Dim(f"?start{depth}.{len(starts)}")
            starts.append(SetDims({lines: start // ALIGNMENT}))
            start = dims.size_of(lines) * ALIGNMENT
        ends = []
        for unit, sizes in area.items():
            offsets, end = _pack(sizes, lives)
            for buffer, offset in offsets.items():
                buffer.place = start + offset * _scale(unit)
            ends.append(end * _scale(unit))
        lengths.append(functools.reduce(dims.maximum, ends))
        start = start + lengths[-1]
    for heir, buffer in heirs.items():
        heir.place = buffer.place
    checks = next((i for i, step in enumerate(steps) if not isinstance(step, Check)), len(steps))
    steps[checks:checks] = starts
    if depth:
        return dims.sum_of(lengths), 0
    numbers, count = _pack({buffer: 1 for buffer in lives if buffer.kind == "block"}, lives)
    for buffer, number in numbers.items():
        buffer.place = number
    return dims.sum_of(lengths), count


def fullest(steps: Sequence[Step]) -> Step | None:
    """The step during which the buffers in the workspace take the most bytes, at typical sizes."""
    timeline, ends = Timeline(), []
    for step in steps:
        timeline.walk([step])
        ends.append(timeline.now)
    lives = {b: life for b, life in timeline.lives.items() if b.kind == "workspace" and not b.depth}
    overwrite(timeline.launches, lives)
    changes = [0] * (timeline.now + 2)
    for buffer, life in lives.items():
        changes[life.first] += (size := dims.estimate(buffer.bytes, TYPICAL_SIZE))
        changes[life.last + 1] -= size
    held = list(itertools.accumulate(changes))
    return steps[bisect_left(ends, held.index(max(held)))] if any(held) else None


def overwrite(launches: Mapping[int, Launch], lives: dict[Buffer, _Life]) -> dict[Buffer, Buffer]:
    """The results that take the place of an operand that ends there, whose life they prolong."""
    heirs: dict[Buffer, Buffer] = {}
    for now, step in launches.items():
        *operands, result = step.views
        own = lives.get(result.buffer)
        if own is None or own.first != now or result.buffer.kind != "workspace":
            continue
        for buffer in dict.fromkeys(view.buffer for view in operands):
            first = heirs.get(buffer, buffer)
            is_free = first.kind == "workspace" and first in lives and lives[first].last == now
            views = (view for view in operands if heirs.get(view.buffer, view.buffer) is first)
            if (
                is_free
                and first.bytes == result.buffer.bytes
                and all(replace(view, buffer=result.buffer) == result for view in views)
            ):
                heirs[result.buffer] = first
                lives[first].last = lives.pop(result.buffer).last
                break
    return heirs


def _scale(unit: Unit) -> Size:
    scale = dims.maximum(unit[0], 0)  # a branch that is not taken may have negative sizes
    return scale if unit[1] == ALIGNMENT else dims.ceil_div(scale, FINE_UNITS) * FINE_UNITS


def _areas(
    by_unit: dict[Unit, dict[Buffer, int]], lives: dict[Buffer, _Life]
) -> list[dict[Unit, dict[Buffer, int]]]:
    """Largest first, each buffer joins the first area in which it is never beside another unit."""
    apart = [{unit: sizes} for unit, sizes in by_unit.items()]
    if len(by_unit) == 1 or sum(map(len, by_unit.values())) > MAX_SORTED_BUFFERS:
        return apart
    alone = {unit: dims.substitute(unit[0], {THREADS: 1}) for unit in by_unit}
    typical = {unit: max(dims.estimate(size, TYPICAL_SIZE), 1) for unit, size in alone.items()}
    buffers = [(unit, b, size) for unit, sizes in by_unit.items() for b, size in sizes.items()]
    areas: list[dict[Unit, dict[Buffer, int]]] = []
    for unit, buffer, size in sorted(buffers, key=lambda each: -each[2] * typical[each[0]]):
        life = lives[buffer]
        for area in areas:
            rivals = (lives[b] for other, sizes in area.items() if other != unit for b in sizes)
            is_clear = not any(r.first <= life.last and life.first <= r.last for r in rivals)
            symbols = sum(u.extent[0] for u, _ in {*area, unit} if isinstance(u, dims.Expr))
            if is_clear and (
                unit in area or (len(area) < MAX_UNITS and symbols <= MAX_AREA_SYMBOLS)
            ):
                break
        else:
            areas.append(area := {})
        area.setdefault(unit, {})[buffer] = size

    def typical_bytes(plan: list[dict[Unit, dict[Buffer, int]]]) -> int:
        return sum(max(_pack(s, lives)[1] * typical[u] for u, s in area.items()) for area in plan)

    return min(apart, areas, key=typical_bytes)


def _pack(sizes: dict[Buffer, int], lives: dict[Buffer, _Life]) -> tuple[dict[Buffer, int], int]:
    """Gives each buffer an offset that is free for all its life."""
    offsets: dict[Buffer, int] = {}
    if len(sizes) <= MAX_SORTED_BUFFERS:
        for buffer in sorted(sizes, key=lambda buffer: -sizes[buffer]):
            life = lives[buffer]
            rivals = (
                b for b in offsets if lives[b].first <= life.last and life.first <= lives[b].last
            )
            taken = sorted((offsets[rival], sizes[rival]) for rival in rivals)
            offsets[buffer] = _first_gap(taken, sizes[buffer])
    else:
        gaps = _Gaps()
        endings: list[tuple[int, int, int]] = []
        for buffer, size in sorted(sizes.items(), key=lambda item: lives[item[0]].first):
            while endings and endings[0][0] < lives[buffer].first:
                gaps.free(*heapq.heappop(endings)[1:])
            offsets[buffer] = gaps.take(size)
            heapq.heappush(endings, (lives[buffer].last, offsets[buffer], size))
    return offsets, max((offsets[buffer] + size for buffer, size in sizes.items()), default=0)


def _first_gap(taken: Sequence[tuple[int, int]], size: int) -> int:
    candidate = 0
    for start, length in taken:
        if candidate + size <= start:
            break
        candidate = max(candidate, start + length)
    return candidate


class _Gaps:
    """The free ranges below `top`, found by length and by either end, so that none is searched."""

    def __init__(self) -> None:
        self.top = 0
        self._by_length: list[tuple[int, int]] = []
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def take(self, size: int) -> int:
        """The start of the shortest gap that is long enough."""
        index = bisect_left(self._by_length, (size, 0))
        if index == len(self._by_length):
            self.top += size
            return self.top - size
        length, start = self._by_length[index]
        self._remove(start)
        self.free(start + size, length - size)
        return start

    def free(self, start: int, size: int) -> None:
        if not size:
            return
        end = start + size
        if end in self._end_of:
            end = self._remove(end)
        if start in self._start_of:
            start = self._start_of[start]
            self._remove(start)
        if end == self.top:
            self.top = start
        else:
            self._end_of[start], self._start_of[end] = end, start
            insort(self._by_length, (end - start, start))

    def _remove(self, start: int) -> int:
        """Returns the gap's end."""
        end = self._end_of.pop(start)
        del self._start_of[end], self._by_length[bisect_left(self._by_length, (end - start, start))]
        return end
