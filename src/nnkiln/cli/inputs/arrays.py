"""Files that hold arrays as such: .npy, .npz, raw bytes and JSON."""

from __future__ import annotations

import zipfile
import zlib
from typing import Any

import numpy as np

from nnkiln import TensorInfo
from nnkiln.cli.inputs.files import File
from nnkiln.runtime.arguments import Array


def read_numpy(file: File) -> Array | dict[str, Array]:
    try:
        with file.path.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        # NumPy takes any foreign file for a pickle, and advises trusting it.
        cause = "it holds something else" if "pickle" in str(error) else error
        raise file.error(f"cannot read it as NumPy arrays of numbers: {cause}") from None


def read_raw(file: File, info: TensorInfo) -> Array:
    data = file.path.read_bytes()
    if len(data) % info.dtype.itemsize:
        raise file.error(f"its {len(data)} bytes are not a whole number of {info.dtype} values")
    file.did(f"read {len(data)} bytes as little-endian {info.dtype}")
    return np.frombuffer(data, info.dtype.newbyteorder("<"))


def read_json(file: File) -> Any:
    """Nested lists, or an object of them. They stay lists, for they state no type."""
    content = file.json()
    for value in content.values() if isinstance(content, dict) else [content]:
        for item in np.array(value, object).ravel():
            if isinstance(item, list):
                raise file.error("its lists differ in length or depth")
            if not isinstance(item, int | float):
                came = "null" if item is None else f"{item!r:.40}"
                raise file.error(f"it holds {came} where a number belongs")
    return content
