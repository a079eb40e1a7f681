"""Matrix products."""

from __future__ import annotations

from nnkiln.frontends.onnx.node import OnnxNode
from nnkiln.frontends.onnx.operands import widening
from nnkiln.frontends.onnx.registry import lowering
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import f64


@lowering("MatMul")
@widening
def matmul(node: OnnxNode) -> Value:
    return build.matmul(*node.inputs)


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    return x * factor if x.dtype.kind == "f" else build.cast(build.cast(x, f64) * factor, x.dtype)


@lowering("Gemm")
@widening
def gemm(node: OnnxNode) -> Value:
    a, b, c = node.input(0), node.input(1), node.optional(2)
    require(a.rank == b.rank == 2, f"it takes two matrices, not {a.type} and {b.type}")
    a = build.transpose(a, (1, 0)) if node.flag("transA") else a
    b = build.transpose(b, (1, 0)) if node.flag("transB") else b
    alpha, beta = node.real("alpha", 1.0), node.real("beta", 1.0)
    if c is None or beta == 0:
        return _scaled(build.matmul(a, b), alpha)
    c = _scaled(c, beta)
    if alpha == 1 and c.shape in (b.shape[1:], (1, b.shape[1])):
        return build.matmul(a, b, build.reshape(c, b.shape[1:]))
    y = _scaled(build.matmul(a, b), alpha)
    return build.broadcast_to(y + c, y.shape)
