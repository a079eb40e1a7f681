"""Primitives that say how a result is computed. Model formats never translate into these."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln import dims
from nnkiln.dims import Shape, Size
from nnkiln.ir.op import Op
from nnkiln.ir.ops.elementwise import Elementwise
from nnkiln.ir.ops.encoded import Widen
from nnkiln.ir.types import (
    Array,
    DType,
    TensorType,
    extremes,
    f16,
    f32,
    f64,
    i16,
    i32,
    i64,
)
from nnkiln.records import record


@record
class Copy(Elementwise):
    """The input, stored in a tensor of its own with contiguous rows."""

    def element_type(self, source: DType) -> DType:
        return source

    def reference(self, x: Array) -> Array:
        return x


@record
class Narrowed(Elementwise):
    """x − offset as `dtype`, which is known to hold it.

    It stands for an 8-bit tensor that is stored as `x`, the form that a dot product wants.
    """

    dtype: DType
    offset: int

    def element_type(self, source: DType) -> DType:
        return self.dtype

    def reference(self, x: Array) -> Any:
        return (x.astype(i32) - self.offset).astype(self.dtype)


@record
class HighRescale(Elementwise):
    """(high32((x << left) · multiplier) + addend) >> right, all in int32.

    The operands are x, multiplier, right, the addend, and the addend for a negative x.
    """

    left: int

    def element_type(self, *dtypes: DType) -> DType:
        return i32

    def reference(
        self, x: Array, multiplier: Array, right: Array, addend: Array, if_negative: Array
    ) -> Any:
        high = ((x.astype(i32) << self.left).astype(i64) * multiplier) >> 32
        return (high + np.where(x < 0, if_negative, addend)) >> right


@record
class ShortRescale(Elementwise):
    """((high32((x << left) · multiplier) >> right) + 1) >> 1, for a uint8 `right`.

    If it rounds `twice`, the high half is rounded too. One that is `signed` then takes 1 from that
    of a negative x.
    """

    left: int
    twice: bool
    signed: bool

    def element_type(self, *dtypes: DType) -> DType:
        return i32

    def reference(self, x: Array, multiplier: Array, right: Array) -> Any:
        high = ((x.astype(i32) << self.left).astype(i64) * multiplier + (self.twice << 31)) >> 32
        return ((high - (self.signed & (x < 0)) >> right) + 1) >> 1


@record
class Saturate(Elementwise):
    """An int32 as the nearest int16."""

    def element_type(self, source: DType) -> DType:
        return i16

    def reference(self, x: Array) -> Any:
        return np.clip(x, *extremes(i16))


@record
class Decay(Elementwise):
    """exp(x), for a float32 x that is known not to be positive."""

    def element_type(self, source: DType) -> DType:
        return source

    def reference(self, x: Array) -> Any:
        return np.exp(x.astype(f64))


@record
class Border(Op):
    """A tensor with `fill` around a part of the shape `inner`, which something else writes."""

    before: Shape
    inner: Shape
    fill: float


@record
class Pack(Op):
    """Matrices [*stack, depth, outputs] as the panels that `Packed` takes. float16 is widened.

    A `step` of 2, for int16, must divide the depth.
    """

    panel: int
    step: int = 1

    def infer(self, x: TensorType) -> TensorType:
        *stack, depth, outputs = x.shape
        shape = (
            *stack,
            dims.ceil_div(outputs, self.panel),
            depth // self.step,
            self.panel,
            self.step,
        )
        return TensorType(f32 if x.dtype == f16 else x.dtype, shape)

    def reference(self, x: Array) -> Array:
        padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % self.panel)])
        *stack, depth, columns = padded.shape
        parts = (depth // self.step, self.step, columns // self.panel, self.panel)
        return np.moveaxis(padded.reshape(*stack, *parts), (-2, -3), (-4, -1))


@record
class Packed(Op):
    """Weights that arrive at run time already in panels. Only an ungrouped product may read them.

    [panels, *window, steps, panel, depth] stands for [*window, steps · depth, outputs], where
    weights[..., s · depth + d, p · panel + c] is packed[p, ..., s, c, d]. Columns past `outputs`
    are padding. Both may begin with the `stacked` axes of a stack of matrices. Those that are
    `is_fresh` were made by the same run, and so need no prefetching. One that `widens` stands for
    float32, and may hold float16, or bfloat16 as uint16.
    """

    outputs: Size
    stacked: int = 0
    is_fresh: bool = False
    widens: bool = False

    def infer(self, packed: TensorType) -> TensorType:
        stack, (_, *window, steps, _, depth) = (
            packed.shape[: self.stacked],
            packed.shape[self.stacked :],
        )
        shape = (*stack, *window, steps * depth, self.outputs)
        return TensorType(f32 if self.widens else packed.dtype, shape)

    def reference(self, packed: Array) -> Array:
        shape: Any = self.infer(TensorType.of(packed)).shape
        packed = Widen().reference(packed) if self.widens else packed
        columns = packed.shape[self.stacked] * packed.shape[-2]
        columns_last = np.moveaxis(packed, (self.stacked, -2), (-2, -1))
        return columns_last.reshape(*shape[:-1], columns)[..., : shape[-1]]
