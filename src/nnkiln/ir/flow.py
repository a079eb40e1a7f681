"""Building `If` and `Loop` from Python functions that add their bodies' nodes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from nnkiln import dims
from nnkiln.dims import Dim, Size
from nnkiln.errors import Unsupported
from nnkiln.ir import build, ops
from nnkiln.ir.builder import Builder, current
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import TensorType, boolean, i64

# Takes the iteration and the carried values; returns whether to go on (None in a counted loop),
# the next carried values, and one slice of each stacked result.
Body = Callable[[Value, Sequence[Value]], tuple[Value | None, Sequence[Value], Sequence[Value]]]


class RanksDiffer(Unsupported):
    """The branches' results differ in rank, so the condition must be known while compiling."""


def branch(
    condition: Value,
    if_true: Callable[[], Sequence[Value]],
    if_false: Callable[[], Sequence[Value]],
) -> Sequence[Value]:
    """The results of one function or the other. Both may use any value made so far."""
    condition = _flag(condition)
    if condition.constant is not None:
        return if_true() if condition.constant else if_false()
    arms = []
    for make_results in (if_true, if_false):
        with Builder(current()) as inner:
            arms.append((inner, make_results()))
    return join(condition, arms)


def join(condition: Value, arms: Sequence[tuple[Builder, Sequence[Value]]]) -> Sequence[Value]:
    """An `If` of two nested builders and their results: that for true, and that for false."""
    graphs = [inner.finish(results) for inner, results in arms]
    captured = [value for inner, _ in arms for value in inner.captured]
    counts = [len(graph.outputs) for graph in graphs]
    require(counts[0] == counts[1], f"the branches give {counts[0]} and {counts[1]} results")
    varying: list[Dim] = []
    results = []
    for a, b in zip(graphs[0].outputs, graphs[1].outputs, strict=True):
        require(a.dtype == b.dtype, f"one branch gives {a.type} and the other {b.type}")
        if a.rank != b.rank:
            raise RanksDiffer(f"one branch gives {a.type} and the other {b.type}")
        results.append(_loosened(a.type, _differing_axes(a, b), varying))
    op = ops.If(tuple(graphs), tuple(results), tuple(varying))
    return current().add_many(op, condition, *captured)


def repeat(trips: Size, initial: Sequence[Value], body: Body) -> Sequence[Value]:
    """Runs `body` exactly `trips` times. Returns the last carried values, then the stacked ones."""
    return _loop(build.constant(True), initial, body, trips)


def repeat_while(start: Value, initial: Sequence[Value], body: Body) -> Sequence[Value]:
    """Like `repeat`, but runs if `start` holds and for as long as `body` says."""
    return _loop(_flag(start), initial, body, None)


def _loop(
    start: Value, initial: Sequence[Value], body: Body, trips: Size | None
) -> Sequence[Value]:
    outer = current()
    loose_axes: list[set[int]] = [set() for _ in initial]
    for attempt in itertools.count(1):  # each finds more axes that change, or is the last
        varying: list[Dim] = []
        types = [_loosened(v.type, a, varying) for v, a in zip(initial, loose_axes, strict=True)]
        with outer.retrying(attempt), Builder(outer) as inner:
            iteration = inner.input(TensorType(i64, ()))
            inner.iterations += (iteration,)
            carried = [inner.input(type) for type in types]
            go_on, following, slices = body(iteration, carried)
            flag = build.constant(True) if go_on is None else _flag(go_on)
            graph = inner.finish([flag, *following, *slices])
        require(len(following) == len(carried), "a loop must return each value that it carries")
        changed = [_carried_changes(a, b) for a, b in zip(carried, following, strict=True)]
        if all(new <= old for new, old in zip(changed, loose_axes, strict=True)):
            break
        loose_axes = [new | old for new, old in zip(changed, loose_axes, strict=True)]
    if {*varying, *graph.definers} & set(dims.dims_in(s for v in slices for s in v.shape)):
        raise Unsupported("a loop's stacked result changes shape between iterations")
    count = dims.size_of(outer.new_dim()) if trips is None else trips
    op = ops.Loop(graph, len(initial), count, trips is not None, tuple(varying))
    return outer.add_many(op, start, *initial, *inner.captured)


def _flag(value: Value) -> Value:
    return build.cast(build.reshape(value, ()), boolean)


def _carried_changes(before: Value, after: Value) -> set[int]:
    require(before.dtype == after.dtype, f"a loop turns {before.type} into {after.type}")
    if before.rank != after.rank:
        raise Unsupported(f"a loop changes the rank of {before.type}, giving {after.type}")
    return _differing_axes(before, after)


def _differing_axes(a: Value, b: Value) -> set[int]:
    return {axis for axis in range(a.rank) if a.shape[axis] != b.shape[axis]}


def _loosened(type: TensorType, axes: set[int], new_dims: list[Dim]) -> TensorType:
    """`type` with a new dimension on each of `axes`; those are appended to `new_dims`."""
    shape = list(type.shape)
    for axis in sorted(axes):
        new_dims.append(current().new_dim())
        shape[axis] = dims.size_of(new_dims[-1])
    return type.with_shape(tuple(shape))
