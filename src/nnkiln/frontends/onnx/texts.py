"""The operators that can take strings because they need not read them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnkiln.errors import Unsupported
from nnkiln.frontends.onnx.items import Item, Text
from nnkiln.frontends.onnx.node import OnnxNode
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require

# These only move elements, and so can move ids.
_MOVING = frozenset((
    "ArrayFeatureExtractor", "Compress", "Concat", "Expand", "Flatten", "Gather", "GatherElements",
    "GatherND", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where",
))  # fmt: skip
_MEASURING = ("Equal", "Shape", "Size")


def lower_on_ids(
    node: OnnxNode, lower: Callable[[], Sequence[Item | None]]
) -> Sequence[Item | None]:
    """Lets the operators that need not read a string treat it as its id."""
    if node.op_type not in _MOVING and node.op_type not in _MEASURING:
        return lower()
    found = list(map(node.scope.vocabulary.as_text, node.items))
    if not (texts := [text for text in found if text is not None]):
        return lower()
    data = {"Concat": found, "Equal": found, "Where": found[1:]}.get(node.op_type, found[:1])
    require(all(data) and len(data) == len(texts), "it mixes strings with numbers")
    if node.op_type == "Equal" and all(text.is_open for text in texts):
        raise Unsupported("two inputs of strings cannot be compared")
    node.items = [text.ids if text else item for text, item in zip(found, node.items, strict=True)]
    if node.op_type in _MEASURING:
        return lower()
    is_open = any(text.is_open for text in texts)
    return [Text(ids, is_open) if isinstance(ids, Value) else ids for ids in lower()]
