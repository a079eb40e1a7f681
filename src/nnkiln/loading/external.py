"""The files beside an ONNX model that hold its weights, which are part of its content."""

from __future__ import annotations

import hashlib
import os
from typing import NamedTuple

from nnkiln import limits
from nnkiln.errors import InvalidModel
from nnkiln.loading.store import Store
from nnkiln.program.key import key_of
from nnkiln.system.mappings import stamp_of


class ExternalFile(NamedTuple):
    """`digest` is empty for a file that cannot be read, or may not be."""

    digest: bytes
    size: int


def locations_in(model: bytes | memoryview) -> tuple[str, ...]:
    """The names as written, not as resolved, since a link may come to point elsewhere.

    There are none in a file of another format.
    """
    from nnkiln.frontends import data_files

    if isinstance(model, memoryview):
        from nnkiln.frontends.onnx.wire import without_weights

        model = without_weights(model)[0]
    if not data_files.may_name_files(model):
        return ()
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

    from nnkiln.frontends.onnx import tensors

    try:
        found = tensors.external_tensors(onnx.ModelProto.FromString(model))
    except DecodeError:
        return ()
    entries = (entry for tensor in found for entry in tensor.external_data)
    return tuple(sorted({str(entry.value) for entry in entries if entry.key == "location"}))


def examine(model_path: str | None, location: str, store: Store) -> ExternalFile:
    """Reads only what the front end would."""
    from nnkiln.frontends import data_files

    try:
        path = data_files.find(model_path, location)
        limits.FILE_BYTES.check(os.path.getsize(path), "an external file has {} bytes")
        with open(path, "rb", buffering=0) as file:
            key = _unchanged_key(file.fileno())
            if key is not None and (known := store.get(key)) is not None:
                return ExternalFile(*known)
            found = ExternalFile(hashlib.file_digest(file, "sha256").digest(), file.tell())
            if key is not None and key == _unchanged_key(file.fileno()):
                store.put(key, os.path.basename(location), tuple(found))
            return found
    except (OSError, InvalidModel):
        return ExternalFile(b"", 0)


def _unchanged_key(descriptor: int) -> bytes | None:
    stamp = stamp_of(descriptor)
    return None if stamp is None else key_of("digest", file=stamp)
