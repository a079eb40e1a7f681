"""A model's inputs, outputs and metadata, in ONNX Runtime's terms."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from nnkiln import Model, TensorInfo
from nnkiln.loading import internals

_TYPE_NAMES = {"float32": "float", "float64": "double"}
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


def tensor_type(dtype: np.dtype[np.generic]) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name)})"


def node_args(model: Model) -> tuple[list[NodeArg], list[NodeArg]]:
    """The inputs and the outputs."""
    description = internals.description_of(model)
    declared = {port.name: port.info for port in (*description.inputs, *description.outputs)}
    names = {name for info in declared.values() for name in _named_sizes(info)}
    zipmaps = internals.zipmap_keys(model)

    def node_arg(info: TensorInfo) -> NodeArg:
        if info.name in zipmaps:
            key = "string" if any(isinstance(key, str) for key in zipmaps[info.name]) else "int64"
            return NodeArg(info.name, f"seq(map({key},tensor(float)))", [])
        return NodeArg(info.name, tensor_type(info.dtype), _shape(info, declared[info.name], names))

    return list(map(node_arg, model.inputs)), list(map(node_arg, model.outputs))


def _named_sizes(info: TensorInfo) -> list[str]:
    """Without the names that the front end made up for sizes that have none."""
    return [
        size
        for axis, size in enumerate(info.shape or ())
        if isinstance(size, str) and size.rstrip("_") != f"{info.name}_{axis}".lstrip("?")
    ]


def _shape(
    found: TensorInfo, declared: TensorInfo, names: Collection[str]
) -> list[int | str | None]:
    """A size that compiling found comes first, then the file's word, then a name passed along."""
    actual = found.shape or ()
    stated = declared.shape if declared.shape and len(declared.shape) == len(actual) else actual
    return [
        size
        if isinstance(size, int)
        else next((s for s in (said, size) if isinstance(s, int) or s in names), None)
        for size, said in zip(actual, stated, strict=True)
    ]
