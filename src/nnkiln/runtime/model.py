"""The object that users hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from nnkiln.errors import InvalidInput
from nnkiln.program.signature import Description, TensorInfo
from nnkiln.runtime.arguments import Array, check_names, in_order
from nnkiln.runtime.variants import Variants


class Model:
    """A compiled model, from `nnkiln.load`. Many threads may call it at once.

    `model(*inputs, out=None)` takes the inputs in order, and gives an array, or a tuple of them
    for a model with several outputs. `out` is a buffer, or a tuple of them, for the results.
    """

    # `__call__` is a slot that holds the native entry, so that a call runs no Python code.
    __slots__ = (
        "__call__",
        "__weakref__",
        "_description",
        "_input_names",
        "_output_names",
        "_variants",
    )
    __call__: Callable[..., Any]

    def __init__(self, description: Description, variants: Variants) -> None:
        self._description = description
        self._variants = variants
        self._input_names = tuple(port.name for port in variants.inputs)
        self._output_names = tuple(port.name for port in variants.outputs)
        only = variants.only
        self.__call__ = variants.call if only is None else only.executable.builtin(variants.call)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(port.info for port in self._variants.inputs)

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return tuple(port.info for port in self._variants.outputs)

    def run(
        self, inputs: Mapping[str, Any], *, out: Mapping[str, Any] | None = None
    ) -> dict[str, Array]:
        """Takes the inputs by name, and gives the outputs by name, in the model's order."""
        names = self._output_names
        if type(inputs) is dict and tuple(inputs) == self._input_names:
            arguments: Any = inputs.values()
        else:
            arguments = in_order(inputs, self._input_names)
        if out is None:
            result = self.__call__(*arguments)
        elif isinstance(out, Mapping):
            check_names(out, names, "output")
            result = self.__call__(*arguments, out=tuple(map(out.get, names)))
        else:
            raise InvalidInput(f"out must be a dict of buffers by name, not {type(out).__name__}")
        return {names[0]: result} if len(names) == 1 else dict(zip(names, result, strict=True))

    def reset(self) -> None:
        """Clears the state that a model with variables keeps between calls."""
        if (variant := self._variants.latest) is not None:
            variant.executable.reset()

    def __repr__(self) -> str:
        sides = (", ".join(f"{t.name}: {t}" for t in side) for side in (self.inputs, self.outputs))
        return "<nnkiln.Model ({}) -> ({})>".format(*sides)
