"""What a burst consists of: its buffers, its state, and the run that is bound to them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType

import numpy as np

from nnkiln import dims
from nnkiln.errors import InvalidInput
from nnkiln.program.aligned import aligned
from nnkiln.program.signature import Port
from nnkiln.runtime.bursts.growth import Growth, Tensors, can_grow, stand_in
from nnkiln.runtime.core import arguments, buffers, results
from nnkiln.runtime.core.arguments import GivenInput
from nnkiln.runtime.core.buffers import Array, Segments
from nnkiln.runtime.core.runs import Run
from nnkiln.runtime.core.variants import Variants


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A burst's fed-back inputs, and its variables unless they are as they began."""

    _fed: dict[str, Array]
    _variables: bytes | None


@dataclass(frozen=True)
class _Layout:
    """Every input's source, and which tensors lie in the caller's memory.

    `sizes` are the dimensions that the caller has told, in any way; the others are guessed.
    """

    sources: dict[str, GivenInput]
    lent_inputs: dict[str, object]
    lent_outputs: dict[str, object]
    sizes: dict[str, int]


class Stream:
    """`feeds` maps outputs to the inputs that they become. `run` is None until it is needed."""

    def __init__(self, variants: Variants, feeds: Mapping[str, str]) -> None:
        self.variants = variants
        self.inputs = Tensors(variants.input_names)
        self.outputs = Tensors(variants.output_names)
        self.outputs_view = MappingProxyType(self.outputs)
        self.run: Run | None = None
        self.has_epilogue = False
        self._ports = {port.name: port for port in variants.inputs}
        self._feeds = _checked_feeds(variants, feeds)
        self._layout = _Layout({}, {}, {}, {})
        self._own_outputs: dict[str, Array] = {}
        self._growth: Growth | None = None  # the latest, whose buffers the next may take over
        self._fresh_sizes: dict[str, int] = {}  # as told, before any state grew
        self._variables: Array | None = None
        self._initial_variables = b""

    def bind(
        self,
        inputs: Mapping[str, object],
        out: Mapping[str, object],
        sizes: Mapping[str, int] | None,
    ) -> None:
        if isinstance(out, dict) and not out and sizes is None and self._swap_inputs(inputs):
            return
        self._catch_up()
        variants, old = self.variants, self._layout
        lent_inputs = _updated(old.lent_inputs, inputs, variants.input_names, "input")
        lent_outputs = _updated(old.lent_outputs, out, variants.output_names, "output")
        told = arguments.checked_sizes(sizes, variants.inputs)
        sources, told = self._lent_sources(lent_inputs, told)
        # Numbers have been converted, into arrays that are now the burst's own.
        lent_inputs = {n: x for n, x in lent_inputs.items() if self._memory(n, x) is not None}
        known = {**old.sizes, **told}
        for name, port in self._ports.items():
            if name not in sources:
                previous = None if name in old.lent_inputs else self.inputs.get(name)
                sources[name] = GivenInput(_own_buffer(port, known, previous))
        layout = _Layout(sources, lent_inputs, lent_outputs, known)
        if not self._bind_early(layout):
            self._destinations(layout, {})
            self._unbind(layout)
            self.outputs.clear()
        self._fresh_sizes |= told

    @property
    def _growing(self) -> Growth | None:
        return self._growth if self.run is not None and self.run.task.capacity else None

    def _swap_inputs(self, inputs: Mapping[str, object]) -> bool:
        """The short way for a decoder's step, if no output changes. It need not visit the state."""
        growth, run, old = self._growing, self.run, self._layout
        if growth is None or run is None or run.task.gathers or not isinstance(inputs, dict):
            return False
        for name, array in inputs.items():
            if (
                name not in self._ports
                or name in self._feeds.values()
                or type(array) is not np.ndarray
            ):
                return False
            held = self.inputs[name]
            is_plain = array.flags.c_contiguous and array.flags.aligned
            if (array.dtype, array.ndim) != (held.dtype, held.ndim) or not is_plain:
                return False
            if any(np.may_share_memory(array, x) for x in old.lent_outputs.values()):
                return False
        for name, array in inputs.items():
            growth.aim(name, array)
        if run.executable.native.check_task(run.address):
            for name in inputs:
                growth.aim(name, self.inputs[name])
            return False
        sources = old.sources | {name: GivenInput(array) for name, array in inputs.items()}
        self._layout = replace(old, sources=sources, lent_inputs=old.lent_inputs | inputs)
        self.inputs.update(inputs)
        return True

    def _catch_up(self) -> None:
        """Brings the layout up to date with what has grown or been swapped without it."""
        if (growth := self._growing) is None:
            return
        old = self._layout
        sources = old.sources | {name: GivenInput(growth.input(name)) for name in growth.tensors}
        sizes = dict(old.sizes)
        for name in (*old.lent_inputs, *growth.tensors):
            shape = sources[name].array.shape
            sizes |= arguments.bind_dims([self._ports[name]], [shape], self.variants.loose)
        self._layout = replace(old, sources=sources, sizes=sizes)

    def _bind_early(self, layout: _Layout) -> bool:
        """False if the run must wait for what the caller may yet set: values or sizes."""
        variants = self.variants
        if variants.only is None and len(layout.lent_inputs) < len(layout.sources):
            return False  # blank values would compile a variant that nobody wants
        try:
            self._bind_run(layout)
        except InvalidInput:
            if all(dim.name in layout.sizes for dim in arguments.dims_of(variants.inputs)):
                raise
            return False
        return True

    def _memory(self, name: str, value: object) -> Array | Segments | None:
        return buffers.memory_of(value, self._ports[name].dtype, f"input {name!r}")

    def _lent_sources(
        self, lent: Mapping[str, object], sizes: Mapping[str, int]
    ) -> tuple[dict[str, GivenInput], dict[str, int]]:
        """The sources for the caller's buffers, and `sizes` with what those buffers add."""
        ports = [self._ports[name] for name in lent]
        for name, value in lent.items():
            memory = self._memory(name, value)
            parts = buffers.parts_of(memory)
            if not all(map(results.is_plain, parts)):
                raise InvalidInput(
                    f"a burst reads input {name!r} in place, "
                    "so it must be C-contiguous and in this machine's byte order"
                )
            if name in self._feeds.values() and (len(parts) > 1 or _has_read_only(parts)):
                raise InvalidInput(f"input {name!r} is fed back, so it must be one writable buffer")
        names = {dim.name for dim in arguments.dims_of(ports)}
        # Raw buffers that were bound before keep the sizes that they were given then.
        unchanged = all(self._layout.lent_inputs.get(name) is x for name, x in lent.items())
        given = {**(self._layout.sizes if unchanged else {}), **sizes}
        relevant = {name: size for name, size in given.items() if name in names}
        # The burst's own buffers need one size for each name.
        loose = self.variants.loose if len(lent) == len(self._ports) else ()
        sources = arguments.clean_sources(ports, list(lent.values()), relevant, loose)
        bound = arguments.bind_dims(ports, [source.array.shape for source in sources], loose)
        return dict(zip(lent, sources, strict=True)), {**sizes, **bound}

    def _destinations(self, layout: _Layout, own: Mapping[str, Array]) -> tuple[object, ...]:
        out = tuple(map({**own, **layout.lent_outputs}.get, self.variants.output_names))
        results.destinations(self.variants.outputs, out)
        return out

    def _unbind(self, layout: _Layout) -> None:
        self._layout, self.run = layout, None
        self.inputs.grow()
        self.outputs.grow()
        self.inputs.update((name, layout.sources[name].array) for name in self._ports)

    def choose_variant(self) -> Run:
        """Binds a run that suits what the inputs hold now."""
        self._catch_up()
        return self._bind_run(self._layout)

    def _bind_run(self, layout: _Layout) -> Run:
        variants = self.variants
        actual = {name: layout.sources[name].array for name in self._ports}
        spread = [name for name in self._feeds.values() if not actual[name].flags.c_contiguous]
        given = layout.sources | {name: GivenInput(stand_in(actual[name])) for name in spread}
        sources = [given[name] for name in self._ports]
        values = [source.segments or source.array for source in sources]
        run = variants.bind_sources(sources, values, self._destinations(layout, {}))
        program = run.executable.program
        lent = {*layout.lent_inputs, *layout.lent_outputs}
        grows = not run.has_epilogue and can_grow(program, self._feeds, lent)
        extended = {program.outputs[i].name for _, i, _ in program.extensions if grows}
        if dense := {*spread} - {self._feeds[name] for name in extended}:
            copies = {name: GivenInput(actual[name].copy()) for name in dense}
            return self._bind_run(replace(layout, sources=layout.sources | copies))
        if not run.executable.has_late_outputs:
            made = dict(zip(variants.output_names, run.results, strict=True))
            own = {n: x for n, x in made.items() if n not in (*layout.lent_outputs, *extended)}
            kept = {
                n: a for n, a in self._own_outputs.items() if n in own and a.shape == own[n].shape
            }
            for name in own.keys() - kept.keys():
                own[name][...] = 0
            if kept:  # the caller may be holding these arrays
                own |= kept
                run = variants.bind_sources(sources, values, self._destinations(layout, own))
            self._own_outputs = own
        growth = Growth(run, actual, self._growth) if grows else None
        self._unbind(layout)
        if not run.executable.has_late_outputs:
            self.outputs.update(zip(variants.output_names, run.results, strict=True))
        self._growth = growth
        if growth is not None:
            self.inputs.grow(growth.tensors, growth.input)
            self.outputs.grow(growth.feeds, growth.output)
        self._attach_state(run, {o: name for o, name in self._feeds.items() if o not in extended})
        self.run = run
        return run

    def _attach_state(self, run: Run, copied: Mapping[str, str]) -> None:
        if initial := run.executable.initial_state():
            if self._variables is None:
                self._variables = aligned(np.frombuffer(initial, np.uint8).copy())
            if self._variables.size != len(initial):
                raise InvalidInput("the restored snapshot is of another model")
            self._initial_variables = initial
            run.task.state = buffers.address_of(self._variables)
        self.has_epilogue = run.has_epilogue or any(
            self.outputs[output].shape != self.inputs[name].shape for output, name in copied.items()
        )
        if not self.has_epilogue:
            pairs = [(self.inputs[name], self.outputs[out]) for out, name in copied.items()]
            run.copy_afterwards(
                (buffers.address_of(to), buffers.address_of(fed), to.nbytes) for to, fed in pairs
            )

    def finish(self, status: int) -> None:
        """Ends a run that has failed, or that has results for Python to place or feed back."""
        run = self.run
        assert run is not None
        if status:
            run.executable.fail(status)
        if self.has_epilogue:
            grown = self._growing.feeds if self._growing else {}
            self.outputs.update({n: x for n, x in run.finish().items() if n not in grown})
            self._set_fed({n: self.outputs[o] for o, n in self._feeds.items() if o not in grown})

    def _set_fed(self, values: Mapping[str, Array]) -> None:
        """State whose shape changes moves to a new buffer."""
        self._catch_up()
        layout = self._layout
        moved = {  # an unpickled array has a type object of its own, which native code declines
            name: GivenInput(x.copy().view(np.dtype(x.dtype.name)))
            for name, x in values.items()
            if x.shape != self.inputs[name].shape
        }
        if moved:
            sources = {**layout.sources, **moved}
            ports = list(self._ports.values())
            try:
                sizes = arguments.bind_dims(ports, [sources[p.name].array.shape for p in ports])
            except InvalidInput as error:
                raise InvalidInput(f"{error}; for a burst, name them apart with shapes=") from None
            lent = {name: x for name, x in layout.lent_inputs.items() if name not in moved}
            self._unbind(replace(layout, sources=sources, lent_inputs=lent, sizes=sizes))
        for name in values.keys() - moved.keys():
            self.inputs[name][...] = values[name]

    def reset(self) -> None:
        fresh = {}
        for name in self._feeds.values():
            port = self._ports[name]
            shape = (
                self.inputs[name].shape if port.shape is None else _shape(port, self._fresh_sizes)
            )
            fresh[name] = _blank(port, shape)
        self._set_fed(fresh)
        self._set_variables(None)

    def snapshot(self) -> Snapshot:
        fed = {name: self.inputs[name].copy() for name in self._feeds.values()}
        return Snapshot(fed, None if self._variables is None else self._variables.tobytes())

    def restore(self, snapshot: Snapshot) -> None:
        if not isinstance(snapshot, Snapshot):
            raise InvalidInput(f"restore takes a burst's snapshot, not {type(snapshot).__name__}")
        types = {name: self.inputs[name].dtype for name in self._feeds.values()}
        size = len(snapshot._variables or self._initial_variables)
        if {name: array.dtype for name, array in snapshot._fed.items()} != types or (
            self.run is not None and size != len(self._initial_variables)
        ):
            raise InvalidInput("the snapshot is of a burst with other state than this one's")
        self._set_fed(snapshot._fed)
        self._set_variables(snapshot._variables)

    def _set_variables(self, content: bytes | None) -> None:
        """The variables are made with the first run, unless a snapshot brings them earlier."""
        values = np.frombuffer(content or self._initial_variables, np.uint8)
        if self._variables is not None and self._variables.size == values.size:
            self._variables[:] = values
        else:
            if values.size:
                self._catch_up()
                self._unbind(self._layout)
            self._variables = aligned(values.copy()) if values.size else None


def _has_read_only(parts: tuple[Array, ...]) -> bool:
    return not all(part.flags.writeable for part in parts)


def _checked_feeds(variants: Variants, feeds: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(feeds, Mapping):
        raise InvalidInput(f"state must be a dict from outputs to inputs, not {feeds!r}")
    arguments.check_names(feeds, variants.output_names, "output")
    arguments.check_names(feeds.values(), variants.input_names, "input")
    if len(set(feeds.values())) < len(feeds):
        raise InvalidInput(f"state feeds two outputs to one input: {dict(feeds)}")
    for output, name in feeds.items():
        given = variants.outputs[variants.output_names.index(output)]
        taken = variants.inputs[variants.input_names.index(name)]
        if given.dtype != taken.dtype or not _may_match(given, taken):
            raise InvalidInput(
                f"output {output!r} is {given.info}, so it cannot feed input {name!r}, "
                f"which is {taken.info}"
            )
    return dict(feeds)


def _may_match(a: Port, b: Port) -> bool:
    if a.shape is None or b.shape is None:
        return True
    fixed = [(x, y) for x, y in zip(a.shape, b.shape, strict=False) if type(x) is type(y) is int]
    return len(a.shape) == len(b.shape) and all(x == y for x, y in fixed)


def _updated(
    old: Mapping[str, object], new: Mapping[str, object], names: tuple[str, ...], what: str
) -> dict[str, object]:
    if not isinstance(new, Mapping):
        raise InvalidInput(f"a burst takes its {what}s as a dict, not {type(new).__name__}")
    arguments.check_names(new, names, what)
    return {name: value for name, value in {**old, **new}.items() if value is not None}


def _own_buffer(port: Port, sizes: Mapping[str, int], previous: Array | None) -> Array:
    """The previous buffer, with its content, if it has the right shape."""
    if port.shape is None:
        if previous is None:
            raise InvalidInput(f"input {port.name!r} has no declared rank, so it needs a buffer")
        return previous
    shape = _shape(port, sizes)
    return previous if previous is not None and previous.shape == shape else _blank(port, shape)


def _shape(port: Port, sizes: Mapping[str, int]) -> tuple[int, ...]:
    """An untold size is 1, or as near to that as its bounds allow."""
    guesses = {dim.name: min(max(dim.min, 1), dim.max) for dim in arguments.dims_of([port])}
    return tuple(dims.evaluate(size, {**guesses, **sizes}) for size in port.shape or ())


def _blank(port: Port, shape: tuple[int, ...]) -> Array:
    """Real zeros, which a quantised tensor stores as its zero point."""
    zero = port.quantization.zero_point if port.quantization else 0
    return np.full(shape, zero if isinstance(zero, int) else 0, port.dtype.name)
