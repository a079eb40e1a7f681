"""The steps of a stream: one loop, in which each stage takes a row when its moment has come."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from nnkiln import dims
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.plan.steps import Branch, Moments, Repeat, SetDims, Step
from nnkiln.compiler.plan.storage import View
from nnkiln.compiler.plan.streams import Stage, Stream
from nnkiln.dims import Dim, Size
from nnkiln.ir import ops
from nnkiln.ir.builder import Builder, current
from nnkiln.ir.graph import Graph, Node, Value
from nnkiln.ir.layout import dense_strides
from nnkiln.ir.ops.reductions import identity_of
from nnkiln.ir.types import TensorType, i32, i64, u8


class Planner(Protocol):
    assembly: Assembly
    views: dict[Value, View]

    def new_view(self, type: TensorType) -> View: ...

    def place(self, value: Value) -> View: ...

    def steps_for(self, graph: Graph, inputs: Sequence[View], home: View) -> list[Step]: ...


def _some_rows(view: View, first: Size, count: int) -> View:
    return view.part((0, first, *[0] * (len(view.shape) - 2)), (1, count, *view.shape[2:]))


class StreamWriter:
    def __init__(self, planner: Planner, stream: Stream) -> None:
        self._planner, self._stream = planner, stream
        self._clock = Dim("?moment")
        self._homes: dict[Stage, View] = {}
        self._before: list[Step] = [SetDims({self._clock: 0})]
        self._body: list[Step] = []
        self._after: list[Step] = []
        self._end = 0

    def steps(self) -> list[Step]:
        for number, stage in enumerate(self._stream.stages):
            self._stage(stage, Dim(f"?row{number}"))
        return [*self._before, Repeat(self._clock, self._end, self._body), *self._after]

    def _stage(self, stage: Stage, counter: Dim) -> None:
        row = dims.size_of(counter)
        operands = {x: self._operand(stage, x, row) for x in stage.reads}
        rows, slide = stage.rows, list[Step]()
        if stage.accumulates:
            steps = self._accumulate(stage, operands)
        elif stage.is_whole:
            home = self._homes[stage] = self._planner.place(stage.value)
            steps = self._compute(stage.nodes, operands, _some_rows(home, row, 1))
        else:
            window, slide, clear = self._window(stage)
            home = _some_rows(self._without_padding(stage, window), stage.depth - 1, 1)
            steps, rows = self._compute(stage.nodes, operands, home), min(rows, stage.slides)
        if (
            any(view.offset != 0 and not isinstance(view.offset, int) for view in operands.values())
            or stage.is_whole
        ):
            self._before.append(SetDims({counter: 0}))
            steps.append(SetDims({counter: row + 1}))
        self._at(stage, range(stage.slides), slide)
        self._at(stage, range(rows), steps)
        if not stage.is_whole and stage.padded:
            self._at(stage, range(rows, stage.slides), clear)

    def _at(self, stage: Stage, rows: range, steps: list[Step]) -> None:
        if rows and steps:
            first, last = (stage.start + row * stage.period for row in (rows[0], rows[-1]))
            moments = Moments(self._clock, range(first, last + 1, stage.period))
            self._body.append(Branch(moments, steps, []))
            self._end = max(self._end, last + 1)

    def _operand(self, stage: Stage, x: Value, row: Size) -> View:
        maker, reach = self._stream.makers.get(x), stage.reads[x]
        if maker is None or maker.is_whole:
            return _some_rows(self._planner.views[x], row * reach.step, reach.rows)
        window = self._homes[maker]
        window = window if x is maker.held else self._without_padding(maker, window)
        return _some_rows(window, maker.depth - 1 - stage.behind[x], reach.rows)

    # Windows

    def _window(self, stage: Stage) -> tuple[View, list[Step], list[Step]]:
        """With the steps that slide it, and those that make its newest row padding."""
        dtype, (_, _, *row) = stage.value.dtype, stage.held.shape
        size = stage.row_bytes
        buffer = self._planner.new_view(TensorType(u8, (stage.depth * size,))).buffer
        strides = (0, size // dtype.itemsize, *dense_strides(tuple(row)))
        window = self._homes[stage] = View(buffer, dtype, (1, stage.depth, *row), strides)
        word = i32 if self._planner.assembly.target.isa.vector_bytes else i64
        older = View(buffer, word, ((stage.depth - 1) * size // word.itemsize,), (1,))
        newer = replace(older, offset=size // word.itemsize)
        slide = self._copy(newer, older) if stage.depth > 1 else []
        fill = stage.padded.op.fill if stage.padded and isinstance(stage.padded.op, ops.Pad) else 0
        readers = (
            s for s in self._stream.stages for x in s.reads if self._stream.makers.get(x) is stage
        )
        # What is set before the loop keeps its place all through it.
        if stage.padded or slide or any((s.start - stage.start) % stage.period for s in readers):
            self._before += self._fill(window, fill)
        clears = stage.padded and stage.slides > stage.rows
        return (
            window,
            slide,
            self._fill(_some_rows(window, stage.depth - 1, 1), fill) if clears else [],
        )

    def _without_padding(self, stage: Stage, window: View) -> View:
        if stage.padded is None:
            return window
        assert isinstance(stage.padded.op, ops.Pad)
        shape = (1, stage.depth, *stage.value.shape[2:])
        return window.part((0, 0, *stage.padded.op.before[2:]), shape)

    # Kernels

    def _run(self, compute: Callable[..., Value], inputs: Sequence[View], home: View) -> list[Step]:
        with Builder() as builder:
            graph = builder.finish([compute(*(builder.input(view.type) for view in inputs))])
        return self._planner.steps_for(graph, inputs, home)

    def _fill(self, view: View, number: float) -> list[Step]:
        one = self._planner.assembly.constant_view(
            np.full([1] * len(view.shape), number, view.dtype)
        )
        return self._copy(replace(one, shape=view.shape, strides=(0,) * len(view.shape)), view)

    def _copy(self, source: View, destination: View) -> list[Step]:
        return self._run(lambda x: x, [source], destination)

    def _compute(
        self, nodes: Sequence[Node], given: dict[Value, View], home: View, then: str | None = None
    ) -> list[Step]:
        """The nodes on the `given` parts of their operands. `then` combines that with `home`."""
        inner = {node.output for node in nodes}
        needed = (v for node in nodes for v in node.inputs if v not in inner and v.known is None)
        views = {v: self._planner.views[v] for v in needed if v not in given} | given

        def compute(earlier: Value, *inputs: Value) -> Value:
            builder, made, result = current(), dict(zip(views, inputs, strict=True)), inputs[-1]
            for node in nodes:
                builder.origins, op = node.origins, node.op
                if then and isinstance(op, ops.Windows):
                    op = replace(op, window=(1, *op.window[1:]))
                sources = (
                    made[v] if v.known is None or v in made else builder.known(v.known, v.dtype)
                    for v in node.inputs
                )
                result = made[node.output] = builder.add(op, *sources)
            return builder.map(then, earlier, result) if then else result

        return self._run(compute, [home, *views.values()], home)

    def _accumulate(self, stage: Stage, operands: dict[Value, View]) -> list[Step]:
        place, node = next(
            (i, n) for i, n in enumerate(stage.nodes) if isinstance(n.op, ops.Reduce)
        )
        assert isinstance(node.op, ops.Reduce)
        rest, home = stage.nodes[place + 1 :], self._planner.place(stage.value)
        total = self._planner.new_view(node.output.type) if rest else home
        self._before += self._fill(total, identity_of(node.op.combine, total.dtype))
        if rest:
            self._after += self._compute(rest, {node.output: total}, home)
        return self._compute(stage.nodes[: place + 1], operands, total, node.op.combine)
