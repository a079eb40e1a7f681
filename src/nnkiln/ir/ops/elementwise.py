"""Primitives whose every result element depends on the same position of their operands.

Operands have one rank. On each axis they have the result's size, or 1.
"""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from nnkiln.dims import Size
from nnkiln.errors import InvalidModel
from nnkiln.ir.functions import FUNCTIONS
from nnkiln.ir.op import Op, require
from nnkiln.ir.types import Array, DType, TensorType, boolean, extremes, f64, i32, i64
from nnkiln.records import record


class Elementwise(Op):
    """Subclasses give the element type; the shape rule is shared."""

    def element_type(self, *dtypes: Any, **_: Any) -> DType:
        raise NotImplementedError

    def infer(self, *inputs: TensorType) -> TensorType:
        shape: list[Size] = []
        for sizes in zip(*(x.shape for x in inputs), strict=True):
            stretched = set(sizes) - {1} or {1}
            if len(stretched) > 1:
                raise InvalidModel(f"cannot broadcast {' with '.join(map(str, inputs))}")
            shape += stretched
        return TensorType(self.element_type(*(x.dtype for x in inputs)), tuple(shape))


@record
class Map(Elementwise):
    """One of `FUNCTIONS`. No rewrite may change the rounding of an `exact` one."""

    function: str
    exact: bool = False

    def element_type(self, *dtypes: DType) -> DType:
        function = FUNCTIONS[self.function]
        assert len(dtypes) == function.arity
        if len(set(dtypes)) > 1 or dtypes[0].kind not in function.kinds:
            raise InvalidModel(f"{self.function} cannot take {' and '.join(map(str, dtypes))}")
        return dtypes[0] if function.result is None else function.result

    def reference(self, *inputs: Array) -> Any:
        return FUNCTIONS[self.function].reference(*inputs)


@record
class Select(Elementwise):
    """`chosen` where `condition` holds, else `other`."""

    folds_sizes = True

    def element_type(self, condition: DType, chosen: DType, other: DType) -> DType:
        require(condition == boolean, f"a condition must be bool, not {condition}")
        require(chosen == other, f"cannot select between {chosen} and {other}")
        return chosen

    def reference(self, condition: Array, chosen: Array, other: Array) -> Array:
        return np.where(condition, chosen, other)


@record
class Cast(Elementwise):
    """Integers wrap. Floats become integers by truncating and saturating, and NaN becomes 0."""

    dtype: DType

    def element_type(self, source: DType) -> DType:
        return self.dtype

    def reference(self, x: Array) -> Array:
        if x.dtype.kind != "f" or self.dtype.kind not in "iu":
            return x.astype(self.dtype)
        low, high = extremes(self.dtype)
        wide = x.astype(f64)
        inside = np.where((wide > low) & (wide < high), wide, 0).astype(self.dtype)
        return np.where(wide >= high, high, np.where(wide <= low, low, inside))


@record
class Bitcast(Elementwise):
    """The same bits, read as another type of the same width."""

    dtype: DType

    def element_type(self, source: DType) -> DType:
        fits = source.itemsize == self.dtype.itemsize and boolean not in (source, self.dtype)
        require(fits, f"cannot read {source} as {self.dtype}")
        return self.dtype

    def reference(self, x: Array) -> Array:
        return x.view(self.dtype)


@record
class Clamp(Elementwise):
    """min(max(x, low), high). NaN passes through."""

    low: float
    high: float

    def element_type(self, source: DType) -> DType:
        return source

    def reference(self, x: Array) -> Any:
        return np.minimum(np.maximum(x, x.dtype.type(self.low)), x.dtype.type(self.high))


@record
class Rescale(Elementwise):
    """clamp(round(x · multiplier / 2^shift) + zero_point, low, high), as int32.

    All three operands are int32, with 0 ≤ multiplier and 1 ≤ shift ≤ 62.
    "single" rounds once, ties upward. "double" is gemmlowp's rule: to a multiple of 2³¹ with ties
    upward, and then the rest of the way with ties away from zero.
    """

    rounding: Literal["single", "double"]
    zero_point: int = 0
    low: int = -(2**31)
    high: int = 2**31 - 1

    def element_type(self, *dtypes: DType) -> DType:
        require(dtypes == (i32, i32, i32), f"rescaling takes int32, not {dtypes}")
        return i32

    def reference(self, x: Array, multiplier: Array, shift: Array) -> Any:
        product = x.astype(i64) * multiplier
        shift = shift.astype(i64)
        rounded = (product + (1 << (shift - 1))) >> shift
        if self.rounding == "double":
            high = (product + 2**30) >> 31
            rest = np.maximum(shift - 31, 1)
            twice = np.sign(high) * ((np.abs(high) + (1 << (rest - 1))) >> rest)
            rounded = np.where(shift > 31, twice, rounded)
        return np.clip(rounded + self.zero_point, self.low, self.high)


@record
class Table(Elementwise):
    """entries[x], with the integer x clamped into the table. `entries` are `dtype`'s bytes."""

    entries: bytes
    dtype: DType

    @property
    def array(self) -> Array:
        return np.frombuffer(self.entries, self.dtype)

    def element_type(self, index: DType) -> DType:
        require(index.kind in "iu", f"a table takes integers, not {index}")
        return self.dtype

    def reference(self, x: Array) -> Any:
        return self.array[np.clip(x.astype(i64), 0, self.array.size - 1)]

    def __repr__(self) -> str:
        return f"Table({self.dtype}[{self.array.size}])"


@record
class CheckIndex(Elementwise):
    """An int64 index into `extent` positions. One out of range fails the run with InvalidInput.

    With `wrap`, a negative index counts from the end.
    """

    extent: Size
    wrap: bool

    def element_type(self, index: DType) -> DType:
        require(index == i64, f"an index must be int64, not {index}")
        return i64

    def reference(self, index: Array) -> Array:
        extent: Any = self.extent
        position = np.where(self.wrap & (index < 0), index + extent, index)
        if np.any((position < 0) | (position >= extent)):
            raise IndexError(f"an index is out of range for {extent} positions")
        return position
