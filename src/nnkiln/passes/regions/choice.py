"""Chooses a graph's regions, at three levels: a batch's items, a picture's bands, and tiles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Graph, Node, Value
from nnkiln.passes.regions.body import Written, write_region
from nnkiln.passes.regions.costs import Appraisal, Memory, Tiling
from nnkiln.passes.regions.growth import (
    Region,
    Survey,
    along_axes,
    grow,
    is_view,
    is_winograd_points,
)
from nnkiln.passes.regions.masks import skip_hidden
from nnkiln.records import record
from nnkiln.targets import Target

MAX_MEMBERS = 48
MAX_LOOPS = 3
# The open sizes that regions are chosen for: of a sequence, of a picture, and of a large picture.
# Tiles are sized at launch, so a region costs little where these prove too large.
TYPICAL_LENGTH = 256
TYPICAL_SIDE = 640
LARGE_SIDE = 1920
# What one kernel of a band may read and write. A tensor beyond that is worth much time to save.
BAND_BYTES = 128 << 20
BAND_MEMORY = Memory(BAND_BYTES, 2 * BAND_BYTES, 2.0, 4.0, has_threads=False, is_outer=True)
# It pays to take items one at a time where one has a tensor that fills the first-level cache, and
# reuses the weights.
MIN_ITEM_BYTES = 32 * 1024
MIN_WEIGHT_REUSE = 16


def guesser(graph: Graph, length: int, side: int) -> Callable[[Size], int]:
    """Gives sizes as numbers, for a batch of one."""
    known: dict[str, int] = {}
    for value in graph.inputs:
        for axis, size in enumerate(value.shape):
            guess = (
                1
                if axis == 0 < value.rank - 1
                else side
                if value.rank > 3 and value is graph.inputs[0]
                else length
            )
            for dim in dims.dims_in([size]):
                known.setdefault(dim.name, guess)

    @cache
    def number(size: Size) -> int:
        named = {
            d.name: min(max(known[d.name], d.min), d.max)
            for d in dims.dims_in([size])
            if d.name in known
        }
        return dims.estimate(dims.substitute(size, named), length)

    return number


def by_items(graph: Graph) -> Graph:
    """Takes a batch one item at a time, if that pays. Its nodes are then optimised for one."""
    sinks = list(dict.fromkeys(graph.outputs))
    batches = {value.shape[:1] for value in sinks}
    if len(batches) != 1 or batches & {(), (0,), (1,)} or any(v.node is None for v in sinks):
        return graph
    survey = Survey(graph, guesser(graph, 1, 1))
    region = Region(sinks[0].shape[:1])
    joined = {m.value for m in grow(survey, region, {v: along_axes(v, [0]) for v in sinks})}
    if not joined.issuperset(sinks) or region.grains != [1] or not _reuses_weights(survey, region):
        return graph
    return _with_regions(graph, [write_region(region, Tiling([1]), 0, survey.guess)])


def _reuses_weights(survey: Survey, region: Region) -> bool:
    items = max(survey.guess(region.extents[0]), 1)
    anchors = [member.group.anchor for member in region.members]
    products = [node for node in anchors if node and isinstance(node.op, ops.Product)]
    weights = [survey.elements(node.inputs[1]) for node in products]
    pixels = [math.prod(map(survey.guess, node.output.shape[:-1])) / items for node in products]
    uses = sum(count * reuse for count, reuse in zip(weights, pixels, strict=True))
    reductions = [node for node in anchors if node and isinstance(node.op, ops.Reduce)]
    inputs = [node.inputs[0] for node in products or reductions] or _passed_on(region)
    largest = max((survey.elements(x) * max(x.dtype.itemsize, 2) for x in inputs), default=0)
    return largest >= MIN_ITEM_BYTES * items and uses >= MIN_WEIGHT_REUSE * sum(weights)


def _passed_on(region: Region) -> list[Value]:
    """What its kernels store for each other. To reshape a transposed tensor is to copy it."""
    return [
        member.value
        for member in region.members[1:]
        if not is_view(member.group)
        or any(source.produced_by(ops.Transpose) for source in member.reads)
    ]


def by_tiles(graph: Graph, target: Target, *, has_threads: bool) -> Graph:
    """Bands bound a large picture's memory, and the regions inside them keep to the cache."""
    core = target.core
    far = 1.5 / core.memory_bytes
    cache_memory = Memory(core.second_cache * 3 // 4, core.third_cache, 0.4 * far, far, has_threads)
    typical, large = (guesser(graph, TYPICAL_LENGTH, side) for side in (TYPICAL_SIDE, LARGE_SIDE))
    graph = _Level(1, target, BAND_MEMORY, large, typical).apply(graph)
    return _Level(2, target, cache_memory, typical, typical).apply(graph)


class _Candidate(NamedTuple):
    """`gain` is that of this region and the best ones before its `first` group."""

    gain: float
    first: int
    region: Region
    tiling: Tiling


@record
class _Level:
    """Regions are chosen for the sizes of `guess`, and their kernels tuned for the `typical`."""

    number: int
    target: Target
    memory: Memory
    guess: Callable[[Size], int]
    typical: Callable[[Size], int]

    def apply(self, graph: Graph) -> Graph:
        survey = Survey(graph, self.guess, narrow=self.target.policy.stays_narrow)
        written = [
            write_region(best.region, best.tiling, self.number, self.typical)
            for best in self._best_regions(survey)
        ]
        written = [region._replace(op=skip_hidden(region.op)) for region in written]
        return _with_regions(graph, written, self.apply)

    def _best_regions(self, survey: Survey) -> Iterator[_Candidate]:
        """The regions that gain most together, among those whose groups do not interleave."""
        largest = max(
            (
                survey.elements(v) * v.dtype.itemsize
                for v in survey.place
                if v.known is None and not is_winograd_points(v)
            ),
            default=0,
        )
        if self.memory.is_outer and largest <= self.memory.room:
            return
        gains, endings = [0.0], []
        for place in range(len(survey.groups)):
            best = self._best_ending_at(survey, place, gains)
            endings.append(best)
            gains.append(best.gain if best else gains[-1])
        end = len(endings)
        while end:
            best = endings[end - 1]
            end = best.first if best else end - 1
            yield from [best] if best else []

    def _best_ending_at(
        self, survey: Survey, place: int, gains: Sequence[float]
    ) -> _Candidate | None:
        group, best = survey.groups[place], None
        if (
            is_view(group)
            or isinstance(group.last.op, ops.Nested | ops.Pad)
            or not group.last.inputs
        ):
            return None
        sink = group.last.output
        axes = [axis for axis, size in enumerate(sink.shape) if size != 1][:-1]
        if sink.type.size == 0 or is_winograd_points(sink):
            return None
        for count in range(1, min(len(axes), MAX_LOOPS) + 1):
            region = Region(tuple(sink.shape[axis] for axis in axes[:count]))
            appraisal, first = Appraisal(survey, region, self.target, self.memory), place
            members = grow(survey, region, {sink: along_axes(sink, axes[:count])})
            for member in itertools.islice(members, MAX_MEMBERS):
                appraisal.add(member)
                first = first if member.repeated else member.place
                if is_view(member.group) or any(map(is_winograd_points, member.reads)):
                    continue
                if self.memory.is_outer and not appraisal.has_halo:
                    continue
                gain = gains[first] + appraisal.gain()
                if gain > (best.gain if best else gains[-1]):
                    so_far = replace(region, members=list(region.members))
                    best = _Candidate(gain, first, so_far, appraisal.tiling())
        return best


def _with_regions(
    graph: Graph, regions: Sequence[Written], inside: Callable[[Graph], Graph] | None = None
) -> Graph:
    """The graph with these regions for their members, and `inside` applied to its nested graphs."""
    nested = {}
    for old in graph.nodes:
        if inside is not None and isinstance(old.op, ops.Nested):
            graphs = tuple(map(inside, old.op.graphs))
            if graphs != old.op.graphs:
                nested[old] = old.op.with_graphs(*graphs)
    if not regions and not nested:
        return graph
    new = {value: value for value in graph.inputs}
    definers = {}
    nodes = [Node(region.op, (), ()) for region in regions]
    for node, region in zip(nodes, regions, strict=True):
        node.outputs = tuple(Value(value.type, node) for value in region.outputs)
        new.update(zip(region.outputs, node.outputs, strict=True))
    for old in graph.nodes:
        if old.outputs and old.outputs[0] in new:
            continue
        op = nested.get(old, old.op)
        node = Node(op, tuple(new[value] for value in old.inputs), old.origins)
        node.outputs = tuple(Value(value.type, node, value.known) for value in old.outputs)
        new.update(zip(old.outputs, node.outputs, strict=True))
        definers.update(dict.fromkeys(op.defines(), node))
    for node, region in zip(nodes, regions, strict=True):
        node.inputs = tuple(new[value] for value in region.inputs)
    return Graph(graph.inputs, tuple(new[v] for v in graph.outputs), definers, graph.conditions)
