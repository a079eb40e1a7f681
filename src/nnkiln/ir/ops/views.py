"""Index maps: primitives that only say where to read, and so usually cost nothing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnkiln import dims
from nnkiln.dims import Shape, Size
from nnkiln.ir.op import Condition, Message, Op, require, same_size
from nnkiln.ir.types import Array, TensorType
from nnkiln.records import record


class IndexMap(Op):
    folds_sizes = True


@record
class Reshape(IndexMap):
    """The same elements in row-major order."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(self.shape)

    def conditions(self, x: TensorType) -> list[Condition]:
        rule = Message("reshaping {} to {} must keep the number of elements", x, self.shape)
        return same_size(x.size, dims.product(self.shape), rule)

    def reference(self, x: Array) -> Array:
        shape: Any = self.shape
        return x.reshape(shape)


@record
class Transpose(IndexMap):
    """Output axis i is input axis perm[i]."""

    perm: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        is_permutation = sorted(self.perm) == list(range(x.rank))
        require(is_permutation, f"{list(self.perm)} is not a permutation of the axes of {x}")
        return x.with_shape(tuple(x.shape[axis] for axis in self.perm))

    def reference(self, x: Array) -> Array:
        return x.transpose(self.perm)


@record
class Slice(IndexMap):
    """On each axis, shape[axis] elements: start, start + step, and so on. Steps may be negative."""

    starts: Shape
    steps: tuple[int, ...]
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        assert len(self.starts) == len(self.steps) == len(self.shape) == x.rank
        return x.with_shape(self.shape)

    def conditions(self, x: TensorType) -> Iterator[Condition]:
        for axis, extent in enumerate(x.shape):
            start, count = self.starts[axis], self.shape[axis]
            rule = Message("{} elements from {} do not fit on axis {} of {}", count, start, axis, x)
            last = start + (count - 1) * self.steps[axis]
            low, high = (start, last) if self.steps[axis] > 0 else (last, start)
            for slack in (low, extent - 1 - high):
                yield Condition(dims.maximum(slack, -count), rule)  # an empty slice always fits

    def reference(self, x: Array) -> Array:
        ranges: Any = zip(self.starts, self.steps, self.shape, strict=True)
        for axis, (start, step, count) in enumerate(ranges):
            before = (slice(None),) * axis
            x = x[(*before, slice(start, None, step))][(*before, slice(count))]
        return x


@record
class Broadcast(IndexMap):
    """Repeats the axes of size 1 to reach `shape`, which has the input's rank."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank == len(self.shape), f"cannot broadcast {x} to {list(self.shape)}")
        return x.with_shape(self.shape)

    def conditions(self, x: TensorType) -> Iterator[Condition]:
        for size, wanted in zip(x.shape, self.shape, strict=True):
            mismatch = (size - 1) * (size - wanted)
            rule = Message("cannot broadcast {} to {}", x, self.shape)
            yield from (Condition(mismatch, rule), Condition(-mismatch, rule))

    def reference(self, x: Array) -> Array:
        shape: Any = self.shape
        return np.broadcast_to(x, shape)


@record
class Windows(IndexMap):
    """Sliding windows: [batch, *space, channels] becomes [batch, *positions, *window, channels].

    Pooling is a reduction over the window's axes.
    """

    window: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def _slack(self, x: TensorType) -> list[Size]:
        """How far a window can move along each axis of space."""
        reaches = zip(x.shape[1:-1], self.window, self.dilations, strict=True)
        return [size - (taps - 1) * dilation - 1 for size, taps, dilation in reaches]

    def infer(self, x: TensorType) -> TensorType:
        ranks = {x.rank - 2, len(self.window), len(self.strides), len(self.dilations)}
        require(len(ranks) == 1, f"a window of {list(self.window)} does not suit {x}")
        steps = (*self.strides, *self.dilations)
        require(all(step > 0 for step in steps), "strides and dilations must be positive")
        require(max(steps, default=1) <= dims.MAX_DIM, "strides and dilations must be below 2³¹")
        positions = (
            s // stride + 1 for s, stride in zip(self._slack(x), self.strides, strict=True)
        )
        return x.with_shape((x.shape[0], *positions, *self.window, x.shape[-1]))

    def conditions(self, x: TensorType) -> Iterator[Condition]:
        rule = Message("a window of {} does not fit in {}", self.window, x.shape[1:-1])
        yield from (Condition(slack, rule) for slack in self._slack(x))
        yield from (Condition(taps - 1, "a window cannot be empty") for taps in self.window)

    def element_strides(self, strides: Shape) -> Shape:
        """The result's strides, given the input's."""
        space = strides[1:-1]
        positions = (a * b for a, b in zip(space, self.strides, strict=True))
        taps = (a * b for a, b in zip(space, self.dilations, strict=True))
        return (strides[0], *positions, *taps, strides[-1])

    def reference(self, x: Array) -> Array:
        shape: Any = self.infer(TensorType.of(x)).shape
        strides: Any = self.element_strides(x.strides)
        return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)
