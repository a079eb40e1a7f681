"""The layout in which the product kernel reads weights as one stream.

It is [group][panel][outer step][step of the innermost run][column in the panel][depth of a step].
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.graph import Value
from nnkiln.ir.ops.products import accumulator_type
from nnkiln.ir.types import Array, DType, i8, i16
from nnkiln.kernels.multiplier import find_dot
from nnkiln.targets import Target


def is_packed(weights: Value) -> bool:
    """Whether they arrive in panels, or can be put in panels while compiling."""
    return weights.constant is not None or weights.produced_by(ops.Packed) is not None


def activation_form(target: Target, x: DType, weights: DType, *, known: bool) -> DType:
    """The type in which activations meet packed weights.

    A change of signedness is made good in the bias, for which the weights must be `known`.
    """
    narrow = target.narrow_dot
    if x.itemsize != 1:
        return x
    if narrow is not None and weights == i8 and (known or x == narrow.activations):
        return np.dtype(narrow.activations)
    return x if target.compact else i16


def packed_shape(
    target: Target, x: DType, weights: DType, shape: Sequence[int]
) -> tuple[int, ...] | None:
    """The input of `ops.Packed` for weights of [*window, inputs, outputs], if there is one."""
    *window, inputs, outputs = shape
    dot = find_dot(target, activation_form(target, x, weights, known=False), weights)
    depth = dot.depth if dot else 1
    panel = target.panel_width(outputs, accumulator_type(x, weights).itemsize)
    if 0 in shape or inputs % depth:
        return None
    return (-(-outputs // panel), *window, inputs // depth, panel, depth)


def _run_positions(length: int, depth: int) -> list[list[int]]:
    """For each step of the innermost run, the activations that it counts; -1 counts none.

    A last partial step reads backwards over its neighbour, so as not to read past the run.
    """
    whole, rest = divmod(length, depth)
    positions = [list(range(step * depth, step * depth + depth)) for step in range(whole)]
    counted, skipped = list(range(length - rest, length)), [-1] * (depth - rest)
    return positions + ([skipped + counted if whole else counted + skipped] if rest else [])


def pack(matrices: Array, depth: int, columns: Sequence[int], panel: int) -> Array:
    """Packs [groups, outer steps, run, columns]. `columns` is their order; -1 is padding."""
    groups, outer, run, _ = matrices.shape
    if run % depth:
        matrices = np.pad(matrices, [(0, 0), (0, 0), (0, 1), (0, 0)])
        matrices = matrices.take(np.ravel(_run_positions(run, depth)), 2)
    if list(columns) != list(range(matrices.shape[-1])):
        matrices = np.pad(matrices, [(0, 0), (0, 0), (0, 0), (0, 1)]).take(columns, 3)
    by_panel = matrices.reshape(groups, outer, -1, depth, len(columns) // panel, panel)
    return by_panel.transpose(0, 4, 1, 2, 5, 3)
