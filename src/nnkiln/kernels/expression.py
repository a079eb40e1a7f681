"""Elementwise nodes inside a kernel: computed on vectors, between a load and a store."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from nnkiln.codegen import scalars
from nnkiln.codegen.body import Span
from nnkiln.codegen.maths import exponentials
from nnkiln.codegen.values import MAX_ABREAST, Index, Value, Variable, join, lesser, split
from nnkiln.dims import Shape, Size
from nnkiln.ir import graph, ops
from nnkiln.ir.graph import Group, Node, uniform_value
from nnkiln.ir.layout import Axis
from nnkiln.ir.op import Message, Rule, located
from nnkiln.ir.types import DType, boolean, extremes, f16, f32, f64, i8, i32, i64, u8
from nnkiln.kernels.kernel import Cursor, Kernel
from nnkiln.targets import Target

Known: TypeAlias = dict[graph.Value, Value]

_CURVES = {"exp", "expm1", "log", "log1p", "pow", "tanh", "sigmoid", "erf", "sin", "cos", "atan"}
_EXPENSIVE = {*_CURVES, "div", "sqrt"}
# Fewer bytes are looked up faster one by one.
MIN_SHUFFLED_LANES = 16


def number_in_code(value: graph.Value, target: Target) -> float | None:
    """What a uniform constant holds, unless it is a scale, in which equal layers often differ."""
    number = uniform_value(value)
    if number is None or value.dtype != f32 or value.type.size != 1 or target.policy.stays_narrow:
        return number
    return None if math.isfinite(number) and not (number * 256.0).is_integer() else number


class Expression:
    """Computes `result` by `nodes` from tensors in memory and, if `given`, one value in registers.

    `cursor` and `strides` have an entry for each tensor; the kernel moves the cursor to a row.
    """

    def __init__(
        self,
        k: Kernel,
        nodes: Sequence[Node],
        result: graph.Value,
        given: graph.Value | None = None,
    ) -> None:
        self.k = k
        self.nodes = nodes
        self.result = result
        self.given = given
        inside = {given, *(node.output for node in nodes)}
        needed = [*(value for node in nodes for value in node.inputs), result]
        outside = [value for value in dict.fromkeys(needed) if value not in inside]
        self._numbers: Known = {}
        for value in outside:
            if (number := number_in_code(value, k.target)) is not None:
                self._numbers[value] = k.constant(number, value.dtype)
            elif value.constant is not None and value.constant.size == 1:
                self._numbers[value] = k.tensor(value).pointer.load()
        self.operands = [value for value in outside if value not in self._numbers]
        tensors = [k.tensor(value) for value in self.operands]
        self.cursor: Cursor = tuple(tensor.pointer for tensor in tensors)
        self.strides: list[Shape] = [tensor.stretched for tensor in tensors]

    @property
    def dtypes(self) -> list[DType]:
        values = (*self.operands, *(node.output for node in self.nodes), self.result)
        return [value.dtype for value in values]

    @property
    def instructions(self) -> int:
        """A rough count for one vector."""
        functions = [node.op.function for node in self.nodes if isinstance(node.op, ops.Map)]
        heavy = sum(isinstance(node.op, ops.Rescale | ops.Table | ops.Decay) for node in self.nodes)
        heavy += sum(function in _EXPENSIVE for function in functions)
        return 1 + len(self.operands) + len(self.nodes) + 16 * heavy

    def shared_operands(self, cursor: Cursor, along: Shape, span: Span, across: Shape) -> Known:
        """The operands that do not change `across` a tile's rows, loaded once for all of them."""
        operands = zip(self.operands, cursor, along, across, strict=False)
        return {v: self.k.read_dealt(v, p, s, span) for v, p, s, step in operands if step == 0}

    def compute(
        self, cursor: Cursor, along: Shape, span: Span, given: Known | None = None
    ) -> Value:
        """The span's results in the row at `cursor`, whose tensors have the strides `along`."""
        return self.compute_together([cursor], along, span, [given or {}])[0]

    def compute_together(
        self, rows: Sequence[Cursor], along: Shape, span: Span, given: Sequence[Known]
    ) -> list[Value]:
        """Like `compute`, with several rows' instructions interleaved."""
        known = dict(self._numbers)
        joint = replace(span, lanes=span.lanes * len(rows))

        def operand(value: graph.Value) -> Value:
            if value not in known:
                parts = [
                    at_hand[value] if value in at_hand else self._read(value, row, along, span)
                    for row, at_hand in zip(rows, given, strict=True)
                ]
                known[value] = join([p.splat(span.lanes) for p in parts] if rows[1:] else parts)
            return known[value]

        for node in self.nodes:
            first, *rest = map(operand, node.inputs)
            known[node.output] = self._apply(node, joint, *first.aligned(*rest))
        return split(operand(self.result).splat(joint.lanes), len(rows))

    def _read(self, value: graph.Value, row: Cursor, along: Shape, span: Span) -> Value:
        index = self.operands.index(value)
        return self.k.read_dealt(value, row[index], along[index], span)

    @property
    def is_curved(self) -> bool:
        """A curve is one long chain of instructions, so several vectors take it abreast."""
        has_curve = any(
            isinstance(n.op, ops.Decay) or (isinstance(n.op, ops.Map) and n.op.function in _CURVES)
            for n in self.nodes
        )
        is_plain = set(self.dtypes) <= {f32, boolean} and self.k.lanes(f32) > 1
        return has_curve and is_plain and self.k.target.policy.unrolls

    def _apply(self, node: Node, span: Span, x: Value, *rest: Value) -> Value:
        match node.op:
            case ops.Map(function):
                return scalars.apply(function, x, *rest)
            case ops.Select():
                return x.select(*rest)
            case ops.Cast(dtype):
                return self._convert(x, dtype)
            case ops.Bitcast(dtype):
                return x.bitcast(dtype)
            case ops.Narrowed(dtype, offset):
                return (x - offset).cast(dtype)
            case ops.Steps():  # the sum's lowest bits are the nearest integer
                return (x + 1.5 * 2**23).bitcast(i32).cast(i8)
            case ops.Decay():
                return exponentials.decay(x)
            case ops.Saturate():
                return self.k.saturate_to_int16(x)
            case ops.Clamp(low, high):
                return _clamp(x, low, high)
            case ops.Rescale(rounding, zero_point, low, high):
                quotient = scalars.rescale(x, *rest, double_rounding=rounding == "double")
                return _clamp(quotient + zero_point, low, high).cast(i32)
            case ops.HighRescale(left):
                multiplier, right, addend, if_negative = rest
                if node.inputs[3] is not node.inputs[4]:
                    addend = (x < 0).select(if_negative, addend)
                return (scalars.multiply_high(x << left, multiplier) + addend) >> right
            case ops.ShortRescale(left, twice, signed):
                multiplier, right = rest
                top = (
                    self.k.multiply_doubled(x, multiplier)
                    if twice
                    else scalars.multiply_high(x << left, multiplier)
                )
                return self.k.shift_rounding(top + (x >> 31) if signed else top, right.cast(i32))
            case ops.Table() as table:
                is_bytes = x.dtype == u8 and len(table.entries) == table.array.size == 256
                if is_bytes and self.k.isa.byte_shuffle and x.lanes >= MIN_SHUFFLED_LANES:
                    return self.k.look_up_bytes(table.array, x)
                entries = self.k.table(table.array)
                index = _clamp(x, 0, table.array.size - 1)
                return join([entries[index.lane(lane).cast(i64)] for lane in range(x.lanes)])
            case ops.CheckIndex(size, wrap):
                extent = self.k.size(size)
                position = (x < 0).select(x + extent, x) if wrap else x
                outside = (position | (extent - 1 - position)) < 0  # int64 compares slowly
                real = position.like(list(span.order or range(x.lanes))) < span.active
                self.k.fail_if(outside & real, out_of_range(node, size))
                return outside.select(0, position)
        assert isinstance(node.op, ops.Copy), node.op
        return x

    def _convert(self, x: Value, dtype: DType) -> Value:
        is_by_lanes = dtype == i64 and x.lanes > 1 and not self.k.isa.has_long_conversion
        if not is_by_lanes or x.dtype not in (f32, f64):
            return scalars.convert(x, dtype)
        result = Variable(x.cast(i32).cast(i64))
        with self.k.when((~(abs(x) < 2.0**31)).any()):
            result.value = scalars.convert(x, dtype)
        return result.value


def out_of_range(node: Node, extent: Size) -> Rule:
    return located(node.origins, Message("an index is out of range for {} positions", extent))


def _clamp(x: Value, low: float, high: float) -> Value:
    if x.dtype == f16:
        return _clamp(x.cast(f32), np.float16(low).item(), np.float16(high).item()).cast(f16)
    least, greatest = extremes(x.dtype)
    x = x.at_least(low) if low > least else x
    return x.at_most(high) if high < greatest else x


class Epilogue(Expression):
    """A group's last elementwise nodes and the store. The result is the cursor's last tensor."""

    def __init__(self, k: Kernel, group: Group) -> None:
        anchored = group.anchor.output if group.anchor else None
        super().__init__(k, group.after, group.last.output, anchored)
        output = k.tensor(self.result)
        self.cursor += (output.pointer,)
        self.strides.append(output.strides)

    def store(self, cursor: Cursor, along: Shape, span: Span, value: Value | None = None) -> None:
        """`value` is the anchor's result."""
        self._store_together([cursor], along, span, {}, [value])

    def store_tile(
        self,
        rows: Sequence[Cursor],
        along: Shape,
        across: Shape,
        columns: Sequence[tuple[Span, Sequence[Value]]],
        last: Index | None = None,
    ) -> None:
        """Stores each span's values in `rows`, between which the tensors move by `across`.

        Any rows after the `last` repeat it.
        """
        k = self.k
        if not self.is_curved:
            for span, values in columns:
                shared = self.shared_operands(rows[0], along, span, across)
                for row, value in zip(rows, values, strict=True):
                    self._store_together([row], along, span, shared, [value])
            return
        # The whole tile waits on the stack, which leaves the registers to the curve.
        waiting = [k.buffer(len(rows) * span.lanes, values[0].dtype) for span, values in columns]
        for start, (span, values) in zip(waiting, columns, strict=True):
            for index, value in enumerate(values):
                (start + index * span.lanes).store(value)
        for start, (span, _) in zip(waiting, columns, strict=True):
            together = math.gcd(len(rows), max(MAX_ABREAST * k.lanes(f32) // span.lanes, 1))
            with k.loop(len(rows), step=together) as first:
                places = [first + row for row in range(together)]
                if isinstance(last, Value):
                    places = [lesser(place, last) for place in places]
                cursors = [k.moved(rows[0], Axis(len(rows), across), place) for place in places]
                loaded = [(start + place * span.lanes).load(span.lanes) for place in places]
                self._store_together(cursors, along, span, {}, loaded)

    def _store_together(
        self,
        rows: Sequence[Cursor],
        along: Shape,
        span: Span,
        shared: Known,
        values: Sequence[Value | None],
    ) -> None:
        given = [
            shared if self.given is None or value is None else shared | {self.given: value}
            for value in values
        ]
        for cursor, result in zip(
            rows, self.compute_together(rows, along, span, given), strict=True
        ):
            ordered = result.shuffle(np.argsort(span.order).tolist()) if span.order else result
            self.k.write(cursor[-1], along[-1], span, ordered)
