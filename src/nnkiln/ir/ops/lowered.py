"""Primitives that say how a result is computed. Model formats never translate into these."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.ir.op import Op, operator
from nnkiln.ir.ops.elementwise import Elementwise
from nnkiln.ir.types import Array, DType, TensorType, extremes, i16, i32, i64


@operator
class Copy(Elementwise):
    """The input, stored in a tensor of its own with contiguous rows."""

    def element_type(self, source: DType) -> DType:
        return source

    def reference(self, x: Array) -> Array:
        return x


@operator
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


@operator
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


@operator
class Saturate(Elementwise):
    """An int32 as the nearest int16."""

    def element_type(self, source: DType) -> DType:
        return i16

    def reference(self, x: Array) -> Any:
        return np.clip(x, *extremes(i16))


@operator
class Packed(Op):
    """Weights that arrive at run time already in panels. Only an ungrouped product may read them.

    [panels, *window, steps, panel, depth] stands for [*window, steps · depth, outputs], where
    weights[..., s · depth + d, p · panel + c] is packed[p, ..., s, c, d]. Columns past `outputs`
    are padding. `kernels.packing.packed_shape` gives the shape that a target reads.
    """

    outputs: int

    def infer(self, packed: TensorType) -> TensorType:
        _, *window, steps, _, depth = packed.shape
        return packed.with_shape((*window, steps * depth, self.outputs))

    def reference(self, packed: Array) -> Array:
        panels, *window, steps, panel, depth = packed.shape
        columns_last = np.moveaxis(packed, (0, -2), (-2, -1))
        return columns_last.reshape(*window, steps * depth, panels * panel)[..., : self.outputs]
