"""Primitives that run graphs. A nested graph sees its surroundings only through its inputs."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

from nnkiln import dims
from nnkiln.dims import Dim, Size
from nnkiln.ir.graph import Graph
from nnkiln.ir.op import Op
from nnkiln.ir.types import TensorType
from nnkiln.records import record


class Nested(Op):
    """The interpreter, not `reference`, gives these their meaning."""

    @property
    def graphs(self) -> tuple[Graph, ...]:
        raise NotImplementedError

    def with_graphs(self, *graphs: Graph) -> Self:
        raise NotImplementedError

    def dims_used(self) -> tuple[Dim, ...]:
        return (*super().dims_used(), *(dim for graph in self.graphs for dim in graph.dims_used))


@record
class If(Nested):
    """Takes a bool scalar, then the inputs of `branches[0]` (true), then those of the other.

    `varying` are the dimensions in `results` on which the branches disagree.
    """

    branches: tuple[Graph, ...]
    results: tuple[TensorType, ...]
    varying: tuple[Dim, ...]

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return self.branches

    def with_graphs(self, *graphs: Graph) -> Self:
        return replace(self, branches=graphs)

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.results

    def defines(self) -> tuple[Dim, ...]:
        return self.varying


@record
class Loop(Nested):
    """Takes a bool scalar (whether to start), `carried` initial values, then captured values.

    `body` takes the int64 iteration, the carried values and the captured ones. It returns whether
    to go on, the next carried values, and one slice of each stacked result. The loop returns the
    last carried values, and the slices stacked along a new first axis of `trips` elements.

    A `counted` loop runs exactly `trips` times and ignores the flags; otherwise `trips` is a
    dimension that the loop defines. `varying` are the dimensions of the carried values that change
    from one iteration to the next.
    """

    body: Graph
    carried: int
    trips: Size
    counted: bool
    varying: tuple[Dim, ...]

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    def with_graphs(self, *graphs: Graph) -> Self:
        return replace(self, body=graphs[0])

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        carried = (value.type for value in self.body.inputs[1 : 1 + self.carried])
        slices = self.body.outputs[1 + self.carried :]
        return (*carried, *(value.type.with_shape((self.trips, *value.shape)) for value in slices))

    def defines(self) -> tuple[Dim, ...]:
        return self.varying if self.counted else (*self.varying, *dims.dims_in([self.trips]))
