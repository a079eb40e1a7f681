"""The product by encoded weights, which are decoded in registers.

A task is one panel of columns by a chunk of rows. A single row takes the panel's whole width, so
that it reads one stream. A tile of rows takes a part of the width, and shares its decoding.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from nnkiln import dims
from nnkiln.codegen.body import Span
from nnkiln.codegen.values import Index, Pointer, Value, Variable, join, lesser
from nnkiln.ir import ops
from nnkiln.ir.graph import Group, uniform_value
from nnkiln.ir.layout import axes_of, split_last
from nnkiln.ir.types import f32, i8, i32, u8
from nnkiln.kernels.expression import Epilogue
from nnkiln.kernels.kernel import Cursor, Kernel
from nnkiln.kernels.product.multiplier import Multiplier
from nnkiln.targets.products import code_dot

TILES_PER_TASK = 16
MAX_ROWS = 8
# The registers that decoding takes from a tile's sums.
DECODING_REGISTERS = 8
UNROLLED_CODES = 32
# A few prefetches open the next page. One for each line was slower than none.
PREFETCH_BYTES = 4096
X, X_SCALES, X_SUMS, REST = range(4)

Sums: TypeAlias = list[list[Variable]]


def prepare_block_product(k: Kernel, group: Group) -> Callable[[], None]:
    return _BlockWriter(k, group).tasks


class _BlockWriter:
    def __init__(self, k: Kernel, group: Group) -> None:
        node = group.anchor
        assert node is not None and isinstance(node.op, ops.BlockProduct)
        self.k, self.encoding = k, node.op.encoding
        x, self.words, self.scales, self.zeros, self.bias, *of_x = map(k.tensor, node.inputs)
        self.zero = uniform_value(node.inputs[3]) if node.inputs[3].type.size == 1 else None
        self.epilogue = Epilogue(k, group)
        self.multiplier = Multiplier(k.isa, i32, code_dot(k.target, self.encoding.bits))
        self.is_integer, self.lanes = bool(of_x), k.lanes(f32)
        self.panels, self.blocks, self.width = map(dims.estimate, self.scales.shape)
        by_row = [x, *(of_x or (x, x))]
        self.along_depth = [k.size(tensor.strides[-1]) for tensor in by_row]
        self.start = (*(tensor.pointer for tensor in by_row), *self.epilogue.cursor)
        strides = [*(tensor.strides for tensor in by_row), *self.epilogue.strides]
        *pixels, self.columns = axes_of(node.output.shape, strides)
        self.lines, self.line = split_last(pixels, len(self.start))
        k.name = "matmul"
        k.multiply_adds = node.output.type.size * x.shape[-1]
        k.factors = ("uint8", "int8") if of_x else ("float32", "float32")
        k.work = k.multiply_adds // (self.lanes * (4 if of_x else 1))

    def tasks(self) -> None:
        k, line = self.k, self.line
        whole, vectors = self.width // self.lanes, 1
        if whole % 2 == 0 and k.isa.registers >= 32:
            vectors = 2
        room = (k.isa.registers - DECODING_REGISTERS) // (vectors * (1 + self.is_integer))
        height = max(min(room, MAX_ROWS, dims.bounds(line.extent)[1]), 1)
        chunk = height * TILES_PER_TASK
        counts = (dims.ceil_div(line.extent, chunk), self.panels)
        axes = [*self.lines, *map(line.without_movement, counts)]
        with k.nest(axes, self.start) as (cursor, (*_, number, panel)):
            rows, first = k.size(line.extent), number * chunk
            end = lesser(first + chunk, rows)
            is_tall = height > 1 and rows >= height
            if is_tall is not False:
                with k.when(is_tall), k.loop(end, start=first, step=height) as row:
                    at = k.moved(cursor, line, lesser(row, rows - height))
                    with k.loop(self.width, step=vectors * self.lanes) as column:
                        self._tile(at, height, panel, column, vectors)
            if is_tall is not True:
                with k.when(is_tall is False or rows < height), k.loop(end, start=first) as row:
                    self._tile(k.moved(cursor, line, row), 1, panel, 0, whole)

    def _tile(self, cursor: Cursor, height: int, panel: Index, column: Index, vectors: int) -> None:
        k, lanes, width = self.k, self.lanes, self.width
        rows = [k.moved(cursor, self.line, row) for row in range(height)]
        totals = [[Variable(k.constant(0, f32, lanes)) for _ in range(vectors)] for _ in rows]
        with k.loop(self.blocks, tight=True) as block:
            number = panel * self.blocks + block
            place = number * width + column
            scales = self._parameters(self.scales.pointer + place, vectors)
            has_zeros = self.zero is None
            zeros = self._parameters(self.zeros.pointer + place, vectors) if has_zeros else []
            per_block = self.encoding.block // self.encoding.per_word
            words = self.words.pointer + (number * (per_block * width) + column)
            add = self._add_integers if self.is_integer else self._add_floats
            add(rows, totals, block, words, scales, zeros)
        self._store(rows, totals, panel * width + column)

    def _parameters(self, start: Pointer, vectors: int) -> list[Value]:
        return [(start + v * self.lanes).load(self.lanes).cast(f32) for v in range(vectors)]

    def _words(
        self, start: Pointer, block: Index, sums: Sums, codes: int
    ) -> Iterator[tuple[Index, list[Value]]]:
        """Each row of a block's words, with its first depth. About so many `codes` are unrolled."""
        k, per_word = self.k, self.encoding.per_word
        count = self.encoding.block // per_word
        unroll = math.gcd(count, max(codes // per_word, 1)) if k.target.policy.unrolls else 1
        with k.loop(count, step=unroll, tight=True) as first:
            for word in range(unroll):
                at = start + first * self.width + word * self.width
                if len(sums) == 1 and k.target.policy.prefetches:
                    (at.as_type(u8) + PREFETCH_BYTES).prefetch()
                loaded = [(at + v * self.lanes).load(self.lanes) for v in range(len(sums[0]))]
                yield block * self.encoding.block + first * per_word + word * per_word, loaded

    def _add_floats(
        self,
        rows: Sequence[Cursor],
        totals: Sums,
        block: Index,
        start: Pointer,
        scales: list[Value],
        zeros: list[Value],
    ) -> None:
        encoding = self.encoding
        # A power of two times the scale is exact, so one fused step then gives the same weight.
        is_fused = self.zero is not None and math.frexp(self.zero)[0] in (0, 0.5)
        offsets = [scale * -self.zero for scale in scales] if is_fused and self.zero else []
        for depth, words in self._words(start, block, totals, 1):
            for place, shift in enumerate(encoding.shifts):
                weights = []
                for vector, word in enumerate(words):
                    steps = self._steps(word >> shift & 2**encoding.bits - 1)
                    if offsets:
                        weights.append(steps.multiply_add(scales[vector], offsets[vector]))
                    else:
                        steps = steps - zeros[vector] if zeros else steps - (self.zero or 0)
                        weights.append(steps * scales[vector])
                for row, sums in zip(rows, totals, strict=True):
                    x = row[X][depth * self.along_depth[X] + place * self.along_depth[X]]
                    for total, weight in zip(sums, weights, strict=True):
                        total.value = weight.multiply_add(x, total.value)

    def _steps(self, codes: Value) -> Value:
        if not self.encoding.table:
            return codes.bitcast(i32).cast(f32)
        entries = [self.k.constant(entry, f32, self.lanes) for entry in self.encoding.table]
        for bit in range(self.encoding.bits):
            is_set = (codes & 1 << bit).differs(0)
            entries = list(map(is_set.select, entries[1::2], entries[::2]))
        return entries[0]

    def _add_integers(
        self,
        rows: Sequence[Cursor],
        totals: Sums,
        block: Index,
        start: Pointer,
        scales: list[Value],
        zeros: list[Value],
    ) -> None:
        k, dot, bits = self.k, self.multiplier.dot, self.encoding.bits
        assert dot is not None and self.along_depth[X] == 1

        def of_block(row: Cursor, which: int) -> Value:
            return row[which][block * self.along_depth[which]].splat(self.lanes)

        none = k.constant(0, i32, self.lanes)
        initial = (none if zeros else of_block(row, X_SUMS) for row in rows)
        sums = [[Variable(first) for _ in scales] for first in initial]
        mask, code_type = (2**bits - 1) * 0x01010101, u8 if dot.activations == "uint8" else i8
        for depth, words in self._words(start, block, sums, UNROLLED_CODES):
            for place in range(0, self.encoding.per_word, dot.depth):
                shifts = self.encoding.shifts[place : place + dot.depth : 4]
                codes = [join([w >> s & mask for s in shifts]).bitcast(code_type) for w in words]
                for row, partial in zip(rows, sums, strict=True):
                    x = self.multiplier.broadcast(row[X] + depth + place, dot.depth)
                    for total, code in zip(partial, codes, strict=True):
                        total.value = k.dot(dot, total.value, code, x)
        for row, partial, running in zip(rows, sums, totals, strict=True):
            for vector, total in enumerate(running):
                steps = partial[vector].value.cast(f32)
                if zeros:
                    steps = (-zeros[vector]).multiply_add(of_block(row, X_SUMS), steps)
                factor = scales[vector] * of_block(row, X_SCALES)
                total.value = steps.multiply_add(factor, total.value)

    def _store(self, rows: Sequence[Cursor], totals: Sums, first: Index) -> None:
        k, count, lanes = self.k, dims.estimate(self.columns.extent), self.lanes
        is_even = count % lanes == 0
        for vector, sums in enumerate(zip(*totals, strict=True)):
            start = first + vector * lanes
            if isinstance(start, int) and start >= count:
                break
            with k.when(count % self.width == 0 or start < count):
                span = Span(start, lanes, lanes if is_even else lesser(count - start, lanes))
                bias = k.read(self.bias.pointer, self.bias.strides[0], span)
                self.epilogue.store_tile(
                    [row[REST:] for row in rows],
                    self.columns.strides[REST:],
                    self.line.strides[REST:],
                    [(span, [total.value + bias for total in sums])],
                )
