"""Weights that stay as few bits each, with a scale for each block of a row."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnkiln.ir.op import Op
from nnkiln.ir.ops.elementwise import Elementwise
from nnkiln.ir.types import Array, DType, TensorType, f32, f64, i8, u8, u16, u32
from nnkiln.records import record


@record
class Encoding:
    """A weight is (code − zero) · scale, or table[code] · scale. Codes are unsigned.

    `block` weights share a scale and a zero. They fill whole 32-bit words.
    """

    bits: int
    block: int
    table: tuple[float, ...] = ()

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def shifts(self) -> list[int]:
        """Where a panel's word has each code. One shift and a mask give four in a row, as bytes."""
        return [8 * byte + low for low in range(0, 8, self.bits) for byte in range(4)]

    def unpack(self, packed: Array) -> Array:
        """A byte for each code of the last axis, whose first codes are in the lowest bits."""
        fields = (packed[..., None] >> np.arange(0, 8, self.bits, dtype=u8)) & (2**self.bits - 1)
        return np.asarray(fields).reshape(*packed.shape[:-1], -1)

    def pack(self, codes: Array) -> Array:
        count = 8 // self.bits
        packed: Any = sum(codes[..., place::count] << place * self.bits for place in range(count))
        return np.asarray(packed, u8)

    def real(self, codes: Array, scales: Array, zeros: Array) -> Array:
        """Rows of codes, a byte each, with a column of parameters for each block."""
        blocks = codes.reshape(len(codes), -1, self.block)
        steps = np.array(self.table, f32)[blocks] if self.table else blocks.astype(f32)
        weights = (steps - zeros[..., None].astype(f32)) * scales[..., None].astype(f32)
        return np.asarray(weights).reshape(codes.shape)


@record
class Decode(Op):
    """Rows of `depth` float32 weights, from constant packed codes, scales and zeros.

    The codes are whole blocks. One zero, as [1, 1], may serve all. It is never folded: the first
    pass gives its codes to the products and gathers that read it.
    """

    encoding: Encoding
    depth: int

    def infer(self, codes: TensorType, scales: TensorType, zeros: TensorType) -> TensorType:
        return TensorType(f32, (codes.shape[0], self.depth))

    def reference(self, codes: Array, scales: Array, zeros: Array) -> Array:
        return self.encoding.real(self.encoding.unpack(codes), scales, zeros)[:, : self.depth]


@record
class Widen(Op):
    """A constant float16 matrix as float32, or a bfloat16 one that is held as uint16.

    Like `Decode`, it is never folded.
    """

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(f32, x.shape)

    def reference(self, x: Array) -> Array:
        return np.asarray(x.astype(u32) << 16).view(f32) if x.dtype == u16 else x.astype(f32)


@record
class Steps(Elementwise):
    """The nearest int8, of a float32 within its range, where a model allows rough activations."""

    def element_type(self, source: DType) -> DType:
        return i8

    def reference(self, x: Array) -> Array:
        return np.asarray(np.rint(np.nan_to_num(x)).astype(i8))


@record
class BlockProduct(Op):
    """x · weights + bias, for encoded weights in panels of columns.

    It takes x, words [panel, word, column], scales and zeros [panel, block, column], and the bias.
    One zero may serve all. An int8 x is followed by a scale for each of its blocks, and by their
    sums: as int32, times minus the one zero; or else as float32.
    """

    encoding: Encoding

    def infer(self, x: TensorType, *others: TensorType) -> TensorType:
        return TensorType(f32, (*x.shape[:-1], others[3].shape[0]))

    def reference(self, x: Array, *others: Array) -> Any:
        words, scales, zeros, bias, *of_x = others
        encoding, columns = self.encoding, words.shape[0] * words.shape[2]

        def rows(panels: Array) -> Array:
            return panels[0] if panels.size == 1 else panels.swapaxes(1, 2).reshape(columns, -1)

        fields = rows(words)[..., None] >> np.array(encoding.shifts, u32)
        codes = (fields & (2**encoding.bits - 1)).reshape(columns, -1)
        weights = encoding.real(codes, rows(scales), rows(zeros))[: bias.size]
        real = x * of_x[0].astype(f64).repeat(encoding.block, -1) if of_x else x.astype(f64)
        return real @ weights.T.astype(f64) + bias
