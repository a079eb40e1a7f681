"""Elementwise operators of two operands."""

from __future__ import annotations

from nnkiln.frontends.tflite.lowerings.registry import Operation, lowering
from nnkiln.frontends.tflite.lowerings.requantising import activate, requantise, scaled
from nnkiln.frontends.tflite.lowerings.tensors import Tensor, require_same_type
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.types import i16


def _on_common_scale(a: Tensor, b: Tensor, headroom: int) -> tuple[Value, Value, float]:
    """Both operands in steps of one fine scale, and that scale."""
    common = 2 * max(a.scale, b.scale)

    def convert(x: Tensor) -> Value:
        if x.scale / common == 0.5:
            return x.centred() << (headroom - 1)
        return scaled(x.centred() << headroom, x.scale / common)

    return convert(a), convert(b), common / 2**headroom


@lowering("ADD", "SUB")
def add_or_subtract(
    op: Operation, a: Tensor, b: Tensor, *, activation: str = "NONE", pot_scale_int16: bool = True
) -> Value:
    require_same_type(a, b, op.output)
    function = op.name.lower()
    if not op.output.is_quantised:
        return activate(build.apply(function, a.value, b.value), activation)
    left, right, scale = _on_common_scale(a, b, 15 if a.dtype == i16 else 20)
    result = build.apply(function, left, right)
    return requantise(result, scale / op.output.scale, op.output, activation)
