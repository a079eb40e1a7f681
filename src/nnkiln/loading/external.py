"""The files beside an ONNX model that hold its weights, which are part of its content."""

from __future__ import annotations

import hashlib
import os
from typing import NamedTuple

from nnkiln import limits


class ExternalFile(NamedTuple):
    """`digest` is empty for a file that cannot be read, or may not be."""

    digest: bytes
    size: int


def locations_in(model: bytes) -> tuple[str, ...]:
    """The names as written, not as resolved, since a link may come to point elsewhere."""
    import onnx

    from nnkiln.frontends.onnx import tensors

    if not tensors.may_have_external_data(model):
        return ()
    found = tensors.external_tensors(onnx.ModelProto.FromString(model))
    entries = (entry for tensor in found for entry in tensor.external_data)
    return tuple(sorted({str(entry.value) for entry in entries if entry.key == "location"}))


def examine(folder: str | None, location: str) -> ExternalFile:
    """Reads only what the front end would: a regular file inside the model's folder."""
    try:
        if folder is not None:
            root = os.path.realpath(folder)
            path = os.path.realpath(os.path.join(root, location))
            if os.path.commonpath([root, path]) == root and os.path.isfile(path):
                limits.FILE_BYTES.check(os.path.getsize(path), "an external file has {} bytes")
                with open(path, "rb", buffering=0) as file:
                    return ExternalFile(hashlib.file_digest(file, "sha256").digest(), file.tell())
    except (OSError, ValueError):
        pass
    return ExternalFile(b"", 0)
