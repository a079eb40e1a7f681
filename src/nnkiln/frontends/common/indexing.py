"""Gathering and scattering by coordinates, and selections whose size depends on the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from nnkiln import dims
from nnkiln.dims import Shape, Size
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.ops.reductions import Combine
from nnkiln.ir.types import i64


def coordinate(shape: Shape, axis: int) -> Value:
    """Each element's position on one axis, in a form that broadcasts to `shape`."""
    axis = build.normalise_axis(axis, len(shape))
    kept = [size if i == axis else 1 for i, size in enumerate(shape)]
    return build.reshape(build.iota(shape[axis]), kept)


def flat_index(coordinates: Sequence[Value], shape: Shape) -> Value:
    """The row-major position of each tuple of coordinates, which broadcast together."""
    index = coordinates[0]
    for position, size in zip(coordinates[1:], shape[1:], strict=True):
        index = index * size + position
    return index


def flatten(x: Value) -> Value:
    return build.reshape(x, (x.type.size,))


def element_positions(shape: Shape, indices: Value, axis: int) -> Value:
    """The flat positions of the elements that `indices`, already in range, pick along `axis`."""
    require(indices.rank == len(shape), f"indices of rank {indices.rank} do not suit {list(shape)}")
    axis = build.normalise_axis(axis, len(shape))
    coordinates = []
    for i, size in enumerate(indices.shape):
        if i != axis:
            build.require_at_most(size, shape[i], f"the indices exceed the data on axis {i}")
        coordinates.append(indices if i == axis else coordinate(indices.shape, i))
    return flat_index(coordinates, shape)


def take_along(data: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`, for indices that are already in range."""
    return build.gather(flatten(data), element_positions(data.shape, indices, axis))


def _rows(data: Value, indices: Value, batch_axes: int, wrap: bool) -> tuple[Value, Value]:
    """`data` with the indexed axes merged into one, and each tuple's position on that axis."""
    require(0 <= batch_axes < indices.rank, f"{indices.type} cannot have {batch_axes} batch axes")
    depth = indices.shape[-1]
    fits = isinstance(depth, int) and batch_axes + depth <= data.rank
    require(fits, f"tuples of {depth} indices do not suit {data.type}")
    assert isinstance(depth, int)
    outer, indexed = indices.shape[:-1], data.shape[: batch_axes + depth]
    coordinates = [coordinate(outer, axis) for axis in range(batch_axes)]
    for size, available in zip(outer[:batch_axes], data.shape, strict=False):
        build.require_at_most(size, available, "the indices have more batches than the data")
    for i, size in enumerate(indexed[batch_axes:]):
        column = build.squeeze(build.slice_axis(indices, -1, i, 1), -1)
        coordinates.append(build.check_index(column, size, wrap=wrap))
    index = flat_index(coordinates, indexed) if coordinates else build.constant(0, i64)
    rows = build.reshape(data, (dims.product(indexed), *data.shape[len(indexed) :]))
    return rows, build.broadcast_to(index, outer)


def gather_nd(data: Value, indices: Value, batch_axes: int = 0, *, wrap: bool = True) -> Value:
    """The last axis of `indices` holds coordinates, which are checked."""
    return build.gather(*_rows(data, indices, batch_axes, wrap))


def scatter_nd(
    data: Value,
    indices: Value,
    updates: Value,
    combine: Combine | Literal["replace"] = "replace",
    *,
    wrap: bool = True,
) -> Value:
    """The inverse of `gather_nd`."""
    rows, index = _rows(data, indices, 0, wrap)
    updates = build.reshape(updates, (index.type.size, *rows.shape[1:]))
    return build.reshape(build.scatter(rows, flatten(index), updates, combine), data.shape)


def top_k(x: Value, k: Size, axis: int = -1, *, largest: bool = True) -> tuple[Value, Value]:
    """The values and their int64 positions, best first; among equals, the earliest first."""
    if k == 1 and (largest or x.dtype.kind != "f"):  # a search takes NaN for the least, too
        order = build.expand_dims(build.arg_reduce("max" if largest else "min", x, axis), axis)
    else:
        order = build.arg_sort(x, axis, descending=largest, count=k)
    return take_along(x, order, axis), order


def true_positions(mask: Value) -> Value:
    """The positions at which a bool vector holds. Their number is a new dimension."""
    (length,) = mask.shape
    ones = build.cast(mask, i64)
    most = min(dims.bounds(length)[1], dims.MAX_DIM)
    count = build.measure(build.reduce("add", ones, [0]), high=most)
    # Other positions go to the next slot and are overwritten, which needs no branch.
    slots = build.scan("add", ones, 0) - ones
    return build.scatter(build.full((count,), 0, i64), slots, build.iota(length))


def nonzero(mask: Value) -> Value:
    """[rank, count]: the coordinates at which a bool tensor of rank 1 or more holds."""
    rest = build.expand_dims(true_positions(flatten(mask)), 0)
    rows = []
    for size in reversed(mask.shape[1:]):
        rows.append(rest % size)
        rest = rest // size
    return build.concat([rest, *reversed(rows)], 0)


def tile(x: Value, repeats: Sequence[Size]) -> Value:
    require(len(repeats) == x.rank, f"{len(repeats)} repeats do not suit {x.type}")
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = build.reshape(x, [size for own in x.shape for size in (1, own)])
    copies = build.broadcast_to(spread, [size for pair in pairs for size in pair])
    return build.reshape(copies, [count * size for count, size in pairs])
