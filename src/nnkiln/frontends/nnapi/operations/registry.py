"""The table of lowerings, what a lowering is told, and the way to TFLite's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, cast

from nnkiln.frontends.tflite import lowerings as tflite
from nnkiln.frontends.tflite.lowerings import registry
from nnkiln.frontends.tflite.lowerings.tensors import Element, Tensor
from nnkiln.ir.graph import Value

Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])


class Scope(Protocol):
    """The model around an operation. `state` holds the number of runs so far, if it samples."""

    state: list[Value]

    def call(self, subgraph: int, arguments: Sequence[Value]) -> Sequence[Value]:
        """Adds a subgraph to the active builder."""

    def output_count(self, subgraph: int) -> int: ...


@dataclass(frozen=True)
class Call:
    """One operation. `is_half` tells that its first output will be rounded to float16."""

    name: str
    outputs: Sequence[Element]
    scope: Scope
    is_half: bool

    @property
    def output(self) -> Element:
        return self.outputs[0]

    def tflite(self, name: str, *inputs: Tensor | None, **options: Any) -> Value:
        """The result of TFLite's operator `name`, into this operation's output."""
        (result,) = self.tflite_many(name, *inputs, **options)
        return result

    def tflite_many(
        self,
        name: str,
        *inputs: Tensor | None,
        rounding: str = "litert-reference",
        intermediates: tuple[Element, ...] = (),
        **options: Any,
    ) -> list[Value]:
        """The outputs of TFLite's operator, and then the state that it would update."""
        scope = cast(registry.Scope, None)  # only TFLite's control flow and variables use one
        op = registry.Operation(name, tuple(self.outputs), rounding, scope, intermediates)
        results = tflite.LOWERINGS[name].function(op, *inputs, **options)
        return [results] if isinstance(results, Value) else list(results)


@dataclass(frozen=True)
class Lowering:
    """`function` takes the Call, and then the inputs; None stands for an omitted one.

    One that `widens` is given float32 for float16, and its results are rounded once.
    """

    function: Callable[..., Value | Sequence[Value]]
    widens: bool


LOWERINGS: dict[str, Lowering] = {}


def lowering(*names: str, widens: bool = True) -> Callable[[Function], Function]:
    """Registers the meaning of the named operations."""

    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(names, Lowering(function, widens)))
        return function

    return register
