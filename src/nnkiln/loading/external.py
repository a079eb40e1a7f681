"""The files beside an ONNX model that hold its weights, which are part of its content."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple


class ExternalFile(NamedTuple):
    """`digest` is empty for a file that cannot be read, or may not be."""

    digest: bytes
    size: int


def locations_in(model: bytes) -> tuple[str, ...]:
    """The names as written, not as resolved, since a link may come to point elsewhere."""
    if b"location" not in model:  # spares nearly every model a second parse
        return ()
    import onnx

    tensors = _tensors(onnx.ModelProto.FromString(model))
    entries = (entry for t in tensors if t.data_location == t.EXTERNAL for entry in t.external_data)
    return tuple(sorted({str(entry.value) for entry in entries if entry.key == "location"}))


def _tensors(message: Any) -> Iterator[Any]:
    """Wherever they are: initializers, attributes, nested graphs and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(inner)


def examine(folder: str | None, location: str) -> ExternalFile:
    """Reads only what the front end would: a regular file inside the model's folder."""
    try:
        if folder is not None:
            root = os.path.realpath(folder)
            path = os.path.realpath(os.path.join(root, location))
            if os.path.commonpath([root, path]) == root and os.path.isfile(path):
                with open(path, "rb", buffering=0) as file:
                    return ExternalFile(hashlib.file_digest(file, "sha256").digest(), file.tell())
    except (OSError, ValueError):
        pass
    return ExternalFile(b"", 0)
