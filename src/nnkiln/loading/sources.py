"""Getting a model's bytes from whatever names it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from nnkiln.errors import InvalidInput, InvalidModel, Unsupported

_HUB = "hf://"


@dataclass(frozen=True)
class Source:
    """`folder` is where external data may lie; a model that came as bytes has none."""

    data: bytes
    folder: Path | None = None


def read_source(source: object) -> Source:
    if isinstance(source, bytes | bytearray | memoryview):
        return Source(bytes(source))
    if isinstance(source, str) and source.startswith(_HUB):
        source = _download(source)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        try:
            return Source(path.read_bytes(), path.absolute().parent)
        except OSError as error:
            raise InvalidModel(f"cannot read {path}: {error.strerror}") from None
    if type(source).__name__ == "ModelProto":
        return Source(source.SerializeToString(deterministic=True))  # type: ignore[attr-defined]
    raise InvalidInput(
        f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}"
    )


def _download(address: str) -> str:
    parts = address.removeprefix(_HUB).split("/", 2)
    if len(parts) != 3 or not all(parts):
        raise InvalidInput(f"{address!r} is not of the form hf://owner/repo/file")
    try:
        import huggingface_hub
    except ImportError:
        raise Unsupported("hf:// sources need an extra: pip install 'nnkiln[hub]'") from None
    try:
        return huggingface_hub.hf_hub_download("/".join(parts[:2]), parts[2])
    except (OSError, ValueError, huggingface_hub.errors.EntryNotFoundError) as error:
        raise InvalidModel(f"cannot fetch {address}: {error}") from None
