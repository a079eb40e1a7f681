"""Resampling one axis of a float tensor at fractional positions.

Where the sizes are known, the positions and weights fold into constants. A tap beyond an edge
reads the edge.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from nnkiln.dims import Size
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.types import i64
from nnkiln.records import record


@record
class Filter:
    """`weight` is a function of the distance, and zero from `radius` on."""

    radius: int
    weight: Callable[[Value], Value]


LINEAR = Filter(1, lambda distance: build.clamp(1 - distance, 0))


def cubic(a: float) -> Filter:
    """Keys' cubic convolution, whose slope at distance 1 is `a`."""

    def weight(d: Value) -> Value:
        near = ((a + 2) * d - (a + 3)) * d * d + 1
        far = (((d - 5) * d + 8) * d - 4) * a
        return build.where(d <= 1, near, build.where(d < 2, far, 0))

    return Filter(2, weight)


def nearest(x: Value, picks: Mapping[int, Value | int]) -> Value:
    """For each axis, the positions to take; or a number, for each element that many times.

    All repeats together are one view, where each gather is a pass over the tensor.
    """
    repeats = [1] * x.rank
    for axis, positions in picks.items():
        count = positions if isinstance(positions, int) else _repeats(positions, x.shape[axis])
        if count:
            repeats[axis] = count
        elif isinstance(positions, Value):
            x = build.gather(x, positions, axis)
    pairs = list(zip(x.shape, repeats, strict=True))
    spread = [size for n, count in pairs for size in ((n, count) if count > 1 else (n,))]
    single = [size for n, count in pairs for size in ((n, 1) if count > 1 else (n,))]
    repeated = build.broadcast_to(build.reshape(x, single), spread)
    return build.reshape(repeated, [n * count for n, count in pairs])


def _repeats(positions: Value, size: Size) -> int | None:
    known = positions.constant
    if known is None or not isinstance(size, int) or not 0 < size <= known.size:
        return None
    count = known.size // size
    return count if np.array_equal(known.clip(0, size - 1), np.arange(size).repeat(count)) else None


def interpolate(
    x: Value,
    axis: int,
    positions: Value,
    filter: Filter = LINEAR,
    *,
    stretch: Value | None = None,
    exclude_outside: bool = False,
) -> Value:
    """The samples of `axis`, which is not negative, at a float vector of `positions`.

    A scalar `stretch` of 1 or more widens the filter, against aliasing. `exclude_outside` drops
    the taps beyond the edges and gives their weight to the others.
    """
    reach: Size = filter.radius
    if stretch is not None:
        reach = build.measure(build.apply("ceil", stretch * filter.radius))
    offsets = build.expand_dims(build.iota(2 * reach, positions.dtype) - (reach - 1), 1)
    taps = build.apply("floor", positions) + offsets
    distances = build.apply("abs", taps - positions)
    weights = filter.weight(distances if stretch is None else distances / stretch)
    if exclude_outside:
        weights = build.where((taps >= 0) & (taps < x.shape[axis]), weights, 0)
    if exclude_outside or stretch is not None:
        weights = weights / build.reduce("add", weights, [0])
    inside = build.apply("min", build.clamp(build.cast(taps, i64), 0), x.shape[axis] - 1)
    return build.blend(x, inside, build.cast(weights, x.dtype), axis)
