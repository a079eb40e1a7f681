"""Telling the formats apart by content. A front end is imported only when it is needed."""

from __future__ import annotations

import re
from pathlib import Path

from nnkiln.errors import InvalidInput, InvalidModel, NotAModel
from nnkiln.frontends.reader import Reader
from nnkiln.program.signature import Part

_NOT_MODELS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the model with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch or Keras file; export it to ONNX or TFLite",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x89HDF": "an HDF5 file, such as a Keras model; export it to ONNX or TFLite",
    b"\x93NUMPY": "a NumPy array, not a model",
    b"ML\xefR": "MLIR bytecode; print it as text first, for example with `tosa-opt`",
    b"<": "HTML or XML, not a model; the download may have failed",
}
# After any comments: a module, a function, or the definition of an alias.
_MLIR = re.compile(
    rb'(?:\xef\xbb\xbf)?(?:\s|//[^\n]*+)*+(?:"?(?:builtin\.|module\b|func\b|tosa\.)|[#!][\w.]++ *=)'
)


def open_reader(
    data: bytes | memoryview,
    *,
    path: Path | None = None,
    rounding: str | None = None,
    signature: str | Part | None = None,
) -> Reader:
    """`path` is the model's file, from which its external data is found."""
    if not data:
        raise InvalidModel("the file is empty")
    part, signature = (signature, None) if isinstance(signature, Part) else (None, signature)
    if data[4:8] == b"TFL3":
        from nnkiln.frontends.tflite import TfliteReader

        return TfliteReader(bytes(data), rounding, signature)
    if data[4:8] == b"TOSA" or _MLIR.match(data):
        from nnkiln.frontends.tosa import TosaReader

        if rounding is not None:
            raise InvalidInput(f"rounding={rounding!r} is for TFLite models; TOSA states its own")
        return TosaReader(bytes(data), signature)
    for prefix, what in _NOT_MODELS.items():
        if data[: len(prefix)] == prefix:
            raise NotAModel(f"the file is {what}")
    reader: Reader
    if data[:8] == b"\x89NNAPI\r\n":
        from nnkiln.frontends.nnapi.reader import NnapiReader

        name, reader = "NNAPI", NnapiReader(bytes(data))
    else:
        from nnkiln.frontends.onnx import OnnxReader

        name, reader = "ONNX", OnnxReader(data, path, part)
    if rounding is not None:
        raise InvalidInput(f"rounding={rounding!r} is for TFLite models; {name} has one rule")
    if signature is not None:
        raise InvalidInput(f"signature={signature!r} is for TFLite models; {name} has one graph")
    return reader
