"""How much stack a run takes, read from the prologues in LLVM's assembly listing."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable

from nnkiln.targets.instructions import InstructionSet

# A leaf function on x86-64 may use this much below its stack pointer.
RED_ZONE = 128
# RISC-V spills whole vector registers, whose length only the chip knows.
RISCV_VECTOR_BYTES = 128

_FUNCTION = re.compile(r"^\t\.type\t(\w+),[@%]function$(.*?)^\t\.size\t\1,", re.M | re.S)


def attributes(isa: InstructionSet) -> str:
    """Realigning the stack would hide a frame's size; only x86's wide spills gain from it."""
    return "" if isa.is_x86 else '"no-realign-stack"'


def _numbers(pattern: str, body: str) -> list[int]:
    return [int(number) for number in re.findall(pattern, body)]


def _x86_frame(body: str) -> int:
    """The return address, the saved registers, the locals and their realignment."""
    return 8 + 8 * body.count("\tpushq\t") + sum(_numbers(r"(?:subq\t\$|q\t\$-)(\d+), %rsp", body))


def _arm_frame(body: str) -> int:
    saved = re.findall(r"\.(v?)save\t\{(.*)\}", body)
    registers = sum((8 if vector else 4) * (names.count(",") + 1) for vector, names in saved)
    return registers + sum(_numbers(r"\.pad\t#(\d+)", body))


def _unwound_frame(body: str) -> int:
    fixed = max(_numbers(r"\.cfi_def_cfa_offset (\d+)", body), default=0)
    return fixed + RISCV_VECTOR_BYTES * max(_numbers(r"(\d+) \* vlenb", body), default=0)


_FRAMES: dict[str, Callable[[str], int]] = {
    "x86_64": _x86_frame,
    "arm": _arm_frame,
    "aarch64": _unwound_frame,
    "riscv32": _unwound_frame,
    "riscv64": _unwound_frame,
}


def deepest(listing: str, isa: InstructionSet, entries: Iterable[str]) -> int | None:
    """The most bytes that a call of one of the `entries` takes, leaving out what it imports."""
    frame = _FRAMES.get(isa.family)
    if frame is None or "\taddvl\t" in listing:  # SVE frames grow with the chip's vectors
        return None
    bodies = dict(_FUNCTION.findall(listing))

    @functools.cache
    def depth(name: str) -> int:
        callees = (bodies.keys() & re.findall(r"\w+", bodies[name])) - {name}
        return frame(bodies[name]) + max(map(depth, callees), default=0)

    return max(map(depth, entries)) + RED_ZONE * isa.is_x86
