"""Control flow and resource variables.

The model's state goes into and out of every branch and loop, beside the node's own values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import Protocol

from nnkiln.frontends.mobile.operation import Operation, lowering
from nnkiln.frontends.mobile.small_tensors import integer
from nnkiln.frontends.mobile.tensors import Tensor
from nnkiln.frontends.reader import NotStatic
from nnkiln.ir import build, flow
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import i32
from nnkiln.records import record


class Subgraphs(Protocol):
    """The model around a node, for control flow and variables."""

    state: list[Value]

    def call(self, subgraph: int, arguments: Sequence[Value]) -> Sequence[Value]:
        """Adds a subgraph to the active builder. It may replace elements of `state`."""

    def passes_through(self, subgraph: int, position: int) -> bool:
        """Whether the subgraph's output at `position` is its input there."""

    def resource(self, container: str, name: str) -> int:
        """A resource variable's position in `state`."""


@record
class ScopedOperation(Operation):
    scope: Subgraphs = field(kw_only=True)


def _without_state(op: ScopedOperation, values: Sequence[Value]) -> Sequence[Value]:
    """Makes the last values the model's state, and returns the others."""
    count = len(values) - len(op.scope.state)
    op.scope.state = list(values[count:])
    return values[:count]


@lowering("IF")
def if_(
    op: ScopedOperation,
    condition: Tensor,
    *inputs: Tensor,
    then_subgraph_index: int = 0,
    else_subgraph_index: int = 0,
) -> Sequence[Value]:
    before = list(op.scope.state)

    def run(subgraph: int) -> Sequence[Value]:
        op.scope.state = list(before)
        return [*op.scope.call(subgraph, [x.value for x in inputs]), *op.scope.state]

    try:
        results = flow.branch(
            condition.value, lambda: run(then_subgraph_index), lambda: run(else_subgraph_index)
        )
    except flow.RanksDiffer:
        raise NotStatic(values=[condition.value]) from None
    return _without_state(op, results)


@lowering("WHILE")
def while_(
    op: ScopedOperation, *inputs: Tensor, cond_subgraph_index: int = 0, body_subgraph_index: int = 0
) -> Sequence[Value]:
    initial = [x.value for x in inputs]
    # Converters pass weights through the loop; not carrying them lets them stay constants.
    changing = [
        i for i in range(len(inputs)) if not op.scope.passes_through(body_subgraph_index, i)
    ]

    def with_fixed(carried: Sequence[Value]) -> list[Value]:
        changed = dict(zip(changing, _without_state(op, carried), strict=True))
        return [changed.get(i, value) for i, value in enumerate(initial)]

    def holds(values: Sequence[Value]) -> Value:
        flags = op.scope.call(cond_subgraph_index, values)
        require(len(flags) == 1, f"its condition gives {len(flags)} values")
        return flags[0]

    def body(_: Value, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        following = op.scope.call(body_subgraph_index, with_fixed(carried))
        require(len(following) == len(inputs), "its body must return each value that it takes")
        go_on = holds(following)
        return go_on, [*(following[i] for i in changing), *op.scope.state], []

    start = holds(initial)
    carried = [*(initial[i] for i in changing), *op.scope.state]
    return with_fixed(flow.repeat_while(start, carried, body))


@lowering("STABLEHLO_COMPOSITE")
def composite(
    op: ScopedOperation,
    *inputs: Tensor,
    decomposition_subgraph_index: int = 0,
    name: str | None = None,
    version: int = 0,
) -> Sequence[Value]:
    """The decomposition is the definition; the other options only name what it computes."""
    return op.scope.call(decomposition_subgraph_index, [x.value for x in inputs])


@lowering("CALL_ONCE")
def call_once(op: ScopedOperation, *, init_subgraph_index: int = 0) -> Sequence[Value]:
    """Its subgraph ran while compiling, and gave the state its first content."""
    return []


@lowering("VAR_HANDLE")
def var_handle(
    op: ScopedOperation, *, container: str | None = None, shared_name: str | None = None
) -> Value:
    return build.constant(op.scope.resource(container or "", shared_name or ""), i32)


def _slot(op: ScopedOperation, handle: Tensor) -> int:
    slot = integer(handle)
    require(0 <= slot < len(op.scope.state), "its first input is not a variable's handle")
    return slot


@lowering("READ_VARIABLE")
def read_variable(op: ScopedOperation, handle: Tensor) -> Value:
    return op.scope.state[_slot(op, handle)]


@lowering("ASSIGN_VARIABLE")
def assign_variable(op: ScopedOperation, handle: Tensor, x: Tensor) -> Sequence[Value]:
    op.scope.state[_slot(op, handle)] = x.value
    return []
