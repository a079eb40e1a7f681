"""What the command line and the compatibility layers need of a model, beyond its public side."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnkiln.loading.options import fixed_values
from nnkiln.loading.sources import read_source
from nnkiln.program.program import Program
from nnkiln.program.signature import Description, Facts, Port
from nnkiln.runtime.arguments import Array
from nnkiln.runtime.executable import Executable
from nnkiln.runtime.model import Model

if TYPE_CHECKING:
    from nnkiln.frontends.reader import Reader
    from nnkiln.ir.graph import Graph

_ZIPMAP = "zipmap."


def model_bytes(source: object) -> bytes:
    return read_source(source).read()


def describe(source: object, signature: str | None = None) -> Description:
    """What a model file declares, even one that cannot be compiled."""
    return _reader(source, signature).description


def graph_of(source: object, program: Program, options: Mapping[str, Any]) -> Graph:
    """The front end's graph behind a program that was loaded with these options."""
    from nnkiln.frontends.network import translate

    reader = _reader(source, options.get("signature"))
    constants = fixed_values(reader.description.inputs, options.get("constants") or {})
    facts = Facts(shapes={port.name: port.shape or () for port in program.inputs})
    return translate(reader, facts, constants).graph


def _reader(source: object, signature: str | None) -> Reader:
    from nnkiln.frontends.formats import open_reader

    found = read_source(source)
    folder = Path(found.folder) if found.folder else None
    return open_reader(found.read(), folder=folder, signature=signature)


def description_of(model: Model) -> Description:
    return model._description


def ports_of(model: Model) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    """The inputs and the outputs, with symbolic sizes."""
    return model._variants.inputs, model._variants.outputs


def zipmap_keys(model: Model) -> dict[str, list[int | str]]:
    """For each output that the file declares as dictionaries, the key of each column."""
    return {
        key.removeprefix(_ZIPMAP): json.loads(text)
        for key, text in description_of(model).metadata.items()
        if key.startswith(_ZIPMAP) and description_of(model).format == "onnx"
    }


def only_program(model: Model) -> Program | None:
    """None for a model that has a variant for each value of some input."""
    only = model._variants.only
    return None if only is None else only.executable.program


def executable_for(model: Model, inputs: Sequence[Array]) -> Executable:
    variants = model._variants
    return variants.select(variants.clean(inputs)).executable


def state_of(model: Model, inputs: Sequence[Array]) -> Array | None:
    """The bytes of the model's variables, in place; `inputs` are those of its next run."""
    state = executable_for(model, inputs)._state
    return None if state is None else state.content
