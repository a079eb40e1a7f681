"""Writes one kernel for all the groups that differ only in their tensors, as repeated layers do."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from nnkiln.codegen.module import Module
from nnkiln.dims import Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Group, Value
from nnkiln.kernels import prepare_kernel
from nnkiln.kernels.expression import number_in_code
from nnkiln.kernels.kernel import Argument, Kernel


class _Place(NamedTuple):
    """Among the group's values."""

    number: int


class _Written(NamedTuple):
    """`later` are the arguments that emitting asked for."""

    function: str
    name: str
    tasks: Size
    work: Size
    later: tuple[_Place | Argument, ...]


class WrittenKernels:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._written: dict[Hashable, _Written] = {}

    def function_for(self, k: Kernel, group: Group) -> str:
        """Leaves `k` with the group's arguments and figures, though perhaps without its code."""
        emit = prepare_kernel(k, group)
        values = list(dict.fromkeys(v for n in group.nodes for v in (*n.inputs, *n.outputs)))
        places = {value: place for place, value in enumerate(values)}
        key = (k.choices, *_likeness(group, places, k))
        if (written := self._written.get(key)) is not None:
            k.name, k.tasks, k.work = written.name, written.tasks, written.work
            k.arguments += [values[a.number] if isinstance(a, _Place) else a for a in written.later]
            return written.function
        prepared = len(k.arguments)
        emit()
        later = tuple(
            _Place(places[a]) if isinstance(a, Value) else a for a in k.arguments[prepared:]
        )
        assert not any(isinstance(a, np.ndarray) for a in later), "weights are packed beforehand"
        function = self._module.share(k.name, k)
        self._written[key] = _Written(function, k.name, k.tasks, k.work, later)
        return function


def _likeness(group: Group, places: dict[Value, int], k: Kernel) -> Iterator[Hashable]:
    """All that a kernel may read of its group, but for the contents of constants.

    Numbers count by their text, which tells the two zeros apart.
    """
    for node in group.nodes:
        named = node.origins[:1] if isinstance(node.op, ops.CheckIndex | ops.Scatter) else ()
        yield node.op, repr(node.op), named, tuple(places[value] for value in node.inputs)
    inner = {value for node in group.nodes[:-1] for value in node.outputs}
    weights = group.anchor.inputs[1:2] if group.anchor else ()
    for value in places:
        yield value.type, None if value in inner else k.surroundings.strides(value)
        yield value.constant is None, repr(number_in_code(value, k.target))
    for value in weights:
        if (panels := value.produced_by(ops.Packed)) is not None:
            yield panels[0], panels[1][0].type
