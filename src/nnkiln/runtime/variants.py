"""The compiled forms of one model, and the careful way into them.

Nearly every model has one form. One whose ranks or axes depend on an input has a variant for each
value of it, compiled when first met.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from nnkiln import dims
from nnkiln.errors import InvalidInput, Unsupported
from nnkiln.program.program import Program
from nnkiln.program.signature import Facts, NeedsFacts, Port
from nnkiln.runtime.arguments import Array, bind_dims, clean_array, deliver
from nnkiln.runtime.executable import Executable, RunOptions
from nnkiln.runtime.memory import State
from nnkiln.runtime.native import NativeRuntime

MAX_VARIANTS = 32


@dataclass(frozen=True)
class Variant:
    executable: Executable
    attempt: Callable[..., Any]  # gives None for arguments that it does not suit


class Variants:
    """`build` gives the program for some facts, or raises NeedsFacts to ask for more."""

    def __init__(
        self,
        inputs: tuple[Port, ...],
        outputs: tuple[Port, ...],
        build: Callable[[Facts], Program],
        native: NativeRuntime,
        options: RunOptions,
    ) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self._build: Callable[[Facts], Program] | None = build
        self._native = native
        self._options = options
        self._needs = NeedsFacts("", (), ())
        self._loaded: dict[Hashable, Variant] = {}
        self._state: State | None = None
        self._lock = threading.Lock()
        self.latest: Variant | None = None
        _all_variants.add(self)
        try:
            self.latest = self._load(build(self._facts(())))
        except NeedsFacts as needs:
            self._needs = needs
        else:
            self.outputs = self.latest.executable.program.outputs
            self._build = None  # lets go of the model's source

    @property
    def only(self) -> Variant | None:
        """The one form of a model that needs no others."""
        return self.latest if self._build is None else None

    def call(self, *inputs: object, out: object = None) -> Any:
        """`model(...)` for any arguments."""
        if (
            self.latest is not None
            and (result := self.latest.attempt(*inputs, out=out)) is not None
        ):
            return result
        arrays = self.clean(inputs)
        attempt = self.select(arrays).attempt
        if (result := attempt(*arrays, out=out)) is not None:
            return result
        buffers = out if isinstance(out, tuple | list) else [out]
        if len(buffers) != len(self.outputs):
            names = [port.name for port in self.outputs]
            raise InvalidInput(f"out needs a buffer for each of {names}, but has {len(buffers)}")
        result = attempt(*arrays)
        if len(self.outputs) == 1:
            return deliver([result], buffers, self.outputs)[0]
        return tuple(deliver(result, buffers, self.outputs))

    def clean(self, inputs: Sequence[object]) -> list[Array]:
        if len(inputs) != len(self.inputs):
            names = [port.name for port in self.inputs]
            raise InvalidInput(f"the model takes the inputs {names}, but got {len(inputs)}")
        arrays = [clean_array(x, port) for x, port in zip(inputs, self.inputs, strict=True)]
        bind_dims(self.inputs, [array.shape for array in arrays])
        return arrays

    def select(self, arrays: Sequence[Array]) -> Variant:
        """The form that suits these clean inputs."""
        if self._build is None:
            assert self.latest is not None
            return self.latest
        with self._lock:
            while True:
                facts = self._facts(arrays)
                key = (*facts.shapes.items(), *((n, a.tobytes()) for n, a in facts.values.items()))
                try:
                    variant = self._loaded.pop(key, None) or self._load(self._build(facts))
                    break
                except NeedsFacts as needs:
                    self._learn(needs)
            self.latest = self._loaded[key] = variant
            if len(self._loaded) > MAX_VARIANTS:
                del self._loaded[next(iter(self._loaded))]
            return variant

    def _learn(self, new: NeedsFacts) -> None:
        old = self._needs
        if new.values <= old.values and new.dims <= old.dims and new.ranks <= old.ranks:
            raise Unsupported(f"{new}, in a way that cannot be worked out while compiling")
        self._needs = NeedsFacts(
            "", new.values | old.values, new.dims | old.dims, new.ranks | old.ranks
        )

    def _facts(self, arrays: Sequence[Array]) -> Facts:
        facts = Facts(
            shapes={port.name: port.shape for port in self.inputs if port.shape is not None}
        )
        for port, array in zip(self.inputs, arrays, strict=False):
            declared = array.shape if port.shape is None else port.shape
            facts.shapes[port.name] = tuple(
                actual if str(dims.as_atom(size)) in self._needs.dims else size
                for size, actual in zip(declared, array.shape, strict=True)
            )
            if port.name in self._needs.values:
                facts.values[port.name] = array.copy()
        return facts

    def _load(self, program: Program) -> Variant:
        if program.state and self._state is None:
            self._state = State(program.state)
        executable = Executable(program, self._native, self._options, self._state)
        return Variant(executable, executable.builtin())


_all_variants: weakref.WeakSet[Variants] = weakref.WeakSet()


def _renew_locks() -> None:
    """A forked child has none of the threads that may have held a lock."""
    for variants in _all_variants:
        variants._lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)
