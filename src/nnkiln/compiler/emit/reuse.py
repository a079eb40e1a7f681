"""Writes one kernel for all the groups that differ only in their tensors, as repeated layers do."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from nnkiln.codegen.module import Module
from nnkiln.dims import Expr, Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Group, Value
from nnkiln.kernels import prepare_kernel
from nnkiln.kernels.expression import number_in_code
from nnkiln.kernels.kernel import Argument, Kernel, Question


class _Place(NamedTuple):
    """Among the group's values."""

    number: int


class _Written(NamedTuple):
    """`later` are the arguments that emitting asked for, and `answers` what it learnt of sizes."""

    function: str
    name: str
    tasks: Size
    work: Size
    later: tuple[_Place | Argument, ...]
    answers: dict[Question, bool]

    def suits(self, k: Kernel) -> bool:
        answers = self.answers.items()
        return all(test(*map(k.actual, sizes)) == answer for (test, sizes), answer in answers)


class WrittenKernels:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._written: dict[Hashable, list[_Written]] = {}

    def function_for(self, k: Kernel, group: Group) -> str:
        """Leaves `k` with the group's arguments and figures, though perhaps without its code."""
        emit = prepare_kernel(k, group)
        values = list(dict.fromkeys(v for n in group.nodes for v in (*n.inputs, *n.outputs)))
        places = {value: place for place, value in enumerate(values)}
        alike = self._written.setdefault(tuple(_likeness(group, places, k)), [])
        prepared = len(k.arguments)
        if (written := next((known for known in alike if known.suits(k)), None)) is None:
            emit()
            later = [
                _Place(places[a]) if isinstance(a, Value) else a for a in k.arguments[prepared:]
            ]
            assert not any(isinstance(a, np.ndarray) for a in later), (
                "weights are packed beforehand"
            )
            function = self._module.share(k.name, k)
            written = _Written(function, k.name, k.tasks, k.work, tuple(later), k.answers)
            alike.append(written)
        if k.outline is None:
            k.name, k.work = written.name, written.work
        k.tasks = k.actual(written.tasks)
        k.arguments[prepared:] = [
            values[a.number] if isinstance(a, _Place) else k.actual(a) if isinstance(a, Expr) else a
            for a in written.later
        ]
        return written.function


def _likeness(group: Group, places: dict[Value, int], k: Kernel) -> Iterator[Hashable]:
    """All that a kernel may read of its group, but for the contents of constants.

    Numbers count by their text, which tells the two zeros apart.
    """
    yield k.choices, k.outline, len(k.arguments)
    for node in group.nodes:
        named = node.origins[:1] if isinstance(node.op, ops.CheckIndex | ops.Scatter) else ()
        is_outlined = k.outline is not None and node is group.anchor
        yield type(node.op).__name__ if is_outlined else (node.op, repr(node.op), named)
        yield tuple(places[value] for value in node.inputs)
    for value in places:
        is_scalar = value.constant is not None and value.constant.size == 1
        yield value.dtype, value.constant is None, is_scalar, value in k.dealt
        yield repr(number_in_code(value, k.target))
    if k.outline is not None:
        return
    inner = {value for node in group.nodes[:-1] for value in node.outputs}
    for value in places:
        yield value.shape, None if value in inner else k.surroundings.strides(value)
    for value in group.anchor.inputs[1:2] if group.anchor else ():
        if (panels := value.produced_by(ops.Packed)) is not None:
            yield panels[0], panels[1][0].type
