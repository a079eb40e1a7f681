"""The rows that `run` is to score: those of long arrays, or of many files."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnkiln import InvalidInput, Model, TensorInfo
from nnkiln.runtime.core.buffers import Array
from nnkiln.tools.data import fitting, sounds, streams
from nnkiln.tools.data.arrays import OnDisk
from nnkiln.tools.data.files import File, Hints, Misuse, first_of_each_kind
from nnkiln.tools.data.folders import images_in
from nnkiln.tools.data.inputs import Given, assign, name_files, require_images


class Rows(NamedTuple):
    """Some rows for each input that varies, and the file that they are, where files are many."""

    columns: dict[str, Array]
    file: File | None = None

    @property
    def size(self) -> int:
        return len(next(iter(self.columns.values())))


class Failure(NamedTuple):
    file: File
    cause: str


class Arrays:
    """One file for each input. Those that have many rows are read side by side."""

    def __init__(self, given: dict[str, Given], model: Model) -> None:
        inputs = model.inputs
        self._given = given
        self._inputs = {info.name: info for info in inputs}
        shapes = {name: np.shape(given[name].content) for name in self._inputs}
        misfits = [i.name for i in inputs if fitting.fitted_shape(shapes[i.name], i) is None]
        stacks = {}
        for name, info in self._inputs.items():
            has_batch = _has_batch(info, model.outputs)
            stack = _stack(shapes[name], info, has_batch, has_batch or _has_open_batch(info))
            if stack is None:
                raise fitting.misfit(given[name].file, shapes[name], info)
            stacks[name] = stack
        self.suit_one_run = not misfits
        self.values = sum(map(math.prod, shapes.values()))
        batched = [n for n in stacks if n in misfits or _has_open_batch(self._inputs[n])]
        counts = {name: stacks[name][0] for name in batched or list(stacks)[:1]}
        self.total = max((counts[name] for name in misfits or counts), default=0)
        self._stacks = {name: stacks[name] for name in counts if counts[name] == self.total}
        if set(misfits) - set(self._stacks):
            raise InvalidInput(f"the inputs differ in their numbers of rows: {counts}")
        self._remark = first_of_each_kind()
        self.recording = next(
            (g.file for g in given.values() if g.file.suffix in sounds.SUFFIXES), None
        )

    def whole(self) -> dict[str, Array]:
        return {name: self._given[name].fitted(info) for name, info in self._inputs.items()}

    def shared(self) -> dict[str, Array]:
        others = (info for name, info in self._inputs.items() if name not in self._stacks)
        return {info.name: self._given[info.name].fitted(info) for info in others}

    def read(self, size: int, *, quietly: bool = False) -> Iterator[Rows]:
        stacked = {name: self._stacked(name, quietly) for name in self._stacks}
        for start in range(0, self.total, size):
            stop = min(start + size, self.total)
            columns = {}
            for name, rows in stacked.items():
                file = self._given[name].file
                columns[name] = rows[start:stop]
                if isinstance(rows, OnDisk):
                    part = f", rows {start} to {stop - 1}" if size < self.total else ""
                    file = replace(file, part=part, remark=_silent if quietly else self._remark)
                    info = replace(self._inputs[name], shape=None)
                    columns[name] = fitting.fit(file, columns[name], info)
            yield Rows(columns)

    def _stacked(self, name: str, quietly: bool) -> Array | OnDisk:
        file, content = self._given[name]
        file = replace(file, remark=_silent if quietly else self._remark)
        shape = self._stacks[name]
        if isinstance(content, OnDisk) and (folded := content.reshaped(shape)) is not None:
            if shape != content.shape:
                file.did(f"reshaped {list(content.shape)} to {list(shape)}")
            return folded
        return Given(file, content).fitted(replace(self._inputs[name], shape=shape)).reshape(shape)


class Files:
    """Many files for one input."""

    def __init__(
        self, files: list[File], info: TensorInfo, has_batch: bool, shared: dict[str, Array]
    ) -> None:
        self.total = len(files)
        self._files = files
        self._info = info
        self._has_batch = has_batch
        self._shared = shared

    def shared(self) -> dict[str, Array]:
        return self._shared

    def read(self) -> Iterator[Rows | Failure]:
        """One item for each file."""
        remark = first_of_each_kind()
        headings: list[str] = []
        for file in self._files:
            try:
                yield Rows(self._columns(replace(file, remark=remark, headings=headings)), file)
            except Misuse:
                raise
            except InvalidInput as error:
                yield Failure(file, str(error).removeprefix(f"{file.path}: "))
            except OSError as error:
                yield Failure(file, error.strerror or str(error))

    def _columns(self, file: File) -> dict[str, Array]:
        info = self._info
        if file.path.is_dir():
            next(file.path.iterdir(), None)  # raises the reason that it could not be listed
        given = assign([(info.name, file)], [info])[info.name]
        shape = np.shape(given.content)
        stack = _stack(shape, info, self._has_batch, self._has_batch and _has_open_batch(info))
        if stack is None or not stack[0]:
            raise fitting.misfit(file, shape, info)
        return {info.name: given.fitted(replace(info, shape=stack)).reshape(stack)}


def find_samples(
    arguments: Sequence[str], model: Model, hints: Hints, state: dict[str, str]
) -> Arrays | Files:
    """A folder is many files, and so are several files for a model with one input.

    `state` has the inputs that are fed back, and gains those that are found for a recording.
    """
    inputs = model.inputs
    named = name_files(arguments, inputs, streams.with_stated_rate(hints, model))
    if len(inputs) == 1 and len(named) > 1:
        many = named
    else:
        many = [(name, file) for name, file in named if file.path.is_dir()]
        if len(many) > 1:
            raise InvalidInput("only one of the model's inputs can come from a folder")
    files = [
        each for _, file in many for each in (images_in(file) if file.path.is_dir() else [file])
    ]
    require_images([*files, *(file for _, file in named)], hints)
    if not many or not inputs:
        given = assign(named, inputs)
        streams.supply(given, model, state)
        _require_all(given, inputs)
        return Arrays(given, model)
    if state:
        raise InvalidInput("--state needs one file for each input, not a folder of them")
    name = many[0][0]
    if name is None:
        taken = {name for name, _ in named} if len(inputs) > 1 else set()
        vacant = [info.name for info in inputs if info.name not in taken]
        place = [pair for pair in named if pair[0] is None].index(many[0])
        if place >= len(vacant):
            raise many[0][1].error("there are more files than the model's inputs")
        name = vacant[place]
    others = [info for info in inputs if info.name != name]
    rest = [] if many is named else [pair for pair in named if pair != many[0]]
    if any(other == name for other, _ in rest):
        raise InvalidInput(f"input {name!r} is given twice")
    given = assign(rest, others)
    _require_all(given, others)
    shared = {info.name: given[info.name].fitted(info) for info in others}
    [varying] = (info for info in inputs if info.name == name)
    return Files(files, varying, _has_batch(varying, model.outputs), shared)


def _require_all(given: Mapping[str, Given], inputs: Sequence[TensorInfo]) -> None:
    if missing := [f"{info.name}=FILE ({info})" for info in inputs if info.name not in given]:
        raise InvalidInput(f"the model also needs {', '.join(missing)}")


def _has_open_batch(info: TensorInfo) -> bool:
    return bool(info.shape and isinstance(info.shape[0], str))


def _has_batch(info: TensorInfo, outputs: Sequence[TensorInfo]) -> bool:
    """Whether the first axis runs through the model. In a fixed vector it counts features."""
    if not info.shape or (len(info.shape) == 1 and not _has_open_batch(info)):
        return False
    return all(output.shape and output.shape[0] == info.shape[0] for output in outputs)


def _stack(
    shape: tuple[int, ...], info: TensorInfo, has_batch: bool, part: bool
) -> tuple[int, ...] | None:
    """`shape` as rows: of the input's batch if it has one, or else each a whole input.

    A shape that suits the input as it is counts as one row, unless `part` is set.
    """
    single = fitting.fitted_shape(shape, info)
    if info.shape is None:
        return (1, *shape)
    if single is not None:
        return single if part or single[:1] == (1,) else (1, *single)
    candidates = [("rows", *info.shape[1:])] if has_batch or info.shape[:1] == (1,) else []
    candidates += [] if _has_open_batch(info) else [("rows", *info.shape)]
    found = (fitting.fitted_shape(shape, replace(info, shape=each)) for each in candidates)
    return next(filter(None, found), None)


def _silent(name: str, what: str) -> None:
    """For a trial reading."""
