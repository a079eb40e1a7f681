"""A model and the options that shape its code: where its programs come from."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from nnkiln import targets
from nnkiln.loading import options
from nnkiln.loading.sources import read_source
from nnkiln.program.program import Program
from nnkiln.program.signature import Facts
from nnkiln.runtime.native import NativeRuntime


@functools.cache
def native_runtime() -> NativeRuntime:
    from nnkiln.compiler.native import compile_runtime

    return NativeRuntime(compile_runtime(targets.runnable_targets()[0]))


class Recipe:
    """Reads and describes a model. The compiler is imported only when it is needed."""

    def __init__(
        self,
        source: object,
        *,
        shapes: options.Shapes | None = None,
        constants: Mapping[str, Any] | None = None,
        rounding: str | None = None,
        target: str = "host",
    ) -> None:
        from nnkiln.frontends.formats import open_reader

        self._target = targets.find_runnable(target)
        found = read_source(source)
        self._reader = open_reader(found.data, folder=found.folder, rounding=rounding)
        self.description = self._reader.description
        self._fixed = options.fixed_values(self.description.inputs, constants or {})
        pinned = {name: array.shape for name, array in self._fixed.items()}
        ports = options.with_shapes(self.description.inputs, {**(shapes or {}), **pinned})
        self.inputs = tuple(port for port in ports if port.name not in self._fixed)

    def build(self, facts: Facts) -> Program:
        """Raises NeedsFacts if `facts` are not enough."""
        from nnkiln.compiler.pipeline import compile_network
        from nnkiln.frontends.network import translate

        return compile_network(translate(self._reader, facts, self._fixed), self._target)
