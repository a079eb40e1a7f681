"""Operations built on 64-bit hashes: locality-sensitive projection, and sampling."""

from __future__ import annotations

import numpy as np

from nnkiln import dims
from nnkiln.errors import Unsupported
from nnkiln.frontends.common import draws
from nnkiln.frontends.mobile.small_tensors import integer
from nnkiln.frontends.mobile.tensors import Tensor
from nnkiln.frontends.nnapi.operations.call import Call, lowering
from nnkiln.frontends.nnapi.operations.conventions import positive, shaped
from nnkiln.frontends.reader import static_size
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import f32, f64, i32, i64, u32, u64

_FARMHASH_PRIME = 0x9AE16A3B2F90404F


def _bytes_of(x: Value) -> Value:
    """[rows, bytes] as uint64: each row of `x` as it lies in memory."""
    width = x.dtype.itemsize
    words = build.cast(build.bitcast(x, np.dtype(f"u{width}")), u64)
    parts = (build.expand_dims(words, -1) >> np.arange(width) * 8) & 255
    return build.reshape(parts, (x.shape[0], dims.product(x.shape[1:]) * width))


def _word(row_bytes: Value, start: int, count: int) -> Value:
    """[rows]: the little-endian number in `count` bytes from `start`."""
    parts = build.slice_axis(row_bytes, 1, start, count) << np.arange(count) * 8
    return build.reduce("add", parts, [1])


def _fingerprints(seeds: Value, rows: Value) -> Value:
    """[seeds, rows]: FarmHash's Fingerprint64 of each seed's four bytes followed by each row's."""
    length = 4 + static_size(rows.shape[1])
    if not 8 <= length <= 16:
        raise Unsupported(f"only rows of 4 to 12 bytes can be hashed, not of {length - 4}")

    def rotated(x: Value, count: int) -> Value:
        return (x >> count) | (x << (64 - count))

    def folded(x: Value) -> Value:
        return x ^ (x >> 47)

    seed = build.expand_dims(build.cast(build.bitcast(seeds, u32), u64), 1)
    borrowed = max(12 - length, 0)  # the bytes of the seed among the key's last eight
    last = _word(rows, max(length - 12, 0), 8 - borrowed) << 8 * borrowed
    last = last | (seed >> 8 * (4 - borrowed))
    first = (seed | (_word(rows, 0, 4) << 32)) + _FARMHASH_PRIME
    factor = _FARMHASH_PRIME + 2 * length
    c, d = rotated(last, 37) * factor + first, (rotated(first, 25) + last) * factor
    return folded((d ^ folded((c ^ d) * factor)) * factor) * factor


@lowering("LSH_PROJECTION", widens=False)
def lsh_projection(
    op: Call, seeds: Tensor, x: Tensor, weights: Tensor | None, mode: Tensor
) -> Value:
    kind, (count, width) = integer(mode), seeds.shape
    require(kind in (1, 2, 3), f"the projection's type must be 1, 2 or 3, not {kind}")
    build.require_at_most(width, 32, "a hash function has at most 32 seeds")
    flat = build.reshape(build.cast(seeds.value, f32), (count * width,))
    terms = build.cast(build.bitcast(_fingerprints(flat, _bytes_of(x.value)), i64), f64)
    if weights is not None:
        terms = terms * build.cast(shaped(weights.value, x.shape[:1], "the weights"), f64)
    bits = build.cast(build.reduce("add", terms, [1]) > 0, i32)
    if kind == 2:
        return bits
    places = build.flip(build.iota(width, i32), 0)
    packed = build.reduce("add", build.reshape(bits, (count, width)) << places, [1])
    return packed + (build.iota(count, i32) << width) if kind == 3 else packed


@lowering("RANDOM_MULTINOMIAL")
def random_multinomial(op: Call, logits: Tensor, samples: Tensor, seeds: Tensor) -> Value:
    """Seeds that are not both 0 give the same draws in every run."""
    seed = _word(_bytes_of(build.expand_dims(shaped(seeds.value, (2,), "the seeds"), 0)), 0, 8)
    key = build.where(build.apply("equal", seed, 0), draws.key(), draws.mixed(seed))
    count = positive(samples, "the number of samples")
    return build.cast(draws.classes(build.reshape(key, ()), logits.value, count), i32)
