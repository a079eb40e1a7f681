"""The native runtime's own code, which serves every model and is cached as they are."""

from __future__ import annotations

import sys
from collections.abc import Mapping

import numpy as np

from nnkiln import targets
from nnkiln.program.cache import CacheOption, open_cache
from nnkiln.program.image import Image
from nnkiln.program.key import key_of
from nnkiln.runtime.core.native import NativeRuntime
from nnkiln.targets.instructions import InstructionSet

_RUNTIME = "runtime"

_images: dict[str, Image] = {}
_offered: set[tuple[str, str]] = set()  # the folders that have had their chance at each image
_runtimes: dict[str, NativeRuntime] = {}


def cached_image(name: str, cache: CacheOption = True) -> Image:
    """One of those in `nnkiln.native`.

    An image that this process already has is still written to a folder that lacks it, so that
    the folder serves the next process alone.
    """
    folder = open_cache(cache)
    if folder is not None and (folder.folder, name) not in _offered:
        key = _key(name)
        image = folder.get(key)
        if image is None:
            image = _images.get(name) or _compile(name)
            folder.put(key, name, image)
        _images.setdefault(name, image)
        _offered.add((folder.folder, name))
    return _images.get(name) or _images.setdefault(name, _compile(name))


def native_runtime(cache: CacheOption = True) -> NativeRuntime:
    """The process's one runtime."""
    image = cached_image(_RUNTIME, cache)
    return _runtimes.get(_RUNTIME) or _runtimes.setdefault(_RUNTIME, NativeRuntime(image))


def runtime_key() -> bytes:
    return _key(_RUNTIME)


def runtime_record(cache: CacheOption) -> dict[bytes, Image]:
    """What a blob carries so that loading it needs no LLVM."""
    return {runtime_key(): cached_image(_RUNTIME, cache)}


def adopt_runtime(records: Mapping[bytes, object]) -> None:
    if isinstance(image := records.get(runtime_key()), Image):
        _images.setdefault(_RUNTIME, image)


def _key(name: str) -> bytes:
    """The runtime reads Python's objects and NumPy's arrays, so their layouts are ingredients."""
    python = (sys.implementation.cache_tag, getattr(sys, "abiflags", ""))
    numpy = np.__version__.partition(".")[0]
    return key_of("image", name=name, target=repr(_baseline()), python=python, numpy=numpy)


def _baseline() -> InstructionSet:
    return targets.runnable_targets()[0].isa


def _compile(name: str) -> Image:
    from nnkiln.native import compile_image

    return compile_image(name, _baseline())
