"""Layouts as index maps: between a tensor's array and its axes in logical order."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.primitives.memory import MemoryDesc, parsed_layout


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _blocking(memory: MemoryDesc) -> tuple[list[int], list[int]]:
    """The order that puts each axis of the array before its own blocks, and the padded dims."""
    order, blocks = parsed_layout(memory)
    axes = [*order, *(axis for axis, _ in blocks)]
    padded = [1] * len(order)
    for axis, size in zip(axes, memory.array_shape, strict=True):
        padded[axis] *= size
    return inverse(axes), padded


def to_logical(array: Value, memory: MemoryDesc) -> Value:
    gathered, padded = _blocking(memory)
    x = build.reshape(build.transpose(array, gathered), padded)
    for axis, size in enumerate(memory.dims):
        x = build.slice_axis(x, axis, 0, size)
    return x


def to_array(x: Value, memory: MemoryDesc) -> Value:
    gathered, padded = _blocking(memory)
    extra = [full - size for full, size in zip(padded, memory.dims, strict=True)]
    x = build.pad(x, [0] * x.rank, extra)
    split = build.reshape(x, [memory.array_shape[axis] for axis in gathered])
    return build.transpose(split, inverse(gathered))
