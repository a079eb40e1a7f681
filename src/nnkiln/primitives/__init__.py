"""Single operations, compiled for fixed shapes and layouts, that take their weights as arguments.

Describe the tensors with `MemoryDesc` and the operation with a descriptor such as `Convolution`;
`Primitive` compiles that, or loads it from a blob.
"""

from nnkiln.primitives.descriptor import PostOp
from nnkiln.primitives.engine import Engine
from nnkiln.primitives.layers import Elementwise, LayerNorm, Pooling, Reorder, Softmax
from nnkiln.primitives.memory import MemoryDesc
from nnkiln.primitives.primitive import Primitive, reorder
from nnkiln.primitives.products import Convolution, MatMul
from nnkiln.primitives.recent import cache_capacity, set_cache_capacity

__all__ = [
    "Convolution",
    "Elementwise",
    "Engine",
    "LayerNorm",
    "MatMul",
    "MemoryDesc",
    "Pooling",
    "PostOp",
    "Primitive",
    "Reorder",
    "Softmax",
    "cache_capacity",
    "reorder",
    "set_cache_capacity",
]
