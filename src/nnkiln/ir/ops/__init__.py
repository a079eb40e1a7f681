"""The primitives."""

from nnkiln.ir.ops.control import If, Loop, Nested
from nnkiln.ir.ops.elementwise import (
    Bitcast,
    Cast,
    CheckIndex,
    Clamp,
    Elementwise,
    Map,
    Rescale,
    Select,
    Table,
)
from nnkiln.ir.ops.encoded import BlockProduct, Decode, Encoding, Steps, Widen
from nnkiln.ir.ops.lowered import (
    Border,
    Copy,
    Decay,
    HighRescale,
    Narrowed,
    Pack,
    Packed,
    Saturate,
    ShortRescale,
)
from nnkiln.ir.ops.movement import Blend, Concat, Extend, Gather, Pad, Scatter
from nnkiln.ir.ops.products import Conv, MatMul, Product
from nnkiln.ir.ops.reductions import ArgReduce, ArgSort, Reduce, Scan
from nnkiln.ir.ops.searches import Forest, Suppress
from nnkiln.ir.ops.sources import Constant, Iota, Measure, Sizes
from nnkiln.ir.ops.tiled import Tiled
from nnkiln.ir.ops.views import Broadcast, IndexMap, Reshape, Slice, Transpose, Windows
from nnkiln.ir.ops.winograd import WinogradInput, WinogradOutput

__all__ = [
    "ArgReduce", "ArgSort", "Bitcast", "Blend", "BlockProduct", "Border", "Broadcast", "Cast",
    "CheckIndex", "Clamp", "Concat", "Constant", "Conv", "Copy", "Decay", "Decode", "Elementwise",
    "Encoding", "Extend", "Forest", "Gather", "HighRescale", "If", "IndexMap", "Iota", "Loop",
    "Map", "MatMul", "Measure", "Narrowed", "Nested", "Pack", "Packed", "Pad", "Product", "Reduce",
    "Rescale", "Reshape", "Saturate", "Scan", "Scatter", "Select", "ShortRescale", "Sizes", "Slice",
    "Steps", "Suppress", "Table", "Tiled", "Transpose", "Widen", "Windows", "WinogradInput",
    "WinogradOutput",
]  # fmt: skip
