"""Adding nodes to a graph: type checks, folding, broadcasting and nested scopes."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self

import numpy as np

from nnkiln import dims, limits
from nnkiln.dims import Call, Dim, Expr, Shape, Size
from nnkiln.errors import InvalidModel, Unsupported
from nnkiln.ir import ops
from nnkiln.ir.budget import Budget
from nnkiln.ir.folding import fold
from nnkiln.ir.graph import Graph, Node, Operand, Value, active_builder
from nnkiln.ir.op import Condition, Message, Op, located
from nnkiln.ir.types import DTYPES, Array, DType, TensorType, i64, u64


class Builder:
    """Collects one graph. Inside `with builder:`, operators and `ir.build` add to it.

    A builder made with a `parent` collects a nested graph. It may use its ancestors' values, which
    become further inputs; `captured` lists them. A graph that comes from a model has a `budget`.
    For a `strict` one, front ends take no shortcut that changes a float's rounding.
    """

    def __init__(
        self,
        parent: Builder | None = None,
        budget: Budget | None = None,
        strict: bool = False,
        has_doubles: bool = True,
    ) -> None:
        self.parent = parent
        self.strict: bool = parent.strict if parent else strict
        self.has_doubles: bool = parent.has_doubles if parent else has_doubles
        self.budget: Budget | None = parent.budget if parent else budget
        self.origins: tuple[str, ...] = parent.origins if parent else ()
        # Those of the loops around this graph, outermost first.
        self.iterations: tuple[Value, ...] = parent.iterations if parent else ()
        self.draws: Counter[str] = Counter()
        self.captured: dict[Value, Value] = {}
        self.definers: dict[Dim, Node] = {}
        self.conditions: dict[Size, Condition] = {}
        self._inputs: list[Value] = []
        self._own: set[Value] = set()
        # What each captured value and mid-run dimension comes from, across all nested graphs.
        self.sources: dict[Value | Dim, tuple[Value, ...]] = parent.sources if parent else {}
        self._dim_numbers: Iterator[int] = parent._dim_numbers if parent else itertools.count()

    def __enter__(self) -> Self:
        self._token = active_builder.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        active_builder.reset(self._token)

    @contextmanager
    def at(self, *origins: str) -> Iterator[None]:
        """Names the model's own nodes that the nodes added meanwhile stand for."""
        if self.budget:  # even a node that adds nothing takes time
            self.budget.add_primitive()
        outer, self.origins = self.origins, origins
        try:
            yield
        finally:
            self.origins = outer

    def retrying(self, attempt: int) -> AbstractContextManager[None]:
        """See `Budget.retrying`."""
        return self.budget.retrying(attempt) if self.budget else nullcontext()

    def input(self, type: TensorType) -> Value:
        return self.kept_input(Value(_checked(type)))

    def generator(self, origin: str) -> tuple[Value, int]:
        """The state behind random numbers, and how often `origin` has asked for it before.

        It holds the number of the run and the seed, and becomes the last input when first needed.
        """
        if not self.draws:
            self._generator = self.input(TensorType(u64, (2,)))
        self.draws[origin] += 1
        return self._generator, self.draws[origin] - 1

    def kept_input(self, value: Value) -> Value:
        """Takes over another graph's input."""
        self._inputs.append(value)
        self._own.add(value)
        return value

    def finish(self, outputs: Sequence[Value]) -> Graph:
        results = tuple(self._local(value) for value in outputs)
        inputs = (*self._inputs, *self.captured.values())
        return Graph(inputs, results, dict(self.definers), tuple(self.conditions.values()))

    @property
    def outermost(self) -> Builder:
        return self.parent.outermost if self.parent else self

    def owns(self, value: Value) -> bool:
        """Whether it is an input of this graph, or else was made in this nested one."""
        return value in self._own

    def sees(self, size: Size) -> bool:
        """Whether each dimension in a size has its value in this graph or one around it."""
        return all(map(self._defines, dims.dims_in([size])))

    def _defines(self, dim: Dim) -> bool:
        if dim in self.definers or any(dim in dims.dims_in(x.shape) for x in self._inputs):
            return True
        return self.parent is not None and self.parent._defines(dim)

    def leaves(self, wanted: Iterable[Value | Dim]) -> Iterator[Value | Dim]:
        """The inputs of graphs, and their dimensions, that these come from."""
        seen: set[Value | Dim] = set()
        pending = list(wanted)
        while pending:
            item = pending.pop()
            if item in seen:
                continue
            seen.add(item)
            if item in self.sources:
                pending += self.sources[item]
            elif isinstance(item, Value) and item.node is not None:
                pending += [*item.node.inputs, *item.node.dims_used]
            else:
                yield item

    def new_dim(self, low: int = 0, high: int = dims.MAX_DIM) -> Dim:
        """A dimension for a node to define in mid-run."""
        return Dim(f"?{next(self._dim_numbers)}", low, high)

    def require(self, condition: Condition) -> None:
        if dims.at_most(0, condition.slack):
            return
        # A nested graph that can never be valid is an error only for a run that enters it.
        if dims.at_most(condition.slack, -1) and self.parent is None:
            raise InvalidModel(str(condition.rule))
        rule = located(self.origins, condition.rule)
        self.conditions.setdefault(condition.slack, Condition(condition.slack, rule))

    def add(self, op: Op, *inputs: Value) -> Value:
        (output,) = self.add_many(op, *inputs)
        return output

    def add_many(self, op: Op, *inputs: Value) -> tuple[Value, ...]:
        types = [value.type for value in inputs]
        inferred = op.infer(*types)
        results = inferred if isinstance(inferred, tuple) else (inferred,)
        is_sure = self.check(op, types, results)
        for result in results:
            _checked(result)
        if is_sure and not isinstance(op, ops.Nested):
            room = self.budget.fold_room if self.budget else 0
            content = fold(op, inputs, results[0], room, self.conditions)
            if content is not None:
                if self.budget:
                    self.budget.add_folded(
                        content, [x.known for x in inputs if x.known is not None]
                    )
                return (self.known(content, results[0].dtype),)
        return self.append(op, tuple(self._local(value) for value in inputs), results)

    def check(self, op: Op, inputs: Sequence[TensorType], results: Sequence[TensorType]) -> bool:
        """Records what a node needs of its sizes. Returns whether all of it is sure to hold."""
        doubtful = [(s, r) for r in results for s in r.shape if not dims.at_most(0, s)]
        signs = [
            Condition(size, Message("a size cannot be negative: {}", type))
            for size, type in doubtful
        ]
        conditions = [*op.conditions(*inputs), *signs]
        for condition in conditions:
            self.require(condition)
        return all(dims.at_most(0, condition.slack) for condition in conditions)

    def append(
        self, op: Op, inputs: tuple[Value, ...], results: Sequence[TensorType]
    ) -> tuple[Value, ...]:
        """Makes the node, once nothing simpler will do."""
        return self._node(op, inputs, results)

    def known(self, content: Array, dtype: DType) -> Value:
        """A value whose content is numbers, or an object array of sizes."""
        type = _checked(TensorType(dtype, content.shape))
        op: Op
        if content.dtype == object and any(isinstance(size, Expr) for size in content.flat):
            sizes = tuple(size if isinstance(size, Expr) else int(size) for size in content.flat)
            content = np.array(sizes, object).reshape(content.shape)
            op = ops.Sizes(sizes, content.shape, dtype)
        else:
            if content.dtype == object:  # Python's integers do not wrap by themselves
                content = np.asarray(content % 2**64, np.uint64)
            content = content.astype(dtype, copy=False)
            op = ops.Constant(content)
        return self._node(op, (), [type], content)[0]

    def lift(self, operand: Operand, dtype: DType | None = None) -> Value:
        """An operand as a value. Numbers, arrays and sizes are given `dtype`."""
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, Expr):
            size = self.known(np.array(operand, object), i64)
            if dtype is None or dtype == i64:  # NumPy holds that float64 == None
                return size
            return self.add(ops.Cast(np.dtype(dtype)), size)
        with np.errstate(over="ignore"):
            array = np.asarray(operand, dtype)
        if array.size > limits.FOLDED_ELEMENTS.most and 0 in array.strides:
            stored = array[tuple(slice(None if stride else 1) for stride in array.strides)]
            if stored.size < array.size:  # one number fills it, and it is too large to spell out
                return self.add(ops.Broadcast(array.shape), self.lift(stored))
        if self.budget:
            self.budget.add_constant(array)
        return self.known(array, array.dtype)

    def map(self, function: str, *operands: Operand) -> Value:
        """Applies a scalar function. Plain operands take the type of the first value."""
        dtype = next((x.dtype for x in operands if isinstance(x, Value)), None)
        return self.elementwise(ops.Map(function), *(self.lift(x, dtype) for x in operands))

    def elementwise(self, op: ops.Elementwise, *inputs: Value) -> Value:
        """Adds `op`, broadcasting its inputs as NumPy does."""
        shape = broadcast_shapes(*(value.shape for value in inputs))
        return self.add(op, *(self._aligned(value, shape) for value in inputs))

    def _aligned(self, value: Value, shape: Shape) -> Value:
        if value.rank < len(shape):
            value = self.add(ops.Reshape((1,) * (len(shape) - value.rank) + value.shape), value)
        wanted = tuple(1 if own == 1 else s for own, s in zip(value.shape, shape, strict=True))
        return value if wanted == value.shape else self.add(ops.Broadcast(wanted), value)

    def _local(self, value: Value) -> Value:
        if self.parent is None or value in self._own:
            return value
        if value.known is not None:
            return self.known(value.known, value.dtype)
        if value not in self.captured:
            self.captured[value] = Value(value.type)
            self._own.add(self.captured[value])
            self.sources[self.captured[value]] = (value,)
        return self.captured[value]

    def _node(
        self, op: Op, inputs: tuple[Value, ...], results: Sequence[TensorType], known: Any = None
    ) -> tuple[Value, ...]:
        if self.budget:
            self.budget.add_primitive()
        node = Node(op, inputs, self.origins)
        node.outputs = tuple([Value(result, node, known) for result in results])
        return self._enrolled(node).outputs

    def _enrolled(self, node: Node) -> Node:
        if self.parent is not None:
            self._own.update(node.outputs)
        for dim in node.op.defines():
            self.definers[dim], self.sources[dim] = node, node.inputs
        return node


def current() -> Builder:
    builder = active_builder.get()
    assert isinstance(builder, Builder)
    return builder


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule. Where it takes the run to tell which size is 1, the result says so."""
    result: list[Size] = []
    for sizes in itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        size: Size = 1
        for other in sizes:
            if isinstance(size, int) and isinstance(other, int) and len({1, size, other}) == 3:
                raise InvalidModel(
                    f"cannot broadcast {' with '.join(str(list(s)) for s in shapes)}"
                )
            size = _broadcast_size(size, other)
        result.append(size)
    return tuple(reversed(result))


def _broadcast_size(a: Size, b: Size) -> Size:
    if a == b or b == 1 or _decides(a, b):
        return a
    if a == 1 or _decides(b, a):
        return b
    return dims.broadcast(a, b)


def _decides(size: Size, other: Size) -> bool:
    """Whether `size` is the broadcast's result whenever the two can be broadcast at all."""
    if isinstance(size, int):
        return size != 1
    match dims.as_atom(other):
        case Call("min", int(limit), rest) | Call("min", rest, int(limit)):
            return rest == size and limit > 1
    return False


def check_shape(shape: Shape) -> None:
    """An empty axis counts as 1, since strides and NumPy's sizes overflow even beside one."""
    limits.RANK.check(len(shape), "a tensor has rank {}")
    elements = math.prod([size for size in shape if isinstance(size, int) and size > 0])
    limits.ELEMENTS.check(elements, "a tensor's sizes multiply to {}")


def _checked(type: TensorType) -> TensorType:
    if type.dtype not in DTYPES:
        raise Unsupported(f"tensors of {type.dtype} are not supported")
    check_shape(type.shape)
    return type
