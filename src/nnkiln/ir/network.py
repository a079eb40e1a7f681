"""A whole model as one graph."""

from __future__ import annotations

from collections.abc import Mapping

from nnkiln.ir.graph import Graph
from nnkiln.ir.types import Array
from nnkiln.program.signature import Port
from nnkiln.records import record


@record
class Network:
    """A whole model. The graph takes `inputs` and then the state; it gives `outputs` likewise.

    `state` is what a reset restores. The graph is right only where the inputs named in `guards`
    have those contents. In a `strict` network, no rewrite may change a float's rounding.
    One that `draws` random numbers has their generator as the last of its state, with the seed 0.
    """

    graph: Graph
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    state: tuple[Array, ...]
    guards: Mapping[str, Array]
    strict: bool = False
    draws: bool = False
