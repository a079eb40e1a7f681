"""Writes a long stretch of steps as a table, which takes LLVM no time. `hosted` has its player.

An instruction is five int32 words, of which the last two are one int64: a code, with the register
that it sets above its low byte; registers a and b; and a number.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from enum import IntEnum

from nnkiln import dims
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.emit.writer import MAX_BYTES
from nnkiln.compiler.plan.steps import (
    Branch,
    Check,
    Launch,
    ReadDim,
    Repeat,
    Reserve,
    SetDims,
    Step,
    StopIfFailed,
    Tiles,
)
from nnkiln.compiler.plan.storage import Buffer, View, block_start, scratch_start
from nnkiln.dims import Atom, Dim, Expr, Size
from nnkiln.program.abi import FRAME_STATUS, Status

INSTRUCTION = struct.Struct("<iiiq")
# A `StepWriter`'s parameters come first among the registers. A kernel's arguments follow these.
TENSORS, WEIGHTS, STATE, WORKSPACE, FRAME, HOST, ZERO, ONE, ARGUMENTS = range(9)
# What has been computed is forgotten once it fills so many registers, which are on the stack.
MANY_REGISTERS = 1024


class Code(IntEnum):
    AFFINE = 0  # a · number + b
    MULTIPLY = 1  # a · b; if the number is 1, the run fails where that could be past any memory
    DIVIDE = 2
    LEAST = 3
    GREATEST = 4
    LOAD = 5  # word `number` at the address a
    STORE = 6  # b becomes word `number` of the frame
    CHECK = 7  # fails with the `number` unless a ≤ b
    STOP = 8  # fails with a, unless that is 0
    RESERVE = 9  # the address of block `number`, grown to a bytes
    LAUNCH = 10  # a tasks and b work; the step is in place of a result, the function in `number`
    REGION = 11  # a tiles and b work, for function `number`; see `Tapes.regions` for the rest
    END = 12


_CALLS = {"floordiv": Code.DIVIDE, "min": Code.LEAST, "max": Code.GREATEST}
_BASES = {"weights": WEIGHTS, "state": STATE, "workspace": WORKSPACE}


def is_straight(step: Step) -> bool:
    if isinstance(step, Tiles):
        return all(map(is_straight, step.body))
    return not isinstance(step, Branch | Repeat)


class Tapes:
    """All of a program's tapes, one after the other.

    `functions` numbers those that they call, and `regions` has one region of each depth.
    A region's kernel finds where its body's tape starts in its ninth argument. The instruction
    gives the number of its kernels in place of a result, or 0 if threads do not share its tiles.
    """

    def __init__(self, assembly: Assembly, steps: Iterable[Launch]) -> None:
        self.assembly = assembly
        self.content = bytearray()
        self.functions: dict[str, int] = {}
        self.regions: dict[str, Tiles] = {}
        self.first_free = ARGUMENTS + max(9, 1 + max((len(s.arguments) for s in steps), default=0))
        self.registers = self.first_free

    def add(self, steps: Sequence[Step]) -> int:
        """Gives the offset at which their tape starts."""
        tape = _Tape(self)
        for step in steps:
            tape.step(step)
        tape.write(Code.END)
        self.content += tape.content
        return len(self.content) - len(tape.content)

    def function(self, name: str) -> int:
        return self.functions.setdefault(name, len(self.functions))


class _Tape:
    def __init__(self, tapes: Tapes) -> None:
        self._tapes, self._slot = tapes, tapes.assembly.slot
        self.content = bytearray()
        self._forget_all()

    def _forget_all(self) -> None:
        self._free = self._tapes.first_free
        self._results: dict[Hashable, int] = {}
        self._sizes: dict[Expr, int] = {}
        self._readers: dict[str, list[Expr]] = defaultdict(list)
        self._loaded: dict[int, int] = {}  # by the frame's word
        self._given: dict[int, Hashable] = {}  # what each argument holds

    def write(self, code: Code, result: int = 0, a: int = 0, b: int = 0, number: int = 0) -> None:
        self.content += INSTRUCTION.pack(code | result << 8, a, b, (number + 2**63) % 2**64 - 2**63)

    def _fresh(self, code: Code, a: int, b: int = ZERO, number: int = 0) -> int:
        self.write(code, self._free, a, b, number)
        self._free += 1
        self._tapes.registers = max(self._tapes.registers, self._free)
        return self._free - 1

    def _compute(self, code: Code, a: int, b: int = ZERO, number: int = 0) -> int:
        """No register changes once it is set, so an equal instruction need not run again."""
        if code == Code.AFFINE and (number == 0 or a == ZERO or (number, b) == (1, ZERO)):
            return a if number == 1 and b == ZERO else b
        key = (code, a, b, number)
        if key not in self._results:
            self._results[key] = self._fresh(*key)
        return self._results[key]

    def _from_frame(self, dim: Dim) -> int:
        slot = self._slot(dim)
        if slot not in self._loaded:
            self._loaded[slot] = self._fresh(Code.LOAD, FRAME, number=slot)
        return self._loaded[slot]

    def _store(self, dim: Dim, register: int) -> None:
        self.write(Code.STORE, 0, 0, register, self._slot(dim))
        self._loaded[self._slot(dim)] = register
        for size in self._readers.pop(dim.name, ()):
            self._sizes.pop(size, None)

    def _size(self, size: Size) -> int:
        if not isinstance(size, Expr):
            return self._compute(Code.AFFINE, ONE, ZERO, size)
        if size not in self._sizes:
            atom = dims.as_atom(size)
            self._sizes[size] = self._sum(size) if atom is None else self._atom(atom)
            for dim in size.dims:
                self._readers[dim.name].append(size)
        return self._sizes[size]

    def _sum(self, size: Expr, checked: bool = False) -> int:
        total = ZERO
        for atoms, factor in reversed(size.terms):
            term, *rest = [self._size(dims.size_of(atom)) for atom in atoms] or [ONE]
            if checked:
                rest, factor = [*rest, self._size(factor)], 1
            for other in rest:
                term = self._compute(Code.MULTIPLY, term, other, checked)
            total = self._compute(Code.AFFINE, term, total, factor)
        return total

    def _atom(self, atom: Atom) -> int:
        if isinstance(atom, Dim):
            return self._from_frame(atom)
        a, b = self._size(atom.left), self._size(atom.right)
        if atom.function != "broadcast":
            return self._compute(_CALLS[atom.function], a, b)
        is_filled = self._compute(Code.LEAST, self._compute(Code.LEAST, a, b), ONE)
        greater = self._compute(Code.GREATEST, a, b)
        return self._compute(Code.MULTIPLY, greater, self._compute(Code.GREATEST, is_filled, ZERO))

    def _address(self, buffer: Buffer, offset: Size = 0, itemsize: int = 1) -> tuple[int, int, int]:
        """The operands of the AFFINE that gives it."""
        place = buffer.place
        if buffer.kind == "tensor":
            base, place = self._compute(Code.LOAD, TENSORS, ZERO, dims.estimate(place)), 0
        elif buffer.kind == "block":
            base, place = self._from_frame(block_start(buffer)), 0
        elif buffer.depth:
            base = self._from_frame(scratch_start(buffer.depth))
        else:
            base = _BASES[buffer.kind]
            place = self._tapes.assembly.weights_offset(buffer) if base == WEIGHTS else place
        if isinstance(offset, Expr):
            base, offset = self._compute(Code.AFFINE, self._size(offset), base, itemsize), 0
        if isinstance(place, Expr):
            base, place = self._compute(Code.AFFINE, self._size(place), base, 1), 0
        return ONE, base, place + offset * itemsize

    def _word(self, given: View | Size) -> tuple[int, int, int]:
        if isinstance(given, View):
            return self._address(given.buffer, given.offset, given.dtype.itemsize)
        return ZERO, self._size(given), 0

    def _arguments(self, words: Iterable[tuple[int, int, int]]) -> None:
        for register, word in enumerate(words, ARGUMENTS):
            if self._given.get(register) != word:
                self._given[register] = word
                self.write(Code.AFFINE, register, *word)

    def _check(self, a: int, b: int, code: int) -> None:
        self.write(Code.CHECK, 0, a, b, code)

    def _stop_if_failed(self) -> None:
        self.write(Code.STOP, 0, self._fresh(Code.LOAD, FRAME, number=FRAME_STATUS))

    def step(self, step: Step) -> None:
        if self._free > self._tapes.first_free + MANY_REGISTERS:
            self._forget_all()
        match step:
            case Launch():
                self._arguments([(ZERO, FRAME, 0), *map(self._word, step.arguments)])
                amounts = self._size(step.tasks), self._size(step.work)
                self.write(Code.LAUNCH, step.number, *amounts, self._tapes.function(step.function))
            case Check(slack, code):
                self._check(ZERO, self._size(slack), code)
            case StopIfFailed():
                self._stop_if_failed()
            case ReadDim(dim, source, code):
                self._stop_if_failed()
                value = self._fresh(Code.LOAD, self._compute(Code.AFFINE, *self._word(source)))
                self._check(self._size(dim.min), value, code)
                self._check(value, self._size(dim.max), code)
                self._store(dim, value)
            case SetDims(values):
                for dim, value in [(dim, self._size(size)) for dim, size in values.items()]:
                    if not dims.at_most(values[dim], dim.max):
                        self._check(value, self._size(dim.max), Status.NO_MEMORY)
                    self._store(dim, value)
            case Reserve(buffer, size):
                if isinstance(size, Expr) and size.bounds[1] >= MAX_BYTES:
                    amount = self._sum(size, checked=True)
                else:
                    amount = self._size(size)
                address = self._fresh(Code.RESERVE, amount, number=dims.estimate(buffer.place))
                self._store(block_start(buffer), address)
            case Tiles():
                self._region(step)

    def _region(self, step: Tiles) -> None:
        name = f"tiles_{step.scratch.depth}"
        self._tapes.regions[name] = step
        words = [(ZERO, register, 0) for register in range(ZERO)]
        body = self._tapes.add(step.body)
        self._arguments(
            [*words, self._address(step.scratch), *map(self._word, (step.stride, body))]
        )
        amounts = self._size(step.count), self._size(step.work)
        kernels = max(step.kernels, 1) * step.shared
        self.write(Code.REGION, kernels, *amounts, self._tapes.function(name))
