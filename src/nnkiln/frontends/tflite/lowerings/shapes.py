"""Operators that change or describe a tensor's shape, and keep its elements' order."""

from __future__ import annotations

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.errors import InvalidModel
from nnkiln.frontends.reader import static_sizes
from nnkiln.frontends.tflite.lowerings.registry import Operation, lowering
from nnkiln.frontends.tflite.lowerings.tensors import Tensor
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.types import i32


@lowering("RESHAPE")
def reshape(
    op: Operation,
    x: Tensor,
    shape: Tensor | None = None,
    *,
    new_shape: tuple[int, ...] | None = None,
) -> Value:
    wanted: list[Size]
    if shape is not None and shape.rank == 1 and shape.dtype == i32:
        wanted = static_sizes(shape.value)
    elif new_shape is not None:
        wanted = [] if new_shape == (0,) else list(new_shape)  # old files spell a scalar [0]
    elif x.value.type.size == 1:
        wanted = []
    else:
        raise InvalidModel("it has no new shape")
    # Converters freeze a batch of 1 into the shape, even where the input's batch may vary.
    if x.rank and wanted[:1] == [1] and dims.product(wanted) == dims.product(x.shape[1:]):
        wanted[0] = x.shape[0]
    return build.reshape(x.value, wanted)
