"""The table of lowerings, and what a lowering is told about its node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeVar

from nnkiln.errors import InvalidModel
from nnkiln.frontends.tflite.lowerings.tensors import Element, Tensor
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require

ROUNDINGS = ("litert-reference", "micro")

Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])


class Scope(Protocol):
    """The model around a node, for control flow and variables."""

    state: list[Value]

    def call(self, subgraph: int, arguments: Sequence[Value]) -> Sequence[Value]:
        """Adds a subgraph to the active builder. It may replace elements of `state`."""

    def passes_through(self, subgraph: int, position: int) -> bool:
        """Whether the subgraph's output at `position` is its input there."""

    def resource(self, container: str, name: str) -> int:
        """A resource variable's position in `state`."""


@dataclass(frozen=True)
class Operation:
    """One node. `intermediates` give the scales inside an integer LSTM."""

    name: str
    outputs: tuple[Element, ...]
    rounding: str
    scope: Scope
    intermediates: tuple[Element, ...] = ()

    @property
    def output(self) -> Element:
        require(len(self.outputs) == 1, f"it must have one output, not {len(self.outputs)}")
        return self.outputs[0]

    @property
    def micro(self) -> bool:
        """Whether to follow TFLite Micro where it differs from LiteRT."""
        return self.rounding == "micro"


@dataclass(frozen=True)
class Lowering:
    """`function` takes the Operation, then the inputs by position, then options by keyword.

    It returns the outputs, and then a new value for each input whose position is in `updates`.
    """

    function: Callable[..., Value | Sequence[Value]]
    is_custom: bool
    updates: tuple[int, ...]

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]

    @cached_property
    def options(self) -> frozenset[str]:
        return frozenset(p.name for p in self._parameters if p.kind == p.KEYWORD_ONLY)

    def apply(
        self, op: Operation, inputs: Sequence[Tensor | None], options: Mapping[str, Any]
    ) -> tuple[Sequence[Value], dict[int, Value]]:
        """The outputs, and the updated inputs by position."""
        self._check_arguments(inputs, options)
        returned = self.function(op, *inputs, **options)
        results = [returned] if isinstance(returned, Value) else list(returned)
        count = len(results) - len(self.updates)
        require(count == len(op.outputs), f"it gives {count} outputs, not {len(op.outputs)}")
        for result, declared in zip(results, op.outputs, strict=False):
            if result.dtype != declared.dtype:
                raise InvalidModel(f"it gives {result.dtype}, but its output is {declared.dtype}")
        return results[:count], dict(zip(self.updates, results[count:], strict=True))

    def _check_arguments(self, inputs: Sequence[Tensor | None], options: Mapping[str, Any]) -> None:
        left = list(inputs)
        for parameter in self._parameters:
            required = parameter.default is parameter.empty
            if parameter.kind == parameter.KEYWORD_ONLY:
                require(parameter.name in options or not required, "its options are missing")
            elif parameter.kind == parameter.VAR_POSITIONAL:
                may_be_omitted = "None" in parameter.annotation
                require(may_be_omitted or None not in left, "one of its inputs is missing")
                left = []
            elif not left or (left.pop(0) is None and "None" not in parameter.annotation):
                require(not required, f"its input {parameter.name!r} is missing")
        require(not left, f"it has {len(inputs)} inputs, which is {len(left)} too many")


LOWERINGS: dict[str, Lowering] = {}


def lowering(
    *names: str, is_custom: bool = False, updates: tuple[int, ...] = ()
) -> Callable[[Function], Function]:
    """Registers the meaning of the named operators. See `Lowering`."""

    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(names, Lowering(function, is_custom, updates)))
        return function

    return register
