"""The fields of an untrusted flatbuffer, by number. Every read is checked."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from nnkiln.errors import InvalidModel
from nnkiln.records import record

_NUMBERS = {code: struct.Struct("<" + code) for code in "?bBhHiIqQ"}


class Buffer:
    """`format` names the kind of file, for errors."""

    def __init__(self, data: bytes, format: str) -> None:
        self._data = memoryview(data)
        self._damaged = f"the {format} file is truncated or damaged"
        # Offsets can make many tables share one vector, and so make a small file slow to read.
        # A writer shares little, so the bytes visited stay near the file's size.
        self._bytes_left = 16 * len(data)

    def root(self) -> Table:
        return self.table(self.follow(0))

    def spend(self, count: int) -> None:
        """Counts bytes as visited."""
        self._bytes_left -= count
        if self._bytes_left < 0:
            raise InvalidModel(f"{self._damaged}: it lists more than it holds")

    def view(self, start: int, length: int) -> memoryview:
        """Bytes that are not visited yet, and that any number of tables may therefore share."""
        size = len(self._data)
        if not 0 <= start <= size - length:
            raise InvalidModel(f"{self._damaged}: it points outside its {size} bytes")
        return self._data[start : start + length]

    def span(self, start: int, length: int) -> memoryview:
        content = self.view(start, length)
        self.spend(length)
        return content

    def number(self, code: str, position: int) -> int:
        """`code` is one of the `struct` module's."""
        number = _NUMBERS[code]
        return int(number.unpack(self.span(position, number.size))[0])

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


@record
class Table:
    """`fields` holds the position of each field that is present. An absent vector is empty."""

    buffer: Buffer
    fields: dict[int, int]

    def number(self, field: int, code: str, default: int = 0) -> int:
        return self.buffer.number(code, self.fields[field]) if field in self.fields else default

    def real(self, field: int) -> float:
        if field not in self.fields:
            return 0.0
        return float(struct.unpack("<f", self.buffer.span(self.fields[field], 4))[0])

    def table(self, field: int) -> Table:
        if field not in self.fields:
            return Table(self.buffer, {})
        return self.buffer.table(self.buffer.follow(self.fields[field]))

    def raw(self, field: int, width: int = 1) -> memoryview:
        if field not in self.fields:
            return memoryview(b"")
        return self.buffer.vector(self.buffer.follow(self.fields[field]), width)

    def payload(self, field: int) -> memoryview:
        """`raw`, as a `Buffer.view`."""
        if field not in self.fields:
            return memoryview(b"")
        position = self.buffer.follow(self.fields[field])
        return self.buffer.view(position + 4, self.buffer.number("I", position))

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
