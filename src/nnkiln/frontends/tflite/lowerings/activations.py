"""Activation functions."""

from __future__ import annotations

from nnkiln.frontends.tflite.lowerings.registry import Operation, lowering
from nnkiln.frontends.tflite.lowerings.requantising import activate, requantise, stored_range
from nnkiln.frontends.tflite.lowerings.tensors import Tensor
from nnkiln.ir import build
from nnkiln.ir.graph import Value


@lowering("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
def relu(op: Operation, x: Tensor) -> Value:
    if not x.is_quantised:
        return activate(x.value, op.name)
    if x.same_scale(op.output):
        return build.clamp(x.value, *stored_range(op.output, op.name))
    return requantise(x.centred(), float(x.scale32 / op.output.scale32), op.output, op.name)
