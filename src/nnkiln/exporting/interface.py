"""What a program sees of a library: its codes, and the layouts of its two structures."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from nnkiln.exporting.needs import Needs, most
from nnkiln.program.signature import Port

# Changes when a program built against one header would misread a library with another.
ABI_VERSION = 1
# A type's code is its place here, from 1. Programs hold these codes, so only append.
TYPES = (
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
    "float16", "float32", "float64",
)  # fmt: skip
OPEN = 0xFFFFFFFF


class Result(IntEnum):
    OK = 0
    ERROR_ARGUMENT = 1
    ERROR_INPUT = 2
    ERROR_LOOP_LIMIT = 3
    ERROR_SIZE = 4
    ERROR_CAPACITY = 5


MEANINGS = {
    Result.OK: "the outputs are written",
    Result.ERROR_ARGUMENT: "a pointer is null or misaligned; nothing was run",
    Result.ERROR_INPUT: "the data gave an index or a size that is out of range",
    Result.ERROR_LOOP_LIMIT: "loops took more iterations than the export allowed",
    Result.ERROR_SIZE: "a dimension is out of range, does not suit the model, or needs over 2 GiB",
    Result.ERROR_CAPACITY: "a buffer is too small; its size is now raised, so make room and retry",
}


def name_in_c(port: Port) -> bytes:
    return port.name.encode(errors="replace")


@dataclass(frozen=True)
class Interface:
    """One that `is_sized` has `NAME_sizes`, and the two functions that take it."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    needs: Needs
    state_bytes: int
    alignment: int
    is_sized: bool

    @property
    def symbols(self) -> tuple[str, ...]:
        functions = ["run"] * self.needs.is_fixed + ["reset", "query"]
        functions += ["measure", "run_sized"] * self.is_sized
        return tuple(f"{self.name}_{function}" for function in functions)

    @cached_property
    def ports(self) -> tuple[Port, ...]:
        return (*self.inputs, *self.outputs)

    @cached_property
    def rank_room(self) -> int:
        return max([1, *(len(port.shape or ()) for port in self.ports)])

    @cached_property
    def name_room(self) -> int:
        """With the final zero, in whole words, so that no compiler pads the structure."""
        return max((len(name_in_c(port)) for port in self.ports), default=0) // 4 * 4 + 4

    # `NAME_sizes` is all words: the dimensions, the caches' capacity, and then these.

    @property
    def workspace_word(self) -> int:
        return max(len(self.needs.dims), 1) + 1

    def bytes_word(self, tensor: int) -> int:
        return self.workspace_word + 1 + tensor

    def shape_word(self, tensor: int) -> int:
        return self.bytes_word(max(len(self.ports), 1)) + tensor * self.rank_room

    def record(self) -> bytes:
        """The header's `NAME_info`. It holds no pointer, so a loader has nothing to write."""
        sizes = _or_open(most(self.needs.workspace)), self.alignment, self.state_bytes
        head = struct.pack("<6I", ABI_VERSION, len(self.inputs), len(self.outputs), *sizes)
        return head + b"".join(map(self._tensor_record, self.ports, map(most, self.needs.tensors)))

    def _tensor_record(self, port: Port, size: int | None) -> bytes:
        shape = [n & OPEN if isinstance(n, int) else OPEN for n in port.shape or ()]
        steps: tuple[object, object] = (0, 0)
        if port.quantization is not None and port.quantization.axis is None:
            steps = port.quantization.scale, port.quantization.zero_point
        return struct.pack(
            f"<3Ifi{self.rank_room}I{self.name_room}s",
            TYPES.index(port.dtype.name) + 1,
            _or_open(size),
            len(shape),
            *steps,
            *shape,
            *[0] * (self.rank_room - len(shape)),
            name_in_c(port),
        )


def _or_open(size: int | None) -> int:
    return OPEN if size is None else size
