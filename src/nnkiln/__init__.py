"""nnkiln compiles neural networks to machine code. Only the names here are public."""

from nnkiln.dims import Dim
from nnkiln.errors import (
    Busy,
    Error,
    InvalidBlob,
    InvalidInput,
    InvalidModel,
    InvalidState,
    LimitExceeded,
    OutputTooSmall,
    Unsupported,
)
from nnkiln.loading import load
from nnkiln.program.signature import Quantization, TensorInfo
from nnkiln.runtime.model import Model

__all__ = [
    "Busy",
    "Dim",
    "Error",
    "InvalidBlob",
    "InvalidInput",
    "InvalidModel",
    "InvalidState",
    "LimitExceeded",
    "Model",
    "OutputTooSmall",
    "Quantization",
    "TensorInfo",
    "Unsupported",
    "load",
]
