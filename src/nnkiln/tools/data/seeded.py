"""Seeded values for the inputs that no file gives."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from nnkiln import InvalidInput, TensorInfo
from nnkiln.program.signature import TextInfo, type_name
from nnkiln.runtime.core.buffers import Array
from nnkiln.tools.console import note

# What open dimensions are in one sample after another: around the edges of tiles and vectors.
OPEN_SIZES = (1, 3, 17, 2, 8, 33, 5, 16)
# An open dimension is cut down to keep an input about this small.
VARIED_ELEMENTS = 1 << 18


class Sampler:
    """Sample 0 is plain noise with open dimensions of 1. Others vary in contrast and in size.

    Wide integers and booleans are indices, masks or sizes. One is the value most often valid for
    all, so they are ones unless `limits` gives a bound below which any is valid.
    """

    def __init__(
        self,
        inputs: Sequence[TensorInfo],
        given: Mapping[str, Array],
        *,
        seed: int = 0,
        limits: Mapping[str, int] | None = None,
    ) -> None:
        self._inputs, self._given, self._limits = inputs, given, limits or {}
        self._generator = np.random.default_rng(seed)
        self.invented = [info for info in inputs if info.name not in given]
        # A dimension that a file has set keeps its size in the other inputs.
        self._sizes: dict[int | str, int] = {}
        # A batch stays small beside a length that varies too.
        self._batches = {
            info.shape[0] for info in inputs if info.shape and str in map(type, info.shape[1:])
        }
        for info in inputs:
            if info.name in given:
                self._sizes.update(zip(info.shape or (), given[info.name].shape, strict=False))
            elif info.shape is None:
                raise InvalidInput(f"input {info.name!r} declares no shape; give a file or --shape")

    def describe(self, *, resized: bool = False) -> None:
        for info in self.invented:
            if isinstance(info, TextInfo):
                what = "strings that the model knows"
            elif info.name in self._limits:
                what = f"random values below {self._limits[info.name]}"
            else:
                what = "random values" if is_data(info) else "ones"
            shape = self._shape(info, 1)
            is_open = shape != self._shape(info, 2)
            if is_open and resized:
                note(f"{info.name}: {what}, {info} at several sizes; --shape fixes them")
            else:
                hint = "; --shape sets other sizes" * is_open
                note(f"{info.name}: {what}, {type_name(info.dtype)}{shape}{hint}")

    def draw(self, number: int = 0, *, resized: bool = False) -> list[Array]:
        size = OPEN_SIZES[number % len(OPEN_SIZES)] if resized else 1
        while size > 2 and any(
            math.prod(self._shape(info, size))
            > max(VARIED_ELEMENTS, math.prod(self._shape(info, 1)))
            for info in self.invented
        ):
            size //= 2
        return [
            self._given[info.name] if info.name in self._given else self._one(info, size, number)
            for info in self._inputs
        ]

    def _shape(self, info: TensorInfo, size: int) -> list[int]:
        return [
            s
            if isinstance(s, int)
            else self._sizes.get(s, min(size, 2) if s in self._batches else size)
            for s in info.shape or ()
        ]

    def _one(self, info: TensorInfo, size: int, number: int) -> Array:
        shape, generator = self._shape(info, size), self._generator
        array: Array
        if isinstance(info, TextInfo):
            array = generator.choice(info.texts or ("",), shape)
        elif info.name in self._limits:
            array = generator.integers(0, self._limits[info.name], shape)
        elif not is_data(info):
            array = np.ones(shape)
        else:
            array = self._noise(info, shape)
            if number % 2:  # noise at full contrast saturates most classifiers
                contrast = generator.random()
                array = self._noise(info, []) * (1 - contrast) + array * contrast
        return np.asarray(array).astype(info.dtype)

    def _noise(self, info: TensorInfo, shape: Sequence[int]) -> Array:
        if info.dtype.kind == "f":
            return self._generator.standard_normal(shape)
        limits = np.iinfo(info.dtype)
        return self._generator.integers(limits.min, limits.max + 1, shape)


def is_data(info: TensorInfo) -> bool:
    return info.dtype.kind == "f" or (info.dtype.kind in "iu" and info.dtype.itemsize <= 2)
