"""Chooses the chains of layers that run a row at a time, where RAM is scarce.

Such a stream keeps only a sliding window of each inner tensor, with its padding, and computes no
row twice. A row is one position on the second axis.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nnkiln import dims
from nnkiln.compiler.plan.storage import bytes_of
from nnkiln.ir import ops
from nnkiln.ir.graph import Graph, Group, Node, Value
from nnkiln.passes.regions.growth import operands
from nnkiln.passes.regions.parts import reaches

MAX_GROUPS = 32
# Streams cost code and a few instructions, so they must save this share of the memory...
LEAST_SAVING = 0.1
# ...and fewer layers are streamed where that costs no more than this share.
TOLERANCE = 0.03
# Windows slide by whole words.
ROW_ALIGNMENT = 8


class Reach(NamedTuple):
    """Row i of a result reads `rows` rows of an operand, from row i · `step` on."""

    step: int = 1
    rows: int = 1


@dataclass(eq=False)
class Stage:
    """`nodes` give row i of `value` at the moment `start` + i · `period`. With none, it is copied.

    One that `accumulates` combines the rows instead. Unless the value is kept whole, its window
    has `depth` rows of the `padded` tensor, the newest last, and slides `slides` times.
    """

    nodes: tuple[Node, ...]
    value: Value
    reads: dict[Value, Reach]
    rows: int
    accumulates: bool = False
    is_whole: bool = False
    padded: Node | None = None
    start: int = 0
    period: int = 1
    depth: int = 1
    slides: int = 0
    # For each operand that is in a window, how far its first row lies before the newest.
    behind: dict[Value, int] = field(default_factory=dict)

    @property
    def held(self) -> Value:
        return self.padded.output if self.padded else self.value

    @property
    def row_bytes(self) -> int:
        size = dims.estimate(dims.product(self.held.shape[2:])) * self.value.dtype.itemsize
        return -(-size // ROW_ALIGNMENT) * ROW_ALIGNMENT


class Stream(NamedTuple):
    """`makers` has the stage behind each value that an operand may name."""

    groups: Sequence[Group]
    stages: list[Stage]
    makers: dict[Value, Stage]


def _rows(value: Value) -> int:
    """0 unless it is one picture, or the like, of a fixed size."""
    is_picture = value.rank >= 3 and value.shape[0] == 1 and value.type.is_static
    return dims.estimate(value.shape[1]) if is_picture and value.type.size != 0 else 0


def _under(windows: ops.Windows) -> Reach:
    return Reach(windows.strides[0], dims.estimate(reaches(windows)[0]))


def _stage(group: Group, view: Node | None) -> Stage | None:
    """`view` gives a pooling group its windows."""
    anchor, value = group.anchor, group.last.outputs[0]
    stage = Stage((*filter(None, [view]), *group.nodes), value, {}, _rows(value))
    others = [v for v in operands(group) if view is None or v is not view.output]
    if anchor is not None and isinstance(anchor.op, ops.Conv):
        x, weights, bias = anchor.inputs
        if weights.constant is None or bias.constant is None or not _rows(x):
            return None
        if any(x in node.inputs for node in group.after):
            return None
        stage.reads[x] = _under(anchor.op.windows(weights.type))
        others = [v for v in others if v not in anchor.inputs]
    elif anchor is not None and isinstance(anchor.op, ops.Reduce):
        source, axes = anchor.inputs[0], anchor.op.axes
        stage.accumulates = stage.rows == 1 if view else 1 in axes
        if not _rows(source) or 0 in axes or (view and 1 in axes):
            return None
        if view is not None:
            assert isinstance(view.op, ops.Windows)
            x, taps = view.inputs[0], view.inputs[0].rank - 1
            stage.reads[x] = _under(view.op)
            if stage.accumulates:
                stage.reads[x], stage.rows = (
                    Reach(view.op.dilations[0]),
                    dims.estimate(source.shape[taps]),
                )
            is_plain = all(v.type.size == 1 for v in others) and source.shape == view.output.shape
            return stage if is_plain and taps in axes and stage.rows > 1 else None
        if stage.accumulates:
            stage.rows = _rows(source)
            others = operands(Group(anchor, group.before))
    elif anchor is not None:
        return None
    stage.reads |= {v: Reach() for v in others if v.rank > 1 and v.shape[1] != 1}
    return stage if stage.rows > 1 and all(map(_rows, stage.reads)) else None


class _Survey:
    """The groups that compute or pad, in order, and the memory that they hold when kept whole."""

    def __init__(self, graph: Graph, groups: Sequence[Group]) -> None:
        self.groups = [group for group in groups if not isinstance(group.last.op, ops.Constant)]
        self.last_read = {v: i for i, group in enumerate(self.groups) for v in operands(group)}
        self.last_read |= dict.fromkeys(graph.outputs, len(self.groups))
        # Views and padded tensors lie in one buffer with their source.
        self.owner: dict[Value, Value] = {}
        self.bytes: dict[Value, int] = {}
        lives: dict[Value, tuple[int, int]] = {}
        for place, group in enumerate(self.groups):
            op, source = group.last.op, next(iter(group.last.inputs), None)
            for value in group.last.outputs:
                is_over = isinstance(op, ops.IndexMap | ops.Pad) and source in self.owner
                owner = self.owner[value] = (
                    self.owner[source] if source is not None and is_over else value
                )
                is_free = isinstance(op, ops.IndexMap) or value in graph.outputs
                size = 0 if is_free else dims.estimate(bytes_of(value.type))
                self.bytes[owner] = max(self.bytes.get(owner, 0), size)
                first, last = lives.get(owner, (place, place))
                lives[owner] = first, max(last, self.last_read.get(value, place))
        born, gone = ([0] * (len(self.groups) + 2) for _ in range(2))
        for owner, (first, last) in lives.items():
            born[first] += self.bytes[owner]
            gone[last + 1] += self.bytes[owner]
        self._born, self._gone = (list(itertools.accumulate(sums)) for sums in (born, gone))
        self._lives = lives

    def held(self, first: int, last: int) -> int:
        """The bytes of all that lives at some time from one group to the other."""
        return self._born[last] - self._gone[first]

    def held_by(self, stream: Stream, first: int, last: int) -> int:
        windowed = [stage for stage in stream.stages if not stage.is_whole]
        owners = {self.owner[stage.held] for stage in windowed}
        inner = (v for v in owners if first <= self._lives[v][0] and self._lives[v][1] <= last)
        # A row that is used at once leaves its place to the next such row.
        brief = sorted(s.row_bytes for s in windowed if s.depth == 1 and not s.padded)
        windows = sum(stage.depth * stage.row_bytes for stage in windowed) - sum(brief[:-2])
        return self.held(first, last) - sum(map(self.bytes.__getitem__, inner)) + windows

    def stream(self, first: int, last: int) -> Stream | None:
        stream, view = Stream(self.groups[first : last + 1], [], {}), None
        for place, group in enumerate(stream.groups, first):
            node = group.last
            is_whole = self.last_read.get(node.outputs[0], 0) > last if node.outputs else True
            stage = None
            if isinstance(node.op, ops.Windows) and view is None:
                if self.last_read.get(node.output) != place + 1 or is_whole:
                    return None
                view = node
                continue
            if isinstance(node.op, ops.Pad) and view is None:
                x = node.inputs[0]
                if is_whole or not (_rows(x) and _rows(node.output)):
                    return None
                maker = stream.makers.get(x)
                if maker is not None and not (maker.is_whole or maker.padded):
                    maker.padded, stream.makers[node.output] = node, maker
                    continue
                stage = Stage((), x, {x: Reach()}, _rows(x), padded=node)
            elif node.outputs and (
                view is None or (group.anchor and isinstance(group.anchor.op, ops.Reduce))
            ):
                stage, view = _stage(group, view), None
            if stage is None or any(
                v in stream.makers and v not in stage.reads for n in stage.nodes for v in n.inputs
            ):
                return None
            stage.is_whole = is_whole or stage.accumulates
            stream.stages.append(stage)
            stream.makers[node.output] = stage
        return stream if _pace(stream) else None


def _pace(stream: Stream) -> bool:
    """Gives each stage its moments, and each window its depth. False if they cannot keep step."""
    most = max(stage.rows for stage in stream.stages)
    for stage in stream.stages:
        sources = [(x, stream.makers[x], r) for x, r in stage.reads.items() if x in stream.makers]
        periods = {maker.period * reach.step for _, maker, reach in sources}
        if len(periods) > 1 or any(maker.accumulates for _, maker, _ in sources):
            return False
        stage.period = periods.pop() if periods else round(most / stage.rows)
        above = {x: _rows_above(x, maker) for x, maker, _ in sources}
        stage.start = max(
            (m.start + max(r.rows - 1 - above[x], 0) * m.period for x, m, r in sources), default=0
        )
        for x, maker, reach in sources:
            newest = (stage.start - maker.start) // maker.period
            stage.behind[x] = newest + above[x]
            maker.depth = max(maker.depth, stage.behind[x] + 1)
            maker.slides = max(maker.slides, (stage.rows - 1) * reach.step + newest + 1)
    return True


def _rows_above(x: Value, maker: Stage) -> int:
    if maker.padded is None or x is not maker.padded.output:
        return 0
    assert isinstance(maker.padded.op, ops.Pad)
    return dims.estimate(maker.padded.op.before[1])


def choose_streams(graph: Graph, groups: Sequence[Group]) -> Iterator[Stream]:
    """As few layers as bring the peak of memory near to its least."""
    survey = _Survey(graph, groups)
    count = len(survey.groups)
    # For each group, the ways to end there: where to begin, the memory, and the stream if any.
    ways: list[list[tuple[int, int, Stream | None]]] = []
    peaks = [0]
    for last in range(count):
        ways.append([(last, survey.held(last, last), None)])
        for first in range(max(last + 1 - MAX_GROUPS, 0), last):
            if (stream := survey.stream(first, last)) is not None:
                ways[-1].append((first, survey.held_by(stream, first, last), stream))
        peaks.append(min(max(peaks[first], held) for first, held, _ in ways[-1]))
    if peaks[-1] >= (1 - LEAST_SAVING) * max((own[0][1] for own in ways), default=0):
        return
    streamed = [0]
    chosen: list[tuple[int, Stream | None]] = []
    for last, own in enumerate(ways):
        fitting = (way for way in own if way[1] <= peaks[-1] * (1 + TOLERANCE))
        options = [(streamed[f] + (last + 1 - f) * bool(s), (f, s)) for f, _, s in fitting]
        total, way = min(options, key=lambda option: option[0], default=(count + 1, (last, None)))
        streamed.append(total)
        chosen.append(way)
    while count:
        count, stream = chosen[count - 1]
        yield from [stream] if stream else []
