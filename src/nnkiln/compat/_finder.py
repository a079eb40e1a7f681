"""Answering to other runtimes' names, for `import` and for `importlib.metadata`."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.metadata
import re
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

# The releases whose interfaces these follow, for programs that choose their calls by them.
VERSIONS = {"onnxruntime": "1.32.0", "ai_edge_litert": "2.4.1", "tflite_runtime": "2.14.0"}
# Each module, and that of this package whose public names it has.
_MODULES = {
    "ai_edge_litert": None,
    "ai_edge_litert.interpreter": "tflite",
    "onnxruntime": "onnxruntime",
    "onnxruntime.capi": None,
    "onnxruntime.capi._pybind_state": "_ort_errors",
    "onnxruntime.capi.onnxruntime_inference_collection": "onnxruntime",
    "onnxruntime.capi.onnxruntime_pybind11_state": "_ort_errors",
    "onnxruntime.transformers": None,
    "onnxruntime.transformers.io_binding_helper": "_ort_types",
    "tflite_runtime": None,
    "tflite_runtime.interpreter": "tflite",
}


class _Distribution(importlib.metadata.Distribution):
    def __init__(self, package: str) -> None:
        self._package = package

    def read_text(self, filename: str) -> str | None:
        name, version = self._package.replace("_", "-"), VERSIONS[self._package]
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        return {"METADATA": metadata, "top_level.txt": self._package}.get(filename)

    def locate_file(self, path: Any) -> Path:
        return Path(__file__).parent / str(path)


class _Finder(importlib.metadata.DistributionFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: object = None, target: object = None) -> Any:
        """A package has no folder, so that no submodule can come from the original."""
        if fullname not in _MODULES:
            return None
        return ModuleSpec(fullname, self, origin="nnkiln.compat", is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        name, ours = module.__name__, _MODULES[module.__name__]
        # ONNX Runtime's compiled module has its settings and functions beside its errors.
        for source in ["onnxruntime"] * (ours == "_ort_errors") + [ours] * (ours is not None):
            found = importlib.import_module(f"nnkiln.compat.{source}")
            vars(module).update({each: getattr(found, each) for each in found.__all__})

        def missing(attribute: str) -> Any:
            if f"{name}.{attribute}" in _MODULES:
                return importlib.import_module(f"{name}.{attribute}")
            raise AttributeError(f"nnkiln stands in for {name}, and has no {attribute!r}")

        version = VERSIONS[name.partition(".")[0]]
        vars(module).update(__getattr__=missing, __version__=version, __file__=__file__)

    def find_distributions(self, context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        wanted = re.sub(r"[-.]", "_", getattr(context, "name", None) or "").lower()
        return (_Distribution(package) for package in VERSIONS if wanted in ("", package))


_FINDER = _Finder()


def is_installed() -> bool:
    return _FINDER in sys.meta_path


def install() -> None:
    """Later imports of onnxruntime, tflite_runtime and ai_edge_litert get nnkiln.

    From then on, a session that names no number of threads gets ONNX Runtime's: one for each core.
    """
    if is_installed():
        return
    if originals := [name for name in VERSIONS if sys.modules.get(name)]:
        warnings.warn(
            f"{originals[0]} is already imported, and stays in use by whatever imported it; "
            "call nnkiln.compat.install() earlier",
            stacklevel=2,
        )
    for name in [name for name in sys.modules if name.partition(".")[0] in VERSIONS]:
        del sys.modules[name]
    sys.meta_path.insert(0, _FINDER)
