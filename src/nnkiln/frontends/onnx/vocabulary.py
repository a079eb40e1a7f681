"""Strings, which compiled code knows only by their places in a list of all that a model names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, TensorProto

from nnkiln.errors import Unsupported
from nnkiln.frontends.onnx import structure
from nnkiln.frontends.onnx.items import Item, Text
from nnkiln.ir import build
from nnkiln.ir.types import Array
from nnkiln.program.signature import TEXT_ID

_ATTRIBUTES = (
    "cats_strings", "classes_strings", "classlabels_strings", "default_string", "keys_strings",
    "value_string", "value_strings", "values_strings",
)  # fmt: skip
_ENCODERS = ("CategoryMapper", "LabelEncoder")
# What the encoders give for a key that they lack, unless they name another.
UNUSED = "_Unused"


class Vocabulary:
    """Any other string that an input holds has the id `len(texts)`."""

    def __init__(self, model: ModelProto) -> None:
        self.texts = tuple(sorted(set(map(_decoded, _strings_in(model)))))
        self._ids = {text: place for place, text in enumerate(self.texts)}

    def ids(self, strings: Sequence[str] | Array) -> Array:
        array = np.asarray(strings, object)
        unknown = len(self.texts)
        found = [self._ids.get(_decoded(text), unknown) for text in array.flat]
        if unknown in found:
            raise Unsupported("strings that are handed to a function under another name")
        return np.array(found, TEXT_ID).reshape(array.shape)

    def as_text(self, item: Item | None) -> Text | None:
        if isinstance(item, np.ndarray) and item.dtype.kind == "O":
            return Text(build.constant(self.ids(item)))
        return item if isinstance(item, Text) else None


def _decoded(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="replace")


def _strings_in(model: ModelProto) -> Iterator[str | bytes]:
    tensors: list[TensorProto] = list(model.graph.initializer)
    bodies: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    for node in (node for body in bodies for node in structure.all_nodes(body.node)):
        if node.op_type in _ENCODERS:
            yield UNUSED
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                tensors += attribute.g.initializer
            elif attribute.type == AttributeProto.TENSOR:
                tensors.append(attribute.t)
            elif attribute.name in _ATTRIBUTES:
                is_one = attribute.type == AttributeProto.STRING
                yield from [attribute.s] if is_one else attribute.strings
    for tensor in tensors:
        yield from tensor.string_data
