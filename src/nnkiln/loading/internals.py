"""What the command line and the compatibility layers need of a model, beyond its public side."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnkiln.loading.options import Options
from nnkiln.loading.recipe import Recipe
from nnkiln.loading.runtime import default_runtime
from nnkiln.loading.sources import Source, read_source
from nnkiln.program.program import Program
from nnkiln.program.signature import Description, Facts, Part, Port
from nnkiln.runtime.core.buffers import Array
from nnkiln.runtime.core.executable import Executable
from nnkiln.runtime.core.variants import Variants
from nnkiln.runtime.model import Model

if TYPE_CHECKING:
    from nnkiln.frontends.reader import Reader
    from nnkiln.ir.network import Network

_ZIPMAP = "zipmap."


def model_bytes(source: object) -> bytes:
    return read_source(source).read()


def describe(source: object, signature: str | None = None) -> Description:
    """What a model file declares, even one that cannot be compiled."""
    from nnkiln.frontends.formats import open_reader

    found = read_source(source)
    path = Path(found.path) if found.path else None
    return open_reader(found.read(), path=path, signature=signature).description


def _recipe_of(model: Model) -> Recipe:
    recipe = model._life.parts.recipe
    assert isinstance(recipe, Recipe)
    return recipe


def device_name(model: Model) -> str | None:
    """None on the CPU engine."""
    device = _recipe_of(model).hardware.device
    return device.name if device else None


def source_of(model: Model) -> Source:
    return _recipe_of(model).source


def feed_of(model: Model, inputs: Sequence[Array]) -> dict[str, Array]:
    """Every input that the file declares, in its order, with those that `constants` removed."""
    named = dict(zip((info.name for info in model.inputs), inputs, strict=True))
    named |= _recipe_of(model).contents.fixed
    return {port.name: named[port.name] for port in description_of(model).inputs}


def network_of(model: Model, program: Program) -> Network:
    """Translates the model again, as it was for one of its programs."""
    shapes = {port.name: port.shape or () for port in program.inputs}
    return _recipe_of(model).network(Facts(dict(program.guards), shapes))


def origins_behind(model: Model, part: Part) -> set[str]:
    """The nodes that a part of an ONNX model needs."""
    from nnkiln.frontends.onnx import OnnxReader

    source = source_of(model)
    return OnnxReader(source.view(), Path(source.path) if source.path else None, part).origins()


def with_data_folder(source: object, folder: str) -> Source:
    """For an ONNX model whose external data is not beside it."""
    found = read_source(source)
    return Source(found.digest, found.size, found.read(), os.path.abspath(f"{folder}/model.onnx"))


def load_edited(
    source: object, options: Mapping[str, Any], edit: Callable[[Reader], Reader]
) -> Model:
    """As `load`, with `edit` between the file and the compiler. No cache is used."""
    chosen = Options(**options)._replace(cache=False)
    model = default_runtime._adopt(Recipe(source, chosen, edit=edit), chosen.for_running(), None)
    model.load()
    return model


def constants_of(model: Model) -> Mapping[str, Array]:
    return _recipe_of(model).contents.fixed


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


def variants_of(model: Model) -> Variants:
    return model._variants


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
