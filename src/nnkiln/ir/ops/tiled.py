"""A region: a part of a graph that runs tile by tile. Only the compiler makes these."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

from nnkiln.dims import Dim, Shape, Size
from nnkiln.ir.graph import Graph
from nnkiln.ir.ops.control import Nested
from nnkiln.ir.types import TensorType
from nnkiln.records import record


@record
class TileSize:
    """A dimension that has `value` in each tile, or that the body measures. It is `most` at most.

    Over all the tiles of one line it comes to about `overall`.
    """

    dim: Dim
    value: Size | None
    most: Size
    overall: Size


@record
class Tiled(Nested):
    """`body` takes the whole inputs, and gives the part of each result that begins at its corner.

    There is a loop of `counts[i]` steps for each of `positions`. All but the last are taken a step
    at a time, and make lines. A tile is `length` steps of a line: `most` at the most, and fewer
    than `least` only if it must be. `sizes` follow from these, in their order.
    """

    body: Graph
    counts: Shape
    positions: tuple[Dim, ...]
    length: Dim
    least: int
    most: Size
    sizes: tuple[TileSize, ...]
    results: tuple[TensorType, ...]
    corners: tuple[Shape, ...]

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return (self.body,)

    def with_graphs(self, *graphs: Graph) -> Self:
        return replace(self, body=graphs[0])

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.results
