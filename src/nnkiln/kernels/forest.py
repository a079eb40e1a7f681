"""The kernel for decision trees.

A step down a tree has no branch, but waits for two loads in a row. So several walks advance side by
side: those of neighbouring rows through one tree, or of one row through neighbouring trees.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from nnkiln import dims
from nnkiln.codegen import scalars
from nnkiln.codegen.values import Index, Pointer, Value, Variable, lesser
from nnkiln.ir import ops
from nnkiln.ir.graph import Group, Node
from nnkiln.ir.layout import Axis
from nnkiln.ir.ops.reductions import identity_of
from nnkiln.ir.ops.searches import DEPTH, ROOT, TARGET
from nnkiln.ir.types import u32
from nnkiln.kernels.kernel import Cursor, Kernel

# More would not fit the general registers.
WALKS = 8
# A tree stays in the first cache while it serves so many rows.
ROWS_PER_TASK = 128
# Deeper walks stop once all are at leaves, which is checked every few steps.
UNCHECKED_STEPS, STEPS_BETWEEN_CHECKS = 12, 3
CYCLES_PER_STEP = 2


def prepare_forest(k: Kernel, group: Group) -> Callable[[], None]:
    return _Forest(k, group.last).emit


class _Forest:
    def __init__(self, k: Kernel, node: Node) -> None:
        assert isinstance(node.op, ops.Forest)
        tables = [value.constant for value in node.inputs[1:]]
        trees, thresholds, columns, children, votes = (np.asarray(table) for table in tables)
        self.k, self.op, self.trees, self.width = k, node.op, len(trees.T), len(votes.T)
        self.keys, self.out = k.tensor(node.inputs[0]), k.tensor(node.output)
        self.rows = Axis(self.keys.shape[0], (self.keys.strides[0], self.out.strides[0]))
        # In one array, all are reached from one register.
        parts = [thresholds.view(u32), columns.view(u32), children.view(u32), trees.view(u32)]
        words = k.packed(np.concatenate(parts, axis=None))
        starts: list[int] = np.cumsum([part.size for part in parts]).tolist()
        self.thresholds: Pointer = words.as_type(thresholds.dtype)
        self.columns, self.children, self.by_tree = (words + start for start in starts[:-1])
        self.votes = k.packed(votes)
        self.is_deep = bool(trees[DEPTH].max() > UNCHECKED_STEPS)
        k.name, k.choices = "forest", self.is_deep
        k.work = self.rows.extent * int(trees[DEPTH].sum() + 2 * self.trees) * CYCLES_PER_STEP

    def emit(self) -> None:
        k, policy = self.k, self.k.target.policy
        block = 1 if policy.is_device else ROWS_PER_TASK
        walks = WALKS if policy.unrolls and not policy.is_device else 1
        blocks = Axis(
            dims.ceil_div(self.rows.extent, block), tuple(s * block for s in self.rows.strides)
        )
        with k.nest([blocks], (self.keys.pointer, self.out.pointer)) as (start, (number,)):
            count = lesser(k.size(self.rows.extent) - number * block, block)
            nothing = k.constant(identity_of(self.op.combine, self.out.dtype), self.out.dtype)
            with k.loop(count) as row:
                for span in k.spans(self.op.targets, k.lanes(self.out.dtype)):
                    k.write(k.moved(start, self.rows, row)[1], self.out.strides[1], span, nothing)
            whole = count - count % walks
            if whole != 0:
                with k.loop(self.trees) as tree, k.loop(whole, step=walks) as row:
                    first = k.moved(start, self.rows, row)
                    self._walk([k.moved(first, self.rows, i) for i in range(walks)], [tree] * walks)
            if walks > 1 and self.rows.extent % walks != 0:
                with k.loop(count, start=whole) as row:
                    at = k.moved(start, self.rows, row)
                    together, rest = divmod(self.trees, walks)
                    if together:
                        with k.loop(together * walks, step=walks) as tree:
                            self._walk([at] * walks, [tree + i for i in range(walks)])
                    if rest:
                        self._walk([at] * rest, range(together * walks, self.trees))

    def _of_tree(self, field: int, tree: Index) -> Value:
        return (self.by_tree + field * self.trees)[tree].cast(self.k.word)

    def _walk(self, rows: Sequence[Cursor], trees: Sequence[Index]) -> None:
        """The trees come shallowest first."""
        k = self.k
        nodes = [Variable(self._of_tree(ROOT, tree)) for tree in trees]

        def descend(steps: Index) -> None:
            with k.loop(steps):
                for (keys, _), node in zip(rows, nodes, strict=True):
                    node.value = self._next(keys, node.value)

        depth = self._of_tree(DEPTH, trees[-1])
        if self.is_deep:
            steps, left = k.variable(depth.at_most(UNCHECKED_STEPS)), k.variable(depth)
            with k.forever() as leave_if:
                descend(steps.value)
                left.value -= steps.value
                leave_if(left.value <= 0)
                moves = (self.children[node.value].cast(k.word) ^ node.value for node in nodes)
                leave_if(reduce(lambda a, b: a | b, moves).equals(0))
                steps.value = STEPS_BETWEEN_CHECKS
        else:
            descend(depth)
        stride = self.out.strides[1]
        for (_, scores), tree, node in zip(rows, trees, nodes, strict=True):
            if self.width != self.op.targets:
                scores += self._of_tree(TARGET, tree) * k.size(stride)
            for span in k.spans(self.width, k.lanes(self.out.dtype)):
                vote = k.read(self.votes + node.value * self.width, 1, span)
                total = scalars.apply(self.op.combine, k.read(scores, stride, span), vote)
                k.write(scores, stride, span, total)

    def _next(self, keys: Pointer, node: Value) -> Value:
        k = self.k
        key = keys[self.columns[node].cast(k.word) * k.size(self.keys.strides[1])]
        return self.children[node].cast(k.word) + (key > self.thresholds[node]).cast(k.word)
