"""Joining tensors and taking them apart."""

from __future__ import annotations

from nnkiln.errors import Unsupported
from nnkiln.frontends.tflite.lowerings.registry import Operation, lowering
from nnkiln.frontends.tflite.lowerings.requantising import saturate, tabulated
from nnkiln.frontends.tflite.lowerings.tensors import Element, Tensor
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.types import f32, u8


def _on_scale_of(output: Element, part: Tensor) -> Value:
    if not (part.is_quantised and output.is_quantised) or part.same_scale(output):
        return part.value
    if part.dtype != u8:
        raise Unsupported(f"parts of {part.dtype} must have the output's scale and zero point")
    scale = part.scale32 * (1 / output.scale32)

    def convert(x: Tensor) -> Value:
        steps = build.cast(x.value, f32) * float(scale) + float(-x.zero_point * scale)
        return saturate(build.apply("round_away", steps), output)

    return tabulated(convert, part)


@lowering("CONCATENATION")
def concatenation(op: Operation, *parts: Tensor, axis: int = 0) -> Value:
    return build.concat([_on_scale_of(op.output, part) for part in parts], axis)
