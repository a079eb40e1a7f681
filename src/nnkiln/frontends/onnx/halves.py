"""float16 tensors stay float32 from one node to the next, as they do in ONNX Runtime.

A node that reads float16 is lowered in float32. Its result is still rounded, for a model's outputs
and for loops and sequences, but the next node reads it as it was before.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnkiln.frontends.common import encoded
from nnkiln.frontends.onnx.items import Item
from nnkiln.frontends.onnx.node import OnnxNode
from nnkiln.frontends.onnx.schemas import OpSchema
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.types import f16, f32

# These hand a tensor on as it is, or take a type from it.
_AS_STORED = frozenset((
    "BitCast", "Cast", "CastLike", "DequantizeLinear", "EyeLike", "Identity", "Loop", "Optional",
    "OptionalGetElement", "OptionalHasElement", "Scan", "SequenceConstruct", "SequenceInsert",
    "SequenceMap", "Shape", "Size", "SplitToSequence",
    "Bernoulli", "RandomNormalLike", "RandomUniformLike",
))  # fmt: skip
# These only move elements, so weights and inputs need not be widened for them.
_MOVING = frozenset((
    "Compress", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements",
    "GatherND", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose",
    "Unsqueeze",
))  # fmt: skip


def lower_in_float32(
    node: OnnxNode,
    schema: OpSchema | None,
    unrounded: dict[Value, Value],
    lower: Callable[[], Sequence[Item | None]],
) -> Sequence[Item | None]:
    """Without a schema, the results are taken to have the type of the first input."""
    halves = {i: x for i, x in enumerate(node.items) if isinstance(x, Value) and x.dtype == f16}
    if not halves or node.op_type in _AS_STORED or (schema is None and 0 not in halves):
        return lower()
    if node.op_type in _MOVING and not any(x in unrounded for x in halves.values()):
        return lower()
    if node.op_type == "Concat" and halves[0].node is None:  # a cache, which is not widened whole
        return lower()
    wide = {i: unrounded[x] if x in unrounded else _widened(node, x) for i, x in halves.items()}
    node.items = [wide.get(index, item) for index, item in enumerate(node.items)]
    results = list(lower())
    for index, result in enumerate(results):
        if isinstance(result, Value) and result.dtype == f32 and _is_half(schema, index, halves):
            rounded = results[index] = build.cast(result, f16)
            unrounded[rounded] = result
    return results


def _widened(node: OnnxNode, x: Value) -> Value:
    lazily = encoded.widened(x.constant) if node.op_type in ("MatMul", "Gemm") else None
    return build.cast(x, f32) if lazily is None else lazily


def _is_half(schema: OpSchema | None, output: int, halves: dict[int, Value]) -> bool:
    if schema is None:
        return True
    inputs, outputs = schema.inputs, schema.outputs  # the last of each may stand for many
    variables = {inputs[min(index, len(inputs) - 1)].type_str for index in halves}
    return outputs[min(output, len(outputs) - 1)].type_str in variables
