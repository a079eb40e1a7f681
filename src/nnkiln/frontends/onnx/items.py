"""What a name in an ONNX graph can stand for."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TypeAlias

from nnkiln.dims import Size
from nnkiln.ir.graph import Value
from nnkiln.ir.types import Array
from nnkiln.records import record


@record
class TensorList:
    """A sequence whose length is known while compiling."""

    tensors: tuple[Value, ...]


@record
class RaggedList:
    """A sequence whose length the run decides, of tensors that have one rank.

    `elements` is a vector of them all, end to end, and `shapes` has a row for each. `sizes` has
    None for an axis on which they may differ.
    """

    elements: Value
    shapes: Value
    sizes: tuple[Size | None, ...]


@record
class Text:
    """Strings, by their ids; see `texts`. Those that are `open` come from an input."""

    ids: Value
    is_open: bool = False


@record
class Nothing:
    """An optional without an element. One with an element is simply that element."""


@record
class Question:
    """What only the run can answer, with a bool scalar. Equal `subject`s have equal answers."""

    subject: Hashable
    answer: Value


@record
class Either:
    """One of two items that no single tensor can stand for, such as tensors of two ranks."""

    question: Question
    if_true: Item
    if_false: Item


# An array is a constant of a type that the IR lacks, such as int4.
Item: TypeAlias = Value | Text | TensorList | RaggedList | Nothing | Either | Array


def with_tensors(item: Item, change: Callable[[Value], Value]) -> Item:
    """`item`, with each tensor in it changed."""
    match item:
        case Value():
            return change(item)
        case Text(ids, is_open):
            return Text(change(ids), is_open)
        case TensorList(tensors):
            return TensorList(tuple(map(change, tensors)))
        case RaggedList(elements, shapes, sizes):
            return RaggedList(change(elements), change(shapes), sizes)
        case Either(question, if_true, if_false):
            asked = replace(question, answer=change(question.answer))
            return Either(asked, with_tensors(if_true, change), with_tensors(if_false, change))
    return item
