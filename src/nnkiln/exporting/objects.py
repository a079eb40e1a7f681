"""Object files and their archives, in ELF, Windows' COFF and Apple's Mach-O."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Sequence

from nnkiln.program.elf import Elf


def imports_of(content: bytes, system: str) -> tuple[str, ...]:
    """By their names in C."""
    if system == "linux":
        return Elf(content).imports()
    return tuple(sorted(_coff_imports(content) if system == "windows" else _macho_imports(content)))


def _text(content: bytes, start: int) -> str:
    return content[start : content.index(0, start)].decode()


def _coff_imports(content: bytes) -> Iterator[str]:
    place, count = struct.unpack_from("<8x2I", content)
    strings = place + 18 * count
    while place < strings:
        name, section, extra = struct.unpack_from("<8s4xh3xB", content, place)
        if not section:
            is_long, start = not name[0], int.from_bytes(name[4:], "little")
            yield _text(content, strings + start) if is_long else _text(name + b"\0", 0)
        place += 18 * (1 + extra)


_SYMBOL_TABLE, _UNDEFINED = 2, 1


def _macho_imports(content: bytes) -> Iterator[str]:
    place = 32
    while (command := struct.unpack_from("<5I", content, place))[0] != _SYMBOL_TABLE:
        place += command[1]
    _, _, table, count, strings = command
    for name, kind in struct.iter_unpack("<IB11x", content[table : table + 16 * count]):
        if kind == _UNDEFINED:
            yield _text(content, strings + name).removeprefix("_")


_MAGIC = b"!<arch>\n"


def _member(name: str, content: bytes, mode: int = 644) -> bytes:
    """The date and the owner are zero, so that equal exports are equal files."""
    header = f"{name:<16}{0:<12}{0:<6}{0:<6}{mode:<8}{len(content):<10}`\n"
    return header.encode() + content + b"\n" * (len(content) % 2)


def archive(object_code: bytes, symbols: Sequence[str], system: str) -> bytes:
    def index(place: int) -> bytes:
        places = struct.pack(f">{1 + len(symbols)}I", len(symbols), *[place] * len(symbols))
        return _member("/", places + b"".join(name.encode() + b"\0" for name in symbols))

    def apple_index(place: int) -> bytes:
        names = [f"_{name}\0".encode() for name in sorted(symbols)]
        *starts, total = itertools.accumulate(map(len, names), initial=0)
        entries = b"".join(struct.pack("<2I", start, place) for start in starts)
        table = struct.pack("<I", len(entries)) + entries + struct.pack("<I", total)
        return _apple_member("__.SYMDEF", table + b"".join(names), b"\0", 0)

    if system == "macos":
        member = _apple_member("model.o", object_code, b"\n", 644)
        return _MAGIC + apple_index(len(_MAGIC) + len(apple_index(0))) + member
    return _MAGIC + index(len(_MAGIC) + len(index(0))) + _member("model.o/", object_code)


def _apple_member(name: str, content: bytes, fill: bytes, mode: int) -> bytes:
    """The name follows the header, at a length that leaves the content aligned to 8."""
    padded = name.encode().ljust(12, b"\0") + content + fill * (-len(content) % 8)
    return _member("#1/12", padded, mode)


_ARM = 40
# From "Addenda to, and Errata in, the ABI for the Arm Architecture".
_TAG_VFP_ARGS, _VFP_ARGS_COMPATIBLE = 28, 3
_TEXT_TAGS = (4, 5, 67)


def accept_any_float_abi(elf: Elf) -> None:
    """Lets an Arm linker join the object to soft-float and to hard-float programs alike.

    No float crosses the library's interface, and `__aeabi` routines have one convention.
    """
    if elf.machine != _ARM or any(not name.startswith("__aeabi") for name in elf.imports()):
        return
    section, content = elf.section(".ARM.attributes"), elf.content
    # The tags follow the vendor's name, then the scope's own tag and length.
    place = content.index(b"aeabi\0", section.offset) + 6 + 5
    while place < section.offset + section.size:
        tag = content[place]
        if tag == _TAG_VFP_ARGS:
            content[place + 1] = _VFP_ARGS_COMPATIBLE
        place = content.index(0, place) + 1 if tag in _TEXT_TAGS else place + 2
