"""The primitives."""

from nnkiln.ir.ops.control import If, Loop, Nested
from nnkiln.ir.ops.elementwise import (
    Bitcast,
    Cast,
    CheckIndex,
    Clamp,
    Copy,
    Elementwise,
    Map,
    Narrowed,
    Rescale,
    Select,
    Table,
)
from nnkiln.ir.ops.movement import Concat, Gather, Pad, Scatter
from nnkiln.ir.ops.products import Conv, MatMul, Product
from nnkiln.ir.ops.reductions import ArgReduce, ArgSort, Reduce, Scan
from nnkiln.ir.ops.sources import Constant, Iota, Measure, Sizes
from nnkiln.ir.ops.views import Broadcast, IndexMap, Reshape, Slice, Transpose, Windows

__all__ = [
    "ArgReduce", "ArgSort", "Bitcast", "Broadcast", "Cast", "CheckIndex", "Clamp", "Concat",
    "Constant", "Conv", "Copy", "Elementwise", "Gather", "If", "IndexMap", "Iota", "Loop", "Map",
    "MatMul", "Measure", "Narrowed", "Nested", "Pad", "Product", "Reduce", "Rescale", "Reshape",
    "Scan", "Scatter", "Select", "Sizes", "Slice", "Table", "Transpose", "Windows",
]  # fmt: skip
