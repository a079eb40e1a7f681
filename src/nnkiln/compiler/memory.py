"""Plans the workspace, so that buffers whose lives do not overlap share memory.

Sizes may be symbolic. Each is an integer times a unit, such as `batch` or `batch*length`; the
buffers of one unit are packed as integers, and that plan is right for every value of the unit.
"""

from __future__ import annotations

import heapq
from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nnkiln import dims
from nnkiln.compiler.steps import Branch, Launch, ReadDim, Repeat, Reserve, Step
from nnkiln.compiler.storage import Buffer, View
from nnkiln.dims import Size
from nnkiln.program.abi import ALIGNMENT

# Up to this many buffers are placed largest first, which packs tighter but takes quadratic time.
MAX_SORTED_BUFFERS = 400


@dataclass
class _Life:
    first: int
    last: int


class _Timeline:
    def __init__(self) -> None:
        self.now = 0
        self.lives: dict[Buffer, _Life] = {}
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
                    buffers = [view.buffer for view in step.arguments]
                case ReadDim():
                    buffers = [step.source.buffer]
                case Reserve():
                    buffers = [step.buffer]
                case Branch():
                    self.touch([step.condition.buffer])
                    used |= {step.condition.buffer} | self.walk([*step.if_true, *step.if_false])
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


def plan_memory(steps: Sequence[Step], results: Iterable[Buffer]) -> tuple[Size, int]:
    """Sets each buffer's place. Returns the workspace's bytes and the number of blocks."""
    timeline = _Timeline()
    timeline.walk(steps)
    timeline.touch(results)
    by_unit: dict[Size, dict[Buffer, int]] = defaultdict(dict)
    blocks: dict[Buffer, int] = {}
    for buffer in timeline.lives:
        if buffer.kind == "workspace":
            factor, unit = dims.split_factor(buffer.bytes)
            by_unit[unit][buffer] = -(-factor // ALIGNMENT) * ALIGNMENT
        elif buffer.kind == "block":
            blocks[buffer] = 1
    total: Size = 0
    for unit, sizes in by_unit.items():
        scale = dims.maximum(unit, 0)  # a branch that is not taken may have negative sizes
        offsets, end = _pack(sizes, timeline.lives)
        for buffer, offset in offsets.items():
            buffer.place = total + offset * scale
        total = total + end * scale
    numbers, count = _pack(blocks, timeline.lives)
    for buffer, number in numbers.items():
        buffer.place = number
    return total, count


def _pack(sizes: dict[Buffer, int], lives: dict[Buffer, _Life]) -> tuple[dict[Buffer, int], int]:
    """Gives each buffer the lowest offset that is free for all its life."""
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
        taken = []
        endings: list[tuple[int, tuple[int, int]]] = []
        for buffer, size in sorted(sizes.items(), key=lambda item: lives[item[0]].first):
            while endings and endings[0][0] < lives[buffer].first:
                taken.remove(heapq.heappop(endings)[1])
            offsets[buffer] = _first_gap(taken, size)
            insort(taken, (offsets[buffer], size))
            heapq.heappush(endings, (lives[buffer].last, (offsets[buffer], size)))
    return offsets, max((offsets[buffer] + size for buffer, size in sizes.items()), default=0)


def _first_gap(taken: Sequence[tuple[int, int]], size: int) -> int:
    candidate = 0
    for start, length in taken:
        if candidate + size <= start:
            break
        candidate = max(candidate, start + length)
    return candidate
