"""A model's inputs, outputs and metadata, in ONNX Runtime's terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from nnkiln import Model, TensorInfo
from nnkiln.compat._ort_types import tensor_type
from nnkiln.loading import internals

_CUSTOM = "custom."


@dataclass(frozen=True)
class NodeArg:
    """A dimension is a size, the name that the file gives it, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def model_metadata(text: Mapping[str, str]) -> ModelMetadata:
    return ModelMetadata(
        producer_name=text.get("producer", ""),
        graph_name=text.get("graph_name", ""),
        graph_description=text.get("graph_description", ""),
        domain=text.get("domain", ""),
        description=text.get("description", ""),
        version=int(text.get("version", 0)),
        custom_metadata_map={
            key.removeprefix(_CUSTOM): value
            for key, value in text.items()
            if key.startswith(_CUSTOM)
        },
    )


def node_args(model: Model) -> tuple[list[NodeArg], list[NodeArg], list[NodeArg]]:
    """The inputs, the outputs, and the initializers that a feed may replace."""
    description = internals.description_of(model)
    ports = (*description.inputs, *description.outputs, *description.overridable)
    declared = {port.name: port.info for port in ports}
    words = {s: s for info in declared.values() for s in info.shape or () if isinstance(s, str)}
    words |= description.spellings
    zipmaps = internals.zipmap_keys(model)

    def node_arg(info: TensorInfo) -> NodeArg:
        if info.name in zipmaps:
            key = "string" if any(isinstance(key, str) for key in zipmaps[info.name]) else "int64"
            return NodeArg(info.name, f"seq(map({key},tensor(float)))", [])
        return NodeArg(info.name, tensor_type(info.dtype), _shape(info, declared[info.name], words))

    inputs, outputs = (list(map(node_arg, infos)) for infos in (model.inputs, model.outputs))
    return inputs, outputs, [node_arg(port.info) for port in description.overridable]


def _shape(
    found: TensorInfo, declared: TensorInfo, words: Mapping[str, str]
) -> list[int | str | None]:
    """A size that compiling found comes first, then the file's word, then a name passed along."""
    actual = found.shape or ()
    stated = declared.shape if declared.shape and len(declared.shape) == len(actual) else actual
    return [
        next(s for s in (size, said) if isinstance(s, int))
        if isinstance(size, int) or isinstance(said, int)
        else words.get(said) or words.get(size) or None
        for size, said in zip(actual, stated, strict=True)
    ]
