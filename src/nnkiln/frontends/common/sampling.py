"""Reading images between their pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.frontends.common.indexing import flat_index
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.types import i64

# Keys' cubic kernel, with the slope that ONNX and PyTorch use.
CUBIC_SLOPE = -0.75


@dataclass(frozen=True)
class Taps:
    """Along one axis of space, [..., taps]: whole-numbered positions, and the weight of each."""

    positions: Value
    weights: Value


def nearest(x: Value) -> Taps:
    positions = build.expand_dims(build.apply("round_even", x), -1)
    return Taps(positions, build.full((1,) * positions.rank, 1, x.dtype))


def _around(x: Value, offsets: Sequence[int]) -> tuple[Value, Value]:
    """The neighbours of `x`, and their distances from it."""
    x = build.expand_dims(x, -1)
    positions = build.apply("floor", x) + np.array(offsets)
    return positions, build.apply("abs", x - positions)


def linear(x: Value) -> Taps:
    positions, distance = _around(x, (0, 1))
    return Taps(positions, 1 - distance)


def cubic(x: Value) -> Taps:
    positions, d = _around(x, (-1, 0, 1, 2))
    near = ((CUBIC_SLOPE + 2) * d - (CUBIC_SLOPE + 3)) * d * d + 1
    far = (((d - 5) * d + 8) * d - 4) * CUBIC_SLOPE
    return Taps(positions, build.where(d <= 1, near, far))


def weighted_taps(images: Value, chosen: Value, taps: Sequence[Taps]) -> Value:
    """[..., *taps, channels]: each tap's pixel times its weight, or zero if it is off the image.

    `images` is [count, *space, channels], and `chosen` says which one each point reads.
    """
    rank, space = len(taps), images.shape[1:-1]

    def on_own_axis(x: Value, axis: int) -> Value:
        shape: list[Size] = [x.shape[-1] if i == axis else 1 for i in range(rank)]
        return build.reshape(x, (*x.shape[:-1], *shape))

    coordinates = [build.reshape(chosen, (*chosen.shape, *[1] * rank))]
    weights, inside = build.constant(1, images.dtype), build.constant(True)
    for axis, (along, size) in enumerate(zip(taps, space, strict=True)):
        positions = on_own_axis(along.positions, axis)
        coordinates.append(build.cast(positions, i64))
        weights = weights * on_own_axis(along.weights, axis)
        inside = inside & (positions >= 0) & (positions < size)
    rows = build.reshape(images, (dims.product(images.shape[:-1]), images.shape[-1]))
    pixels = build.gather(rows, flat_index(coordinates, images.shape[:-1]))
    return build.where(build.expand_dims(inside, -1), pixels * build.expand_dims(weights, -1), 0)


def interpolate(images: Value, chosen: Value, taps: Sequence[Taps]) -> Value:
    """[..., channels]: the sum of `weighted_taps`."""
    return build.reduce("add", weighted_taps(images, chosen, taps), range(-1 - len(taps), -1))
