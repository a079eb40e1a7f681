"""Finding a tensor's elements in a list of keys that is known while compiling."""

from __future__ import annotations

import numpy as np

from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.types import Array, i32, i64, u64

# Multiplying by it spreads integers evenly, and no two get the same product.
_GOLDEN = 0x9E3779B97F4A7C15
# A table has up to so many places for each key.
_SPARSENESS = 4
_SMALL_TABLE = 1024


def looked_up(x: Value, keys: Array, values: Array) -> Value:
    """The value beside each element's last place in `keys`; `values` has one more, for the rest.

    NaN finds NaN. Close integers index a table. Others are hashed, and searched for in a bucket.
    """
    are_whole = keys.dtype.kind == "f" and bool(
        np.all((np.abs(keys) < 2**31) & (keys == np.rint(keys)))
    )
    numbers = _as_integers(build.constant(keys), are_whole).constant
    assert numbers is not None
    numbers, places = np.unique(numbers[::-1], return_index=True)
    found, absent = values[len(keys) - 1 - places], values[-1]
    if not numbers.size:
        return build.full(x.shape, absent, values.dtype)
    wanted, first, last = _as_integers(x, are_whole), int(numbers[0]), int(numbers[-1])
    # Tables of like sizes are given one size, so that their lookups share a kernel.
    first = 0 if 0 <= first <= last < _SMALL_TABLE else first
    if last - first < max(_SPARSENESS * numbers.size, _SMALL_TABLE):
        span = (1 << (last - first + 1).bit_length()) - 1
        table = np.full(span + 1, absent)
        table[numbers - first] = found
        offsets = build.clamp(build.bitcast(wanted - first, u64), high=span)
        return build.gather(build.constant(table), offsets)
    hashes = numbers.view(u64) * np.uint64(_GOLDEN)
    order, shift = np.argsort(hashes), 64 - (_SPARSENESS * numbers.size).bit_length() + 1
    sizes = np.bincount((hashes >> shift).astype(i64), minlength=1 << 64 - shift)
    sought, listed = build.bitcast(wanted, u64) * _GOLDEN, build.constant(hashes[order])
    at = build.gather(build.constant(np.cumsum(sizes) - sizes, i32), sought >> shift)
    for bit in reversed(range(int(sizes.max() - 1).bit_length())):
        at = build.where(build.gather(listed, at + (1 << bit)) <= sought, at + (1 << bit), at)
    is_there = build.apply("equal", build.gather(listed, at), sought)
    return build.where(is_there, build.gather(build.constant(found[order]), at), absent)


def _as_integers(x: Value, are_keys_whole: bool) -> Value:
    """int64s that equal those of the keys where the elements do."""
    if x.dtype.kind != "f":
        return build.cast(x, i64)
    if are_keys_whole:
        is_whole = build.apply("equal", build.apply("round_even", x), x)
        return build.where(is_whole, build.cast(x, i64), np.iinfo(i64).max)
    plain = build.where(build.apply("equal", x, 0), 0, x)
    bits = build.bitcast(plain, np.dtype(f"i{x.dtype.itemsize}"))
    return build.cast(build.where(build.apply("equal", x, x), bits, -1), i64)
