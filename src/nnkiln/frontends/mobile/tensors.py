"""Values that carry their quantisation."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from nnkiln.dims import Shape
from nnkiln.errors import InvalidModel, Unsupported
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import Array, DType, extremes, i8, i16, i32, u8
from nnkiln.records import entity

QUANTISED_TYPES = (i8, u8, i16)
# Far below any float32, so it acts as a scale of 0 does, but it can be a divisor.
_NEARLY_ZERO = 1e-100


@entity
class Quant:
    """real = scale · (stored − zero_point). Without an `axis`, both arrays have one element."""

    scales: Array
    zero_points: Array
    axis: int | None = None

    @property
    def scale(self) -> float:
        self._require_per_tensor()
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        self._require_per_tensor()
        return int(self.zero_points[0])

    def aligned(self, rank: int) -> tuple[Array, Array]:
        """The scales and zero points, shaped to broadcast against a tensor."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return self.scales.reshape(shape), self.zero_points.reshape(shape)

    @property
    def is_zero(self) -> bool:
        """Weights that are all zero may have a scale of 0. So may integers that have no scale."""
        return self._extremes[1] == 0

    def require_sound(self, dtype: DType) -> None:
        """Checked at each use, since a file may give any numbers to a tensor that needs none."""
        least, greatest, lowest, highest = self._extremes
        require(0 <= least <= greatest < np.inf, "a scale is negative or not finite")
        low, high = extremes(dtype)
        require(low <= lowest <= highest <= high, "a zero point is out of range")

    @cached_property
    def _extremes(self) -> tuple[float, float, int, int]:
        scales, zero_points = self.scales, self.zero_points
        return scales.min(), scales.max(), zero_points.min(), zero_points.max()

    def _require_per_tensor(self) -> None:
        if self.axis is not None:
            raise Unsupported("only weights may have a scale for each channel")


@entity
class Element:
    """What a tensor's elements are: their type, and the real numbers that they stand for."""

    dtype: DType
    quant: Quant | None

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_quantised(self) -> bool:
        return self.quant is not None and self.dtype in QUANTISED_TYPES and not self.quant.is_zero

    @property
    def parameters(self) -> Quant:
        if self.quant is None:
            raise InvalidModel(f"a tensor of {self.dtype} has no scale, but needs one here")
        self.quant.require_sound(self.dtype)
        return self.quant

    @property
    def scale(self) -> float:
        return self.parameters.scale or _NEARLY_ZERO

    @property
    def scale32(self) -> np.float32:
        """The scale, for the steps that the reference kernels take in single precision."""
        return np.float32(self.scale)

    @property
    def zero_point(self) -> int:
        return 0 if self.quant is None else self.parameters.zero_point

    def same_scale(self, other: Element) -> bool:
        if self.quant is None or other.quant is None:
            return self.quant is other.quant
        return (self.scale, self.zero_point) == (other.scale, other.zero_point)


@entity
class Tensor(Element):
    value: Value

    @staticmethod
    def of(value: Value, quant: Quant | None = None) -> Tensor:
        return Tensor(value.dtype, quant, value)

    def holding(self, value: Value) -> Tensor:
        """Other elements, with the same quantisation."""
        return Tensor.of(value, self.quant)

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def rank(self) -> int:
        return self.value.rank

    def centred(self) -> Value:
        """stored − zero_point, as int32."""
        wide = build.cast(self.value, i32)
        return wide - self.zero_point if self.zero_point else wide

    def require_rank(self, rank: int, what: str) -> None:
        require(self.rank == rank, f"{what} must have rank {rank}, but is {self.value.type}")


def require_same_type(*tensors: Element) -> None:
    if len({tensor.dtype for tensor in tensors}) > 1:
        listed = ", ".join(str(tensor.dtype) for tensor in tensors)
        raise InvalidModel(f"its tensors must have one type, but have {listed}")


def unsupported_types(*tensors: Element) -> Unsupported:
    return Unsupported(f"it is not implemented for {', '.join(str(t.dtype) for t in tensors)}")
