"""Amends an object file after LLVM has written it."""

from __future__ import annotations

from nnkiln.program.elf import Elf

_ARM = 40
# From "Addenda to, and Errata in, the ABI for the Arm Architecture".
_TAG_VFP_ARGS, _VFP_ARGS_COMPATIBLE = 28, 3
_TEXT_TAGS = (4, 5, 67)


def fill(elf: Elf, name: str, data: memoryview) -> None:
    section = elf.section(name)
    assert data.nbytes <= section.size
    elf.content[section.offset : section.offset + data.nbytes] = data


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
