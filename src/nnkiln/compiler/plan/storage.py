"""Buffers, and the strided views through which tensors lie in them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from nnkiln import dims
from nnkiln.dims import Dim, Shape, Size
from nnkiln.ir import ops
from nnkiln.ir.layout import dense_strides, reshaped_strides
from nnkiln.ir.types import Array, DType, TensorType
from nnkiln.records import record

MAX_COMPARED_TERMS = 8


@dataclass(eq=False)
class Buffer:
    """`place` is the index of a caller's tensor or of a block; elsewhere it is a byte offset.

    The workspace is planned before a run. A block is a buffer whose size only the run decides.
    Weights are placed when a kernel first uses their `content`. Inside `depth` regions, the
    workspace is the scratch of the innermost one.
    """

    kind: Literal["tensor", "weights", "state", "workspace", "block"]
    bytes: Size
    place: Size = 0
    content: Array | None = None
    depth: int = 0


@record
class View:
    """Element i lies at `offset + Σ i·strides` elements from the buffer's start."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Size = 0

    @staticmethod
    def dense(buffer: Buffer, type: TensorType) -> View:
        return View(buffer, type.dtype, type.shape, dense_strides(type.shape))

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def bytes_touched(self) -> Size:
        """Windows overlap and broadcasts repeat, but no view reaches more than its buffer."""
        own, most = bytes_of(self.type), self.buffer.bytes
        is_brief = not isinstance(most, dims.Expr) or len(most.terms) <= MAX_COMPARED_TERMS
        return dims.minimum(own, most) if is_brief else own

    def part(self, starts: Shape, shape: Shape) -> View:
        skipped = (start * stride for start, stride in zip(starts, self.strides, strict=True))
        return replace(self, shape=shape, offset=sum(skipped, self.offset))

    def with_room(self, axis: int, capacity: Size) -> View:
        """A dense view, as the first part of a tensor that is `capacity` long, if that is more."""
        room = dims.maximum(self.shape[axis], capacity)
        return replace(
            self, strides=dense_strides((*self.shape[:axis], room, *self.shape[axis + 1 :]))
        )

    def row(self, index: Size) -> View:
        offset = self.offset + index * self.strides[0]
        return replace(self, shape=self.shape[1:], strides=self.strides[1:], offset=offset)

    def is_same_memory(self, other: View) -> bool:
        """Whether equal positions have equal addresses, in views of one shape."""
        moving = zip(self.shape, self.strides, other.strides, strict=True)
        aligned = all(size == 1 or a == b for size, a, b in moving)
        return aligned and (self.buffer, self.offset) == (other.buffer, other.offset)

    def mapped(self, op: ops.IndexMap) -> View | None:
        """The view of `op`'s result; None for a reshape that strides cannot express."""
        shape = op.infer(self.type).shape
        view = self
        strides: Shape | None
        match op:
            case ops.Reshape():
                strides = reshaped_strides(self.shape, self.strides, shape)
            case ops.Transpose(perm):
                strides = tuple(self.strides[axis] for axis in perm)
            case ops.Slice(starts, steps):
                view = self.part(starts, shape)
                strides = tuple(s * step for s, step in zip(self.strides, steps, strict=True))
            case ops.Broadcast():
                strides = tuple(
                    stride
                    if size == wanted
                    else stride * dims.minimum(dims.maximum(size - 1, 0), 1)
                    for size, wanted, stride in zip(self.shape, shape, self.strides, strict=True)
                )
            case _:
                assert isinstance(op, ops.Windows)
                strides = op.element_strides(self.strides)
        return None if strides is None else replace(view, shape=shape, strides=strides)


def block_start(buffer: Buffer) -> Dim:
    """A block's address is kept in the frame, beside the dimensions."""
    return Dim(f"?block{buffer.place}")


def scratch_start(depth: int) -> Dim:
    """So is that of a region's scratch memory."""
    return Dim(f"?scratch{depth}")


def bytes_of(type: TensorType) -> Size:
    return type.size * type.dtype.itemsize


NewView: TypeAlias = Callable[[TensorType], View]
