"""A TOSA 1.0 model as plain records, whichever kind of file it came from."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import Any

import numpy as np

from nnkiln import limits
from nnkiln.errors import Unsupported
from nnkiln.ir import types
from nnkiln.ir.op import require
from nnkiln.ir.types import Array, DType
from nnkiln.program.signature import Quantization
from nnkiln.records import record

# The specification's level 8K. One number can fill a constant of any size, so a limit is needed.
MAX_ELEMENTS = 2**31 - 1

# Element types go by MLIR's names.
DTYPES: dict[str, DType] = {
    "i1": types.boolean,
    "i4": types.i8,
    "i8": types.i8,
    "i16": types.i16,
    "i32": types.i32,
    "i48": types.i64,
    "i64": types.i64,
    "index": types.i64,  # a shape is a vector of these
    "ui8": types.u8,
    "ui16": types.u16,
    "ui32": types.u32,
    "f16": types.f16,
    "f32": types.f32,
    "f64": types.f64,
}


@record
class Type:
    """None stands for an unknown size, or for the shape of a tensor of unknown rank."""

    element: str
    shape: tuple[int | None, ...] | None
    quantization: Quantization | None = None

    def __post_init__(self) -> None:
        sizes = [size for size in self.shape or () if size is not None]
        limits.RANK.check(len(self.shape or ()), "a tensor has rank {}")
        require(min(sizes, default=0) >= 0, f"{self} has a negative size")
        count = math.prod(size or 1 for size in sizes)
        require(count <= MAX_ELEMENTS, f"{self} has more than {MAX_ELEMENTS} elements")

    @property
    def dtype(self) -> DType:
        if self.element not in DTYPES:
            raise Unsupported(f"tensors of {self.element} are not supported")
        return DTYPES[self.element]

    @property
    def static_shape(self) -> tuple[int, ...]:
        sizes = tuple(size for size in self.shape or () if size is not None)
        require(sizes == self.shape, f"the sizes of {self} must be known")
        return sizes

    def __str__(self) -> str:
        sizes = ["*"] if self.shape is None else ["?" if s is None else s for s in self.shape]
        return f"{self.element}[{', '.join(map(str, sizes))}]"


@record
class Tensor:
    name: str
    type: Type


@record
class Opaque:
    """An attribute that could not be read. `reason` is for the refusal of a node that has it."""

    reason: str


@record
class Operation:
    """`name` is the specification's, in capitals; `place` says where the file has it.

    An input is a tensor's name, or an array where an older file has an attribute. Attributes are
    numbers, names, tuples and arrays; an array that one number fills has strides of 0.
    """

    name: str
    place: str
    inputs: tuple[str | Array, ...]
    outputs: tuple[Tensor, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    blocks: tuple[Block, ...] = ()

    @property
    def origin(self) -> str:
        result = f" {self.outputs[0].name!r}" if self.outputs else ""
        return f"{self.name}{result} ({self.place})"


@record
class Block:
    """Operations in order. They may also read the tensors of the blocks around this one."""

    inputs: tuple[Tensor, ...]
    operations: tuple[Operation, ...]
    outputs: tuple[str, ...]

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.walk()


@record
class Variable:
    """A tensor that lasts from one run to the next. Without `initial`, it starts as zeros."""

    type: Type
    initial: Array | None


@record
class TosaModel:
    """`inputs` and `outputs` are those of `main`, under the names that a caller uses."""

    main: Block
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    variables: Mapping[str, Variable] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)


def element_bytes(type: Type) -> int:
    return 6 if type.element == "i48" else type.dtype.itemsize


def elements(octets: Array, type: Type) -> Array:
    """A vector of the elements in a vector of uint8. An int4 is the lower half of its byte."""
    if type.element == "i48":
        return np.pad(octets.reshape(-1, 6), ((0, 0), (2, 0))).view(type.dtype).ravel() >> 16
    if type.element == "i4":
        return (octets << 4).view(type.dtype) >> 4
    return octets.astype(bool) if type.element == "i1" else octets.view(type.dtype)
