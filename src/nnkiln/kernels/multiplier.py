"""How a sum of products takes one step along its depth, for each pair of operand types."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnkiln import dims
from nnkiln.codegen.values import Pointer, Value, join
from nnkiln.dims import Size
from nnkiln.ir.types import DType, i8, i16, i32
from nnkiln.kernels.kernel import Kernel
from nnkiln.targets import Dot, Target


def find_dot(target: Target, activations: DType, weights: DType, run: Size = 0) -> Dot | None:
    """The target's instruction for these types, if it has one.

    Weights are padded to whole steps of each `run`; a compact target allows a third more.
    """
    narrow = target.narrow_dot
    if narrow is not None and activations == narrow.activations and weights == i8:
        length = dims.estimate(run)
        return None if target.compact and 3 * (-length % narrow.depth) > length else narrow
    return target.wide_dot if activations == i16 and weights in (i8, i16) else None


def split_in_place(lanes: int) -> list[list[int]]:
    """Which of a register's 16-bit lanes go to each of two 32-bit registers at the least cost.

    x86 packs and interleaves within each 128 bits, so these are not simply the two halves.
    """
    grid = np.arange(lanes).reshape(-1, 2, 4)
    return [grid[:, half].ravel().tolist() for half in range(2)]


@dataclass(frozen=True)
class Multiplier:
    """Adds `depth` products into each lane of a sum: by `dot`, or else by plain arithmetic."""

    k: Kernel
    sum_type: DType
    dot: Dot | None

    @property
    def lanes(self) -> int:
        return 1 if self.dot and self.dot.scalar else self.k.lanes(self.sum_type)

    @property
    def depth(self) -> int:
        return self.dot.depth if self.dot else 1

    @property
    def weight_type(self) -> DType:
        return np.dtype(self.dot.weights) if self.dot else self.sum_type

    @property
    def operand_registers(self) -> int:
        return 2 if self.dot and self.dot.byte_pairs else 1

    @property
    def spare_registers(self) -> int:
        """The registers left for a tile; a product that is added separately takes one."""
        target = self.k.target
        fused = self.dot.accumulates if self.dot else self.sum_type.kind == "f" and target.has_fma
        return target.registers - (not fused) - 2 * (self.operand_registers - 1)

    def broadcast(self, activations: Pointer, count: int) -> Value:
        """`count` consecutive activations, padded to one step, repeated for every lane."""
        if self.operand_registers == 2:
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

    def add_products(self, sums: Value, activations: Value, weights: Value) -> Value:
        if self.dot:
            return self.k.dot(self.dot, sums, activations, weights)
        return activations.multiply_add(weights, sums)
