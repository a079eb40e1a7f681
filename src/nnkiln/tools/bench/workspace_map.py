"""Where each buffer of a program's workspace lies, and while which kernels it is needed."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nnkiln import dims, targets
from nnkiln.compiler.pipeline import plan_network
from nnkiln.compiler.plan.memory import Timeline, overwrite
from nnkiln.compiler.plan.steps import Launch, SetDims, Step, Tiles
from nnkiln.compiler.plan.storage import Buffer
from nnkiln.loading import internals
from nnkiln.program.program import Program
from nnkiln.runtime.model import Model


class Placed(NamedTuple):
    """`first` and `last` are numbers of kernels. `writer` is the first kernel to touch it."""

    offset: int
    bytes: int
    first: int
    last: int
    writer: int


class WorkspaceMap(NamedTuple):
    """`blocks` counts the growable blocks, which hold what only a run can size."""

    bytes: int
    buffers: list[Placed]
    blocks: int


class _KernelTimeline(Timeline):
    """The planner's own lifetimes, with the moment of each kernel among them."""

    def __init__(self) -> None:
        super().__init__()
        self.moments: list[int] = []
        self.numbers: list[int] = []
        self.writers: dict[Buffer, int] = {}

    def walk(self, steps: Sequence[Step]) -> set[Buffer]:
        used: set[Buffer] = set()
        for step in steps:
            used |= super().walk([step])
            for launch in _launches(step):
                self.moments.append(self.now)
                self.numbers.append(launch.number)
                scratch = [step.scratch] if isinstance(step, Tiles) else []
                for buffer in [*scratch, *(view.buffer for view in launch.views)]:
                    self.writers.setdefault(buffer, launch.number)
        return used


def _launches(step: Step) -> list[Launch]:
    """A region's kernels take turns for as long as it runs, so they share its moment."""
    if isinstance(step, Tiles):
        return [launch for inner in step.body for launch in _launches(inner)]
    return [step] if isinstance(step, Launch) else []


def workspace_map(model: Model, program: Program, sizes: Mapping[str, int]) -> WorkspaceMap:
    """A program keeps only its workspace's size, so this plans it again; that is deterministic."""
    target = targets.find_runnable(program.target)
    _, plan = plan_network(internals.network_of(model, program), target)
    known: dict[str, dims.Size] = dict(sizes)
    for step in plan.steps:
        if isinstance(step, SetDims):
            known |= {dim.name: dims.substitute(size, known) for dim, size in step.values.items()}

    def evaluated(size: dims.Size) -> int:
        return dims.estimate(dims.substitute(size, known))

    timeline = _KernelTimeline()
    timeline.walk(plan.steps)
    overwrite(timeline.launches, timeline.lives)
    buffers = []
    for buffer, writer in timeline.writers.items():
        is_placed = buffer.kind == "workspace" and not buffer.depth and buffer in timeline.lives
        if is_placed and (size := evaluated(buffer.bytes)) > 0:
            life, moments = timeline.lives[buffer], timeline.moments
            during = timeline.numbers[
                bisect_left(moments, life.first) : bisect_right(moments, life.last)
            ]
            buffers.append(Placed(evaluated(buffer.place), size, min(during), max(during), writer))
    return WorkspaceMap(evaluated(plan.workspace_bytes), buffers, plan.blocks)
