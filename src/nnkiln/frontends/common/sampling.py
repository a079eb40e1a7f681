"""Reading images between their pixels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln import dims
from nnkiln.frontends.common.indexing import flat_index
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.types import i64
from nnkiln.records import record

# Keys' cubic kernel, with the slope that ONNX and PyTorch use.
CUBIC_SLOPE = -0.75


@record
class Taps:
    """Along one axis of space, [taps, ...]: whole-numbered positions, and the weight of each."""

    positions: Value
    weights: Value


def nearest(x: Value) -> Taps:
    positions = build.expand_dims(build.apply("round_even", x), 0)
    return Taps(positions, build.full((1,) * positions.rank, 1, x.dtype))


def _around(x: Value, offsets: Sequence[int]) -> tuple[Value, Value]:
    """The neighbours of `x`, and their distances from it."""
    positions = build.apply("floor", x) + np.reshape(offsets, (-1, *[1] * x.rank))
    return positions, build.apply("abs", x - positions)


def linear(x: Value) -> Taps:
    positions, distance = _around(x, (0, 1))
    return Taps(positions, 1 - distance)


def cubic(x: Value) -> Taps:
    positions, d = _around(x, (-1, 0, 1, 2))
    near = ((CUBIC_SLOPE + 2) * d - (CUBIC_SLOPE + 3)) * d * d + 1
    far = (((d - 5) * d + 8) * d - 4) * CUBIC_SLOPE
    return Taps(positions, build.where(d <= 1, near, far))


def corners(images: Value, chosen: Value, taps: Sequence[Taps]) -> tuple[Value, Value]:
    """[taps, ...]: each tap's place among all the pixels, or −1 if off its image; and its weight.

    `images` is [count, *space, channels], and `chosen` says which one each point reads.
    """
    rank = max(chosen.rank, *(along.positions.rank - 1 for along in taps))

    def on_own_axis(x: Value, axis: int) -> Value:
        own = [x.shape[0] if i == axis else 1 for i in range(len(taps))]
        return build.reshape(x, (*own, *[1] * (rank + 1 - x.rank), *x.shape[1:]))

    coordinates, weights, inside = [chosen], build.constant(1, images.dtype), build.constant(True)
    for axis, (along, size) in enumerate(zip(taps, images.shape[1:-1], strict=True)):
        positions = on_own_axis(along.positions, axis)
        coordinates.append(build.cast(positions, i64))
        weights = weights * on_own_axis(along.weights, axis)
        inside = inside & (positions >= 0) & (positions < size)
    places = build.where(inside, flat_index(coordinates, images.shape[:-1]), -1)
    shape = (dims.product(places.shape[: len(taps)]), *places.shape[len(taps) :])
    weights = build.broadcast_to(weights, places.shape)
    return build.reshape(places, shape), build.reshape(weights, shape)


def pixels_of(images: Value) -> Value:
    return build.reshape(images, (dims.product(images.shape[:-1]), images.shape[-1]))


def interpolate(images: Value, chosen: Value, taps: Sequence[Taps], summed: int = 0) -> Value:
    """[..., channels]: the image at each point, summed over the points' first `summed` axes."""
    places, weights = corners(images, chosen, taps)
    shape = (dims.product(places.shape[: 1 + summed]), *places.shape[1 + summed :])
    places, weights = (build.reshape(x, shape) for x in (places, weights))
    return build.blend(pixels_of(images), places, weights)
