"""How a sum of products takes one step along its depth, for each pair of operand types."""

from __future__ import annotations

import numpy as np

from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Pointer, Value, Variable, join
from nnkiln.ir.types import DType, i32
from nnkiln.records import record
from nnkiln.targets.instructions import Dot, InstructionSet


def split_in_place(lanes: int) -> list[list[int]]:
    """Which of a register's 16-bit lanes go to each of two 32-bit registers at the least cost.

    x86 packs and interleaves within each 128 bits, so these are not simply the two halves.
    """
    grid = np.arange(lanes).reshape(-1, 2, 4)
    return [grid[:, half].ravel().tolist() for half in range(2)]


@record
class Multiplier:
    """Adds `depth` products into each lane of a sum: by `dot`, or else by plain arithmetic."""

    isa: InstructionSet
    sum_type: DType
    dot: Dot | None

    @property
    def lanes(self) -> int:
        return 1 if self.dot and self.dot.scalar else self.isa.lanes(self.sum_type)

    @property
    def depth(self) -> int:
        return self.dot.depth if self.dot else 1

    @property
    def weight_type(self) -> DType:
        return np.dtype(self.dot.weights) if self.dot else self.sum_type

    @property
    def has_halves(self) -> bool:
        return self.dot is not None and self.dot.has_halves

    @property
    def rows(self) -> int:
        """Those that one step takes together."""
        return 2 if self.dot and self.dot.pairs_rows else 1

    @property
    def operand_registers(self) -> int:
        return 2 if self.has_halves else self.rows

    @property
    def spare_registers(self) -> int:
        """The registers left for a tile; a product that is added separately takes one."""
        fused = self.dot.accumulates if self.dot else self.sum_type.kind == "f" and self.isa.has_fma
        ones = self.dot is not None and self.dot.saturates
        return self.isa.registers - (not fused) - ones - self.has_halves

    def broadcast(self, activations: Pointer, count: int) -> Value:
        """`count` consecutive activations, padded to one step, repeated for every lane."""
        if self.has_halves:
            words = activations.as_type(i32)
            return join([words[half].splat(self.lanes) for half in (0, 1)]).bitcast(
                activations.dtype
            )
        values = activations.load(self.depth, count)
        if self.depth == 1:
            return (values if self.dot else values.cast(self.sum_type)).splat(self.lanes)
        if self.lanes == 1:
            return values
        return values.bitcast(i32).splat(self.lanes).bitcast(activations.dtype)

    def add_products(self, f: Function, sums: Value, activations: Value, weights: Value) -> Value:
        if self.dot:
            return f.dot(self.dot, sums, activations, weights)
        return activations.multiply_add(weights, sums)


def regroup(upper: Variable, lower: Variable) -> None:
    """From two rows of four sums to two squares of two by two, or back."""
    both = join([upper.value, lower.value])
    upper.value, lower.value = both.shuffle([0, 1, 4, 5]), both.shuffle([2, 3, 6, 7])
