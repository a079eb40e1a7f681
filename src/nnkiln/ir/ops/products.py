"""Sums of products: matrix multiplication and convolution.

Both operands have one type, except that 8 and 16-bit integers may be mixed, which are summed in
int32, and that float32 may meet float16 weights. The bias has the result's type and one element
for each position of its last axis.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field
from typing import Any

import numpy as np

from nnkiln.ir.op import Condition, Message, Op, require, same_size
from nnkiln.ir.ops.views import Windows
from nnkiln.ir.types import Array, DType, TensorType, f16, f32, f64, i32, i64
from nnkiln.records import record


def accumulator_type(x: DType, weights: DType) -> DType:
    if all(dtype.kind in "iu" and dtype.itemsize < 4 for dtype in (x, weights)):
        return i32
    if (x, weights) == (f32, f16):
        return f32
    require(x == weights and x.kind != "b", f"cannot multiply {x} by {weights}")
    return x


@record
class Product(Op):
    """Takes `x`, `weights` and `bias`. No rewrite may change the rounding of an `exact` one."""

    exact: bool = field(default=False, kw_only=True)

    def _element_type(self, x: TensorType, weights: TensorType, bias: TensorType) -> DType:
        dtype = accumulator_type(x.dtype, weights.dtype)
        require((bias.dtype, bias.rank) == (dtype, 1), f"the bias must be a {dtype} vector: {bias}")
        return dtype


def _multiply(a: Array, b: Array) -> Any:
    """Matrix product in 64 bits; narrow integers are exact in float64, which is much faster."""
    if a.dtype.kind == "f":
        return a.astype(f64) @ b.astype(f64)
    if a.itemsize < 4:
        return (a.astype(f64) @ b.astype(f64)).astype(i64)
    return a @ b


@record
class MatMul(Product):
    """[*batch, m, k] × [*batch, k, n] + bias. Weights of rank 2 serve every batch."""

    def infer(self, x: TensorType, weights: TensorType, bias: TensorType) -> TensorType:
        require(x.rank >= 2 and weights.rank in (2, x.rank), f"cannot multiply {x} by {weights}")
        return TensorType(self._element_type(x, weights, bias), (*x.shape[:-1], weights.shape[-1]))

    def conditions(
        self, x: TensorType, weights: TensorType, bias: TensorType
    ) -> Iterator[Condition]:
        rule = Message("cannot multiply {} by {}", x, weights)
        yield from same_size(x.shape[-1], weights.shape[-2], rule)
        for left, right in zip(x.shape, weights.shape[:-2], strict=False):
            yield from same_size(left, right, rule)
        yield from same_size(bias.shape[0], weights.shape[-1], "the bias must match the columns")

    def reference(self, x: Array, weights: Array, bias: Array) -> Any:
        return _multiply(x, weights) + bias


@record
class Conv(Product):
    """Convolution without padding, channels last, over any number of axes of space.

    [batch, *space, inputs] ∗ [*window, inputs / groups, outputs] + bias.
    """

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int

    def windows(self, weights: TensorType) -> Windows:
        return Windows(weights.shape[:-2], self.strides, self.dilations)

    def infer(self, x: TensorType, weights: TensorType, bias: TensorType) -> TensorType:
        require(x.rank == weights.rank >= 3, f"cannot convolve {x} with {weights}")
        require(self.groups > 0, f"the number of groups must be positive, not {self.groups}")
        positions = self.windows(weights).infer(x).shape[: x.rank - 1]
        return TensorType(self._element_type(x, weights, bias), (*positions, weights.shape[-1]))

    def conditions(
        self, x: TensorType, weights: TensorType, bias: TensorType
    ) -> Iterator[Condition]:
        per_group, outputs = weights.shape[-2:]
        yield from self.windows(weights).conditions(x)
        rule = Message(
            "the input's channels must be the weights' {} groups of {}", self.groups, per_group
        )
        yield from same_size(x.shape[-1], per_group * self.groups, rule)
        rule = Message("{} output channels do not divide into {} groups", outputs, self.groups)
        yield Condition(-(outputs % self.groups), rule)
        yield from same_size(bias.shape[0], outputs, "the bias must match the output channels")

    def reference(self, x: Array, weights: Array, bias: Array) -> Any:
        patches = self.windows(TensorType.of(weights)).reference(x)
        positions = patches.shape[: x.ndim - 1]
        pixels, taps = int(np.prod(positions)), int(np.prod(weights.shape[:-2]))
        per_group, outputs = weights.shape[-2:]
        by_group = patches.reshape(pixels, taps, self.groups, per_group).transpose(2, 0, 1, 3)
        rows = by_group.reshape(self.groups, pixels, taps * per_group)
        columns = weights.reshape(taps * per_group, self.groups, outputs // self.groups)
        sums = _multiply(rows, columns.transpose(1, 0, 2))
        return sums.transpose(1, 0, 2).reshape(*positions, outputs) + bias
