"""The graph: immutable nodes, joined by the values that they produce."""

from __future__ import annotations

import builtins
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, TypeAlias, TypeVar

import numpy as np

from nnkiln import dims
from nnkiln.dims import Dim, Shape, Size
from nnkiln.ir.op import Condition, Op
from nnkiln.ir.types import Array, DType, TensorType
from nnkiln.records import entity, record

Operand: TypeAlias = "Value | Array | Size | float"
SomeOp = TypeVar("SomeOp", bound=Op)


class Arithmetic(Protocol):
    def map(self, function: str, *operands: Operand) -> Value: ...


active_builder: ContextVar[Arithmetic] = ContextVar("active_builder")


def _binary(function: str, *, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        operands = (other, self) if swap else (self, other)
        return active_builder.get().map(function, *operands)

    return method


@entity
class Value:
    """A tensor in a graph: one of its inputs, or a result of `node`.

    Python's operators add elementwise nodes to the active builder; `==` stays identity.
    `known` is the content where it is known while compiling. For shape arithmetic that is an
    object array of sizes, some of them symbolic.
    """

    type: TensorType
    node: Node | None = None
    known: Array | None = None

    __array_ufunc__ = None  # makes `array * value` come here instead of looping in NumPy

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def constant(self) -> Array | None:
        """The content, if it is all plain numbers known while compiling."""
        return None if self.known is None or self.known.dtype == object else self.known

    def produced_by(self, kind: builtins.type[SomeOp]) -> tuple[SomeOp, tuple[Value, ...]] | None:
        """The producer's operator and inputs, if the operator is a `kind`."""
        if self.node is not None and isinstance(self.node.op, kind):
            return self.node.op, self.node.inputs
        return None

    def __repr__(self) -> str:
        return f"<{self.type} from {type(self.node.op).__name__ if self.node else 'input'}>"

    def __bool__(self) -> bool:
        raise TypeError("a graph value has no truth while compiling; compare with `is None`")

    def __neg__(self) -> Value:
        return active_builder.get().map("neg", self)

    def __invert__(self) -> Value:
        return active_builder.get().map("not", self)

    __add__ = _binary("add")
    __radd__ = _binary("add", swap=True)
    __sub__ = _binary("sub")
    __rsub__ = _binary("sub", swap=True)
    __mul__ = _binary("mul")
    __rmul__ = _binary("mul", swap=True)
    __truediv__ = _binary("div")
    __rtruediv__ = _binary("div", swap=True)
    __floordiv__ = _binary("floor_div")
    __rfloordiv__ = _binary("floor_div", swap=True)
    __mod__ = _binary("mod")
    __rmod__ = _binary("mod", swap=True)
    __and__ = _binary("and")
    __rand__ = _binary("and", swap=True)
    __or__ = _binary("or")
    __ror__ = _binary("or", swap=True)
    __xor__ = _binary("xor")
    __lshift__ = _binary("shift_left")
    __rlshift__ = _binary("shift_left", swap=True)
    __rshift__ = _binary("shift_right")
    __lt__ = _binary("less")
    __le__ = _binary("less_equal")
    __gt__ = _binary("less", swap=True)
    __ge__ = _binary("less_equal", swap=True)


@dataclass(eq=False, repr=False)
class Node:
    """One use of a primitive. `origins` names the model's own nodes that it stands for."""

    op: Op
    inputs: tuple[Value, ...]
    origins: tuple[str, ...]
    outputs: tuple[Value, ...] = ()

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @cached_property
    def dims_used(self) -> tuple[Dim, ...]:
        sizes = (size for value in self.outputs for size in value.shape)
        return (*self.op.dims_used(), *dims.dims_in(sizes))


@entity
class Graph:
    """The nodes that `outputs` and `conditions` depend on.

    `definers` are the nodes that give a dimension its value in mid-run; a node that mentions such
    a dimension runs after its definer. `conditions` hold for every valid run.
    """

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    definers: dict[Dim, Node] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The live nodes, each after all that it needs."""
        order: list[Node] = []
        seen: set[Node] = set()
        checked = dims.dims_in(condition.slack for condition in self.conditions)
        definers = (self.definers[dim] for dim in checked if dim in self.definers)
        roots = itertools.chain((value.node for value in self.outputs), definers)
        stack: list[tuple[Node | None, Iterator[Node | None]]] = [(None, roots)]
        while stack:
            node, pending = stack[-1]
            for needed in pending:
                if needed is not None and needed not in seen:
                    seen.add(needed)
                    stack.append((needed, iter(self._needs(needed))))
                    break
            else:
                stack.pop()
                if node is not None:
                    order.append(node)
        return tuple(order)

    def _needs(self, node: Node) -> list[Node | None]:
        producers = [value.node for value in node.inputs]
        return [*map(self.definers.get, node.dims_used), *producers] if self.definers else producers

    @cached_property
    def consumers(self) -> dict[Value, list[Node]]:
        """The nodes that read each value, each named once."""
        readers: dict[Value, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                readers[value].append(node)
        return readers

    @cached_property
    def dims_used(self) -> tuple[Dim, ...]:
        used = [dim for node in self.nodes for dim in node.dims_used]
        return (*dict.fromkeys(used), *dims.dims_in(c.slack for c in self.conditions))

    def __str__(self) -> str:
        names = {value: f"in{index}" for index, value in enumerate(self.inputs)}
        lines = [f"{name}: {value.type}" for value, name in names.items()]
        for node in self.nodes:
            names.update((value, f"v{len(names)}") for value in node.outputs)
            results = ", ".join(f"{names[value]}: {value.type}" for value in node.outputs)
            lines.append(f"{results} = {node.op}({', '.join(names[v] for v in node.inputs)})")
        return "\n".join([*lines, "return " + ", ".join(names[value] for value in self.outputs)])

    def __repr__(self) -> str:
        return f"<graph of {len(self.nodes)} nodes>"


@record
class Group:
    """An `anchor` with the elementwise nodes `before` and `after` it, each in running order.

    A purely elementwise group has only `after`. The nodes before an anchor make its last input,
    which is what a reduction combines or a gather's indices.
    """

    anchor: Node | None
    before: tuple[Node, ...] = ()
    after: tuple[Node, ...] = ()

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return (*self.before, *([self.anchor] if self.anchor else []), *self.after)

    @cached_property
    def last(self) -> Node:
        return self.nodes[-1]


def uniform_value(value: Value) -> float | None:
    """The one number that a constant holds everywhere."""
    content = value.constant
    if content is None or content.size == 0:
        return None
    first: float = content.flat[0].item()
    return first if content.flat[-1] == first and np.all(content == first) else None
