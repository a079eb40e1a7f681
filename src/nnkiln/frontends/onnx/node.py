"""An ONNX node as its lowering sees it: values for inputs, and typed attributes."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, Protocol

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto

from nnkiln.errors import InvalidModel, Unsupported
from nnkiln.frontends.onnx.items import Item, Question, Text
from nnkiln.frontends.onnx.tensors import element_type
from nnkiln.frontends.onnx.vocabulary import Vocabulary
from nnkiln.frontends.reader import static_array
from nnkiln.frontends.registry import Registry
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import Array, DType

MICROSOFT = "com.microsoft"

# A lowering returns the node's one output, or all of them, with None for one that is not wanted.
lowering = Registry()
# A shortcut is tried before the lowering. It returns the node's one output, or None to decline.
shortcut = Registry()


class Surroundings(Protocol):
    """What a lowering may ask of the graph around its node. See `scope.Scope`."""

    @property
    def quantised(self) -> dict[Value, Any]: ...

    @property
    def unrounded(self) -> MutableMapping[Value, Value]: ...

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def answers(self) -> Mapping[Hashable, bool]: ...

    def decode(self, tensor: TensorProto | SparseTensorProto) -> Array: ...

    def decide(self, question: Question) -> bool: ...

    def assuming(self, question: Question, answer: bool) -> Surroundings: ...

    def unrolled(self, copies: int) -> Surroundings: ...

    def call(
        self, graph: GraphProto, inputs: Sequence[Item], *, wanted: Container[int] | None = None
    ) -> list[Item]: ...


class OnnxNode:
    """Attribute getters take a default; without one, the attribute is required.

    Each read is recorded, so that an attribute which the lowering overlooked is reported instead
    of ignored.
    """

    def __init__(
        self,
        proto: NodeProto,
        scope: Surroundings,
        origin: str,
        opset: int,
        attributes: Mapping[str, AttributeProto],
        items: Sequence[Item | None],
        needed: Container[str],
    ) -> None:
        self.proto = proto
        self.op_type: str = proto.op_type
        self.scope = scope
        self.origin = origin
        self.opset = opset
        self.attributes = attributes
        self.items = items
        self.unread = set(attributes)
        self._needed = needed

    # Inputs and outputs

    def input(self, index: int) -> Value:
        value = self.optional(index)
        if value is None:
            raise InvalidModel(f"input {index} is missing")
        return value

    def optional(self, index: int) -> Value | None:
        item = self.items[index] if index < len(self.items) else None
        if item is None or isinstance(item, Value):
            return item
        if isinstance(item, Text) or (isinstance(item, np.ndarray) and item.dtype.kind == "O"):
            raise Unsupported(f"{self.op_type} is not supported for strings")
        if isinstance(item, np.ndarray):
            raise Unsupported(f"tensors of {item.dtype} are not supported")
        raise InvalidModel(f"input {index} must be a tensor")

    @property
    def inputs(self) -> list[Value]:
        return [self.input(index) for index in range(len(self.items))]

    def wants(self, index: int) -> bool:
        """Whether anything reads this output."""
        return index < len(self.proto.output) and self.proto.output[index] in self._needed

    def static_integers(self, name: str, index: int) -> tuple[int, ...] | None:
        """Integers that older opsets give as an attribute, and newer ones as an input."""
        if self.has(name):
            return self.integers(name)
        value = self.optional(index)
        return None if value is None else tuple(map(int, static_array(value).ravel()))

    # Attributes

    def has(self, name: str) -> bool:
        return name in self.attributes

    def ignore(self, *names: str) -> None:
        """Marks attributes that cannot affect the result."""
        self.unread.difference_update(names)

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self._get(name, "INT", "i", default))

    def flag(self, name: str, default: bool = False) -> bool:
        return self.integer(name, default) != 0

    def real(self, name: str, default: float | None = None) -> float:
        return float(self._get(name, "FLOAT", "f", default))

    def text(self, name: str, default: str | None = None) -> str:
        return _text(self._get(name, "STRING", "s", default))

    def choice(self, name: str, *options: str) -> str:
        """One of `options`, of which the first is the default."""
        chosen = self.text(name, options[0])
        require(chosen in options, f"{name} is {chosen!r}, but must be one of {list(options)}")
        return chosen

    def dtype(self, name: str, default: DType | None = None) -> DType:
        if default is not None and not self.has(name):
            return default
        return element_type(self.integer(name))

    def integers(self, name: str, default: Iterable[int] | None = None) -> tuple[int, ...]:
        return tuple(self._get(name, "INTS", "ints", default))

    def reals(self, name: str, default: Iterable[float] | None = None) -> tuple[float, ...]:
        return tuple(self._get(name, "FLOATS", "floats", default))

    def texts(self, name: str, default: Iterable[str] | None = None) -> tuple[str, ...]:
        return tuple(map(_text, self._get(name, "STRINGS", "strings", default)))

    def tensor(self, name: str) -> Array:
        return self.scope.decode(self._get(name, "TENSOR", "t", None))

    def sparse_tensor(self, name: str) -> Array:
        return self.scope.decode(self._get(name, "SPARSE_TENSOR", "sparse_tensor", None))

    def graph(self, name: str) -> GraphProto:
        """A nested graph, for `scope.call`."""
        graph: GraphProto = self._get(name, "GRAPH", "g", None)
        return graph

    def _get(self, name: str, kind: str, field: str, default: object) -> Any:
        attribute = self.attributes.get(name)
        if attribute is None:
            require(default is not None, f"attribute {name!r} is missing")
            return default
        self.unread.discard(name)
        found = AttributeProto.AttributeType.Name(attribute.type)
        require(found == kind, f"attribute {name!r} must be {kind}, not {found}")
        return getattr(attribute, field)


def _text(stored: str | bytes) -> str:
    return stored if isinstance(stored, str) else stored.decode(errors="replace")
