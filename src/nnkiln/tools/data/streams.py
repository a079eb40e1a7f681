"""Taking frames through a model in order, with some of its outputs fed back as inputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from nnkiln import InvalidInput, Model, TensorInfo
from nnkiln.loading import internals
from nnkiln.tools.data import sounds
from nnkiln.tools.data.files import File, Hints
from nnkiln.tools.data.inputs import Given


def with_stated_rate(hints: Hints, model: Model) -> Hints:
    """Where `--rate` is not given, a constant input or the metadata may tell it."""
    stated = {**internals.description_of(model).metadata, **internals.constants_of(model)}
    rates = (str(value) for key, value in stated.items() if key.lower() in sounds.RATE_NAMES)
    return replace(hints, rate=hints.rate or next((int(r) for r in rates if r.isdecimal()), None))


def fed_back(model: Model, flags: Sequence[str]) -> dict[str, str]:
    """For each input that `--state` names, its output."""
    pairs = {f"{o.name}={i.name}": (i.name, o.name) for o in model.outputs for i in model.inputs}
    for flag in flags:
        if flag not in pairs:
            outputs, inputs = (
                [info.name for info in side] for side in (model.outputs, model.inputs)
            )
            raise InvalidInput(f"--state {flag} is not one of {outputs}, =, and one of {inputs}")
    return dict(pairs[flag] for flag in flags)


def supply(given: dict[str, Given], model: Model, state: dict[str, str]) -> None:
    """Adds what needs no file: a recording's rate, and zeros for any state that is fed back."""
    if not given:
        return
    recordings = [each.file for each in given.values() if each.file.suffix in sounds.SUFFIXES]
    file = [*recordings, *(each.file for each in given.values())][0]
    for info in model.inputs:
        if recordings and info.name.lower() in sounds.RATE_NAMES:
            _supply_rate(given, info, file)
        is_spare = bool(recordings) and info.name not in given and info.name not in state
        if is_spare and (output := _successor(info, model.outputs, state.values())) is not None:
            state[info.name] = output
            file.did(f"fed output {output!r} back to input {info.name!r}, starting from zeros")
        if info.name in state and info.name not in given:
            shape = [size if isinstance(size, int) else 1 for size in info.shape or ()]
            given[info.name] = Given(file, np.zeros(shape, info.dtype))


def _supply_rate(given: dict[str, Given], info: TensorInfo, file: File) -> None:
    rate = sounds.rate_of(file)
    if info.name not in given:
        file.did(f"gave its rate to input {info.name!r}")
        given[info.name] = Given(file, np.full((1,) * len(info.shape or ()), rate, info.dtype))
    elif np.any((stated := given[info.name].fitted(info)) != rate):
        raise file.error(f"it is sampled at {rate:,} Hz, but input {info.name!r} is {stated}")


def _successor(
    info: TensorInfo, outputs: Sequence[TensorInfo], taken: Collection[str]
) -> str | None:
    """The only output that could be the input's next value, or the only such one named after it."""

    def suits(output: TensorInfo) -> bool:
        ours, theirs = info.shape or (), output.shape or ()
        sizes = zip(ours, theirs, strict=False)
        is_alike = all(a == b or isinstance(a, str) or isinstance(b, str) for a, b in sizes)
        return is_alike and (output.dtype, len(theirs)) == (info.dtype, len(ours))

    names = [output.name for output in outputs if suits(output) and output.name not in taken]
    names = [name for name in names if name.startswith(info.name)] or names
    return names[0] if len(names) == 1 and len(outputs) > len(taken) + 1 else None
