"""Stores a large float32 matrix in 16 bits, if that loses nothing, and a tied table once.

It makes no difference how the file spelled the widening, or whether it stored the widened numbers.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnkiln import dims
from nnkiln.ir import build, ops
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Graph, Value, uniform_value
from nnkiln.ir.types import Array, f16, f32, u16, u32
from nnkiln.passes.rewrite import Rules
from nnkiln.passes.weights.panels import ByContent, converts_halves, in_panels, rows_of_panels
from nnkiln.targets import Target
from nnkiln.targets.products import panels_for

# Smaller matrices stay in the cache as they are, and suit any tile.
MIN_ELEMENTS = 1 << 16
ELEMENTS_AT_ONCE = 1 << 14


@dataclass
class _Matrix:
    """`rows` are a table's, and a product's columns. bfloat16 is held as uint16."""

    rows: Array
    is_multiplied: bool = False
    is_gathered: bool = False
    stored: Array | None = None


def store_halves(graph: Graph, target: Target) -> Graph:
    by_content, matrices = ByContent[_Matrix](), {}
    for op, rows in _large_weights(graph):
        matrix = matrices[_place(rows)] = by_content.get(rows.dtype, [rows], partial(_Matrix, rows))
        matrix.is_gathered |= isinstance(op, ops.Gather)
        matrix.is_multiplied |= isinstance(op, ops.MatMul)
    for matrix in {id(matrix): matrix for matrix in matrices.values()}.values():
        matrix.stored = _stored(matrix, target)
    if all(matrix.stored is None for matrix in matrices.values()):
        return graph
    rules = Rules("halves")

    @rules.rule(ops.MatMul)
    def multiply_panels(op: ops.MatMul, x: Value, weights: Value, bias: Value) -> Value | None:
        matrix = matrices.get(_place(_rows_of(op, weights)))
        if matrix is None or matrix.stored is None:
            return None
        panels = build.constant(matrix.stored[..., None])
        packed = current().add(ops.Packed(len(matrix.rows), widens=True), panels)
        return current().add(op, x, packed, bias)

    @rules.rule(ops.Gather)
    def gather_stored(op: ops.Gather, table: Value, indices: Value) -> Value | None:
        matrix = matrices.get(_place(_rows_of(op, table)))
        if matrix is None or matrix.stored is None:
            return None
        if matrix.is_multiplied:
            rows = rows_of_panels(matrix.stored, indices)
        elif table.constant is not None and table.dtype == matrix.stored.dtype:
            return None
        else:
            rows = build.gather(build.constant(matrix.stored), indices)
        if rows.dtype == u16:
            rows = build.bitcast(build.cast(rows, u32) << 16, f32)
        return build.cast(rows, table.dtype)

    return rules(graph)


def _large_weights(graph: Graph) -> Iterator[tuple[ops.MatMul | ops.Gather, Array]]:
    for node in graph.nodes:
        op = node.op
        if isinstance(op, ops.Nested):
            yield from (found for inner in op.graphs for found in _large_weights(inner))
        elif isinstance(op, ops.MatMul | ops.Gather):
            rows = _rows_of(op, node.inputs[isinstance(op, ops.MatMul)])
            yield from [] if rows is None else [(op, rows)]


def _rows_of(op: ops.MatMul | ops.Gather, value: Value) -> Array | None:
    """The rows of a table or the columns of weights, as they are held, if they are large floats."""
    is_product = isinstance(op, ops.MatMul)
    if isinstance(op, ops.Gather) and op.axis != 0:
        return None
    if value.rank != 2 or value.dtype not in ((f32,) if is_product else (f32, f16)):
        return None
    if not dims.at_most(MIN_ELEMENTS, value.type.size) or uniform_value(value) is not None:
        return None
    moved = value.produced_by(ops.Transpose)
    source = moved[1][0] if moved else value
    content = (wide[1][0] if (wide := source.produced_by(ops.Widen)) else source).constant
    return content.T if content is not None and is_product == (moved is None) else content


def _place(rows: Array | None) -> Hashable:
    return None if rows is None else (rows.ctypes.data, rows.dtype, rows.shape, rows.strides)


def _stored(matrix: _Matrix, target: Target) -> Array | None:
    rows = _narrowed(matrix.rows, target)
    if not matrix.is_multiplied:
        return None if rows.dtype == f32 else rows
    if rows.dtype == f32 and not matrix.is_gathered:
        return None
    panels = in_panels(rows, panels_for(target, f32, f32, len(rows)).width)
    return np.ascontiguousarray(panels) if matrix.is_gathered else panels


def _narrowed(rows: Array, target: Target) -> Array:
    if rows.dtype != f32:
        return rows if rows.dtype == u16 or converts_halves(target) else rows.astype(f32)
    memory = rows.T if rows.T.flags.c_contiguous else rows
    # Most weights soon show that they need every bit.
    parts = np.array_split(memory, min(len(memory), memory.size // ELEMENTS_AT_ONCE + 1))
    with np.errstate(over="ignore"):
        if converts_halves(target) and all(_is_half(part) for part in parts):
            return rows.astype(f16)
    if not any(np.bitwise_or.reduce(part.view(u32), None) & 0xFFFF for part in parts):
        np.right_shift(rows.view(u32), 16, upper := np.empty_like(rows, u16), casting="unsafe")
        return upper
    return rows


def _is_half(x: Array) -> bool:
    return not np.bitwise_or.reduce(x.view(u32), None) & 0x1FFF and np.array_equal(x.astype(f16), x)
