"""Padding."""

from __future__ import annotations

from nnkiln.frontends.reader import static_array, static_sizes
from nnkiln.frontends.tflite.lowerings.registry import Operation, lowering
from nnkiln.frontends.tflite.lowerings.tensors import Tensor
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require


@lowering("PAD", "PADV2")
def pad(op: Operation, x: Tensor, amounts: Tensor, fill: Tensor | None = None) -> Value:
    require(amounts.shape == (x.rank, 2), f"{amounts.value.type} cannot pad {x.value.type}")
    sizes = static_sizes(amounts.value)
    value = op.output.zero_point if fill is None else static_array(fill.value).item()
    return build.pad(x.value, sizes[::2], sizes[1::2], value)
