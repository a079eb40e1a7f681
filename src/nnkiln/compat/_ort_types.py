"""ONNX Runtime's names and ONNX's codes for element types."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.errors import Unsupported

__all__ = ["TypeHelper"]

# By their codes in ONNX's TensorProto.
_TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64",
    9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
}  # fmt: skip
_STRING = 8
_SPELLINGS = {"float32": "float", "float64": "double"}


def tensor_type(dtype: np.dtype[Any]) -> str:
    return f"tensor({'string' if dtype.kind in 'OU' else _SPELLINGS.get(dtype.name, dtype.name)})"


def type_code(dtype: np.dtype[Any]) -> int:
    return next((code for code, name in _TYPES.items() if name == dtype.name), _STRING)


def numpy_type(element_type: Any) -> np.dtype[Any]:
    """From one of ONNX's codes, or from anything that NumPy takes for a type."""
    if isinstance(element_type, int) and element_type not in _TYPES:
        raise Unsupported(f"tensors of ONNX's element type {element_type} are not supported")
    return np.dtype(_TYPES[element_type] if isinstance(element_type, int) else element_type)


class TypeHelper:
    """The part of `onnxruntime.transformers` that Optimum runs models with."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        for name in _TYPES.values():
            if tensor_type(np.dtype(name)) == ort_type:
                return np.dtype(name).type
        raise ValueError(f"{ort_type} is not a tensor of numbers")

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, np.dtype(TypeHelper.ort_type_to_numpy_type(ort_type)).name)
