"""The table of lowerings, and what a lowering is told about its node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from nnkiln.errors import Unsupported
from nnkiln.frontends.tosa.model import Block, Type
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import DType, f16, f32

Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])
Ints: TypeAlias = tuple[int, ...]


def _is_int32(value: Any) -> bool:
    return isinstance(value, int) and -(2**31) <= value < 2**31


# What an attribute may hold, by its annotation in a lowering.
_KINDS: dict[str, Callable[[Any], bool]] = {
    "bool": lambda value: isinstance(value, bool),
    "int": _is_int32,
    "float": lambda value: isinstance(value, int | float),
    "str": lambda value: isinstance(value, str),
    "Ints": lambda value: isinstance(value, tuple) and all(map(_is_int32, value)),
    "Array": lambda value: isinstance(value, np.ndarray),
}


class Scope(Protocol):
    """The model around a node, for control flow and variables."""

    state: dict[str, Value]

    def call(self, block: Block, arguments: Sequence[Value]) -> Sequence[Value]:
        """Adds a block to the active builder. It may replace elements of `state`."""


@dataclass(frozen=True)
class Node:
    name: str
    outputs: tuple[Type, ...]
    blocks: tuple[Block, ...]
    scope: Scope

    @property
    def dtype(self) -> DType:
        """The element type of its one result."""
        require(len(self.outputs) == 1, f"it must have one result, not {len(self.outputs)}")
        return self.outputs[0].dtype


@dataclass(frozen=True)
class Lowering:
    """`function` takes the Node, then the inputs by position, then attributes by keyword.

    Unless it only `moves` elements, it sees f16 as f32, and its results are rounded once.
    """

    function: Callable[..., Value | Sequence[Value]]
    moves: bool
    blocks: int

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]

    def apply(
        self, node: Node, inputs: Sequence[Value], attributes: Mapping[str, Any]
    ) -> Sequence[Value]:
        self._check_attributes(attributes)
        self._check_inputs(len(inputs))
        require(len(node.blocks) == self.blocks, f"it must have {self.blocks} regions")
        widens = not self.moves and any(x.dtype == f16 for x in inputs)
        if widens:
            inputs = [build.cast(x, f32) if x.dtype == f16 else x for x in inputs]
        returned = self.function(node, *inputs, **attributes)
        results = [returned] if isinstance(returned, Value) else returned
        count = len(node.outputs)
        require(len(results) == count, f"it gives {len(results)} results, not {count}")
        return [
            build.cast(y, f16) if widens and (y.dtype, type.dtype) == (f32, f16) else y
            for y, type in zip(results, node.outputs, strict=True)
        ]

    def _check_attributes(self, attributes: Mapping[str, Any]) -> None:
        known = {p.name: p for p in self._parameters if p.kind == p.KEYWORD_ONLY}
        if unknown := sorted(attributes.keys() - known.keys()):
            raise Unsupported(f"the attribute {', '.join(unknown)} is not implemented")
        for name, parameter in known.items():
            if name in attributes:
                fits = _KINDS[parameter.annotation](attributes[name])
                require(fits, f"its attribute {name} holds the wrong kind of value")
            else:
                require(parameter.default is not parameter.empty, f"it lacks the attribute {name}")

    def _check_inputs(self, count: int) -> None:
        least = sum(p.kind == p.POSITIONAL_OR_KEYWORD for p in self._parameters)
        is_open = any(p.kind == p.VAR_POSITIONAL for p in self._parameters)
        fits = count >= least if is_open else count == least
        require(fits, f"it takes {least}{' or more' * is_open} operands, not {count}")


LOWERINGS: dict[str, Lowering] = {}


def lowering(*names: str, moves: bool = False, blocks: int = 0) -> Callable[[Function], Function]:
    """Registers the meaning of the named operators. See `Lowering`."""

    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(names, Lowering(function, moves, blocks)))
        return function

    return register
