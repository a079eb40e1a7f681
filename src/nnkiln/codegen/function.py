"""Functions of the kernel language: parameters, calls and the target's own instructions."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from nnkiln.codegen.body import Body
from nnkiln.codegen.emitter import Emitter, Register
from nnkiln.codegen.llvm import LlvmEmitter, on_cpu
from nnkiln.codegen.scalars import multiply_high
from nnkiln.codegen.values import Index, Number, Pointer, Value, join, split
from nnkiln.ir.types import Array, DType, i8, i16, i32, i64, u8, u16
from nnkiln.targets.instructions import Dot, InstructionSet


class Record:
    """Named access to a C structure whose fields are 64-bit words or arrays of them."""

    def __init__(self, start: Pointer, layout: type[ctypes.Structure]) -> None:
        self.start = start.as_type(i64)
        self.layout = layout

    def at(self, field: str) -> Pointer:
        offset: int = getattr(self.layout, field).offset
        return self.start + offset // 8

    def __getitem__(self, field: str) -> Value:
        return self.at(field)[0]

    def __setitem__(self, field: str, value: Index) -> None:
        self.at(field)[0] = value


class Function(Body):
    """A function being written. Addresses pass as `word`s."""

    def __init__(
        self, isa: InstructionSet, parameters: Sequence[DType], result: DType | None = None
    ) -> None:
        self.isa = isa
        self.result = result
        super().__init__(self._emitter(parameters))
        self.parameters = [Value(self.code, register) for register in self.code.parameters]

    def _emitter(self, parameters: Sequence[DType]) -> Emitter:
        return LlvmEmitter(self.isa, parameters)

    def pointer(self, address: Value, dtype: DType | None = None) -> Pointer:
        return Pointer(
            self.code, on_cpu(self.code).to_address(address.register), self._or_word(dtype)
        )

    def record(self, address: Value, layout: type[ctypes.Structure]) -> Record:
        return Record(self.pointer(address), layout)

    def data(self, name: str) -> Pointer:
        """The bytes that `Module.reserve` named."""
        return Pointer(self.code, f"@{name}", u8)

    def give(self, result: Number | None = None) -> None:
        """Returns from the function."""
        if result is None or self.result is None:
            on_cpu(self.code).give(None)
        else:
            on_cpu(self.code).give(self.value(result, self.result).register)

    # Calls

    def call(
        self, callee: str | Value, *arguments: Index | Pointer, result: DType | None = None
    ) -> Value:
        """Calls a function of this module, an imported one, or an address."""
        register = self._call(callee, arguments, self._or_word(result))
        assert register is not None
        return Value(self.code, register)

    def do(self, callee: str | Value, *arguments: Index | Pointer) -> None:
        """Like `call`, for a function whose result, if it has one, is not wanted."""
        self._call(callee, arguments, None)

    def _call(
        self, callee: str | Value, arguments: Sequence[Index | Pointer], result: DType | None
    ) -> Register | None:
        words = [x.address if isinstance(x, Pointer) else self.value(x) for x in arguments]
        function = callee if isinstance(callee, str) else callee.register
        return self.code.call(function, result, [word.register for word in words])

    def address_of(self, function: str) -> Value:
        return Value(self.code, on_cpu(self.code).function_address(function))

    def address_among(self, functions: Sequence[str], index: Value) -> Value:
        """The address of one of the module's functions, from a table of their distances."""
        table = Pointer(self.code, on_cpu(self.code).distances(functions), i32)
        return table.address + table[index].cast(self.word)

    def copy(self, destination: Pointer, source: Pointer, count: Index) -> None:
        """Copies `count` elements; the two ranges may overlap."""
        self.do("memmove", destination.as_type(u8), source, count * source.dtype.itemsize)

    # The target's own instructions

    def dot(self, dot: Dot, sums: Value, activations: Value, weights: Value) -> Value:
        """Adds to each int32 lane of `sums` the products of `dot.depth` consecutive lanes."""
        assert (activations.dtype.name, weights.dtype.name) == (dot.activations, dot.weights)
        if dot.intrinsic is None:
            products = activations.cast(i32) * weights.cast(i32)
            for phase in range(dot.depth):
                sums = sums + products.shuffle(range(phase, products.lanes, dot.depth))
            return sums
        if dot.unpack is not None:
            words = activations.bitcast(i32), weights.bitcast(i32)
            for even in (words, [word.builtin("fshr", word, 8) for word in words]):
                halves = [self._intrinsic(dot.unpack, 1, word) for word in even]
                sums = self._intrinsic(dot.intrinsic, 1, *halves, sums)
            return sums
        if dot.byte_pairs is not None:
            count = dot.depth // 4
            first, *rest = (
                self._intrinsic(dot.byte_pairs, 2 * sums.lanes, *operands, dtype=i16)
                for operands in zip(split(activations, count), split(weights, count), strict=True)
            )
            activations, weights = sum(rest, first), first.like(1)
        modes = [self.constant(mode, i32) for mode in dot.modes]
        operands = [sums, activations, weights][0 if dot.accumulates else 1 :]
        result = self._intrinsic(dot.intrinsic, sums.lanes, *modes, *operands)
        # Left to itself, LLVM reorders a chain of these additions and runs out of registers.
        return result if dot.accumulates else (sums + result).opaque()

    def multiply_doubled(self, x: Value, factor: Value) -> Value:
        """The high half of 2 · x · factor, rounded half up. 2 · x must fit an int32."""
        if self.isa.fixed_point is not None and x.lanes == self.lanes(i32):
            return self._intrinsic(self.isa.fixed_point[0], x.lanes, x, factor)
        if x.lanes > 1:  # a vector may have no 64-bit lanes
            return multiply_high(x + x, factor) - ((x + x) * factor >> 31)
        return ((x + x).cast(i64) * factor.cast(i64) + 2**31 >> 32).cast(i32)

    def shift_rounding(self, x: Value, count: Value) -> Value:
        """x / 2^(count + 1), rounded half up."""
        if self.isa.fixed_point is not None and x.lanes == self.lanes(i32):
            saturates_rounds_unsigned = (self.constant(mode, i32) for mode in (0, 1, 0))
            return self._intrinsic(
                self.isa.fixed_point[1], x.lanes, x, ~count, *saturates_rounds_unsigned
            )
        return (x >> count) + 1 >> 1

    def saturate_to_int16(self, x: Value) -> Value:
        name = self.isa.pack_intrinsic
        if name is None or x.lanes != self.lanes(i16):
            return x.at_least(-(2**15)).at_most(2**15 - 1).cast(i16)
        packed = self._intrinsic(name, x.lanes, *split(x, 2), dtype=i16)
        # It takes four lanes from each half in turn.
        return packed.shuffle(
            [8 * (i // 4) + 4 * h + i % 4 for h in (0, 1) for i in range(x.lanes // 2)]
        )

    def look_up_bytes(self, table: Array, index: Value) -> Value:
        """table[index] for 256 entries."""
        lanes = self.lanes(u8)
        if index.lanes > lanes:
            parts = split(index, index.lanes // lanes)
            return join([self.look_up_bytes(table, part) for part in parts])
        whole = index.resized(lanes)
        rows = np.tile(table.view(u8).reshape(16, 16), lanes // 16)
        if self.isa.word_permute is not None:
            found = self._look_up_in_words(table, whole)
        elif self.isa.is_x86:
            found = self._look_up_by_changes(rows, whole)
        else:
            found = self._look_up_by_blends(rows, whole)
        return found.resized(index.lanes).bitcast(table.dtype)

    def _shuffle_bytes(self, row: list[int], index: Value) -> Value:
        assert self.isa.byte_shuffle is not None
        return self._intrinsic(self.isa.byte_shuffle, index.lanes, index.like(row), index, dtype=u8)

    def _look_up_by_blends(self, rows: Array, index: Value) -> Value:
        """A shuffle of each sixteen entries, and the high bits pick one."""
        found = [self._shuffle_bytes(row, index & 15) for row in rows.tolist()]
        for bit in range(4, 8):
            is_set = (index << (7 - bit)).bitcast(i8) < 0
            found = [is_set.select(b, a) for a, b in zip(found[::2], found[1::2], strict=True)]
        return found[0]

    def _look_up_by_changes(self, rows: Array, index: Value) -> Value:
        """x86 blends slowly, but its shuffle wraps any index, and gives zero for a negative one.

        So each half of the table is the XOR of its rows' changes, as far as the index's row.
        """
        halves = rows.reshape(2, 8, -1).copy()
        halves[:, 1:] ^= rows.reshape(2, 8, -1)[:, :-1]
        place, found = index & 0x7F, list[Value]()
        for changes in halves.transpose(1, 0, 2).tolist():
            parts = [self._shuffle_bytes(row, place) for row in changes]
            found = [(a ^ b).opaque() for a, b in zip(found, parts, strict=False)] or parts
            place = (place - 16).opaque()
        return (index.bitcast(i8) < 0).select(found[1], found[0])

    def _look_up_in_words(self, table: Array, index: Value) -> Value:
        """The table fills four vectors. Even and odd bytes each find their pair of entries."""
        assert self.isa.word_permute is not None
        words = index.bitcast(u16)
        quarters = [words.like(part) for part in table.view("<u2").reshape(4, -1).tolist()]
        pairs = []
        for byte in (words << 8, words):  # in the upper half
            lower, upper = (
                self._intrinsic(self.isa.word_permute, words.lanes, a, byte >> 9, b, dtype=u16)
                for a, b in (quarters[:2], quarters[2:])
            )
            pairs.append((byte.bitcast(i16) < 0).select(upper, lower))
        even = pairs[0] >> (words << 3 & 8) & 0xFF
        odd = pairs[1] << (~words >> 5 & 8) & 0xFF00
        return (even | odd).bitcast(u8)

    def _intrinsic(self, name: str, lanes: int, *operands: Value, dtype: DType = i32) -> Value:
        registers = [operand.register for operand in operands]
        return Value(self.code, on_cpu(self.code).intrinsic(name, dtype, lanes, registers))

    def pause(self) -> None:
        on_cpu(self.code).pause()

    @property
    def float_mode(self) -> Value:
        """The thread's floating-point control register."""
        return Value(self.code, on_cpu(self.code).float_mode())

    @float_mode.setter
    def float_mode(self, mode: Value) -> None:
        on_cpu(self.code).set_float_mode(mode.register)

    @property
    def flush_bits(self) -> int:
        """The bits of `float_mode` that turn denormal operands and results into zero."""
        return 0x8040 if self.isa.is_x86 else 0x1080000
