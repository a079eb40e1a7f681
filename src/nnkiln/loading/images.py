"""The native runtime's own code, which serves every model and is cached as they are."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping

import numpy as np

from nnkiln import targets
from nnkiln.program.cache import CacheOption, open_cache
from nnkiln.program.image import Image
from nnkiln.program.key import key_of
from nnkiln.runtime.native import NativeRuntime
from nnkiln.targets import Target

_RUNTIME = "runtime"

_images: dict[str, Image] = {}
_offered: set[tuple[str, str]] = set()  # the folders that have had their chance at each image
_runtimes: dict[str, NativeRuntime] = {}


def cached_image(name: str, compile: Callable[[Target], Image], cache: CacheOption = True) -> Image:
    """The image called `name`; `compile` must give the same for the same name and target.

    An image that this process already has is still written to a folder that lacks it, so that
    the folder serves the next process alone.
    """
    folder = open_cache(cache)
    if folder is not None and (folder.folder, name) not in _offered:
        key = _key(name)
        image = folder.get(key)
        if image is None:
            image = _images.get(name) or compile(_baseline())
            folder.put(key, name, image)
        _images.setdefault(name, image)
        _offered.add((folder.folder, name))
    return _images.get(name) or _images.setdefault(name, compile(_baseline()))


def native_runtime(cache: CacheOption = True) -> NativeRuntime:
    """The process's one runtime."""
    image = cached_image(_RUNTIME, _compile_runtime, cache)
    return _runtimes.get(_RUNTIME) or _runtimes.setdefault(_RUNTIME, NativeRuntime(image))


def runtime_key() -> bytes:
    return _key(_RUNTIME)


def runtime_record(cache: CacheOption) -> dict[bytes, Image]:
    """What a blob carries so that loading it needs no LLVM."""
    return {runtime_key(): cached_image(_RUNTIME, _compile_runtime, cache)}


def adopt_runtime(records: Mapping[bytes, object]) -> None:
    if isinstance(image := records.get(runtime_key()), Image):
        _images.setdefault(_RUNTIME, image)


def _key(name: str) -> bytes:
    """The runtime reads Python's objects and NumPy's arrays, so their layouts are ingredients."""
    python = (sys.implementation.cache_tag, sys.abiflags)
    numpy = np.__version__.partition(".")[0]
    return key_of("image", name=name, target=repr(_baseline()), python=python, numpy=numpy)


def _baseline() -> Target:
    return targets.runnable_targets()[0]


def _compile_runtime(target: Target) -> Image:
    from nnkiln.compiler.native import compile_runtime

    return compile_runtime(target)
