"""Reads and amends a little-endian ELF object, of 32 or 64 bits."""

from __future__ import annotations

import struct
from typing import NamedTuple

MAGIC = b"\x7fELF"
_ARM = 40
_WRITABLE, _ALLOCATED = 1, 2
# From "Addenda to, and Errata in, the ABI for the Arm Architecture".
_TAG_VFP_ARGS, _VFP_ARGS_COMPATIBLE = 28, 3
_TEXT_TAGS = (4, 5, 67)


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int


class Elf:
    def __init__(self, content: bytes) -> None:
        assert is_little_endian_elf(content)
        self.content = bytearray(content)
        self.word_bytes = 4 * content[4]
        word = "I" if self.word_bytes == 4 else "Q"
        header = struct.unpack_from(f"<18xH4x3{word}10x3H", content)
        self.machine, _, _, table, entry_size, count, names = header
        self.sections = [
            Section(*struct.unpack_from(f"<2I4{word}", content, table + index * entry_size))
            for index in range(count)
        ]
        self._names = self.sections[names]

    def _text(self, table: Section, place: int) -> str:
        start = table.offset + place
        return self.content[start : self.content.index(0, start)].decode()

    def section(self, name: str) -> Section:
        return next(s for s in self.sections if self._text(self._names, s.name) == name)

    def imports(self) -> tuple[str, ...]:
        symbols, names = self.section(".symtab"), self.section(".strtab")
        layout = "<I10xH" if self.word_bytes == 4 else "<I2xH16x"
        entries = struct.iter_unpack(layout, self.content[symbols.offset :][: symbols.size])
        return tuple(sorted(self._text(names, name) for name, home in entries if name and not home))

    def loaded_bytes(self) -> int:
        loaded = [section for section in self.sections if section.flags & _ALLOCATED]
        assert not any(s.flags & _WRITABLE and s.size for s in loaded), "the code has no globals"
        return sum(section.size for section in loaded)

    def fill(self, name: str, data: memoryview) -> None:
        section = self.section(name)
        assert data.nbytes <= section.size
        self.content[section.offset : section.offset + data.nbytes] = data

    def accept_any_float_abi(self) -> None:
        """Lets an Arm linker join the object to soft-float and to hard-float programs alike.

        No float crosses the library's interface, and `__aeabi` routines have one convention.
        """
        if self.machine != _ARM or any(not name.startswith("__aeabi") for name in self.imports()):
            return
        section = self.section(".ARM.attributes")
        # The tags follow the vendor's name, then the scope's own tag and length.
        place = self.content.index(b"aeabi\0", section.offset) + 6 + 5
        while place < section.offset + section.size:
            tag = self.content[place]
            if tag == _TAG_VFP_ARGS:
                self.content[place + 1] = _VFP_ARGS_COMPATIBLE
            place = self.content.index(0, place) + 1 if tag in _TEXT_TAGS else place + 2


def is_little_endian_elf(content: bytes) -> bool:
    return content.startswith(MAGIC) and content[5] == 1
