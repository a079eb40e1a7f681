"""What a region would gain, and how long its tiles should be, by a small model of the caches."""

from __future__ import annotations

import math
from typing import NamedTuple

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Group, Value
from nnkiln.passes.regions.growth import (
    Member,
    Region,
    Survey,
    is_view,
    is_winograd_points,
    refine_grains,
)
from nnkiln.passes.regions.parts import Part, stretches
from nnkiln.records import record
from nnkiln.targets import Target

# Every usual height of a product's register tile divides this.
ROW_GRAIN = 12
# A product needs this many rows to repay a pass over weights that are in the cache, or beyond it.
LEAST_ROWS = 12
LEAST_STREAMING_ROWS = 48
# Each pass of a product over its weights costs as much as this many more rows would.
PASS_ROWS = 1.5
# Tiles are long enough to repeat no more than this share of their work at their edges.
MAX_REPEATED = 0.12
# Weights are prefetched, so another pass over them costs only this share of other traffic.
STREAMING_SHARE = 0.4
# Cycles: for threads to meet after a kernel, to begin a region, and to call a kernel in a tile.
BARRIER_CYCLES = 3000
REGION_CYCLES = 2000
CALL_CYCLES = 80
# Threads share nothing shorter, and cut anything longer into at least this many tiles.
SHARED_CYCLES = 40_000
SHARED_TILES = 4
# Beyond this, memory is worth saving even where no tile would fit the cache.
SCARCE_BYTES = 64 << 20


@record
class Memory:
    """What tiles should fit in: `room` bytes, of which weights may take a part.

    A byte beyond that costs `near` cycles to write and read again, or `far` beyond `next_room`.
    An `outer` level leaves small tensors and Winograd's to the regions inside its own.
    """

    room: int
    next_room: int
    near: float
    far: float
    has_threads: bool
    is_outer: bool = False

    def cycles_per_byte(self, live_bytes: float) -> float:
        def beyond(room: int) -> float:
            return min(max(live_bytes / room - 1, 0), 1)

        far = (self.far - self.near) * beyond(self.next_room)
        scarce = 0 if self.is_outer else self.far * beyond(SCARCE_BYTES)
        return self.near * beyond(self.room) + far + scarce


class Tiling(NamedTuple):
    """A tile has `least` steps of the last loop's grain, or more if `tensors` fit `room`."""

    grains: list[int]
    least: int = 1
    room: int = 0
    tensors: tuple[tuple[Value, Part], ...] = ()

    @property
    def most(self) -> Size:
        step_bytes = dims.sum_of(_step_bytes(*tensor, self.grains) for tensor in self.tensors)
        return dims.maximum(self.room // step_bytes if step_bytes != 0 else 0, self.least)


class Appraisal:
    """Follows a region as it grows. Amounts are for one position of every loop."""

    def __init__(self, survey: Survey, region: Region, target: Target, memory: Memory) -> None:
        self._survey, self._target, self._memory = survey, target, memory
        self._extents = [max(survey.guess(extent), 1) for extent in region.extents]
        self._grains = [1] * len(self._extents)
        self._kernels = 0
        self._cycles = 0.0
        self._halo_cycles = [0.0] * len(self._extents)
        self._rows = math.inf
        # What products spend on beginning their passes: untiled, and with tiles of one position.
        self._pass_cycles = self._row_cycles = 0.0
        self._peak = 0.0
        self._peak_tensors: dict[Value, Part] = {}
        self._saved = 0.0
        self._kept_bytes = 0.0
        # What the region reads from outside: weights or the like, and what it would only copy.
        self._shared: dict[Value, float] = {}
        self._copied: dict[Value, float] = {}

    @property
    def has_halo(self) -> bool:
        return any(self._halo_cycles)

    def _bytes(self, value: Value) -> int:
        return self._survey.elements(value) * value.dtype.itemsize

    def add(self, member: Member) -> None:
        refine_grains(self._grains, member, self._survey.moving)
        group, value, last = member.group, member.value, len(self._extents) - 1
        self._shared.pop(value, None)
        self._copied.pop(value, None)
        moving = {
            v: p
            for v, p in member.reads.items()
            if any(s.loop == last for s in self._survey.moving(p))
        }
        for source in member.reads.keys() - moving.keys():
            self._shared[source] = self._bytes(source) * self._survey.share(member.reads[source])
        if is_view(group):
            return
        moving[value] = member.made
        if self._memory.is_outer:
            moving = {v: part for v, part in moving.items() if not is_winograd_points(v)}
        if isinstance(group.last.op, ops.Pad | ops.Concat):
            self._note_copies(member)
            return
        if (
            peak := sum(self._bytes(v) * self._survey.share(p) for v, p in moving.items())
        ) > self._peak:
            self._peak, self._peak_tensors = peak, moving
        cycles = self._group_cycles(group)
        self._kernels += 1
        self._cycles += cycles
        if member.repeated:
            uses = math.prod(self._extents) * self._survey.share(member.made)
            # Open sizes may be any larger, and the whole tensor would grow with their square.
            self._saved -= cycles * (max(uses - 1, 0) if value.type.is_static else -1)
        for stretch in self._survey.moving(member.made):
            assert stretch.loop is not None
            if (halo := stretch.last - stretch.first) > 0:
                self._halo_cycles[stretch.loop] += cycles * halo / stretch.scale
        if group.anchor is not None and isinstance(group.anchor.op, ops.Product):
            stacked = (
                group.anchor.inputs[1].rank - 2 if isinstance(group.anchor.op, ops.MatMul) else 0
            )
            rows = math.prod(map(self._survey.guess, value.shape[stacked:-1]))
            share = self._survey.share_of(stretches(member.made[stacked:]))
            self._rows = min(self._rows, max(rows, 1) * share)
            self._pass_cycles += cycles * PASS_ROWS / max(rows, 1)
            self._row_cycles += cycles * PASS_ROWS / (max(rows, 1) * share)
        if self._kernels > 1 and value in moving:
            size = self._bytes(value) * (0.5 if member.is_read_outside else 1)
            self._keep(size, sum(map(self._bytes, moving)))

    def _keep(self, size: float, live_bytes: float) -> None:
        self._kept_bytes += size
        live_bytes = size if self._memory.is_outer else live_bytes
        self._saved += size * self._memory.cycles_per_byte(live_bytes)

    def _note_copies(self, member: Member) -> None:
        """Outside, a kernel writes straight into a padded or joined tensor. A view is copied."""
        survey = self._survey
        for source in member.reads:
            if source in survey.place and not is_view(survey.groups[survey.place[source]]):
                self._copied[source] = self._copy_cycles(source)
            else:
                self._keep(self._bytes(source), 2 * self._bytes(source))
                self._saved += self._copy_cycles(source) * self._memory.is_outer

    def _copy_cycles(self, value: Value) -> float:
        return 2 * self._survey.elements(value) / self._target.isa.lanes(value.dtype)

    def _group_cycles(self, group: Group) -> float:
        survey, isa = self._survey, self._target.isa
        largest = (
            group.anchor.inputs[0]
            if group.anchor and isinstance(group.anchor.op, ops.Reduce)
            else group.last.output
        )
        steps = len(group.nodes) + 2.0
        if group.anchor is not None and isinstance(group.anchor.op, ops.Product):
            x, weights, _ = group.anchor.inputs
            taps = weights.shape[:-1] if isinstance(group.anchor.op, ops.Conv) else x.shape[-1:]
            steps += math.prod(map(survey.guess, taps)) * min(x.dtype.itemsize, 4) / 4
        vectors = survey.elements(largest) * 4 / max(isa.vector_bytes, 4)
        return vectors * steps * self._target.core.cycles_per_multiply(isa.vector_bytes)

    def _sizing(self) -> tuple[list[int], int, int, float]:
        """The grains, the fewest steps, the room for a tile, and the bytes that all tiles read."""
        grains, memory = list(self._grains), self._memory
        line = math.prod(grains[:-1])
        rows = self._rows * line * grains[-1]
        if rows < LEAST_STREAMING_ROWS and rows == round(rows):
            grains[-1] *= ROW_GRAIN // math.gcd(ROW_GRAIN, round(rows))
            rows = self._rows * line * grains[-1]
        shared = sum(self._shared.values()) * line
        streams = shared > memory.room * 2 / 3
        least = math.ceil((LEAST_STREAMING_ROWS if streams else LEAST_ROWS) / rows)
        repeated = self._halo_cycles[-1] / (self._cycles * MAX_REPEATED * grains[-1])
        return (
            grains,
            max(least, math.ceil(repeated), 1),
            int(memory.room * 2 / 3 if streams else memory.room - shared),
            shared,
        )

    def gain(self) -> float:
        """In cycles, against running the same kernels one after the other."""
        if self._kernels < 2:
            return 0
        memory, (grains, least, room, shared) = self._memory, self._sizing()
        *outer, steps = (
            -(-extent // grain) for extent, grain in zip(self._extents, grains, strict=True)
        )
        step_bytes = self._peak * math.prod(grains)
        length = min(max(least, room // max(step_bytes, 1)), steps)
        lines, pieces = math.prod(outer), math.ceil(steps / length)
        if lines * steps < 2 * least:
            return 0
        gain = self._saved - sum(self._copied.values()) - REGION_CYCLES
        if memory.has_threads and self._cycles >= SHARED_CYCLES:
            pieces = max(pieces, min(-(-SHARED_TILES // lines), steps // least))
            gain += BARRIER_CYCLES * (self._kernels - 1) * (lines * pieces >= SHARED_TILES)
        tile_bytes = step_bytes * steps / pieces
        gain -= self._kept_bytes * memory.cycles_per_byte(tile_bytes)
        passes = lines * pieces - 1
        gain -= shared * passes * STREAMING_SHARE * memory.cycles_per_byte(shared + tile_bytes)
        gain -= max(self._row_cycles / (math.prod(grains) * steps / pieces) - self._pass_cycles, 0)
        cuts = zip([*outer, pieces], self._halo_cycles, self._extents, strict=True)
        gain -= sum((count - 1) * cycles / extent for count, cycles, extent in cuts)
        return gain - lines * pieces * self._kernels * CALL_CYCLES

    def tiling(self) -> Tiling:
        grains, least, room, _ = self._sizing()
        return Tiling(grains, least, room, tuple(self._peak_tensors.items()))


def _step_bytes(value: Value, part: Part, grains: list[int]) -> Size:
    size: Size = value.dtype.itemsize
    for extent, axis in zip(value.shape, part, strict=True):
        counts = (s.extent if s.loop is None else int(s.scale * grains[s.loop]) for s in axis)
        size *= dims.product(counts) if axis else extent
    return size
