"""Primitives that copy elements to new places."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from nnkiln import dims
from nnkiln.dims import Shape, Size
from nnkiln.ir.functions import FUNCTIONS
from nnkiln.ir.op import Condition, Message, Op, require, same_size
from nnkiln.ir.ops.elementwise import CheckIndex
from nnkiln.ir.types import Array, TensorType, i64
from nnkiln.records import record


@record
class Pad(Op):
    """Surrounds the input with `fill`. No amount is negative."""

    before: Shape
    after: Shape
    fill: float

    def infer(self, x: TensorType) -> TensorType:
        require(len(self.before) == len(self.after) == x.rank, f"padding does not suit {x}")
        sides = zip(self.before, x.shape, self.after, strict=True)
        return x.with_shape(tuple(before + size + after for before, size, after in sides))

    def conditions(self, x: TensorType) -> list[Condition]:
        amounts = (*self.before, *self.after)
        return [
            Condition(amount, Message("padding cannot be negative: {}", amount))
            for amount in amounts
        ]

    def reference(self, x: Array) -> Array:
        widths: Any = list(zip(self.before, self.after, strict=True))
        return np.pad(x, widths, constant_values=x.dtype.type(self.fill)) if widths else x


@record
class Concat(Op):
    """Joins the inputs along `axis`."""

    axis: int
    folds_sizes = True

    def infer(self, first: TensorType, *rest: TensorType) -> TensorType:
        for other in rest:
            alike = (other.dtype, other.rank) == (first.dtype, first.rank)
            require(alike, f"cannot concatenate {first} and {other}")
        shape = list(first.shape)
        shape[self.axis] = dims.sum_of(x.shape[self.axis] for x in (first, *rest))
        return first.with_shape(tuple(shape))

    def conditions(self, first: TensorType, *rest: TensorType) -> Iterator[Condition]:
        for other in rest:
            for axis in range(first.rank):
                if axis != self.axis:
                    rule = f"concatenated tensors must agree on axis {axis}"
                    yield from same_size(first.shape[axis], other.shape[axis], rule)

    def reference(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)


@record
class Extend(Op):
    """`length` positions along `axis`: those of the past, then the new ones, then zeros.

    With a third input, each position of the first axis has its own number of past ones, at which
    the new ones begin. The result may lie over the past, which then is not copied.
    """

    axis: int
    length: Size

    def infer(self, past: TensorType, new: TensorType, *starts: TensorType) -> TensorType:
        pairs = zip(Concat(self.axis).infer(past, new).shape, new.shape, strict=True)
        shape = [other if isinstance(other, int) else size for size, other in pairs]
        shape[self.axis] = self.length
        return past.with_shape(tuple(shape))

    def conditions(
        self, past: TensorType, new: TensorType, *starts: TensorType
    ) -> Iterator[Condition]:
        return Concat(self.axis).conditions(past, new)

    def reference(self, past: Array, new: Array, *starts: Array) -> Array:
        if not starts:
            return np.concatenate([past, new], self.axis)
        shape: Any = self.infer(TensorType.of(past), TensorType.of(new)).shape
        result = np.zeros(shape, past.dtype)
        rows = (np.moveaxis(x, self.axis, 1) for x in (result, past, new))
        for row, old, added, start in zip(*rows, starts[0], strict=True):
            row[: min(start, len(old))] = old[:start]
            row[start : start + len(added)] = added
        return result


@record
class Gather(Op):
    """Replaces `axis` by the axes of the int64 `indices`, which are clamped into range."""

    axis: int
    folds_sizes = True

    def infer(self, data: TensorType, indices: TensorType) -> TensorType:
        require(indices.dtype == i64, f"indices must be int64, not {indices.dtype}")
        before, after = data.shape[: self.axis], data.shape[self.axis + 1 :]
        return data.with_shape((*before, *indices.shape, *after))

    def conditions(self, data: TensorType, indices: TensorType) -> list[Condition]:
        slack = dims.maximum(data.shape[self.axis] - 1, -indices.size)
        return [
            Condition(slack, Message("cannot gather from the empty axis {} of {}", self.axis, data))
        ]

    def reference(self, data: Array, indices: Array) -> Any:
        return np.take(data, indices, self.axis, mode="clip")


@record
class Blend(Op):
    """A weighted sum of gathers along `axis`: one for each position of the `indices`' first axis.

    The float `weights` have the indices' shape. An index out of range adds nothing.
    """

    axis: int

    def infer(self, data: TensorType, indices: TensorType, weights: TensorType) -> TensorType:
        fits = data.dtype.kind == "f" and weights == TensorType(data.dtype, indices.shape)
        require(fits and indices.rank > 0, f"cannot blend {data} by {weights}")
        return Gather(self.axis).infer(data, indices.with_shape(indices.shape[1:]))

    def conditions(
        self, data: TensorType, indices: TensorType, weights: TensorType
    ) -> list[Condition]:
        return Gather(self.axis).conditions(data, indices)

    def reference(self, data: Array, indices: Array, weights: Array) -> Any:
        trailing = (..., *[None] * (data.ndim - self.axis - 1))
        terms = np.take(data, indices, self.axis, mode="clip") * weights[trailing]
        is_inside = (indices >= 0) & (indices < data.shape[self.axis])
        return np.where(is_inside[trailing], terms, 0).sum(self.axis, np.float64)


@record
class Scatter(Op):
    """A copy of `data` in which row indices[i] is combined with row i of `updates`, in order.

    `indices` is an int64 vector; an index out of range is skipped. With a `check`, it is first
    treated as `CheckIndex` would, which may wrap it.
    """

    combine: Literal["replace", "add", "mul", "min", "max"]
    check: Literal["none", "plain", "wrapping"] = "none"

    def infer(self, data: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        require((indices.dtype, indices.rank) == (i64, 1), f"cannot scatter by {indices}")
        alike = (updates.dtype, updates.rank) == (data.dtype, data.rank) and data.rank > 0
        require(alike, f"cannot scatter {updates} into {data}")
        return data

    def conditions(
        self, data: TensorType, indices: TensorType, updates: TensorType
    ) -> Iterator[Condition]:
        for size, wanted in zip(updates.shape, (*indices.shape, *data.shape[1:]), strict=True):
            yield from same_size(size, wanted, "the updates must match the indexed rows")

    def reference(self, data: Array, indices: Array, updates: Array) -> Array:
        result = data.copy()
        if self.check != "none":
            indices = CheckIndex(len(data), self.check == "wrapping").reference(indices)
        for index, row in zip(indices, updates, strict=True):
            if not 0 <= index < len(data):
                continue
            if self.combine == "replace":
                result[index] = row
            else:
                result[index] = FUNCTIONS[self.combine].reference(result[index], row)
        return result
