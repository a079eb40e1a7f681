"""Reads a little-endian ELF object, of 32 or 64 bits."""

from __future__ import annotations

import struct
from typing import NamedTuple

_WRITABLE, _ALLOCATED = 1, 2
_FUNCTION = 2


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int


class Symbol(NamedTuple):
    """It lies `offset` bytes into the section numbered `home`."""

    name: str
    home: int
    offset: int
    kind: int

    @property
    def is_import(self) -> bool:
        return bool(self.name) and not self.home

    @property
    def is_function(self) -> bool:
        return self.kind & 0xF == _FUNCTION


class Elf:
    def __init__(self, content: bytes | bytearray) -> None:
        assert is_little_endian_elf(content)
        self.content = bytearray(content)
        self.word_bytes = 4 * content[4]
        word = "I" if self.word_bytes == 4 else "Q"
        header = struct.unpack_from(f"<18xH4x3{word}10x3H", content)
        self.machine, _, _, table, entry_size, count, names = header
        self.sections = [
            Section(*struct.unpack_from(f"<2I4{word}2I{word}", content, table + index * entry_size))
            for index in range(count)
        ]
        self._names = self.sections[names]

    def _text(self, table: Section, place: int) -> str:
        start = table.offset + place
        return self.content[start : self.content.index(0, start)].decode()

    def section(self, name: str) -> Section:
        return next(s for s in self.sections if self._text(self._names, s.name) == name)

    def bytes_in(self, section: Section) -> bytearray:
        return self.content[section.offset : section.offset + section.size]

    def loaded_sections(self) -> dict[int, Section]:
        """By their numbers."""
        loaded = {i: s for i, s in enumerate(self.sections) if s.flags & _ALLOCATED}
        assert not any(s.flags & _WRITABLE and s.size for s in loaded.values()), "it has globals"
        return loaded

    def symbols(self) -> list[Symbol]:
        table = self.section(".symtab")
        symbols = []
        for entry in struct.iter_unpack(
            "<3I2BH" if self.word_bytes == 4 else "<I2BH2Q", self.bytes_in(table)
        ):
            if self.word_bytes == 4:
                name, offset, _, kind, _, home = entry
            else:
                name, kind, _, home, offset, _ = entry
            symbols.append(Symbol(self._text(self.sections[table.link], name), home, offset, kind))
        return symbols

    def imports(self) -> tuple[str, ...]:
        return tuple(sorted(symbol.name for symbol in self.symbols() if symbol.is_import))


def is_little_endian_elf(content: bytes | bytearray) -> bool:
    return content.startswith(b"\x7fELF") and content[5] == 1
