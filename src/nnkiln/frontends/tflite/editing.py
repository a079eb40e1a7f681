"""Changing the shapes that a TFLite file declares, as LiteRT lets a program do."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence

import tflite

from nnkiln.errors import Unsupported

_SHAPE, _SHAPE_SIGNATURE = 4, 18  # places in the vtable of the schema's Tensor


def with_shapes(data: bytes, subgraph: int, shapes: Mapping[int, Sequence[int]]) -> bytes:
    """A parsed file, with fixed `shapes` for some tensors. Other tensors may share the old
    vectors, so new ones are appended."""
    graph = tflite.Model.GetRootAs(data).Subgraphs(subgraph)
    edited = bytearray(data + bytes(-len(data) % 4))
    for index, shape in shapes.items():
        table = graph.Tensors(index)._tab
        if shape and not table.Offset(_SHAPE):
            raise Unsupported(f"tensor {index} has no shape in the file, so it cannot be resized")
        for offset in filter(None, map(table.Offset, (_SHAPE, _SHAPE_SIGNATURE))):
            field = table.Pos + offset
            struct.pack_into("<I", edited, field, len(edited) - field)
        edited += struct.pack(f"<I{len(shape)}i", len(shape), *shape)
    return bytes(edited)
