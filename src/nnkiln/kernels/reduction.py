"""The kernel for `Reduce`, and so for pooling, with elementwise nodes before and after."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from nnkiln import dims
from nnkiln.codegen import scalars
from nnkiln.codegen.body import Span
from nnkiln.codegen.values import Value, Variable, first_lanes
from nnkiln.dims import Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Group
from nnkiln.ir.layout import Axis, axes_of, merged, split_last, total
from nnkiln.ir.ops.reductions import identity_of
from nnkiln.ir.types import f32, f64
from nnkiln.kernels.elementwise import row_spans, vector_lanes
from nnkiln.kernels.expression import Epilogue, Expression
from nnkiln.kernels.kernel import Cursor, Kernel

# Windows up to this size are unrolled.
MAX_UNROLLED = 9
# A cheap reduction keeps this many registers of partial results, to hide each one's latency.
CHAINS = 4
CHEAP_INSTRUCTIONS = 8
# A running float sum loses digits as it grows: the mean of 16,384 pixels was off by 1e-4.
TERMS_PER_BLOCK = 256
_BOUNDS = {"max": Value.at_least, "min": Value.at_most}


class Reduction:
    """A group's loops: `reduced` moves the first `inputs` tensors of `cursor`, and `kept` all."""

    def __init__(self, k: Kernel, group: Group) -> None:
        assert group.anchor is not None and isinstance(group.anchor.op, ops.Reduce)
        self.op, self.source = op, source = group.anchor.op, group.anchor.inputs[0]
        self.prologue, self.epilogue = Expression(k, group.before, source), Epilogue(k, group)
        k.name = "reduce"
        self.inputs = len(self.prologue.cursor)
        self.cursor = (*self.prologue.cursor, *self.epilogue.cursor)
        self.identity = identity_of(op.combine, source.dtype)
        axes = axes_of(source.shape, self.prologue.strides)
        self.reduced = [axes[axis] for axis in op.axes]
        kept_in = [axis for index, axis in enumerate(axes) if index not in op.axes]
        pairs = zip(
            kept_in, axes_of(self.epilogue.result.shape, self.epilogue.strides), strict=True
        )
        self.kept = [Axis(a.extent, a.strides + b.strides) for a, b in pairs]

    def combine(self, a: Value, b: Value) -> Value:
        return scalars.apply(self.op.combine, a, b)


class Running:
    """Combines `terms` vectors, one at a time.

    A long float sum is a sum of blocks' sums. A float extreme keeps any NaN aside, which makes its
    chain of instructions shorter.
    """

    def __init__(self, k: Kernel, r: Reduction, lanes: int, terms: Size) -> None:
        self._k, self._r = k, r
        self._empty = k.constant(r.identity, r.source.dtype, lanes)
        self._block, self._earlier = Variable(self._empty), Variable(self._empty)
        is_float = r.source.dtype in (f32, f64)
        is_float_sum = r.op.combine == "add" and r.source.dtype.kind == "f"
        self._has_blocks = is_float_sum and not dims.at_most(terms, TERMS_PER_BLOCK)
        self._bound = _BOUNDS.get(r.op.combine) if is_float else None
        if self._has_blocks:
            self._room = k.variable(TERMS_PER_BLOCK)

    def add(self, term: Value) -> None:
        if self._bound is not None:
            self._block.value = self._bound(self._block.value, term)
            self._earlier.value = term.differs(term).select(term, self._earlier.value)
            return
        self._block.value = self._r.combine(self._block.value, term)
        if self._has_blocks:
            self._room.value -= 1
            with self._k.when(self._room.value.equals(0)):
                self._earlier.value = self.result()
                self._block.value, self._room.value = self._empty, TERMS_PER_BLOCK

    def result(self) -> Value:
        block, is_whole = self._block.value, not self._has_blocks and self._bound is None
        return block if is_whole else self._r.combine(block, self._earlier.value)

    def across(self) -> Value:
        """The `result`'s lanes, combined."""
        if self._bound is None:
            return self.result().across(self._r.combine)
        aside = self._earlier.value
        return aside.differs(aside).any().select(math.nan, self._block.value.across(self._bound))


def reduction(k: Kernel, group: Group) -> None:
    """Vectors lie along the reduced axes where those are contiguous, else along the kept ones."""
    r = Reduction(k, group)
    source, prologue, epilogue, combine = r.source, r.prologue, r.epilogue, r.combine
    cursor, inputs, identity = r.cursor, r.inputs, r.identity
    outer, row = split_last(r.kept, len(cursor))
    steps, run = split_last(r.reduced, inputs)
    chains = (
        CHAINS if prologue.instructions <= CHEAP_INSTRUCTIONS and k.target.policy.unrolls else 1
    )
    k.work = source.type.size * prologue.instructions // k.lanes(source.dtype)

    across = [kept for kept, along in zip(row.strides, run.strides, strict=False) if along != 0]
    if row.extent == 1 or (1 in run.strides and run.extent != 1 and 1 not in across):
        lanes = vector_lanes(k, prologue.dtypes, run)
        # Two results of the same elements, such as a range's ends, take one pass over them.
        together = 2 if row.extent == 2 and not any(across) and chains > 1 else 1
        lanes *= chains // together if dims.estimate(run.extent) >= lanes * chains * 2 else 1
        terms = total(steps) * dims.ceil_div(run.extent, lanes)
        with k.nest([*outer, Axis(row.extent // together, row.strides)], cursor) as (at, _):
            results = [Running(k, r, lanes, terms) for _ in range(together)]
            with k.loops(steps, at[:inputs]) as (start, _):
                for span in k.spans(k.size(run.extent), lanes):
                    for place, running in enumerate(results):
                        own = k.moved(start, Axis(together, row.strides[:inputs]), place)
                        values = prologue.compute(own, run.strides, span).resized(lanes)
                        if span.active != lanes:
                            is_real = first_lanes(k.value(span.active), lanes)
                            values = is_real.select(values, identity)
                        running.add(values)
            for place, running in enumerate(results):
                own = k.moved(at, row, place)[inputs:]
                epilogue.store(own, row.strides[inputs:], Span(0, 1, 1), running.across())
        return

    window = merged(r.reduced)
    unrolled = all(isinstance(a.extent, int) and a.extent > 0 for a in window)
    unrolled = unrolled and dims.at_most(total(window), MAX_UNROLLED) and k.target.policy.unrolls
    lanes = vector_lanes(k, [*prologue.dtypes, *epilogue.dtypes], row)
    is_long = not unrolled and not dims.at_most(row.extent, lanes * chains - 1)
    for at, span in row_spans(k, outer, row, cursor, lanes, chains if is_long else 1):

        def element(start: Cursor, span: Span = span) -> Value:
            return prologue.compute(start, row.strides, span)

        if unrolled:
            result = _tree(combine, [element(tap) for tap in _taps(k, window, at[:inputs])])
        else:
            running = Running(k, r, span.lanes, total(window))
            with k.loops(window, at[:inputs]) as (start, _):
                running.add(element(start))
            result = running.result()
        epilogue.store(at[inputs:], row.strides[inputs:], span, result)


def _taps(k: Kernel, window: Sequence[Axis], cursor: Cursor) -> list[Cursor]:
    taps = []
    for positions in itertools.product(*(range(dims.estimate(axis.extent)) for axis in window)):
        at = cursor
        for axis, position in zip(window, positions, strict=True):
            at = k.moved(at, axis, position)
        taps.append(at)
    return taps


def _tree(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    half = len(values) // 2
    return (
        combine(_tree(combine, values[:half]), _tree(combine, values[half:])) if half else values[0]
    )
