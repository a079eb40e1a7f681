"""Changing a tensor's type or its quantisation."""

from __future__ import annotations

from nnkiln.frontends.tflite.lowerings import requantising
from nnkiln.frontends.tflite.lowerings.registry import Operation, lowering
from nnkiln.frontends.tflite.lowerings.tensors import Tensor, unsupported_types
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.types import extremes


@lowering("QUANTIZE")
def quantize(op: Operation, x: Tensor) -> Value:
    output = op.output
    if x.is_float:
        return requantising.quantise(x.value, output)
    if max(x.dtype.itemsize, output.dtype.itemsize) > 4:
        raise unsupported_types(x, output)
    if x.scale == output.scale and x.dtype.itemsize == output.dtype.itemsize == 1:
        # Between int8 and uint8, a shift of the zero point by 128 flips the top bit.
        shift = extremes(output.dtype)[0] - extremes(x.dtype)[0]
        if output.zero_point - x.zero_point == shift:
            return build.bitcast(x.value, output.dtype) ^ shift if shift else x.value
    return requantising.requantise(x.centred(), x.scale / output.scale, output)


@lowering("DEQUANTIZE")
def dequantize(op: Operation, x: Tensor) -> Value:
    return requantising.dequantise(x)


@lowering("CAST")
def cast(op: Operation, x: Tensor) -> Value:
    return build.cast(x.value, op.output.dtype)


@lowering("BITCAST")
def bitcast(op: Operation, x: Tensor) -> Value:
    if x.dtype.itemsize != op.output.dtype.itemsize:
        raise unsupported_types(x, op.output)
    return build.bitcast(x.value, op.output.dtype)
