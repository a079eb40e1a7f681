"""Sequences and optionals. Both are resolved while compiling, so they cannot leave the model."""

from __future__ import annotations

from nnkiln import dims, limits
from nnkiln.dims import Size
from nnkiln.errors import InvalidModel
from nnkiln.frontends.onnx.node import Item, Nothing, OnnxNode, TensorList
from nnkiln.frontends.onnx.operands import sizes_in, static_integer
from nnkiln.frontends.onnx.ops.shapes import split_into
from nnkiln.frontends.onnx.registry import lowering
from nnkiln.frontends.reader import static_size
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import i64


def _sequence(node: OnnxNode) -> tuple[Value, ...]:
    item = node.items[0]
    if not isinstance(item, TensorList):
        raise InvalidModel("input 0 must be a sequence")
    return item.tensors


def _position(given: Value | None, length: int, last: int) -> int:
    """A position from −length to `last`, which is also the default."""
    position = last if given is None else static_integer(given)
    require(-length <= position <= last, f"a sequence of {length} has no position {position}")
    return position + length if position < 0 else position


@lowering("SequenceEmpty")
def sequence_empty(node: OnnxNode) -> TensorList:
    node.ignore("dtype")
    return TensorList(())


@lowering("SequenceConstruct")
def sequence_construct(node: OnnxNode) -> TensorList:
    return TensorList(tuple(node.inputs))


@lowering("SequenceLength")
def sequence_length(node: OnnxNode) -> Value:
    return build.constant(len(_sequence(node)), i64)


@lowering("SequenceAt")
def sequence_at(node: OnnxNode) -> Value:
    tensors = _sequence(node)
    return tensors[_position(node.input(1), len(tensors), len(tensors) - 1)]


@lowering("SequenceInsert")
def sequence_insert(node: OnnxNode) -> TensorList:
    tensors = _sequence(node)
    position = _position(node.optional(2), len(tensors), len(tensors))
    return TensorList((*tensors[:position], node.input(1), *tensors[position:]))


@lowering("SequenceErase")
def sequence_erase(node: OnnxNode) -> TensorList:
    tensors = _sequence(node)
    position = _position(node.optional(1), len(tensors), len(tensors) - 1)
    return TensorList(tensors[:position] + tensors[position + 1 :])


@lowering("SplitToSequence")
def split_to_sequence(node: OnnxNode) -> TensorList:
    x, split, keep = node.input(0), node.optional(1), node.flag("keepdims", True)
    axis = build.normalise_axis(node.integer("axis", 0), x.rank)
    sizes: list[Size]
    if split is not None and split.rank > 0:
        sizes = sizes_in(split, per_axis=False)
    else:
        extent, part = static_size(x.shape[axis]), 1 if split is None else static_integer(split)
        require(part > 0, f"cannot split into parts of {part}")
        limits.NODES.check(-(-extent // part), "it would become {} nodes")
        sizes = [dims.minimum(part, extent - start) for start in range(0, extent, part)]
    parts = split_into(x, axis, sizes)
    return TensorList(
        tuple(p if keep or split is not None else build.squeeze(p, axis) for p in parts)
    )


@lowering("ConcatFromSequence")
def concat_from_sequence(node: OnnxNode) -> Value:
    axis, stack = node.integer("axis"), node.flag("new_axis")
    return build.concat([build.expand_dims(x, axis) if stack else x for x in _sequence(node)], axis)


def _content(node: OnnxNode) -> Item | None:
    item = node.items[0] if node.items else None
    return None if isinstance(item, Nothing) else item


@lowering("Optional")
def optional(node: OnnxNode) -> Item:
    node.ignore("type")
    item = _content(node)
    return Nothing() if item is None else item


@lowering("OptionalHasElement")
def optional_has_element(node: OnnxNode) -> Value:
    return build.constant(_content(node) is not None)


@lowering("OptionalGetElement")
def optional_get_element(node: OnnxNode) -> Item:
    item = _content(node)
    if item is None:
        raise InvalidModel("the optional has no element")
    return item
