"""Primitives that combine or order the elements along axes."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np

from nnkiln.dims import Size
from nnkiln.ir.functions import FUNCTIONS
from nnkiln.ir.op import Condition, Message, Op, require
from nnkiln.ir.types import Array, DType, TensorType, extremes, f64, i64
from nnkiln.records import record

Combine: TypeAlias = Literal["add", "mul", "min", "max"]


def identity_of(combine: Combine, dtype: DType) -> Any:
    """What combining no elements gives."""
    low, high = extremes(dtype)
    return {"add": 0, "mul": 1, "min": high, "max": low}[combine]


def _check_type(combine: Combine, x: TensorType) -> None:
    require(x.dtype.kind in FUNCTIONS[combine].kinds, f"{combine} cannot take {x.dtype}")


def _exact_type(dtype: DType) -> DType:
    return f64 if dtype.kind == "f" else dtype


@record
class Reduce(Op):
    """Combines the elements along the sorted `axes`, which are dropped, in any order."""

    combine: Combine
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        _check_type(self.combine, x)
        return x.with_shape(tuple(s for axis, s in enumerate(x.shape) if axis not in self.axes))

    def reference(self, x: Array) -> Any:
        ufunc: Any = FUNCTIONS[self.combine].reference
        initial = identity_of(self.combine, x.dtype)
        return ufunc.reduce(x, self.axes, _exact_type(x.dtype), initial=initial)


@record
class ArgReduce(Op):
    """The int64 position of the first extreme element of the last axis. NaN is the most extreme."""

    combine: Literal["min", "max"]

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank > 0, "a scalar has no axis to search")
        return TensorType(i64, x.shape[:-1])

    def conditions(self, x: TensorType) -> list[Condition]:
        return [Condition(x.shape[-1] - 1, f"an empty axis has no {self.combine}imum")]

    def reference(self, x: Array) -> Any:
        return x.argmax(-1) if self.combine == "max" else x.argmin(-1)


@record
class Scan(Op):
    """Element i along `axis` combines the input's elements 0 to i."""

    combine: Combine
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        _check_type(self.combine, x)
        return x

    def reference(self, x: Array) -> Any:
        ufunc: Any = FUNCTIONS[self.combine].reference
        return ufunc.accumulate(x, self.axis, x.dtype)


@record
class ArgSort(Op):
    """The first `count` of the int64 positions that sort the last axis.

    Ties keep their order, and NaN is the greatest.
    """

    descending: bool
    count: Size

    def infer(self, x: TensorType) -> TensorType:
        require(x.rank > 0, "a scalar has no axis to sort")
        return TensorType(i64, (*x.shape[:-1], self.count))

    def conditions(self, x: TensorType) -> list[Condition]:
        rule = Message("cannot take the top {} of {} elements", self.count, x.shape[-1])
        return [Condition(x.shape[-1] - self.count, rule)]

    def reference(self, x: Array) -> Any:
        count: Any = self.count
        if not self.descending:
            return np.argsort(x, kind="stable")[..., :count]
        return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1][..., :count]
