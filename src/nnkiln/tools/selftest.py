"""Checks of nnkiln on the machine at hand. Run as a program, it prints a line of JSON for each."""

from __future__ import annotations

import asyncio
import hashlib
import importlib.metadata
import json
import platform
import select
import sys
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

import nnkiln
from nnkiln import limits, targets
from nnkiln.program.cache import Cache, default_folder
from nnkiln.runtime.core.buffers import Array
from nnkiln.system import quotas
from nnkiln.system.processor import host_processor
from nnkiln.tools.differences import compare
from nnkiln.tools.verify.sides import Reference

# Of the integer model's result, as ONNX's own reference evaluator gives it.
KNOWN_ANSWER = "a212e91f5bcf113f"
_PATIENCE_SECONDS = 10

_FLOATS = """floats (float[n, 8, 14, 14] x) => (float[n, 37] y, float16[n, 37] narrow) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w)  b = Tanh(a)
    c = Conv <group = 24> (b, d)  e = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (c)
    f = Flatten(e)  g = MatMul(f, m)  y = Softmax(g)  narrow = Cast <to = 10> (g) }"""
_INTEGERS = """integers (int8[n, 8, 14, 14] x) => (int32[n, 37] y)
    <float one = {1}, float step = {512}, int8 zero = {0}, int8 shift = {-4}> {
    a = QLinearConv <pads = [1, 1, 1, 1]> (x, one, shift, w, one, zero, step, shift)
    b = QLinearConv <group = 24, strides = [4, 4]> (a, one, zero, d, one, zero, step, zero)
    c = Flatten(b)  y = MatMulInteger(c, m) }"""
_WEIGHTS = {"w": (24, 8, 3, 3), "d": (24, 1, 3, 3), "m": (216, 37)}
_BATCH = (24, 8, 14, 14)  # enough work to be shared among threads


def _filled(shape: tuple[int, ...], is_float: bool) -> Array:
    """By a formula, since a random generator may change with NumPy's release."""
    places = np.arange(np.prod(shape), dtype=np.int64).reshape(shape)
    numbers = ((places * places * 31 + places * 7) % 251 - 125).astype(np.int8)
    return numbers / np.float32(500) if is_float else numbers


def example(is_float: bool) -> tuple[bytes, Array]:
    """A model, and its input."""
    header = '<ir_version: 9, opset_import: ["": 19]>'
    model = onnx.parser.parse_model(header + (_FLOATS if is_float else _INTEGERS))
    for name, shape in _WEIGHTS.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(_filled(shape, is_float), name))
    return model.SerializeToString(), _filled(_BATCH, is_float)


def digest(result: Array) -> str:
    return hashlib.sha256(result.tobytes()).hexdigest()[:16]


class _Wrong(Exception):
    pass


def _expect_known(result: Array, what: str) -> None:
    if digest(result) != KNOWN_ANSWER:
        raise _Wrong(f"{what} gave {digest(result)}, not {KNOWN_ANSWER}")


class _Checks:
    """Each gives a few words on what it found. They share a cache in `folder`."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._source, self._x = example(is_float=False)

    def _load(self, **options: Any) -> nnkiln.Model:
        return nnkiln.load(self._source, cache=self._folder, **options)

    def machine(self) -> str:
        target = targets.find_runnable("host")
        memory = f"{limits.MEMORY.most / 2**30:.1f} GiB"
        return (
            f"{host_processor().name}, {quotas.usable_cpus()} CPUs, {memory}; "
            f"target {target.name}, tuned for {target.core.name}"
        )

    def kernels(self) -> str:
        source, x = example(is_float=True)
        names = list(dict.fromkeys(targets.runnable_targets()[end].name for end in (0, -1)))
        for name in names:
            model = nnkiln.load(source, cache=self._folder, target=name)
            [expected] = Reference(model).run([[x[:2]]])
            for ours, theirs in zip(model(x[:2]), expected, strict=True):
                if (difference := compare(ours, theirs, None)).wrong:
                    raise _Wrong(f"on {name}, the result differs from the reference: {difference}")
        return f"agree with the references on {' and '.join(names)}"

    def integers(self) -> str:
        for target in targets.runnable_targets():
            _expect_known(self._load(target=target.name)(self._x), target.name)
        return f"the known answer, on {len(targets.runnable_targets())} targets"

    def threads(self) -> str:
        model = self._load(threads=3)
        for _ in range(20):
            _expect_known(model(self._x), "a run on three threads")
        return "the same on three threads"

    def jobs(self) -> str:
        model, queue, feed = self._load(), nnkiln.Queue(1), {"x": self._x}
        model.submit(feed, queue=queue)
        if not select.select([queue], [], [], _PATIENCE_SECONDS)[0]:
            raise _Wrong("a queue did not become readable")
        job = queue.get(timeout=_PATIENCE_SECONDS)
        if job is None:
            raise _Wrong("a queue was readable, but empty")
        _expect_known(job.result()["y"], "a job")

        async def awaited() -> Any:
            return await model.submit(feed)

        result = asyncio.run(asyncio.wait_for(awaited(), _PATIENCE_SECONDS))
        _expect_known(result["y"], "an awaited job")
        return "the same from a queue and from await"

    def cache(self) -> str:
        self._load()
        again, own = self._load(), Cache(default_folder())
        if again.stats().compiles:
            raise _Wrong(f"a model was compiled twice, with the cache in {self._folder}")
        _expect_known(again(self._x), "cached code")
        with warnings.catch_warnings(action="error"):
            if not own.put(key := hashlib.sha256(b"selftest").digest(), "selftest", True):
                raise _Wrong(f"nothing can be stored in {own.folder}")
            if not own.get(key):
                raise _Wrong(f"what is stored in {own.folder} cannot be read")
        own.remove([entry for entry in own.entries() if entry.name.startswith(key.hex())])
        return f"works in {own.folder}"


CHECKS = ("machine", "kernels", "integers", "threads", "jobs", "cache")


def software() -> str:
    packages = ("nnkiln", "llvmlite", "numpy", "onnx")
    versions = {
        d.name: d.version for name in packages for d in importlib.metadata.distributions(name=name)
    }
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"{listed}; Python {platform.python_version()} on {platform.platform()}"


def _main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        checks = _Checks(f"{folder}/cache")
        for name in CHECKS:
            check: Callable[[], str] = getattr(checks, name)
            try:
                print(json.dumps([True, check()]), flush=True)
            except Exception as error:
                is_ours = isinstance(error, nnkiln.Error | _Wrong | Warning)
                print(json.dumps([False, str(error) if is_ours else repr(error)]), flush=True)
                if isinstance(error, nnkiln.Unsupported):
                    sys.exit()


if __name__ == "__main__":
    _main()
