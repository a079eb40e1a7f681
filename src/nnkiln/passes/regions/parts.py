"""Which part of each input a primitive reads, to give a part of its result."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from fractions import Fraction
from typing import TypeAlias

from nnkiln import dims
from nnkiln.dims import Shape, Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Node
from nnkiln.ir.layout import matching_runs
from nnkiln.records import record


@record
class Stretch:
    """Those of `extent` positions that lie in [begin · scale + first, end · scale + last).

    A tile goes from `begin` to `end` along the `loop`. Without a loop, this is all the positions.
    `begin` must be a multiple of `grain`.
    """

    extent: Size
    loop: int | None = None
    scale: Fraction = Fraction(1)
    first: int = 0
    last: int = 0
    grain: int = field(default=1, compare=False)

    def through(self, extent: Size, step: int, shift: int, reach: int) -> Stretch:
        """In an input of which position i reads `reach` positions from i · step + shift."""
        first, last = self.first * step + shift, (self.last - 1) * step + shift + reach
        return Stretch(extent, self.loop, self.scale * step, first, last, self.grain)

    def in_blocks(self, extent: Size, block: int) -> Stretch:
        """The whole blocks that hold these positions."""
        scale, first, last = self.scale / block, self.first // block, -(-self.last // block)
        return Stretch(
            extent, self.loop, scale, first, last, math.lcm(self.grain, scale.denominator)
        )

    def spread(self, extent: Size, block: int) -> Stretch:
        """The inverse of `in_blocks`."""
        return self.through(extent, block, 0, block)


# A stretch for each axis that a reshape joined into this one. Empty for the whole axis.
Extent: TypeAlias = tuple[Stretch, ...]
Part: TypeAlias = tuple[Extent, ...]


class Indivisible(Exception):
    """The primitive cannot give that part alone."""


def whole(rank: int) -> Part:
    return ((),) * rank


def stretches(part: Part) -> Iterator[Stretch]:
    """Those that move with a loop."""
    return (stretch for axis in part for stretch in axis if stretch.loop is not None)


def hull(a: Part, b: Part) -> Part:
    """A part that holds both."""

    def along(left: Extent, right: Extent) -> Extent:
        if [replace(s, first=0, last=0) for s in left] != [
            replace(s, first=0, last=0) for s in right
        ]:
            return ()
        pairs = zip(left, right, strict=True)
        return tuple(
            replace(s, first=min(s.first, t.first), last=max(s.last, t.last)) for s, t in pairs
        )

    return a if a == b else tuple(map(along, a, b))


def reads(node: Node, wanted: Part) -> tuple[Part, list[Part]]:
    """The least part that the node can give, which holds `wanted`, and what it reads for that."""
    op, shapes = node.op, [value.shape for value in node.inputs]
    match op:
        case ops.Reshape():
            return _reshaped(shapes[0], op.shape, wanted)
        case ops.WinogradOutput():
            return _winograd_sums(op, wanted)
    return wanted, _inputs_for(node, shapes, wanted)


def _inputs_for(node: Node, shapes: Sequence[Shape], part: Part) -> list[Part]:
    match op := node.op:
        case ops.Elementwise() | ops.Broadcast():
            return [_stretched_from(shape, node.output.shape, part) for shape in shapes]
        case ops.Transpose(perm):
            return [tuple(part[perm.index(axis)] for axis in range(len(perm)))]
        case ops.Slice(starts, steps):
            return [_shifted(part, shapes[0], op.shape, steps, starts)]
        case ops.Pad(before):
            shifts = [-amount for amount in before]
            return [_shifted(part, shapes[0], node.output.shape, (1,) * len(part), shifts)]
        case ops.Windows():
            _keep_whole(*part[len(shapes[0]) - 1 : -1])
            return [(*_under_windows(op, shapes[0], part), part[-1])]
        case ops.Conv():
            _keep_whole(part[-1])
            x = _under_windows(op.windows(node.inputs[1].type), shapes[0], part)
            return [(*x, ()), whole(len(part)), whole(1)]
        case ops.MatMul():
            _keep_whole(part[-1])
            return [part, (*part[: len(shapes[1]) - 2], (), ()), whole(1)]
        case ops.WinogradInput():
            _keep_whole(part[0], part[2])
            return [(*_under_windows(op.windows, shapes[0], winograd_tiles(op, node, part)[0]), ())]
        case ops.Reduce(axes=axes):
            kept = iter(part)
            return [tuple(() if axis in axes else next(kept) for axis in range(len(shapes[0])))]
        case ops.ArgReduce():
            return [(*part, ())]
        case ops.Concat() | ops.Scan() | ops.ArgSort():
            _keep_whole(part[-1 if isinstance(op, ops.ArgSort) else op.axis])
            return [part] * len(shapes)
        case ops.Gather(axis):
            end = axis + len(shapes[1])
            return [(*part[:axis], (), *part[end:]), part[axis:end]]
        case ops.Blend(axis):
            end = axis + len(shapes[1]) - 1
            return [(*part[:axis], (), *part[end:]), *[((), *part[axis:end])] * 2]
        case ops.Pack() | ops.Packed():
            stacked = op.stacked if isinstance(op, ops.Packed) else len(shapes[0]) - 2
            _keep_whole(*part[stacked:])
            return [(*part[:stacked], *whole(len(shapes[0]) - stacked))]
    raise Indivisible


def _keep_whole(*axes: Extent) -> None:
    if any(axes):
        raise Indivisible


def _plain(axis: Extent) -> Stretch:
    if len(axis) != 1:
        raise Indivisible
    return axis[0]


def _stretched_from(own: Shape, shape: Shape, part: Part) -> Part:
    if own == shape:
        return part
    _keep_whole(
        *(axis for axis, n, size in zip(part, own, shape, strict=True) if n not in (1, size))
    )
    return tuple(() if n == 1 else axis for axis, n in zip(part, own, strict=True))


def _shifted(
    part: Part, own: Shape, shape: Shape, steps: Sequence[int], shifts: Sequence[Size]
) -> Part:
    result = []
    for axis, extent, size, step, shift in zip(part, own, shape, steps, shifts, strict=True):
        if axis and (extent, step, shift) != (size, 1, 0):
            if step < 0 or not isinstance(shift, int):
                raise Indivisible
            axis = (_plain(axis).through(extent, step, shift, 1),)
        result.append(axis)
    return tuple(result)


def reaches(windows: ops.Windows) -> list[Size]:
    return [(taps - 1) * d + 1 for taps, d in zip(windows.window, windows.dilations, strict=True)]


def _under_windows(windows: ops.Windows, shape: Shape, part: Part) -> Part:
    """For the batch and the axes of space."""
    result = [part[0]]
    for axis, extent, step, reach in zip(
        part[1:], shape[1:], windows.strides, reaches(windows), strict=False
    ):
        if axis and (step, reach) != (1, 1):
            if not isinstance(reach, int):
                raise Indivisible
            axis = (_plain(axis).through(extent, step, 0, reach),)
        result.append(axis)
    return tuple(result)


def winograd_tiles(op: ops.WinogradInput, node: Node, part: Part) -> tuple[Part, Shape]:
    """The part of the grid of tiles, which the result has on one axis; and the grid's shape."""
    grid = op.windows.infer(node.inputs[0].type).shape[: node.inputs[0].rank - 1]
    made, (tiles,) = _reshaped(grid, node.output.shape[1:2], part[1:2])
    if made != part[1:2]:
        raise Indivisible
    return tiles, grid


def tiles_under(op: ops.WinogradOutput, part: Part) -> Part:
    """The grid stays where it was, so that no result depends on how a region is cut."""
    sides = zip(part[1:], op.tiles[1:], op.axes, strict=False)
    space = ((_plain(axis).in_blocks(n, side.outputs),) if axis else () for axis, n, side in sides)
    return (part[0], *space)


def _winograd_sums(op: ops.WinogradOutput, wanted: Part) -> tuple[Part, list[Part]]:
    _keep_whole(wanted[-1])
    tiles = tiles_under(op, wanted)
    sides = zip(tiles[1:], op.shape[1:], op.axes, strict=False)
    space = (tuple(s.spread(size, side.outputs) for s in axis) for axis, size, side in sides)
    return (wanted[0], *space, ()), [((), _joined(_factors(tiles, op.tiles)), ()), whole(1)]


def _factors(part: Sequence[Extent], shape: Sequence[Size]) -> list[Stretch]:
    return [s for axis, size in zip(part, shape, strict=True) for s in axis or [Stretch(size)]]


def _joined(factors: Sequence[Stretch]) -> Extent:
    """In the fewest stretches, so that equal parts are written alike."""
    result: list[Stretch] = []
    for stretch in factors:
        if stretch.loop is not None or not result:
            result += [stretch] if stretch.extent != 1 or stretch.loop is not None else []
        elif result[-1].loop is None:
            result[-1] = Stretch(result[-1].extent * stretch.extent)
        elif isinstance(stretch.extent, int) and stretch.extent > 0:
            result[-1] = result[-1].spread(result[-1].extent * stretch.extent, stretch.extent)
        else:
            result.append(stretch)
    return tuple(result) if any(stretch.loop is not None for stretch in result) else ()


def _reshaped(source: Shape, shape: Shape, wanted: Part) -> tuple[Part, list[Part]]:
    if 0 in (*source, *shape):
        raise Indivisible
    runs = matching_runs(source, shape)
    if runs is None:
        runs = [
            (
                [a for a, n in enumerate(source) if n != 1],
                [a for a, n in enumerate(shape) if n != 1],
            )
        ]
    _keep_whole(*(axis for axis, size in zip(wanted, shape, strict=True) if size == 1))
    needed, made = list(whole(len(source))), list(wanted)
    for axes, places in runs:
        if not any(wanted[place] for place in places):
            continue
        factors = _factors([wanted[p] for p in places], [shape[p] for p in places])
        shares, is_exact = _shared_out(list(_joined(factors)), [source[axis] for axis in axes])
        for axis, share in zip(axes, shares, strict=True):
            needed[axis] = _joined(share)
        if not is_exact:
            if len(places) > 1:
                raise Indivisible
            made[places[0]] = _joined([stretch for share in shares for stretch in share])
    return tuple(made), [tuple(needed)]


def _shared_out(factors: list[Stretch], sizes: Sequence[Size]) -> tuple[list[list[Stretch]], bool]:
    """The factors of each size, cut where need be; and whether that left their ends in place."""
    shares: list[list[Stretch]] = []
    is_exact = True
    for size in sizes[:-1]:
        shares.append([])
        while size != 1:
            if not factors:
                raise Indivisible
            stretch = factors.pop(0)
            if size % stretch.extent != 0:
                inner = stretch.extent // size
                if inner * size != stretch.extent or not (
                    stretch.loop is None or isinstance(inner, int)
                ):
                    raise Indivisible
                factors.insert(0, Stretch(inner))
                if stretch.loop is not None and isinstance(inner, int):
                    is_exact = is_exact and not stretch.first % inner and not stretch.last % inner
                    stretch = stretch.in_blocks(size, inner)
                stretch = replace(stretch, extent=size)
            shares[-1].append(stretch)
            size //= stretch.extent
    if not sizes or dims.product(stretch.extent for stretch in factors) != sizes[-1]:
        raise Indivisible
    return [*shares, factors], is_exact
