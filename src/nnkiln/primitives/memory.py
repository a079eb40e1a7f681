"""How a tensor lies in memory."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from nnkiln.errors import InvalidBlob, InvalidInput
from nnkiln.primitives import layouts
from nnkiln.primitives.checks import integer, require

DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "s32": np.dtype(np.int32),
    "s8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}
MAX_BYTES = 1 << 48

# The byte form is this header, a 32-bit size for each axis, the layout's tag, and XXH32 of it all.
_HEADER = struct.Struct("<4sHH4s")  # magic, version, rank, type
_MAGIC = b"NKMD"
_VERSION = 1


@dataclass(frozen=True, init=False)
class MemoryDesc:
    """A tensor's logical sizes, element type and layout, compared by value.

    `dims` are in logical order, such as (N, C, H, W), whatever the layout. `dtype` is "f32", "s32",
    "s8" or "u8". `layout` is "plain", "channels_last", a tag such as "nhwc" or "nChw16c", or "any",
    which leaves the choice to the operation. It reads back as a tag of a, b, c and so on.
    """

    dims: tuple[int, ...]
    dtype: str
    layout: str

    def __init__(self, dims: Sequence[int], dtype: str = "f32", layout: str = "plain") -> None:
        require(
            isinstance(dims, tuple | list) and 1 <= len(dims) <= layouts.MAX_RANK,
            f"dims must be a tuple of 1 to {layouts.MAX_RANK} sizes, not {dims!r}",
        )
        known = isinstance(dtype, str) and dtype in DTYPES
        require(known, f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}")
        tag = "any" if layout == "any" else str(layouts.parse(layout, len(dims)))
        sizes = tuple(integer("each of dims", size, 1) for size in dims)
        vars(self).update(dims=sizes, dtype=dtype, layout=tag)
        size = math.prod(sizes) if tag == "any" else self.nbytes
        require(size <= MAX_BYTES, f"{self} is larger than any memory")

    @property
    def array_shape(self) -> tuple[int, ...]:
        """The shape of the contiguous array that holds the tensor; blocks are padded with zeros."""
        order, blocks = parsed_layout(self)
        outer = list(self.dims)
        for axis, size in blocks:
            outer[axis] = -(-outer[axis] // size)
        return (*(outer[axis] for axis in order), *(size for _, size in blocks))

    @property
    def array_dtype(self) -> np.dtype[Any]:
        return DTYPES[self.dtype]

    @property
    def nbytes(self) -> int:
        return math.prod(self.array_shape) * self.array_dtype.itemsize

    def to_bytes(self) -> bytes:
        header = _HEADER.pack(_MAGIC, _VERSION, len(self.dims), self.dtype.encode())
        content = header + struct.pack(f"<{len(self.dims)}I", *self.dims) + self.layout.encode()
        return content + xxhash.xxh32_digest(content)

    @staticmethod
    def from_bytes(data: bytes) -> MemoryDesc:
        """Raises InvalidBlob for anything that `to_bytes` did not give."""
        require(
            isinstance(data, bytes | bytearray | memoryview),
            f"a memory descriptor is read from bytes, not {type(data).__name__}",
        )
        content, checksum = bytes(data)[:-4], bytes(data)[-4:]
        if len(content) < _HEADER.size or not content.startswith(_MAGIC):
            raise InvalidBlob("these bytes are not a memory descriptor")
        _, version, rank, dtype = _HEADER.unpack_from(content)
        if version != _VERSION:
            raise InvalidBlob(f"the memory descriptor has version {version}, not {_VERSION}")
        if xxhash.xxh32_digest(content) != checksum:
            raise InvalidBlob("the memory descriptor is damaged: its checksum does not match")
        try:
            dims = struct.unpack_from(f"<{rank}I", content, _HEADER.size)
            tag = content[_HEADER.size + 4 * rank :].decode()
            return MemoryDesc(dims, dtype.rstrip(b"\0").decode(), tag)
        except (InvalidInput, struct.error, UnicodeError) as error:
            raise InvalidBlob(f"the memory descriptor is damaged: {error}") from None

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.dims)} as {self.layout}"


def parsed_layout(desc: MemoryDesc) -> layouts.Layout:
    require(desc.layout != "any", f"{desc} has no layout yet; take it from an operation")
    return layouts.parse(desc.layout, len(desc.dims))


def settled(desc: MemoryDesc, layout: str) -> MemoryDesc:
    """`desc`, with `layout` if it left the choice open."""
    return MemoryDesc(desc.dims, desc.dtype, layout) if desc.layout == "any" else desc
