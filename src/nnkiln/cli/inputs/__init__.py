"""From the `[NAME=]FILE` arguments of a command to arrays that suit the model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnkiln import InvalidInput, TensorInfo
from nnkiln.cli.inputs import arrays, images, tables
from nnkiln.cli.inputs.files import File
from nnkiln.cli.inputs.fitting import fit
from nnkiln.cli.inputs.hints import Hints
from nnkiln.runtime.arguments import Array

_SELF_CONTAINED = {".npy": arrays.read_numpy, ".npz": arrays.read_numpy, ".json": arrays.read_json}
_TABLES = (".csv", ".tsv", ".txt")
_RAW = (".bin", ".raw")


def read_inputs(
    arguments: Sequence[str], inputs: Sequence[TensorInfo], hints: Hints
) -> dict[str, Array]:
    """The inputs that the files give. Files without a name go to the remaining inputs, in order."""
    by_name = {info.name: info for info in inputs}
    given = [_split(argument, list(by_name)) for argument in arguments]
    files = [(name, File(path, hints)) for name, path in given]
    if (hints.mean or hints.std) and not any(f.suffix in images.SUFFIXES for _, f in files):
        raise InvalidInput("--mean and --std apply to images, and no input file is one")
    feed: dict[str, Array] = {}
    for name, file in sorted(files, key=lambda pair: pair[0] is None):
        vacant = next((each for each in by_name if each not in feed), None)
        for input_name, content in _contents(file, name, vacant, by_name).items():
            if input_name in feed:
                raise file.error(f"input {input_name!r} is given twice")
            feed[input_name] = content
    return feed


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
) -> dict[str, Array]:
    if file.path.is_dir():
        raise file.error("it is a folder, not a file")
    target = vacant if name is None else name
    if target is None:
        raise file.error(f"there are more files than the model's inputs, {list(inputs)}")
    info = inputs[target]
    if file.suffix in images.SUFFIXES:
        return {target: images.read_image(file, info)}
    content: Any
    if file.suffix in _SELF_CONTAINED:
        content = _SELF_CONTAINED[file.suffix](file)
    elif file.suffix in _TABLES:
        content = tables.read_table(file, info)
    elif file.suffix in _RAW:
        content = arrays.read_raw(file, info)
    else:
        known = ", ".join([*_SELF_CONTAINED, *_TABLES, *_RAW])
        raise file.error(f"its extension is none of {known}, nor that of an image")
    if not isinstance(content, dict):
        return {target: fit(file, content, info)}
    members = _members(file, content, list(inputs) if name is None else [name], target)
    return {key: fit(file, value, inputs[key]) for key, value in members.items()}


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
