"""Writing outputs to a file, which is never seen half written."""

from __future__ import annotations

import os
import secrets
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nnkiln.errors import InvalidInput
from nnkiln.runtime.arguments import Array


def check_destination(path: Path, outputs: int) -> None:
    if path.suffix.lower() not in (".npz", ".npy"):
        raise InvalidInput(f"-o writes .npz or .npy, not {path.name}; --json prints text")
    if path.suffix.lower() == ".npy" and outputs != 1:
        raise InvalidInput(f"the model has {outputs} outputs, so -o needs a .npz file")


def save(path: Path, outputs: Mapping[str, Array]) -> None:
    final = path.resolve()  # a link keeps pointing at the result
    partial = final.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as stream:
            if path.suffix.lower() == ".npy":
                np.save(stream, next(iter(outputs.values())))
            else:
                # np.savez takes names as keywords, and an output may be called "file".
                with zipfile.ZipFile(stream, "w") as archive:
                    for name, array in outputs.items():
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                            np.save(member, array)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(final)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from None
    finally:
        if partial.exists():
            partial.unlink()
