"""Where a tensor's elements lie, and how several tensors are walked together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from nnkiln import dims
from nnkiln.dims import Shape, Size
from nnkiln.records import record

# Stands for an open size where it only matters which of two products has more factors.
_LARGE = 1 << 20


@record
class Axis:
    """One loop: its extent, and how many elements each of several tensors moves in one step."""

    extent: Size
    strides: Shape

    def without_movement(self, extent: Size) -> Axis:
        return Axis(extent, (0,) * len(self.strides))


def dense_strides(shape: Shape) -> Shape:
    return tuple(dims.product(shape[axis + 1 :]) for axis in range(len(shape)))


def axes_of(shape: Sequence[Size], strides: Sequence[Sequence[Size]]) -> list[Axis]:
    """The axes of `shape`, given each tensor's strides along them."""
    return [Axis(extent, tuple(s[axis] for s in strides)) for axis, extent in enumerate(shape)]


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The fewest loops that visit the same elements in the same order."""
    result: list[Axis] = []
    for axis in axes:
        if axis.extent == 1:
            continue
        if result and result[-1].strides == tuple(s * axis.extent for s in axis.strides):
            axis = Axis(result.pop().extent * axis.extent, axis.strides)
        result.append(axis)
    return result


def split_last(axes: Iterable[Axis], tensors: int) -> tuple[list[Axis], Axis]:
    """The merged outer loops and the innermost one, which has one step if there is no other."""
    loops = merged(axes) or [Axis(1, (1,) * tensors)]
    return loops[:-1], loops[-1]


def total(axes: Iterable[Axis]) -> Size:
    return dims.product(axis.extent for axis in axes)


def reshaped_strides(shape: Shape, strides: Shape, wanted: Shape) -> Shape | None:
    """The strides under which the same memory has the shape `wanted`, if there are any."""
    runs = merged(axes_of(shape, [strides]))
    if not runs or dims.product(shape) == 0:
        return dense_strides(wanted)
    if len(runs) == 1:
        return tuple(stride * runs[0].strides[0] for stride in dense_strides(wanted))
    result: list[Size] = []
    covered: Size = 1
    for extent in reversed(wanted):
        result.append(runs[-1].strides[0] * covered if runs else 0)
        covered = covered * extent
        if runs and covered == runs[-1].extent:
            runs.pop()
            covered = 1
    return None if runs or covered != 1 else tuple(reversed(result))


def matching_runs(shape: Shape, other: Shape) -> list[tuple[list[int], list[int]]] | None:
    """The shortest runs of axes that hold the same elements in two shapes of one tensor.

    Axes of size 1 are in no run. None if the sizes' formulas do not show how they match.
    """
    shapes = (shape, other)
    waiting = [[axis for axis, size in enumerate(s) if size != 1] for s in shapes]
    runs = []
    while all(waiting):
        run = ([waiting[0].pop(0)], [waiting[1].pop(0)])
        sizes = [shape[run[0][0]], other[run[1][0]]]
        while sizes[0] != sizes[1]:
            side = int(dims.estimate(sizes[0], _LARGE) > dims.estimate(sizes[1], _LARGE))
            if not waiting[side]:
                return None
            run[side].append(waiting[side].pop(0))
            sizes[side] *= shapes[side][run[side][-1]]
        runs.append(run)
    return None if any(waiting) else runs
