"""Files that hold arrays as such: .npy, .npz, raw bytes and JSON."""

from __future__ import annotations

import math
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from io import BufferedIOBase
from typing import Any

import numpy as np

from nnkiln import TensorInfo
from nnkiln.runtime.core.buffers import Array
from nnkiln.tools.data.files import File
from nnkiln.tools.data.saving import writing

_NPY_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


class _Scratch:
    """An open file that is closed once no array needs it."""

    def __init__(self, stream: BufferedIOBase) -> None:
        self.stream = stream
        weakref.finalize(self, stream.close)


@dataclass(frozen=True)
class OnDisk:
    """An array that is read a slice at a time. Mapping it would take its size in addresses."""

    file: File
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    by_column: bool = False
    folded: tuple[int, ...] | None = None  # the shape to give each row that is stored by column
    scratch: _Scratch | None = None  # holds the values, if the file itself does not

    def reshaped(self, shape: tuple[int, ...]) -> OnDisk | None:
        """None if the rows of that shape would be scattered."""
        if not self.by_column:
            return replace(self, shape=shape)
        return replace(self, folded=shape[1:]) if shape[0] == self.shape[0] else None

    def __getitem__(self, rows: slice) -> Array:
        start, stop, _ = rows.indices(self.shape[0])
        count, width = stop - start, math.prod(self.shape[1:])
        if self.by_column and count < self.shape[0]:
            array = self._read(range(start, width * self.shape[0], self.shape[0]), count)
        else:
            array = self._read([start * width], count * width)
        if self.by_column:
            array = array.reshape(*self.shape[:0:-1], count).T
        return array.reshape(count, *(self.shape[1:] if self.folded is None else self.folded))

    def _read(self, starts: Sequence[int], length: int) -> Array:
        """That many values from each start."""
        block = np.empty((len(starts), length), self.dtype)
        opened = nullcontext(self.scratch.stream) if self.scratch else self.file.path.open("rb")
        with opened as stream:
            for start, line in zip(starts, block.view(np.uint8), strict=True):
                stream.seek(self.offset + start * self.dtype.itemsize)
                if stream.readinto(line.data) != len(line):
                    raise self.file.error("it became shorter while it was being read")
        return block


class Decoded:
    """Rows that were worked out from a file. They wait in a nameless one, to keep memory small."""

    def __init__(self, file: File) -> None:
        with writing(None):
            self._scratch = _Scratch(tempfile.TemporaryFile())  # noqa: SIM115
        self._file, self._rows = file, 0

    def append(self, rows: Array) -> None:
        self._rows, self._like = self._rows + len(rows), rows[:0].copy()
        with writing(None):
            self._scratch.stream.write(rows.tobytes())
            self._scratch.stream.flush()

    def array(self) -> OnDisk:
        shape = (self._rows, *self._like.shape[1:])
        return OnDisk(self._file, 0, shape, self._like.dtype, scratch=self._scratch)


def open_npy(file: File) -> OnDisk | Array | dict[str, Array]:
    """All but a whole file of many numbers is left to NumPy, which says what is wrong."""
    if file.path.is_file():
        with file.path.open("rb") as stream, suppress(ValueError, KeyError):
            shape, by_column, dtype = _NPY_HEADERS[np.lib.format.read_magic(stream)](stream)
            if shape and min(shape) > 0 and dtype.kind in "biuf":
                needed = stream.tell() + math.prod(shape) * dtype.itemsize
                if (size := file.path.stat().st_size) < needed:
                    raise file.error(f"it is cut short, with {size} of its {needed} bytes")
                return OnDisk(file, stream.tell(), shape, dtype, by_column)
    return read_numpy(file)


def read_numpy(file: File) -> Array | dict[str, Array]:
    try:
        with file.path.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        # NumPy takes any foreign file for a pickle, and advises trusting it.
        cause = "it holds something else" if "pickle" in str(error) else error
        raise file.error(f"cannot read it as NumPy arrays of numbers: {cause}") from None


def open_raw(file: File, info: TensorInfo) -> OnDisk | Array:
    piped = None if file.path.is_file() else file.path.read_bytes()
    size = file.path.stat().st_size if piped is None else len(piped)
    if size % info.dtype.itemsize:
        raise file.error(f"its {size} bytes are not a whole number of {info.dtype} values")
    file.did(f"read {size} bytes as little-endian {info.dtype}")
    dtype = info.dtype.newbyteorder("<")
    if piped is None:
        return OnDisk(file, 0, (size // dtype.itemsize,), dtype)
    return np.frombuffer(piped, dtype)


def read_json(file: File, takes_text: bool = False) -> Any:
    """Nested lists, or an object of them. They stay lists, for they state no type."""
    content = file.json()
    for value in content.values() if isinstance(content, dict) else [content]:
        for item in np.array(value, object).ravel():
            if isinstance(item, list):
                raise file.error("its lists differ in length or depth")
            if not isinstance(item, int | float) and not (takes_text and isinstance(item, str)):
                came = "null" if item is None else f"{item!r:.40}"
                raise file.error(f"it holds {came} where a number belongs")
    return content
