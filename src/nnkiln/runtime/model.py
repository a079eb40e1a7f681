"""The object that users hold."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from nnkiln.errors import InvalidState, Unsupported
from nnkiln.program.signature import Description, TensorInfo
from nnkiln.runtime.core.arguments import dims_of, in_order, outputs_in_order
from nnkiln.runtime.core.buffers import Array
from nnkiln.runtime.core.variants import Variants
from nnkiln.runtime.jobs import starting
from nnkiln.runtime.jobs.job import CompletionPool, Job, Queue
from nnkiln.runtime.life import Life, Parts
from nnkiln.runtime.registry import Registry
from nnkiln.runtime.requests import Requests, run_many, submit_many

# These are imported when first used, as every process would pay for defining their classes.
if TYPE_CHECKING:
    from nnkiln.runtime.bursts.burst import Burst
    from nnkiln.runtime.reports import ModelInfo, Stats


class Model:
    """From `nnkiln.load` or `Runtime.create`. Many threads may use it at once.

    `model(*inputs, out=None, dims=None)` takes the inputs in order or by name, and gives an array,
    or a tuple of them for several outputs. `out` is a buffer, or a tuple of them.

    `model(batch)` takes a dict of columns with any number of rows, as Ray Data passes it. It gives
    the columns that are no input, and a column for each output.
    """

    # `__call__` is a slot that holds the native entry, so that a call runs no Python code.
    __slots__ = (
        "__call__",
        "__weakref__",
        "_input_names",
        "_life",
        "_name",
        "_output_names",
        "_revive",
    )
    __call__: Callable[..., Any]

    def __init__(
        self, parts: Parts, registry: Registry, name: str | None, revive: Callable[..., Model]
    ) -> None:
        """`revive(recipe, options, name, is_loaded)` makes the model again from its pickle."""
        self._name = name
        self._revive = revive
        self._input_names = tuple(port.name for port in parts.recipe.contents.inputs)
        self._output_names = tuple(port.name for port in parts.recipe.contents.description.outputs)
        self._life = Life(parts, registry, partial(_install, weakref.ref(self)))

    @property
    def _description(self) -> Description:
        return self._life.parts.recipe.contents.description

    @property
    def _variants(self) -> Variants:
        return self._life.loaded()

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(port.info for port in self._life.parts.recipe.contents.inputs)

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """As the file declares them, until loading has worked out their shapes."""
        try:
            ports = self._variants.outputs
        except InvalidState:
            ports = self._description.outputs
        return tuple(port.info for port in ports)

    @property
    def info(self) -> ModelInfo:
        from nnkiln.runtime.reports import ModelInfo

        recipe = self._life.parts.recipe
        return ModelInfo(
            name=self._name,
            format=recipe.contents.description.format,
            version=int(recipe.contents.description.metadata.get("version", 0)),
            state=self._life.phase,
            inputs=self.inputs,
            outputs=self.outputs,
            dims=dims_of(recipe.contents.inputs),
        )

    def stats(self) -> Stats:
        from nnkiln.runtime.reports import Stats

        life = self._life
        recipe, usage = life.parts.recipe, life.usage
        return Stats(
            runs=usage.runs + usage.job_runs,
            failed_runs=usage.failures + usage.job_failures,
            jobs=usage.jobs,
            cancelled_jobs=usage.cancelled,
            loads=life.loads,
            unloads=life.unloads,
            compiles=recipe.compiles,
            cache_hits=recipe.cache_hits,
        )

    def cache_blob(self) -> bytes:
        """The compiled code and weights, for the `cache_blob` option of a later load."""
        return self._life.parts.recipe.blob()

    def load(self) -> None:
        """Compiles the model, or reads it from the cache."""
        self._life.change("load")

    def unload(self) -> None:
        """Refuses new runs, waits for those in flight, and frees code, weights and workspaces."""
        self._life.change("unload")

    def load_start(self, *, queue: Queue | None = None, user: Any = None) -> Job:
        return self._life.start("load", queue, user)

    def unload_start(self, *, queue: Queue | None = None, user: Any = None) -> Job:
        return self._life.start("unload", queue, user)

    def destroy(self) -> None:
        """Takes an unloaded model out of its runtime, for good."""
        registry = self._life.registry
        with registry.lock.held:
            self._life.destroy()
            registry.remove(self)

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        out: Mapping[str, Any] | None = None,
        dims: Mapping[str, int] | None = None,
    ) -> dict[str, Array]:
        """Takes the inputs by name, and gives the outputs by name, in the model's order.

        `dims` gives the sizes of dimensions that raw buffers cannot tell.
        """
        names = self._output_names
        if type(inputs) is dict and tuple(inputs) == self._input_names:
            arguments: Any = inputs.values()
        else:
            arguments = in_order(inputs, self._input_names)
        if dims is not None:
            buffers = None if out is None else outputs_in_order(out, names)
            result = self.__call__(*arguments, out=buffers, dims=dims)
        elif out is None:
            result = self.__call__(*arguments)
        else:
            result = self.__call__(*arguments, out=outputs_in_order(out, names))
        return {names[0]: result} if len(names) == 1 else dict(zip(names, result, strict=True))

    def submit(
        self,
        inputs: Mapping[str, Any],
        *,
        out: Mapping[str, Any] | None = None,
        dims: Mapping[str, int] | None = None,
        queue: Queue | None = None,
        pool: CompletionPool | None = None,
        user: Any = None,
        measure: bool = False,
    ) -> Job:
        """Checks the arguments as `run` does, and leaves the run to the runtime's workers.

        The buffers must not change until the job ends. It is then delivered to `queue`, if there
        is one. Raises Busy, with nothing started, if `pool` is exhausted or `queue` is full.
        """
        life = self._life
        variants = life.loaded("poll" if queue is None else "event")
        buffers = None if out is None else outputs_in_order(out, self._output_names)
        run = variants.bind(in_order(inputs, self._input_names), buffers, dims)
        return starting.start(starting.job_for(run, life.crew(), queue, pool, user, measure))

    def run_many(self, requests: Requests) -> list[dict[str, Array]]:
        """Runs each `Request`, or dict of inputs, in order on this thread."""
        return run_many(self._life, requests)

    def submit_many(self, requests: Requests) -> list[Job]:
        """The jobs of the requests that were accepted: all, up to a full pool or queue."""
        return submit_many(self._life, requests)

    def burst(
        self,
        *,
        state: Mapping[str, str] | None = None,
        inputs: Mapping[str, Any] | None = None,
        out: Mapping[str, Any] | None = None,
        dims: Mapping[str, int] | None = None,
    ) -> Burst:
        """`state` names outputs, and the inputs that they become after each run.

        The other options are those of `Burst.bind`. A dimension that nothing sizes is 1.
        """
        from nnkiln.runtime.bursts.burst import Burst

        if named := [i.name for i in (*self.inputs, *self.outputs) if i.dtype.kind == "U"]:
            raise Unsupported(f"a burst has buffers of numbers, but {named[0]!r} holds strings")
        burst = Burst(self._life.loaded("sync"), {} if state is None else state)
        burst.bind(inputs=inputs, out=out, dims=dims)
        return burst

    def reset(self) -> None:
        """Clears the state that a model with variables keeps between calls."""
        if (variant := self._variants.latest) is not None:
            variant.executable.reset()

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self._life.parts
        return self._revive, (parts.recipe, parts.options, self._name, self._life.phase == "loaded")

    def __repr__(self) -> str:
        name = "" if self._name is None else f" {self._name!r}"
        phase = self._life.phase
        if phase == "destroyed":
            return f"<nnkiln.Model{name}, destroyed>"
        ins, outs = (", ".join(f"{t.name}: {t}" for t in s) for s in (self.inputs, self.outputs))
        return (
            f"<nnkiln.Model{name} ({ins}) -> ({outs}){'' if phase == 'loaded' else ', ' + phase}>"
        )


def _install(held: weakref.ref[Model], entry: Callable[..., Any]) -> None:
    if (model := held()) is not None:
        model.__call__ = entry
