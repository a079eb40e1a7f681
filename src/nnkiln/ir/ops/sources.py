"""Primitives that make a tensor from nothing, and the one that turns a tensor into a size."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.dims import Dim, Size
from nnkiln.ir.op import Op, require
from nnkiln.ir.types import Array, DType, TensorType, i64
from nnkiln.records import entity, record


@entity
class Constant(Op):
    """An array known while compiling."""

    array: Array

    def infer(self) -> TensorType:
        return TensorType.of(self.array)

    def reference(self) -> Array:
        return self.array

    def __repr__(self) -> str:
        return f"Constant({self.array.ravel().tolist() if self.array.size <= 4 else '...'})"


@record
class Sizes(Op):
    """An integer tensor of `shape` that holds symbolic sizes, in row-major order."""

    values: tuple[Size, ...]
    shape: tuple[int, ...]
    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def reference(self) -> Array:
        return np.array(self.values, i64).astype(self.dtype).reshape(self.shape)


@record
class Iota(Op):
    """0, 1, ..., length − 1."""

    length: Size
    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.dtype, (self.length,))

    def reference(self) -> Array:
        length: Any = self.length
        return np.arange(length).astype(self.dtype)


@record
class Measure(Op):
    """Gives `dim` the value of an int64 scalar, which it also returns.

    A value outside the dimension's bounds fails the run.
    """

    dim: Dim

    def infer(self, value: TensorType) -> TensorType:
        require(value == TensorType(i64, ()), f"a size must be an int64 scalar, not {value}")
        return value

    def reference(self, value: Array) -> Array:
        return value

    def defines(self) -> tuple[Dim, ...]:
        return (self.dim,)
