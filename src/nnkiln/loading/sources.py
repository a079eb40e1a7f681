"""Getting a model's bytes, and their digest, from whatever names it."""

from __future__ import annotations

import hashlib
import io
import os
import stat
import weakref
from contextlib import suppress
from dataclasses import dataclass, field, replace

from nnkiln import limits
from nnkiln.errors import InvalidInput, InvalidModel, InvalidState
from nnkiln.system import host
from nnkiln.system.mappings import LEAST_MAPPED_BYTES, map_file, read_part, stamp_of

_HUB = "hf://"


@dataclass
class Source:
    """A model's content, known by its SHA-256. A file's bytes are read only when they are needed.

    Until `release`, a file stays open, so that it may be removed or replaced in the meantime.
    External data is found from `path`; a model that came as bytes has none.
    """

    digest: bytes
    size: int
    data: bytes | None = field(default=None, repr=False)
    path: str | None = None
    _file: _OpenFile | None = None

    @property
    def name(self) -> str:
        return os.path.basename(self.path) if self.path else f"model {self.digest.hex()[:8]}"

    def read(self) -> bytes:
        if self.data is not None:
            return self.data
        with suppress(OSError), limits.within_memory("reading the model", self.size):
            data = self._opened().read(self.size)
            if hashlib.sha256(data).digest() == self.digest:
                return data
        raise self._gone()

    def view(self) -> bytes | memoryview:
        """As `read`, but a large file is mapped. Call `require_unchanged` after the last use."""
        if not self.is_mapped:
            return self.read()
        with suppress(OSError), limits.within_memory("reading the model", self.size):
            file = self._file = self._opened()
            if os.fstat(file.descriptor).st_size == self.size:
                return map_file(file.descriptor, self.size, is_passing=True)
        raise self._gone()

    @property
    def is_mapped(self) -> bool:
        return self.data is None and self.size >= LEAST_MAPPED_BYTES

    def require_unchanged(self) -> None:
        if self.is_mapped:
            with suppress(OSError):
                if self._opened().is_as_stamped() or self._opened().digest() == self.digest:
                    return
            raise self._gone()

    def _opened(self) -> _OpenFile:
        assert self.path is not None
        return self._file or _OpenFile(host.open_to_read(self.path))

    def _gone(self) -> InvalidState:
        return InvalidState(
            f"{self.path} is needed for compiling, but has changed or gone since it was loaded"
        )

    def release(self) -> None:
        self._file = None

    def portable(self) -> Source:
        """A copy for another process: with the bytes, unless they are no longer to be had."""
        try:
            return Source(self.digest, self.size, self.read(), self.path)
        except InvalidState:
            return Source(self.digest, self.size, None, self.path)


class _OpenFile:
    """`stamp` is from before the source's digest was taken."""

    def __init__(self, descriptor: int, stamp: tuple[int, ...] | None = None) -> None:
        self.descriptor, self._stamp = descriptor, stamp
        weakref.finalize(self, os.close, descriptor)

    def is_as_stamped(self) -> bool:
        return self._stamp is not None and self._stamp == stamp_of(self.descriptor)

    def read(self, size: int) -> bytes:
        return read_part(self.descriptor, size)

    def digest(self) -> bytes:
        digest, offset = hashlib.sha256(), 0
        while part := read_part(self.descriptor, 1 << 20, offset):
            digest.update(part)
            offset += len(part)
        return digest.digest()


def read_source(source: object, limit: limits.Limit = limits.FILE_BYTES) -> Source:
    """A file past the `limit` is not read."""
    if isinstance(source, Source):
        return replace(source)
    if isinstance(source, bytes | bytearray | memoryview):
        limit.check(memoryview(source).nbytes, "the model has {} bytes")
        return _from_bytes(bytes(source))
    if isinstance(source, str) and source.startswith(_HUB):
        from nnkiln.loading.hub_files import download

        source = download(source, limit)
    if isinstance(source, str | os.PathLike):
        path = os.fsdecode(source)
        try:
            whole = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
            return _from_file(whole, limit)
        except (OSError, ValueError) as error:
            raise InvalidModel(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if type(source).__name__ == "ExportedProgram":
        from nnkiln.loading.pytorch import to_onnx

        source = to_onnx(source)
    if type(source).__name__ == "ModelProto":
        return _from_bytes(source.SerializeToString(deterministic=True))  # type: ignore[attr-defined]
    from nnkiln.frontends.nnapi.builder import Model

    if isinstance(source, Model):
        return _from_bytes(source.to_bytes())
    raise InvalidInput(
        "a model is a path, bytes, an onnx.ModelProto, an nnapi.Model or what torch.export.export "
        f"gives, not {type(source).__name__}"
    )


def _from_bytes(data: bytes, path: str | None = None) -> Source:
    return Source(hashlib.sha256(data).digest(), len(data), data, path)


def _from_file(path: str, limit: limits.Limit) -> Source:
    with open(path, "rb", buffering=0, opener=lambda name, _: host.open_to_read(name)) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):  # a pipe can be read only once
            return _from_bytes(_drained(file), path)
        limit.check(status.st_size, "the file has {} bytes")
        stamp = stamp_of(file.fileno())
        digest = hashlib.file_digest(file, "sha256").digest()
        return Source(digest, file.tell(), None, path, _OpenFile(os.dup(file.fileno()), stamp))


def _drained(pipe: io.FileIO) -> bytes:
    content = io.BytesIO()
    with limits.within_memory("reading the model"):
        while part := pipe.read(1 << 20):
            content.write(part)
            limits.PIPE_BYTES.check(content.tell(), "the pipe gives at least {} bytes")
        return content.getvalue()
