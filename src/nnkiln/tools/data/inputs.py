"""From the `[NAME=]FILE` arguments of a command to arrays that suit the model."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nnkiln import InvalidInput, TensorInfo
from nnkiln.runtime.core.buffers import Array
from nnkiln.tools.data import arrays, folders, images, sounds, tables
from nnkiln.tools.data.files import File, Hints
from nnkiln.tools.data.fitting import fit

_SELF_CONTAINED = {".npy": arrays.open_npy, ".npz": arrays.read_numpy}
_TABLES = (".csv", ".tsv", ".txt")
_RAW = (".bin", ".raw")


class Given(NamedTuple):
    """What a file holds for one input: an array, Python's numbers, or an array still on disk."""

    file: File
    content: Any

    def fitted(self, info: TensorInfo) -> Array:
        content = self.content
        if self.file.suffix in images.SUFFIXES:  # a picture is read to suit its input
            picture: Array = content
            return picture
        return fit(self.file, content[:] if isinstance(content, arrays.OnDisk) else content, info)


def read_inputs(
    arguments: Sequence[str], inputs: Sequence[TensorInfo], hints: Hints
) -> dict[str, Array]:
    """The inputs that the files give. Files without a name go to the remaining inputs, in order."""
    files = name_files(arguments, inputs, hints)
    require_images([file for _, file in files], hints)
    by_name = {info.name: info for info in inputs}
    return {name: each.fitted(by_name[name]) for name, each in assign(files, inputs).items()}


def name_files(
    arguments: Sequence[str], inputs: Sequence[TensorInfo], hints: Hints
) -> list[tuple[str | None, File]]:
    given = [_split(argument, [info.name for info in inputs]) for argument in arguments]
    return [(name, File(path, hints)) for name, path in given]


def files_behind(argument: str) -> Iterator[Path]:
    """All that an argument could have read, whatever the model's inputs are called."""
    tails = [argument[index + 1 :] for index, letter in enumerate(argument) if letter == "="]
    for path in [argument, *map(os.path.expanduser, tails)]:
        if os.path.isdir(path):
            yield from (
                file for file in folders.files_in(path) if file.suffix.lower() in images.SUFFIXES
            )
        else:
            yield Path(path)


def require_images(files: Sequence[File], hints: Hints) -> None:
    if (hints.mean or hints.std) and not any(file.suffix in images.SUFFIXES for file in files):
        raise InvalidInput("--mean and --std apply to images, and no input file is one")
    has_sound = any(file.suffix in sounds.SUFFIXES for file in files)
    if (hints.rate or hints.channel or hints.frame or hints.context) and not has_sound:
        raise InvalidInput(
            "--rate, --channel, --frame and --context apply to recordings, and no input file is one"
        )


def assign(
    files: Sequence[tuple[str | None, File]], inputs: Sequence[TensorInfo]
) -> dict[str, Given]:
    by_name = {info.name: info for info in inputs}
    given: dict[str, Given] = {}
    for name, file in sorted(files, key=lambda pair: pair[0] is None):
        vacant = next((each for each in by_name if each not in given), None)
        for input_name, content in _contents(file, name, vacant, by_name).items():
            if input_name in given:
                raise file.error(f"input {input_name!r} is given twice")
            given[input_name] = Given(file, content)
    return given


def _split(argument: str, names: list[str]) -> tuple[str | None, Path]:
    """Both a name and a path may hold an equals sign."""
    for name in sorted(names, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, Path(os.path.expanduser(argument[len(name) + 1 :]))
    if "=" in argument and not os.path.exists(argument):
        name = argument.partition("=")[0]
        raise InvalidInput(f"the model has no input {name!r}; its inputs are {names}")
    return None, Path(argument)


def _contents(
    file: File, name: str | None, vacant: str | None, inputs: dict[str, TensorInfo]
) -> dict[str, Any]:
    if file.path.is_dir():
        raise file.error("it is a folder, not a file")
    target = vacant if name is None else name
    if target is None:
        raise file.error(f"there are more files than the model's inputs, {list(inputs)}")
    info, names = inputs[target], list(inputs) if name is None else [name]
    content: Any
    if file.suffix in images.SUFFIXES:
        content = images.read_image(file, info)
    elif file.suffix in _SELF_CONTAINED:
        content = _SELF_CONTAINED[file.suffix](file)
    elif file.suffix == ".json":
        content = arrays.read_json(file, any(inputs[each].dtype.kind == "U" for each in names))
    elif file.suffix in _TABLES:
        content = tables.read_table(file, info, [inputs[each] for each in names])
    elif file.suffix in sounds.SUFFIXES:
        content = sounds.read_sound(file, info)
    elif file.suffix in _RAW:
        content = arrays.open_raw(file, info)
    else:
        known = ", ".join([*_SELF_CONTAINED, ".json", *_TABLES, *_RAW, *sounds.SUFFIXES])
        raise file.error(f"its extension is none of {known}, nor that of an image")
    return (
        _members(file, content, names, target) if isinstance(content, dict) else {target: content}
    )


def _members(file: File, content: dict[str, Any], names: list[str], target: str) -> dict[str, Any]:
    """Arrays go by name. One that is alone in its file may have any."""
    members = {name: content[name] for name in names if name in content}
    if not members and len(content) == 1:
        [(key, value)] = content.items()
        file.did(f"gave its only array, {key!r}, to input {target!r}")
        return {target: value}
    if not members:
        raise file.error(f"it holds {list(content)}, but none of the inputs {names}")
    if unused := [key for key in content if key not in members]:
        file.did(f"took {list(members)} and left out {unused}")
    return members
