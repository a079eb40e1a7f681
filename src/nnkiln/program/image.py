"""Links ELF objects into a flat image that runs at any address, with no LLVM at hand."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_X86_64, _AARCH64 = 62, 183
_RELOCATIONS = 4
# Each jumps to the address in the 8 bytes that follow it.
_STUBS = {
    _X86_64: bytes.fromhex("ff2502000000cccc"),  # jmp [rip + 2]
    _AARCH64: struct.pack("<II", 0x58000050, 0xD61F0200),  # ldr x16, pc + 8; br x16
}


@dataclass(frozen=True)
class Image:
    """Code and its constants, to be placed at the start of a page.

    `functions` gives each function's offset; `imports` the offset of the word that must be given
    each outside function's address.
    """

    code: bytes
    functions: dict[str, int]
    imports: dict[str, int]


def _field(shift: int, bits: int, value: int) -> int:
    return (value & ((1 << bits) - 1)) << shift


def _page_distance(target: int, place: int) -> int:
    pages = (target >> 12) - (place >> 12)
    return _field(29, 2, pages) | _field(5, 19, pages >> 2)


def _page_offset(scale: int) -> Callable[[int, int], int]:
    return lambda target, _: _field(10, 12, (target & 0xFFF) >> scale)


# The bits that each kind of relocation adds to a 32-bit word, given its target and its own place.
_PATCHES: dict[tuple[int, int], Callable[[int, int], int]] = {
    (_X86_64, 2): lambda target, place: _field(0, 32, target - place),  # PC32
    (_X86_64, 4): lambda target, place: _field(0, 32, target - place),  # PLT32
    (_AARCH64, 261): lambda target, place: _field(0, 32, target - place),  # PREL32
    (_AARCH64, 275): _page_distance,
    (_AARCH64, 277): _page_offset(0),  # ADD
    (_AARCH64, 278): _page_offset(0),  # loads of 8, 16, 32, 64 and 128 bits
    (_AARCH64, 284): _page_offset(1),
    (_AARCH64, 285): _page_offset(2),
    (_AARCH64, 286): _page_offset(3),
    (_AARCH64, 299): _page_offset(4),
    (_AARCH64, 282): lambda target, place: _field(0, 26, (target - place) >> 2),  # JUMP26
    (_AARCH64, 283): lambda target, place: _field(0, 26, (target - place) >> 2),  # CALL26
}


def link(objects: Sequence[bytes]) -> Image:
    from nnkiln.program.elf import Elf  # a warm start links nothing

    code = bytearray()
    files = [(Elf(content), dict[int, int]()) for content in objects]
    functions: dict[str, int] = {}
    for elf, starts in files:
        for index, section in elf.loaded_sections().items():
            code += bytes(-len(code) % max(section.alignment, 1))
            starts[index] = len(code)
            code += elf.bytes_in(section)
        own = (symbol for symbol in elf.symbols() if symbol.is_function and not symbol.is_import)
        functions |= {symbol.name: starts[symbol.home] + symbol.offset for symbol in own}

    imports: dict[str, int] = {}
    for elf, starts in files:
        addresses: list[int] = []
        for symbol in elf.symbols():
            if not symbol.is_import:
                addresses.append(starts.get(symbol.home, 0) + symbol.offset)
                continue
            if symbol.name not in functions and symbol.name not in imports:
                code += bytes(-len(code) % 16)
                imports[symbol.name] = len(code) + 8
                code += _STUBS[elf.machine] + bytes(8)
            is_ours = symbol.name in functions
            addresses.append(functions[symbol.name] if is_ours else imports[symbol.name] - 8)
        for section in elf.sections:
            if section.type == _RELOCATIONS and section.info in starts:
                for offset, kind, number, addend in struct.iter_unpack(
                    "<QIIq", elf.bytes_in(section)
                ):
                    assert (elf.machine, kind) in _PATCHES, f"unknown relocation {kind}"
                    place = starts[section.info] + offset
                    (word,) = struct.unpack_from("<I", code, place)
                    patch = _PATCHES[elf.machine, kind](addresses[number] + addend, place)
                    struct.pack_into("<I", code, place, word | patch)
    return Image(bytes(code), functions, imports)
