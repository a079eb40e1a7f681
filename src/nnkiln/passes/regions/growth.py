"""Growing a region backwards from its last kernel, for as long as it can be cut into tiles."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Graph, Group, Value
from nnkiln.passes.fuse import fuse
from nnkiln.passes.regions import parts
from nnkiln.passes.regions.parts import Indivisible, Part, Stretch, stretches
from nnkiln.records import record

# A tensor that is made from others this much smaller, as a mask is, is made again in each region.
REMADE_GROWTH = 8
REMADE_ELEMENTS = 1 << 16
MAX_REMADE_DEPTH = 6

# The part that a group makes, and the part that it reads of each operand.
Reading: TypeAlias = tuple[Part, dict[Value, Part]]


class Survey:
    """A graph's groups in running order, and who reads what. `guess` gives sizes as numbers."""

    def __init__(self, graph: Graph, guess: Callable[[Size], int], *, narrow: bool = False) -> None:
        self.graph = graph
        self.guess = guess
        self.groups = fuse(graph, narrow=narrow)
        self.place = {v: i for i, group in enumerate(self.groups) for v in group.last.outputs}
        self.readers: dict[Value, list[int]] = {value: [] for value in self.place}
        for index, group in enumerate(self.groups):
            for value in operands(group):
                self.readers.setdefault(value, []).append(index)
        for value in graph.outputs:
            self.readers.setdefault(value, []).append(len(self.groups))
        self.elements = cache(self._elements)
        self.is_remade = cache(self._is_remade)
        self._parts: dict[Hashable, Part] = {}
        self._shares: dict[int, float] = {}
        self._moving: dict[int, tuple[Stretch, ...]] = {}
        self._readings: dict[tuple[int, int], Reading | None] = {}

    def shared(self, part: Part) -> Part:
        """The one object for all equal parts, so that its identity can stand for them."""
        moving = tuple(stretches(part))
        part = self._parts.setdefault((part, *(stretch.grain for stretch in moving)), part)
        if id(part) not in self._moving:
            self._moving[id(part)], self._shares[id(part)] = moving, self.share_of(moving)
        return part

    def moving(self, part: Part) -> tuple[Stretch, ...]:
        """The `stretches` of a shared part."""
        return self._moving[id(part)]

    def share(self, part: Part) -> float:
        """How much of its tensor a shared part is, for one position of every loop."""
        return self._shares[id(part)]

    def share_of(self, moving: Iterable[Stretch]) -> float:
        return math.prod(float(s.scale) / max(self.guess(s.extent), 1) for s in moving)

    def reading(self, place: int, wanted: Part) -> Reading | None:
        """For a `shared` part; None if the group cannot give it. Many regions ask the same."""
        key = (place, id(wanted))
        if key not in self._readings:
            try:
                made, reads = _group_reads(self.groups[place], wanted)
            except Indivisible:
                self._readings[key] = None
            else:
                reads = {value: self.shared(part) for value, part in reads.items()}
                self._readings[key] = self.shared(made), reads
        return self._readings[key]

    def _elements(self, value: Value) -> int:
        return math.prod(max(self.guess(size), 1) for size in value.shape)

    def _is_remade(self, value: Value, depth: int = MAX_REMADE_DEPTH) -> bool:
        size = self.elements(value)
        if value not in self.place or not depth or size < REMADE_ELEMENTS:
            return False
        group = self.groups[self.place[value]]
        if group.anchor is not None and not is_view(group):
            return False
        return all(
            self.elements(source) * REMADE_GROWTH <= size or self.is_remade(source, depth - 1)
            for source in operands(group)
        )


def operands(group: Group) -> list[Value]:
    inner = {value for node in group.nodes for value in node.outputs}
    return list(dict.fromkeys(v for node in group.nodes for v in node.inputs if v not in inner))


def is_view(group: Group) -> bool:
    return isinstance(group.last.op, ops.IndexMap | ops.Packed)


def is_winograd_points(value: Value) -> bool:
    """No region begins or ends between the two transforms."""
    product = value.produced_by(ops.MatMul)
    return (product[1][0] if product else value).produced_by(ops.WinogradInput) is not None


@record
class Member:
    """A group that gives the part `made` of its result in each tile, from the parts in `reads`.

    Of one that is `repeated`, the graph keeps its own for other readers. Any other member that
    `is_read_outside` is a result of the region.
    """

    place: int
    group: Group
    made: Part
    reads: dict[Value, Part]
    repeated: bool
    is_read_outside: bool

    @property
    def value(self) -> Value:
        return self.group.last.output


@dataclass
class Region:
    """`extents` are the loops' lengths, in positions of the sink. `members` run last to first."""

    extents: tuple[Size, ...]
    members: list[Member] = field(default_factory=list)

    @property
    def grains(self) -> list[int]:
        """For each loop, the fewest positions whose stretches all begin at whole numbers."""
        grains = [1] * len(self.extents)
        for member in self.members:
            refine_grains(grains, member, stretches)
        return grains


def refine_grains(
    grains: list[int], member: Member, moving: Callable[[Part], Iterable[Stretch]]
) -> None:
    for part in (member.made, *member.reads.values()):
        for stretch in moving(part):
            assert stretch.loop is not None
            grains[stretch.loop] = math.lcm(grains[stretch.loop], stretch.grain)


def along_axes(value: Value, axes: Sequence[int]) -> Part:
    """The part of a sink whose `axes` are the loops."""
    return tuple(
        (Stretch(size, axes.index(axis)),) if axis in axes else ()
        for axis, size in enumerate(value.shape)
    )


def grow(survey: Survey, region: Region, sinks: dict[Value, Part]) -> Iterator[Member]:
    """Adds members, latest first. After each, the region is complete as it stands."""
    wanted = {value: survey.shared(part) for value, part in sinks.items()}
    pending = [-survey.place[value] for value in sinks]
    heapq.heapify(pending)
    end = -pending[0]
    # For each member, the first group outside that needs it. A result is there after the `end`.
    first_outside: dict[int, float] = {}
    while pending:
        place = -heapq.heappop(pending)
        group = survey.groups[place]
        if len(group.last.outputs) != 1 or group.last.output.known is not None:
            continue
        value = group.last.output
        outside = _first_need(survey.readers[value], first_outside)
        if (reading := survey.reading(place, wanted[value])) is None:
            continue
        made, reads = reading
        repeated = value not in sinks and (is_view(group) or survey.is_remade(value))
        loops = [stretch.loop for stretch in survey.moving(made)]
        if not loops or (not repeated and len(loops) != len(region.extents)):
            continue
        is_result = outside != math.inf and not repeated
        if is_result and (outside <= end or not _is_partition(made, value, region.extents)):
            continue
        first_outside[place] = outside if repeated else math.inf
        for source, part in reads.items():
            if source in wanted:
                if wanted[source] is not part:
                    wanted[source] = survey.shared(parts.hull(wanted[source], part))
            elif source in survey.place:
                wanted[source] = part
                heapq.heappush(pending, -survey.place[source])
        region.members.append(Member(place, group, made, reads, repeated, is_result))
        yield region.members[-1]


def _first_need(readers: Sequence[int], first_outside: dict[int, float]) -> float:
    """`readers` are in order, and may be many: none after the first one outside can matter."""
    first = math.inf
    for reader in readers:
        if reader not in first_outside:
            return min(first, reader)
        first = min(first, first_outside[reader])
    return first


def node_parts(group: Group, wanted: Part) -> Iterator[tuple[int, Part, list[Part]]]:
    """Each node's index, with the part that it makes and those that it reads."""
    made = source = wanted
    if group.anchor is not None:
        made, inputs = parts.reads(group.anchor, wanted)
        source = inputs[-1] if inputs else wanted
    for index, node in enumerate(group.nodes):
        if node is group.anchor:
            yield index, made, inputs
        else:
            yield index, *parts.reads(node, source if index < len(group.before) else made)


def _group_reads(group: Group, wanted: Part) -> Reading:
    nodes, made = group.nodes, wanted
    reads: dict[Value, Part] = {}
    inner = {node.output for node in nodes}
    for index, result, inputs in node_parts(group, wanted):
        made = result
        for value, part in zip(nodes[index].inputs, inputs, strict=True):
            if value not in inner:
                reads[value] = parts.hull(reads.get(value, part), part)
    return made, reads


def _is_partition(part: Part, value: Value, extents: Sequence[Size]) -> bool:
    """Whether each element is in exactly one tile."""
    for axis, size in zip(part, value.shape, strict=True):
        for stretch in axis:
            if len(axis) > 1 or stretch.loop is None or stretch.first or stretch.last:
                return False
            covered = extents[stretch.loop] * stretch.scale.numerator
            if not dims.at_most(size * stretch.scale.denominator, covered):
                return False
    return True
