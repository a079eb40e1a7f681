"""The bytes of constants, as both kinds of file store them: little-endian, in whole bytes."""

from __future__ import annotations

import numpy as np

from nnkiln.frontends.tosa.model import Type
from nnkiln.ir.types import Array


def element_bytes(type: Type) -> int:
    return 6 if type.element == "i48" else type.dtype.itemsize


def elements(octets: Array, type: Type) -> Array:
    """A vector of the elements in a vector of uint8. An int4 is the lower half of its byte."""
    if type.element == "i48":
        return np.pad(octets.reshape(-1, 6), ((0, 0), (2, 0))).view(type.dtype).ravel() >> 16
    if type.element == "i4":
        return (octets << 4).view(type.dtype) >> 4
    return octets.astype(bool) if type.element == "i1" else octets.view(type.dtype)
