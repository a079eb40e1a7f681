"""The models behind one session: the whole graph, and others for what some runs ask."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import nnkiln
from nnkiln import dims
from nnkiln.loading import internals
from nnkiln.program.program import KernelInfo
from nnkiln.program.signature import Part
from nnkiln.runtime.core.arguments import check_names
from nnkiln.runtime.core.forks import Lock

# Leaving outputs out must save this share of the work, and so many cycles, to be worth compiling.
_LEAST_SHARE, _LEAST_CYCLES = 0.25, 100_000
_MULTIPLY_ADDS_PER_CYCLE, _BYTES_PER_CYCLE = 16, 8


def _cycles(kernel: KernelInfo) -> float:
    products = dims.estimate(kernel.multiply_adds) / _MULTIPLY_ADDS_PER_CYCLE
    return products + dims.estimate(kernel.bytes) / _BYTES_PER_CYCLE


class Parts:
    """`options` are those of `nnkiln.load`."""

    def __init__(self, source: object, options: Mapping[str, Any]) -> None:
        self.whole = nnkiln.load(source, **options)
        self._options = options
        description = internals.description_of(self.whole)
        self.output_names = [port.name for port in description.outputs]
        self._overridable = [port.name for port in description.overridable]
        self._by_request: dict[tuple[tuple[str, ...], ...], nnkiln.Model] = {}
        self._by_part = {Part(): self.whole}
        self._lock = Lock()

    def model_for(self, outputs: Sequence[str] | None, feed: Collection[str]) -> nnkiln.Model:
        fed = tuple(name for name in self._overridable if name in feed) if self._overridable else ()
        if not outputs and not fed:
            return self.whole
        request = (tuple(outputs or self.output_names), fed)
        if (model := self._by_request.get(request)) is None:
            check_names(request[0], self.output_names, "output")
            with self._lock.held:
                model = self._by_request[request] = self._model(*request)
        return model

    def _model(self, outputs: Collection[str], fed: tuple[str, ...]) -> nnkiln.Model:
        dropped = tuple(name for name in self.output_names if name not in outputs)
        with suppress(nnkiln.InvalidState):  # the file has gone, and the whole model still serves
            if dropped and self._saves_work(dropped):
                return self._loaded(Part(dropped, fed))
        return self._loaded(Part((), fed))

    def _loaded(self, part: Part) -> nnkiln.Model:
        if part not in self._by_part:
            options: dict[str, Any] = {**self._options, "signature": part}
            self._by_part[part] = nnkiln.load(internals.source_of(self.whole), **options)
        return self._by_part[part]

    def _saves_work(self, dropped: tuple[str, ...]) -> bool:
        program = internals.only_program(self.whole)
        total = sum(map(_cycles, program.kernels)) if program else 0
        if program is None or total < _LEAST_CYCLES:
            return False
        needed = internals.origins_behind(self.whole, Part(dropped))
        spare = (k for k in program.kernels if k.origins and needed.isdisjoint(k.origins))
        return sum(map(_cycles, spare)) >= max(_LEAST_SHARE * total, _LEAST_CYCLES)
