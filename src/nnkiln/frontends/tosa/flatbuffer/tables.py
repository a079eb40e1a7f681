"""The fields of an untrusted flatbuffer, by number. Every read is checked."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from nnkiln.errors import InvalidModel
from nnkiln.ir.op import require


class Buffer:
    def __init__(self, data: bytes) -> None:
        self._data = memoryview(data)
        # Offsets can make many tables share one vector, and so make a small file slow to read.
        # A writer shares little, so the bytes visited stay near the file's size.
        self._bytes_left = 16 * len(data)

    def span(self, start: int, length: int) -> memoryview:
        size = len(self._data)
        if not 0 <= start <= size - length:
            raise InvalidModel(f"the TOSA file is damaged: it points outside its {size} bytes")
        self._bytes_left -= length
        require(self._bytes_left >= 0, "the TOSA file is damaged: it lists more than it holds")
        return self._data[start : start + length]

    def number(self, code: str, position: int) -> int:
        """`code` is one of the `struct` module's."""
        return int(struct.unpack("<" + code, self.span(position, struct.calcsize(code)))[0])

    def follow(self, position: int) -> int:
        return position + self.number("I", position)

    def vector(self, position: int, width: int) -> memoryview:
        return self.span(position + 4, width * self.number("I", position))

    def text(self, position: int) -> str:
        return bytes(self.vector(position, 1)).decode(errors="replace")

    def table(self, position: int) -> Table:
        layout = position - self.number("i", position)
        count = max(self.number("H", layout) // 2 - 2, 0)
        offsets = struct.unpack(f"<{count}H", self.span(layout + 4, 2 * count))
        return Table(self, {field: position + at for field, at in enumerate(offsets) if at})


@dataclass(frozen=True)
class Table:
    """`fields` holds the position of each field that is present. An absent vector is empty."""

    buffer: Buffer
    fields: dict[int, int]

    def number(self, field: int, code: str, default: int = 0) -> int:
        return self.buffer.number(code, self.fields[field]) if field in self.fields else default

    def table(self, field: int) -> Table:
        if field not in self.fields:
            return Table(self.buffer, {})
        return self.buffer.table(self.buffer.follow(self.fields[field]))

    def raw(self, field: int, width: int = 1) -> memoryview:
        if field not in self.fields:
            return memoryview(b"")
        return self.buffer.vector(self.buffer.follow(self.fields[field]), width)

    def text(self, field: int) -> str:
        return bytes(self.raw(field)).decode(errors="replace")

    def integers(self, field: int) -> tuple[int, ...]:
        return tuple(number for (number,) in struct.iter_unpack("<i", self.raw(field, 4)))

    def texts(self, field: int) -> tuple[str, ...]:
        return tuple(map(self.buffer.text, self._targets(field)))

    def tables(self, field: int) -> list[Table]:
        return list(map(self.buffer.table, self._targets(field)))

    def _targets(self, field: int) -> Iterator[int]:
        if field in self.fields:
            first = self.buffer.follow(self.fields[field]) + 4
            for index, (offset,) in enumerate(struct.iter_unpack("<I", self.raw(field, 4))):
                yield first + 4 * index + offset
