"""The things that can be compared: compiled code, the reference interpreter and other runtimes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import nnkiln
from nnkiln.frontends.taps import Tap, recording
from nnkiln.ir.interpreter import interpret
from nnkiln.ir.network import Network
from nnkiln.loading import internals
from nnkiln.program.program import Program
from nnkiln.runtime.core.buffers import Array
from nnkiln.runtime.core.texts import spelled
from nnkiln.tools.peers import ModelFile, Peer
from nnkiln.tools.verify.layers import Exposing, with_state

Tensors: TypeAlias = Sequence[Array]
Runs: TypeAlias = Sequence[Tensors]


class Translation(NamedTuple):
    program: Program
    network: Network
    taps: list[Tap]


class Side(Protocol):
    @property
    def title(self) -> str: ...

    def reaches(self, tap: Tap) -> bool: ...

    def run(self, samples: Runs, taps: Sequence[Tap] | None = None) -> Iterator[Tensors]:
        """The outputs, or else the `taps`, of each sample in turn, from the initial state."""


@dataclass(frozen=True)
class Compiled:
    title: str
    source: str
    options: Mapping[str, Any]

    def reaches(self, tap: Tap) -> bool:
        return True

    def run(self, samples: Runs, taps: Sequence[Tap] | None = None) -> Iterator[Tensors]:
        if taps is None:
            model = nnkiln.load(self.source, **self.options)
        else:
            model = internals.load_edited(self.source, self.options, partial(Exposing, taps=taps))
        for sample in samples:
            result = model(*sample)
            yield result if isinstance(result, tuple) else (result,)


class Reference:
    """The front end's graph, before any pass, on the primitives' NumPy definitions."""

    title = "the reference interpreter"

    def __init__(self, model: nnkiln.Model) -> None:
        self._model = model
        self._translations: dict[int, Translation] = {}

    def translation(self, sample: Sequence[Array]) -> Translation:
        """Of the variant that this sample needs."""
        program = internals.executable_for(self._model, sample).program
        if id(program) not in self._translations:
            with recording() as taps:
                network = internals.network_of(self._model, program)
            taps = with_state(
                taps, network.graph.outputs[len(network.outputs) :][: -network.draws or None]
            )
            self._translations[id(program)] = Translation(program, network, taps)
        return self._translations[id(program)]

    def reaches(self, tap: Tap) -> bool:
        return True

    def run(self, samples: Runs, taps: Sequence[Tap] | None = None) -> Iterator[Tensors]:
        state: Sequence[Array] | None = None
        for sample in samples:
            _, network, own = self.translation(sample)
            graph, count = network.graph, len(network.outputs)
            if taps is not None:
                values = {tap.key: tap.value for tap in own}
                wanted = (*(values[tap.key] for tap in taps), *graph.outputs[count:])
                graph, count = replace(graph, outputs=wanted), len(taps)
            clean = internals.variants_of(self._model).clean(sample)
            results = interpret(graph, [*clean, *(network.state if state is None else state)])
            yield results[:count] if taps else list(map(spelled, results, network.outputs))
            state = results[count:]


@dataclass(frozen=True)
class Other:
    """A peer, on the file that `model` was loaded from."""

    peer: Peer
    model: nnkiln.Model
    signature: str | None

    @property
    def title(self) -> str:
        return self.peer.label

    def reaches(self, tap: Tap) -> bool:
        return tap.handle is not None

    def run(self, samples: Runs, taps: Sequence[Tap] | None = None) -> Iterator[Tensors]:
        handles = tuple(tap.handle for tap in taps or ())
        file = replace(ModelFile.behind(self.model, self.signature), exposed=handles)
        for run in self.peer.run_all(file, (internals.feed_of(self.model, s) for s in samples)):
            yield run if taps is None else run[len(file.outputs) :]
