"""The envelope around all stored code: cache entries, and the blobs that users keep.

    offset  bytes
         0      8  MAGIC
         8     16  XXH3-128 of all that follows
        24      8  the size of the whole
        32     32  the subject: what the content is for
        64     32  the fingerprint of the compiler that wrote it
        96      4  the version of the body
       128         the body: one value, as `codec` writes it

Only the body may differ between releases, so that each can tell another's blob from a damaged one.
"""

from __future__ import annotations

import io
import struct
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xxhash

from nnkiln.errors import InvalidBlob, InvalidInput
from nnkiln.program import codec, key
from nnkiln.program.aligned import aligned_zeros

MAGIC = b"\x89nnkiln\n"
VERSION = 2

_SEAL = struct.Struct("<8s16s")
_FIELDS = struct.Struct("<Q32s32sI28x")
_HEADER_BYTES = _SEAL.size + _FIELDS.size


class Opened(NamedTuple):
    """An intact blob. The `content` of one from another release is None: it is never read."""

    subject: bytes
    content: Any


class Sealed:
    """A blob that has yet to be written."""

    def __init__(self, subject: bytes, content: object) -> None:
        body = codec.encode(content)
        self.size = _HEADER_BYTES + sum(map(len, body))
        self._chunks = [_FIELDS.pack(self.size, subject, key.COMPILER, VERSION), *body]

    def write(self, file: BinaryIO) -> None:
        """The seal comes last, since the weights are read only once."""
        checksum = xxhash.xxh3_128()
        file.seek(_SEAL.size)
        for block in codec.blocks(self._chunks):
            checksum.update(block)
            file.write(block)
        file.seek(0)
        file.write(_SEAL.pack(MAGIC, checksum.digest()))


def seal(subject: bytes, content: object) -> bytes:
    file = io.BytesIO()
    Sealed(subject, content).write(file)
    return file.getvalue()


def unseal(data: memoryview) -> Opened:
    """Arrays in the content are views of `data`. Raises InvalidBlob unless it is intact."""
    if data[: len(MAGIC)] != MAGIC:
        raise InvalidBlob("this is not a cache blob; blobs come from cache_blob()")
    if len(data) < _HEADER_BYTES:
        raise InvalidBlob(f"the blob is cut short, at {len(data)} bytes")
    size, subject, compiler, version = _FIELDS.unpack_from(data, _SEAL.size)
    if size != len(data):
        raise InvalidBlob(f"the blob has {len(data)} bytes, but was written with {size}")
    if xxhash.xxh3_128_digest(data[_SEAL.size :]) != _SEAL.unpack_from(data)[1]:
        raise InvalidBlob("the blob is damaged: its checksum does not match")
    if (compiler, version) != (key.COMPILER, VERSION):
        return Opened(subject, None)
    try:
        return Opened(subject, codec.decode(data[_HEADER_BYTES:]))
    except ValueError as error:
        raise InvalidBlob(f"the blob is damaged: {error}") from None


def unseal_copy(data: object) -> Opened:
    """For a user's buffer, which may change later and need not be aligned."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidInput(f"a cache blob is bytes, not {type(data).__name__}")
    given = np.frombuffer(data if memoryview(data).c_contiguous else bytes(data), np.uint8)
    copy = aligned_zeros(given.size).data
    copy[:] = given.data
    return unseal(copy.toreadonly())
