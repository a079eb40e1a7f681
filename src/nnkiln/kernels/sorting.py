"""Sorting in linear time, and choosing the first few of a sorted row without sorting the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from nnkiln import dims
from nnkiln.codegen.body import Span
from nnkiln.codegen.values import Index, Pointer, Value, Variable, first_lanes, lesser
from nnkiln.dims import Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Node
from nnkiln.ir.layout import Axis, axes_of, merged, total
from nnkiln.ir.types import DType, f16, f32, i32, i64, u32, u64
from nnkiln.kernels.kernel import Cursor, Kernel

BUCKETS = 256
# Up to so many vectors of keys are sorted faster by comparing all pairs.
RANKED_VECTORS = 8
MIN_RANKED = 24


def key_type(dtype: DType) -> DType:
    return u64 if dtype.itemsize == 8 else u32


def sort_key(x: Value, *, descending: bool) -> Value:
    """An unsigned integer that is less for what comes earlier. NaN is the greatest number."""
    unsigned = key_type(x.dtype)
    signed, sign = i64 if unsigned == u64 else i32, 1 << (8 * unsigned.itemsize - 1)
    if x.dtype.kind == "f":
        x = x.cast(f32) if x.dtype == f16 else x
        bits = (x + 0.0).bitcast(signed)  # the sum has only one zero
        key = x.equals(x).select(bits ^ (bits >> 8 * signed.itemsize - 1 | sign), -1)
    else:
        key = x.cast(signed) ^ sign if x.dtype.kind == "i" else x.cast(unsigned)
    return (~key if descending else key).bitcast(unsigned)


class Sorter:
    """A list of up to `most` keys and their positions, for each task of a kernel over `rows`."""

    def __init__(self, k: Kernel, dtype: DType, most: Size, rows: Sequence[Axis]) -> None:
        self.k, self.lanes, self._rows = k, k.lanes(key_type(dtype)), merged(rows)
        self._ranked = max(RANKED_VECTORS * self.lanes, MIN_RANKED)
        self._has_radix = not dims.at_most(most, self._ranked)
        self.tasks = k.tasks_with_scratch(total(rows))
        # There are two lists, which passes go back and forth between, and then the counts.
        self._room = room = most + self.lanes
        self._words = 2 * room + (BUCKETS if self._has_radix else room)
        self._all_keys = k.scratch(self.tasks * 2 * room, key_type(dtype))
        self._all_words = k.scratch(self.tasks * self._words, i32)

    @contextmanager
    def each_row(self, cursor: Cursor) -> Iterator[tuple[Cursor, Index]]:
        """The kernel's nest. Yields the row's cursor, and the number of its task."""
        k, count = self.k, total(self._rows)
        share = k.size(dims.ceil_div(count, dims.maximum(self.tasks, 1)))
        with k.nest([Axis(self.tasks, ())], ()) as (_, (task,)):
            self.keys = self._all_keys + task * k.size(2 * self._room)
            self.positions = self._all_words + task * k.size(self._words)
            with k.loop(lesser(task * share + share, k.size(count)), start=task * share) as row:
                yield k.locate(self._rows, cursor, row)[0], task

    def sort(self, count: Value) -> tuple[Pointer, Pointer]:
        """Where the first `count` keys and positions lie in order. Ties keep theirs."""
        k, room = self.k, self.k.size(self._room)
        start, counts = k.variable(room), self.positions + 2 * room
        with k.when(not self._has_radix or count <= self._ranked):
            self._by_ranks(count, counts, room)
        if self._has_radix:
            with k.when(count > self._ranked):
                start.value = self._by_bytes(count, counts, room)
        return self.keys + start.value, self.positions + start.value

    def _by_ranks(self, count: Value, ranks: Pointer, to: Index) -> None:
        k, lanes = self.k, self.lanes
        with k.loop(count, step=lanes) as first:
            keys, rank = (self.keys + first).load(lanes), Variable(k.constant(0, i32, lanes))
            places = rank.value.like(list(range(lanes))) + k.value(first).cast(i32)
            with k.loop(count) as other:
                is_earlier = places > k.value(other).cast(i32)
                rival = self.keys[other]
                rank.value += ((rival < keys) | keys.equals(rival) & is_earlier).cast(i32)
            (ranks + first).store(rank.value)
        with k.loop(count) as index:
            self._move(index, to + ranks[index].cast(k.word))

    def _move(self, source: Index, destination: Index) -> None:
        self.keys[destination] = self.keys[source]
        self.positions[destination] = self.positions[source]

    def _by_bytes(self, count: Value, counts: Pointer, room: Index) -> Value:
        """A pass for each byte in which the keys differ, from the lowest."""
        k, keys, start = self.k, self.keys, self.k.variable(0)
        differing = Variable(k.constant(0, keys.dtype, self.lanes))
        with k.loop(count, step=self.lanes) as first:
            differing.value |= (keys + lesser(first, count - self.lanes)).load(self.lanes) ^ keys[0]
        varying = differing.value.across(lambda a, b: a | b)
        with k.loop(8 * keys.dtype.itemsize, step=8) as bit:
            shift = k.value(bit).cast(keys.dtype)

            def bucket(index: Index) -> Pointer:
                return counts + (keys[index] >> shift & BUCKETS - 1).cast(k.word)

            with k.when((varying >> shift & BUCKETS - 1).differs(0)):
                source, to = start.value, room - start.value
                with k.loop(BUCKETS, step=self.lanes) as first:
                    (counts + first).store(k.constant(0, i32, self.lanes))
                with k.loop(source + count, start=source) as index:
                    tally = bucket(index)
                    tally.store(tally.load() + 1)
                before = Variable(k.constant(0, i32))
                with k.loop(BUCKETS, step=4) as first:
                    for tally in (counts + first + offset for offset in range(4)):
                        size = tally.load()
                        tally.store(before.value)
                        before.value += size
                with k.loop(source + count, start=source) as index:
                    tally = bucket(index)
                    place = tally.load()
                    tally.store(place + 1)
                    self._move(index, to + place.cast(k.word))
                start.value = to
        return start.value


def arg_sort(k: Kernel, node: Node) -> None:
    """To find the first few, a first round deals the row into groups and sorts each one's best.

    That gives a bound which few keys meet, and the second round sorts only those.
    """
    assert isinstance(node.op, ops.ArgSort)
    descending = node.op.descending
    x, out = k.tensor(node.inputs[0]), k.tensor(node.output)
    *rows, along = axes_of(x.shape, [x.strides, out.strides])
    sorter = Sorter(k, x.dtype, along.extent, rows)
    length, wanted, lanes = k.size(along.extent), k.size(node.op.count), sorter.lanes
    least_groups = dims.maximum(2 * node.op.count, dims.minimum(along.extent // 64, 4 * lanes))
    groups = dims.ceil_div(dims.maximum(least_groups, 1), lanes) * lanes
    may_bound = node.op.count != along.extent and not dims.at_most(along.extent, 2 * groups)
    k.work = node.inputs[0].type.size + node.output.type.size * 32
    with sorter.each_row((x.pointer, out.pointer)) as ((source, destination), _):

        def keys_in(span: Span) -> Value:
            values = k.read(source, along.strides[0], span).splat(span.lanes)
            return sort_key(values, descending=descending)

        bound, count = Variable(k.constant(-1, sorter.keys.dtype)), k.variable(k.size(groups))
        is_short = k.value(length) <= k.size(2 * groups)
        with k.loop(2, start=is_short.cast(k.word) if may_bound else 1) as turn:
            is_last = turn == 1 if isinstance(turn, int) else turn.equals(1)
            if isinstance(is_last, Value):
                with k.when(~is_last):
                    _best_of_groups(sorter, keys_in, length, k.size(groups))
            with k.when(is_last):
                count.value = _within(sorter, keys_in, length, bound.value, wanted, may_bound)
            keys, positions = sorter.sort(count.value)
            if may_bound:
                bound.value = keys[k.value(wanted - 1).at_least(0)]
            with k.when(is_last):
                for span in k.spans(wanted, k.lanes(i64)):
                    k.write(
                        destination, along.strides[1], span, k.read(positions, 1, span).cast(i64)
                    )


def _best_of_groups(
    sorter: Sorter, keys_in: Callable[[Span], Value], length: Index, groups: Index
) -> None:
    k, lanes = sorter.k, sorter.lanes
    with k.loop(groups, step=lanes) as first:
        (sorter.keys + first).store(k.constant(-1, sorter.keys.dtype, lanes))
    with k.loop(length // groups) as block, k.loop(groups, step=lanes) as first:
        best, keys = sorter.keys + first, keys_in(Span(block * groups + first, lanes, lanes))
        best.store(best.load(lanes).at_most(keys))


def _within(
    sorter: Sorter,
    keys_in: Callable[[Span], Value],
    length: Index,
    bound: Value,
    wanted: Index,
    is_bounded: bool,
) -> Index:
    """Lists the keys up to `bound`, and gives their number. Late ties cannot be among the first."""
    k, count = sorter.k, sorter.k.variable(0)
    for span in k.spans(length, sorter.lanes):
        keys = keys_in(span)
        if not is_bounded:
            places = k.constant(list(range(span.lanes)), i32, span.lanes)
            (sorter.keys + span.start).store(keys)
            (sorter.positions + span.start).store(places + k.value(span.start).cast(i32))
            continue
        takes_ties = count.value < wanted
        hits = (keys < bound) | keys.equals(bound) & takes_ties
        if span.active != span.lanes:
            hits &= first_lanes(k.value(span.active), span.lanes)
        with k.when(hits.any()):
            waiting = sorter.keys + count.value
            waiting.store(keys)
            with k.each_lane(hits) as lane:
                sorter.keys[count.value] = waiting[lane]
                sorter.positions[count.value] = k.value(span.start + lane).cast(i32)
                count.value += 1
    return count.value if is_bounded else length
