"""The compiled forms of one model, and the careful way into them.

Nearly every model has one form. One whose ranks or axes depend on an input has a variant for each
value of it, compiled when first met. So has one that is given different sizes for one name.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from nnkiln import dims
from nnkiln.dims import Dim
from nnkiln.errors import InvalidInput, InvalidModel, Unsupported
from nnkiln.program.abi import Usage
from nnkiln.program.program import Program
from nnkiln.program.signature import Facts, NeedsFacts, Port
from nnkiln.runtime.core import results
from nnkiln.runtime.core.arguments import GivenInput, bind_dims, clean_sources, with_named
from nnkiln.runtime.core.buffers import Array
from nnkiln.runtime.core.executable import Executable, RunOptions, unloaded
from nnkiln.runtime.core.forks import Lock
from nnkiln.runtime.core.memory import State
from nnkiln.runtime.core.native import NativeRuntime
from nnkiln.runtime.core.parting import Parting
from nnkiln.runtime.core.runs import Run, run_all

MAX_VARIANTS = 32


class Variant(NamedTuple):
    executable: Executable
    attempt: Callable[..., Any]  # gives None for arguments that it does not suit


class Variants:
    """A model from one load until the next unload. `on_switch` hears of each new `latest`.

    `build` gives the program for some facts, or raises NeedsFacts to ask for more. A call may
    give each of the `loose` dimensions several sizes. `score_columns` serves a call with a dict.
    """

    def __init__(
        self,
        inputs: tuple[Port, ...],
        outputs: tuple[Port, ...],
        build: Callable[[Facts], Program],
        native: NativeRuntime,
        options: RunOptions,
        usage: Usage | None = None,
        loose: Collection[Dim] = (),
        score_columns: Callable[[Variants, dict[str, Any]], Any] | None = None,
    ) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.native = native
        self.loose = loose
        self.on_switch: Callable[[Variants], None] = lambda _: None
        self.input_names = tuple(port.name for port in self.inputs)
        self.output_names = tuple(port.name for port in self.outputs)
        self.is_closed = False
        self.latest: Variant | None = None
        self.only: Variant | None = None  # the one form for all calls whose sizes agree
        self._build = build
        self._score_columns = score_columns
        self._options = options
        self._usage = usage
        self._needs = NeedsFacts("", (), ())
        self._loaded: dict[Hashable, Variant] = {}
        # Bursts and jobs may still hold a variant that `_loaded` has let go of.
        self._executables: list[weakref.ref[Executable]] = []
        self._state: State | None = None
        self._lock = Lock()
        self._parting = Parting(inputs, loose)
        try:
            self.latest = self.only = self._load(build(self._facts(inputs, ())))
        except NeedsFacts as needs:
            self._needs = NeedsFacts("", needs.values, needs.dims, needs.ranks)
        except InvalidModel:
            if not self._is_valid_when_parted():
                raise
        else:
            self.outputs = self.only.executable.program.outputs

    def _is_valid_when_parted(self) -> bool:
        """A file may give one name to sizes that can never be equal, such as n and n + 1."""
        places = [[(i, a) for a in range(len(p.shape or ()))] for i, p in enumerate(self.inputs)]
        if (apart := self._parting.parted(places)) is self._parting:
            return False
        try:
            self._build(self._facts(apart.ports, ()))
        except (InvalidModel, Unsupported, NeedsFacts) as error:
            return isinstance(error, NeedsFacts)
        return True

    def entry(self) -> Callable[..., Any]:
        """What `model(...)` should be: builtins that each fall back on the next, then `call`."""
        entry: Callable[..., Any] = self.call
        for variant in reversed(self._likely()):
            entry = variant.executable.builtin(entry)
        return entry

    def _likely(self) -> list[Variant]:
        forms = (self.only,) if self.latest is self.only else (self.only, self.latest)
        return [variant for variant in forms if variant is not None]

    def call(
        self,
        /,
        *inputs: object,
        out: object = None,
        dims: Mapping[str, int] | None = None,
        **named: object,
    ) -> Any:
        """`model(...)` for any arguments."""
        if named:
            inputs = with_named(inputs, named, self.input_names)
        elif self._score_columns and out is None and dims is None:
            match inputs:
                case [dict() as batch]:
                    return self._score_columns(self, batch)
        sources = self._sources(inputs, dims)
        if all(source.segments is None for source in sources):
            arrays = [source.array for source in sources]
            if (result := self.select(arrays).attempt(*arrays, out=out)) is not None:
                return result
        run = self.bind_sources(sources, inputs, out)
        if not run_all([run]):
            run.executable.fail(run.task.status)
        made = tuple(map(run.finish().__getitem__, self.output_names))
        return made[0] if len(made) == 1 else made

    def bind(self, inputs: tuple[object, ...], out: object, sizes: Mapping[str, int] | None) -> Run:
        """A run on one value for each input, with its variant compiled and its outputs placed."""
        for variant in self._likely() if sizes is None else ():
            run = Run(variant.executable)
            if run.bind(inputs, out):
                return run
        return self.bind_sources(self._sources(inputs, sizes), inputs, out)

    def bind_sources(
        self, sources: Sequence[GivenInput], inputs: Sequence[object], out: object
    ) -> Run:
        """`inputs` are the caller's values that the `sources` were made from."""
        destinations = results.destinations(self.outputs, out)
        # Guards read values, so those cannot wait to be gathered by the run.
        arrays = [source.array if self.only else source.gathered() for source in sources]
        run = Run(self.select(arrays).executable)
        run.bind_anything(sources, destinations, (inputs, out))
        return run

    def _sources(
        self, inputs: Sequence[object], sizes: Mapping[str, int] | None
    ) -> list[GivenInput]:
        if self.is_closed:
            raise unloaded()
        return clean_sources(self.inputs, inputs, sizes, self.loose)

    def clean(self, inputs: Sequence[object]) -> list[Array]:
        return [source.gathered() for source in self._sources(inputs, None)]

    def select(self, arrays: Sequence[Array]) -> Variant:
        """The form that suits these clean inputs."""
        shapes = [array.shape for array in arrays]
        agree = self._parting.agree(shapes)
        if agree and (only := self.only) is not None:
            return only
        with self._lock.held:
            if self.is_closed:
                raise unloaded()
            variant = self._variant(self.inputs, arrays) if agree else self._parted_variant(arrays)
            if variant is not self.latest:
                self.latest = variant
                self.on_switch(self)
            return variant

    def _parted_variant(self, arrays: Sequence[Array]) -> Variant:
        shapes = [array.shape for array in arrays]
        parting = self._parting.parted(shapes)
        try:
            variant = self._variant(parting.ports, arrays)
        except (InvalidModel, Unsupported) as error:
            try:
                bind_dims(self.inputs, shapes)
            except InvalidInput as conflict:
                raise InvalidInput(f"{conflict}. They cannot differ: {error}") from None
            raise
        self._parting = parting
        return variant

    def _variant(self, ports: Sequence[Port], arrays: Sequence[Array]) -> Variant:
        while True:
            facts = self._facts(ports, arrays)
            key = (*facts.shapes.items(), *((n, a.tobytes()) for n, a in facts.values.items()))
            try:
                variant = self._loaded.pop(key, None) or self._load(self._build(facts))
                break
            except NeedsFacts as needs:
                self._learn(needs)
        self._loaded[key] = variant
        if len(self._loaded) > MAX_VARIANTS:
            del self._loaded[next(iter(self._loaded))]
        return variant

    def set_closed(self, is_closed: bool) -> None:
        """While it is closed, no run starts. Those in flight go on."""
        self.is_closed = is_closed
        for executable in self._live_executables():
            executable.instance.closed = is_closed

    def free(self) -> None:
        """Only once it is closed and no run is in flight."""
        with self._lock.held:
            for executable in self._live_executables():
                executable.free()
            self._loaded.clear()
            self.latest = self.only = None

    def _live_executables(self) -> list[Executable]:
        return [executable for held in self._executables if (executable := held()) is not None]

    def _learn(self, new: NeedsFacts) -> None:
        old = self._needs
        if new.values <= old.values and new.dims <= old.dims and new.ranks <= old.ranks:
            raise Unsupported(f"{new}, in a way that cannot be worked out while compiling")
        self._needs = NeedsFacts(
            "", new.values | old.values, new.dims | old.dims, new.ranks | old.ranks
        )

    def _facts(self, ports: Sequence[Port], arrays: Sequence[Array]) -> Facts:
        facts = Facts(shapes={port.name: port.shape for port in ports if port.shape is not None})
        for port, array in zip(ports, arrays, strict=False):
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
            self._state = State(program.variables, self._options.seed)
        executable = Executable(program, self.native, self._options, self._state, self._usage)
        self._executables = [*map(weakref.ref, [*self._live_executables(), executable])]
        executable.instance.closed = self.is_closed  # an unload may have begun meanwhile
        return Variant(executable, executable.builtin())
