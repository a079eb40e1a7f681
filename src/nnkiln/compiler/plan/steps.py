"""The steps that a model's function takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import field
from typing import TypeAlias

from nnkiln.compiler.plan.storage import Buffer, View
from nnkiln.dims import Dim, Size
from nnkiln.records import record


@record
class Launch:
    """Runs a kernel. `number` is its index in the program's list of kernels.

    With `in_place`, the result (the last view) may lie over one that is laid out alike.
    """

    function: str
    arguments: tuple[View | Size, ...]
    tasks: Size
    work: Size
    number: int
    in_place: bool = field(default=False, kw_only=True)

    @property
    def views(self) -> list[View]:
        return [given for given in self.arguments if isinstance(given, View)]


@record
class Check:
    """Fails the run unless `slack >= 0`."""

    slack: Size
    code: int


@record
class StopIfFailed:
    """Ends the run if a kernel has reported a failure, which does not stop the later ones."""


@record
class ReadDim:
    """Gives `dim` the value of an int64 scalar, or fails the run if that is out of its bounds."""

    dim: Dim
    source: View
    code: int


@record
class SetDims:
    """Computes all the sizes, and then assigns them."""

    values: dict[Dim, Size]


@record
class Reserve:
    """Grows a block to so many bytes, keeping its content."""

    buffer: Buffer
    bytes: Size


@record
class Moments:
    """Holds while `counter` is among these."""

    counter: Dim
    among: range


@record
class Branch:
    condition: View | Moments
    if_true: list[Step]
    if_false: list[Step]


@record
class Repeat:
    """Counts `counter` up from 0 until it reaches `until`, or for as long as that flag is set."""

    counter: Dim
    until: Size | View
    body: list[Step]


@record
class Tiles:
    """Runs `body` with `number` set to each of `count` tiles, in any order.

    Each thread has a frame of its own, and its own `stride` bytes of `scratch`. Unless the tiles
    are `shared` among threads, the body's kernels are. `buffers` are the others that it uses.
    """

    number: Dim
    count: Size
    body: list[Step]
    scratch: Buffer
    stride: Size
    buffers: tuple[Buffer, ...]
    work: Size
    shared: bool

    @property
    def kernels(self) -> int:
        return sum(isinstance(step, Launch) for step in self.body)


Step: TypeAlias = (
    Launch | Check | StopIfFailed | ReadDim | SetDims | Reserve | Branch | Repeat | Tiles
)


def launches_in(steps: Iterable[Step]) -> Iterator[Launch]:
    for step in steps:
        if isinstance(step, Launch):
            yield step
        elif isinstance(step, Branch):
            yield from launches_in([*step.if_true, *step.if_false])
        elif isinstance(step, Repeat | Tiles):
            yield from launches_in(step.body)
