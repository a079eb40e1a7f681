"""Matrix products, and the determinant."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from nnkiln.dims import Size
from nnkiln.errors import Unsupported
from nnkiln.frontends.common.indexing import take_along
from nnkiln.frontends.onnx.node import MICROSOFT, OnnxNode, lowering
from nnkiln.ir import build, flow
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import f64

# Of a determinant: each turn of its loop passes over the matrix twice, to update and to copy it.
ROWS_AT_ONCE = 4


@lowering("MatMul")
def matmul(node: OnnxNode) -> Value:
    return build.matmul(*node.inputs)


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    return x * factor if x.dtype.kind == "f" else build.cast(build.cast(x, f64) * factor, x.dtype)


@lowering("Gemm")
def gemm(node: OnnxNode) -> Value:
    a, b, c = node.input(0), node.input(1), node.optional(2)
    fits = b.rank == 2 and (a.rank == 2 or node.opset >= 29)
    require(fits, f"it takes two matrices, not {a.type} and {b.type}")
    a = build.move_axis(a, -1, -2) if node.flag("transA") and a.rank > 1 else a
    b = build.transpose(b, (1, 0)) if node.flag("transB") else b
    alpha, beta = node.real("alpha", 1.0), node.real("beta", 1.0)
    if c is None or beta == 0:
        return _scaled(build.matmul(a, b), alpha)
    c = _scaled(c, beta)
    if alpha == 1 and c.rank <= a.rank and c.shape in (b.shape[1:], (1, b.shape[1])):
        return build.matmul(a, b, build.reshape(c, b.shape[1:]))
    y = _scaled(build.matmul(a, b), alpha)
    return build.broadcast_to(y + c, y.shape)


@lowering("Det")
def determinant(node: OnnxNode) -> Value:
    """Gaussian elimination with partial pivoting, on the whole batch at once."""
    x = node.input(0)
    require(x.rank >= 2, f"it takes matrices, not {x.type}")
    size = x.shape[-1]
    square = build.reshape(x, (*x.shape[:-2], size, size))
    *batch, _, _ = square.shape
    columns = build.iota(size)

    def eliminate(
        rows: int, _: Value, carried: Sequence[Value]
    ) -> tuple[None, list[Value], list[Value]]:
        """Takes `rows` rows away. Each zeroes the column of its largest element, the pivot.

        The other rows are updated in one pass at the end. A column's place is the number of those
        before it that are not yet zeroed.
        """
        matrix, product, places = carried
        height = matrix.shape[-2]
        updates: list[tuple[Value, Value]] = []

        def updated(start: int, count: Size) -> Value:
            part = build.slice_axis(matrix, -2, start, count)
            for column, ratios in updates:
                part -= build.slice_axis(column, -2, start, count) * build.expand_dims(ratios, -2)
            return part

        for index in range(rows):
            row = build.squeeze(updated(index, 1), -2)
            best = build.expand_dims(build.arg_reduce("max", build.apply("abs", row), -1), -1)
            down = build.broadcast_to(build.expand_dims(best, -1), (*batch, height, 1))
            column = take_along(matrix, down, -1)
            for earlier, ratios in updates:
                column -= earlier * build.expand_dims(take_along(ratios, best, -1), -1)
            pivot = build.squeeze(build.slice_axis(column, -2, index, 1), -1)
            ratios = build.where(build.apply("equal", pivot, 0), 0, row / pivot)
            updates.append((column, build.where(build.apply("equal", columns, best), 1, ratios)))
            product *= build.where((take_along(places, best, -1) & 1) > 0, -pivot, pivot)
            places -= build.cast(columns > best, places.dtype)
        return None, [updated(rows, height - rows), product, places], []

    ones = build.full((*batch, 1), 1, x.dtype)
    carried: Sequence[Value] = square, ones, build.broadcast_to(columns, (*batch, size))
    for rows, count in ((1, size % ROWS_AT_ONCE), (ROWS_AT_ONCE, size // ROWS_AT_ONCE)):
        if count != 0:
            carried = flow.repeat(count, carried, partial(eliminate, rows))
    return build.squeeze(carried[1], -1)


@lowering("CDist", domain=MICROSOFT)
def distances(node: OnnxNode) -> Value:
    """Between the rows of two matrices, by |a|² + |b|² - 2ab, as ONNX Runtime does."""
    a, b = node.inputs
    require(a.rank == b.rank == 2, f"it takes two matrices, not {a.type} and {b.type}")
    if (metric := node.text("metric", "sqeuclidean")) not in ("sqeuclidean", "euclidean"):
        raise Unsupported(f"the metric {metric!r} is not supported")
    crossed = build.matmul(a, build.transpose(b, (1, 0)) * -2, build.reduce("add", b * b, [1]))
    squares = build.clamp(crossed + build.reduce("add", a * a, [1], keep=True), 0)
    return squares if metric == "sqeuclidean" else build.apply("sqrt", squares)
