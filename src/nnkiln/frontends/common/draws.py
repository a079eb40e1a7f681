"""Random numbers as a hash of counters, so that no element depends on another or on threads.

A node's key mixes the seed, the number of the run, the node's name and the iteration of each loop
around it. Its elements are the SplitMix64 sequence that starts at that key.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence

import numpy as np

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.ir import build, flow
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import DType, f32, f64, i32, i64, u64

# SplitMix64's increment and multipliers.
_GOLDEN_GAMMA, _MIX_1, _MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def mixed(x: Value) -> Value:
    x = (x ^ (x >> 30)) * _MIX_1
    x = (x ^ (x >> 27)) * _MIX_2
    return x ^ (x >> 31)


def key(own_seed: int | None = None) -> Value:
    """For the node being translated. With a seed of its own, its name does not count."""
    builder, origin = current(), " ".join(current().origins)
    generator, repeat = builder.outermost.generator(origin)
    runs, seed = (build.reshape(build.slice_axis(generator, 0, at, 1), ()) for at in range(2))
    name = zlib.crc32(origin.encode(errors="replace")) if own_seed is None else 0
    result = seed if own_seed is None else build.constant(own_seed % 2**64, u64)
    loops = (build.cast(iteration, u64) for iteration in builder.iterations)
    for counter in (build.constant(name << 32 | repeat, u64), runs, *loops):
        result = mixed(result + _GOLDEN_GAMMA) + counter
    return mixed(result)


def _bits(key: Value, shape: Sequence[Size]) -> Value:
    counters = build.cast(build.iota(dims.product(shape)), u64)
    return build.reshape(mixed(counters * _GOLDEN_GAMMA + (key + _GOLDEN_GAMMA)), shape)


def _fraction(bits: Value, dtype: DType) -> Value:
    """In [0, 1), from as many of the highest bits as the type holds."""
    count = np.finfo(dtype).nmant + 1
    whole = build.cast(bits >> 64 - count, i64 if dtype == f64 else i32)
    return build.cast(build.cast(whole, f64 if dtype == f64 else f32) * 2.0**-count, dtype)


def uniform(key: Value, shape: Sequence[Size], dtype: DType) -> Value:
    require(dtype.kind == "f", f"it cannot draw {dtype}")
    return _fraction(_bits(key, shape), dtype)


def normal(key: Value, shape: Sequence[Size], dtype: DType) -> Value:
    """By Box and Muller; float16 is left as float32. Two float32s come from one hash."""
    require(dtype.kind == "f", f"it cannot draw {dtype}")
    bits, work = _bits(key, shape), f64 if dtype == f64 else f32
    angle = _fraction(mixed(bits) if work == f64 else bits << 32, work) * (2 * math.pi)
    radius = build.apply("sqrt", build.apply("log", 1 - _fraction(bits, work)) * -2)
    return radius * build.apply("cos", angle)


def classes(key: Value, logits: Value, count: Size) -> Value:
    """[batch, count] draws from [batch, classes] logarithms of weights, by bisecting their sums."""
    require(logits.rank == 2, f"the logits must be a matrix, not {logits.type}")
    batch, width = logits.shape
    build.require_at_most(1, width, "there is no class to draw")
    logits = logits if logits.dtype == f64 else build.cast(logits, f32)
    weights = build.apply("exp", logits - build.reduce("max", logits, [1], keep=True))
    sums = build.scan("add", build.cast(weights, build.widest_float()), 1)
    targets = uniform(key, (batch, count), sums.dtype) * build.slice_axis(sums, 1, width - 1, 1)
    rows, flat = (
        build.expand_dims(build.iota(batch) * width, 1),
        build.reshape(sums, (batch * width,)),
    )
    steps = int(dims.bounds(width)[1] - 1).bit_length()

    def halve(step: Value, found: Sequence[Value]) -> tuple[None, list[Value], list[Value]]:
        further = found[0] + (build.constant(1 << steps >> 1, i64) >> step)
        is_passed = (further < width) & (build.gather(flat, rows + further - 1) <= targets)
        return None, [build.where(is_passed, further, found[0])], []

    return flow.repeat(steps, [build.full((batch, count), 0, i64)], halve)[0]
