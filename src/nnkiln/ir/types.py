"""Element types and tensor types."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from nnkiln import dims
from nnkiln.dims import Shape, Size
from nnkiln.records import record

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = npt.NDArray[Any]

boolean: DType = np.dtype(np.bool_)
i8: DType = np.dtype(np.int8)
i16: DType = np.dtype(np.int16)
i32: DType = np.dtype(np.int32)
i64: DType = np.dtype(np.int64)
u8: DType = np.dtype(np.uint8)
u16: DType = np.dtype(np.uint16)
u32: DType = np.dtype(np.uint32)
u64: DType = np.dtype(np.uint64)
f16: DType = np.dtype(np.float16)
f32: DType = np.dtype(np.float32)
f64: DType = np.dtype(np.float64)

DTYPES = (boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, f32, f64)
# Type rules word their messages before they need them, and NumPy is slow to name a type.
_NAMES = {dtype: str(dtype) for dtype in DTYPES}


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value of a type; infinities for floats."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    if dtype.kind == "b":
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max


@record
class TensorType:
    """A tensor's element type and shape. Quantisation is arithmetic in the graph, not a type."""

    dtype: DType
    shape: Shape

    @staticmethod
    def of(array: Array) -> TensorType:
        return TensorType(array.dtype, array.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return dims.product(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    def with_shape(self, shape: Shape) -> TensorType:
        return TensorType(self.dtype, shape)

    def __str__(self) -> str:
        return f"{_NAMES.get(self.dtype) or self.dtype}[{', '.join(map(str, self.shape))}]"
