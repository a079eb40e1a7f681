"""What a lowering is told about its operation, and the way to the lowerings in `mobile`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from nnkiln.frontends.mobile.lowerings import LOWERINGS
from nnkiln.frontends.mobile.operation import Operation
from nnkiln.frontends.mobile.tensors import Element, Tensor
from nnkiln.frontends.registry import Registry
from nnkiln.ir.graph import Value

lowering = Registry()


class Callees(Protocol):
    """The model around an operation."""

    def call(self, subgraph: int, arguments: Sequence[Value]) -> Sequence[Value]:
        """Adds a subgraph to the active builder."""

    def output_count(self, subgraph: int) -> int: ...


@dataclass(frozen=True)
class Call:
    """One operation. `is_half` tells that its first output will be rounded to float16."""

    name: str
    outputs: Sequence[Element]
    scope: Callees
    is_half: bool

    @property
    def output(self) -> Element:
        return self.outputs[0]

    def shared(self, name: str, *inputs: Tensor | None, **options: Any) -> Value:
        """The result of the shared operator `name`, into this operation's output."""
        (result,) = self.shared_many(name, *inputs, **options)
        return result

    def shared_many(
        self,
        name: str,
        *inputs: Tensor | None,
        rounding: str = "litert-reference",
        intermediates: tuple[Element, ...] = (),
        **options: Any,
    ) -> list[Value]:
        """The outputs of the shared operator, and then the state that it would update."""
        op = Operation(name, tuple(self.outputs), rounding, intermediates)
        return LOWERINGS[name].results(op, *inputs, **options)
