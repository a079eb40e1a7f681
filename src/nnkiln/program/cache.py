"""The cache folder: one sealed file for each key, bounded in size, private to the user.

Nothing is locked. A file is written under a temporary name and renamed, and never changed after
that; its checksum covers what a power cut may leave. Its date is the time of its last use.
"""

from __future__ import annotations

import os
import stat
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple, TypeAlias

from nnkiln.errors import InvalidBlob, InvalidInput
from nnkiln.program import blob
from nnkiln.program.aligned import aligned_zeros
from nnkiln.program.key import compiler_is_as_fingerprinted
from nnkiln.system import host
from nnkiln.system.mappings import map_file, read_fully

CacheOption: TypeAlias = bool | str | os.PathLike[str]

DEFAULT_MAX_BYTES = 4 << 30
_SUFFIX = ".kiln"
_UNFINISHED = ".unfinished"
_ABANDONED_SECONDS = 3600
_HEX = "0123456789abcdef"
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}

# For each folder, the bytes that this process may still write before it looks at the total again.
_allowances: dict[str, int] = {}


class Entry(NamedTuple):
    """A file in the folder. `used` is in seconds since the epoch."""

    name: str
    size: int
    used: float


def open_cache(option: CacheOption) -> Cache | None:
    """The cache that the option `cache=` names. Nothing is created until it is written to."""
    if isinstance(option, bool):
        return Cache(default_folder()) if option else None
    folder = os.fspath(option) if isinstance(option, str | os.PathLike) else None
    if not isinstance(folder, str) or not folder or "\0" in folder:
        raise InvalidInput(f"cache must be True, False or a folder, not {option!r}")
    return Cache(folder)


def default_folder() -> str:
    base = os.environ.get("XDG_CACHE_HOME", "")
    usual = os.path.join(base if os.path.isabs(base) else host.caches_folder(), "nnkiln")
    return os.environ.get("NNKILN_CACHE_DIR") or usual


def parse_size(text: str, what: str) -> int:
    """Bytes from text such as 500000, 300M or 2G."""
    unit = _UNITS.get(text[-1:].upper(), 1)
    digits = text[:-1] if unit > 1 else text
    if not digits.isdecimal():
        raise InvalidInput(f"{what} must be a size such as 500000, 300M or 2G, not {text!r}")
    return int(digits) * unit


class Cache:
    """`get` and `put` raise nothing: whatever goes wrong with the disk costs only time."""

    def __init__(self, folder: str) -> None:
        self.folder = os.path.abspath(os.path.expanduser(folder))
        limit = os.environ.get("NNKILN_CACHE_MAX_BYTES") or str(DEFAULT_MAX_BYTES)
        self.max_bytes = parse_size(limit, "NNKILN_CACHE_MAX_BYTES")

    def get(self, key: bytes) -> Any:
        """The record stored under `key`, or None."""
        with suppress(OSError, InvalidBlob), self._opened() as folder:
            name = key.hex() + _SUFFIX
            if (content := _read(folder, name)) is not None:
                with suppress(OSError):
                    folder.touch(name)
                return content[1]
        return None

    def put(
        self, key: bytes, label: str, record: object, confirm: Callable[[], None] = lambda: None
    ) -> bool:
        """Whether it was stored. `label` is for people who list the cache.

        Once the record has been read whole, `confirm` may raise an error that keeps it out.
        """
        if not compiler_is_as_fingerprinted():
            return False
        with suppress(OSError):
            host.Folder.make(self.folder)
            with self._opened() as folder:
                sealed = blob.Sealed(key, (label, record))
                if sealed.size <= self.max_bytes:
                    self._make_room(sealed.size)
                    _write(folder, key.hex(), sealed, confirm)
                    return True
        return False

    def entries(self) -> list[Entry]:
        """The most recently used comes first."""
        return sorted(self._files(_SUFFIX), key=lambda entry: -entry.used)

    def inspect(self, entry: Entry) -> tuple[str, Any] | None:
        """The label and the record; None if this release has no use for the entry."""
        with suppress(OSError, InvalidBlob), self._opened() as folder:
            return _read(folder, entry.name)
        return None

    def remove(self, entries: Sequence[Entry]) -> list[Entry]:
        """Gives those that were removed. A process that has one mapped is not disturbed."""
        removed = []
        for entry in entries:
            with suppress(FileNotFoundError):
                if host.remove(os.path.join(self.folder, entry.name)):
                    removed.append(entry)
        return removed

    def prune(self, max_bytes: int) -> list[Entry]:
        """Removes the least recently used beyond `max_bytes`, and what dead writers left."""
        before = time.time() - _ABANDONED_SECONDS
        unwanted = [entry for entry in self._files(_UNFINISHED) if entry.used < before]
        total = 0
        for entry in self.entries():
            total += entry.size
            if total > max_bytes:
                unwanted.append(entry)
        return self.remove(unwanted)

    def clear(self) -> list[Entry]:
        return self.remove([*self._files(_SUFFIX), *self._files(_UNFINISHED)])

    def _make_room(self, size: int) -> None:
        """Listing a large folder is slow, so room is made for a sixteenth of the limit at once."""
        allowance = _allowances.get(self.folder, 0)
        if size > allowance:
            allowance = max(size, self.max_bytes // 16)
            self.prune(self.max_bytes - allowance)
        _allowances[self.folder] = allowance - size

    def _files(self, suffix: str) -> Iterator[Entry]:
        """Only files named as ours are: the folder may hold the user's own too."""
        with suppress(FileNotFoundError), os.scandir(self.folder) as listing:
            for item in listing:
                stem = item.name.partition(".")[0]
                if item.name.endswith(suffix) and len(stem) == 64 and not stem.strip(_HEX):
                    with suppress(FileNotFoundError):
                        status = item.stat(follow_symlinks=False)
                        if stat.S_ISREG(status.st_mode):
                            yield Entry(item.name, status.st_size, status.st_mtime)

    @contextmanager
    def _opened(self) -> Iterator[host.Folder]:
        with closing(host.Folder(self.folder)) as folder:
            if not folder.is_private():
                problem = (
                    f"nnkiln is not using the cache folder {self.folder}: it holds native code, "
                    f"and others can write there. {folder.ADVICE}"
                )
                warnings.warn(problem, RuntimeWarning, stacklevel=1)
                raise PermissionError(problem)
            yield folder


def _read(folder: host.Folder, name: str) -> tuple[str, Any] | None:
    file = folder.open(name)
    try:
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode) or not folder.is_private(file):
            return None
        opened = blob.unseal(content_of(file, status.st_size))
    finally:
        os.close(file)
    return opened.content if opened.subject.hex() + _SUFFIX == name else None


def _write(
    folder: host.Folder, stem: str, sealed: blob.Sealed, confirm: Callable[[], None]
) -> None:
    temporary = f"{stem}.{os.urandom(8).hex()}{_UNFINISHED}"
    descriptor = folder.create(temporary)
    try:
        with open(descriptor, "wb") as file:
            sealed.write(file)
        confirm()
        folder.touch(temporary)  # the file system's own clock is too coarse to order entries by
        folder.replace(temporary, stem + _SUFFIX)
    except BaseException:
        folder.unlink(temporary)
        raise


# Sharing less than this is not worth one of the process's limited number of mappings.
_SMALLEST_MAPPED = 256 << 10


def content_of(descriptor: int, size: int) -> memoryview:
    """Read-only and aligned. It outlasts the descriptor, and the file's name too."""
    if size < _SMALLEST_MAPPED:
        return read_fully(descriptor, aligned_zeros(size).data).toreadonly()
    return map_file(descriptor, size)
