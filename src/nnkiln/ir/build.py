"""NumPy-like functions that add primitives to the active builder.

Axes may be negative. A request that changes nothing adds no node.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from nnkiln import dims
from nnkiln.dims import Shape, Size
from nnkiln.ir import ops
from nnkiln.ir.builder import broadcast_shapes, current
from nnkiln.ir.graph import Operand, Value
from nnkiln.ir.op import Condition, Rule, require
from nnkiln.ir.ops.products import accumulator_type
from nnkiln.ir.ops.reductions import Combine
from nnkiln.ir.types import Array, DType, extremes, f32, f64, i64


def constant(content: Operand, dtype: DType | None = None) -> Value:
    """A number, an array or a symbolic size as a value."""
    return current().lift(content, dtype)


def widest_float() -> DType:
    """For work that gains from more digits than its result has: float64, if the target has it."""
    return f64 if current().has_doubles else f32


def sizes(values: Iterable[Size], dtype: DType = i64) -> Value:
    """A vector of sizes, such as a tensor's shape."""
    return current().known(np.array(list(values), object), dtype)


def full(shape: Sequence[Size], fill: Operand, dtype: DType) -> Value:
    return broadcast_to(constant(fill, dtype), shape)


def iota(length: Size, dtype: DType = i64) -> Value:
    return current().add(ops.Iota(length, dtype))


def measure(scalar: Value, low: int = 0, high: int = dims.MAX_DIM) -> Size:
    """The value of a one-element integer tensor as a size; a new dimension if it takes the run."""
    scalar = cast(reshape(scalar, ()), i64)
    if scalar.known is not None:
        size: Size = scalar.known.item()
        return size
    dim = current().new_dim(low, high)
    current().add(ops.Measure(dim), scalar)
    return dims.size_of(dim)


def require_at_most(left: Size, right: Size, rule: Rule) -> None:
    """Rejects the model now, or the run later, unless `left <= right`."""
    current().require(Condition(right - left, rule))


def normalise_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def normalise_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    return tuple(sorted({normalise_axis(axis, rank) for axis in axes}))


# Elementwise


def apply(function: str, *operands: Operand) -> Value:
    """One of `ir.functions.FUNCTIONS`, with broadcasting."""
    return current().map(function, *operands)


def where(condition: Value, chosen: Operand, other: Operand) -> Value:
    dtype = next((x.dtype for x in (chosen, other) if isinstance(x, Value)), None)
    first = constant(chosen, dtype)
    return current().elementwise(ops.Select(), condition, first, constant(other, first.dtype))


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else current().add(ops.Cast(np.dtype(dtype)), x)


def bitcast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else current().add(ops.Bitcast(np.dtype(dtype)), x)


def clamp(x: Value, low: float | None = None, high: float | None = None) -> Value:
    least, greatest = extremes(x.dtype)
    number = float if x.dtype.kind == "f" else int
    low = least if low is None else number(min(max(low, least), greatest))
    high = greatest if high is None else number(min(max(high, least), greatest))
    return x if (low, high) == (least, greatest) else current().add(ops.Clamp(low, high), x)


def rescale(x: Value, multiplier: Operand, shift: Operand, op: ops.Rescale) -> Value:
    """See `ops.Rescale`; `shift` is the whole right shift."""
    return current().elementwise(op, x, constant(multiplier, x.dtype), constant(shift, x.dtype))


def lookup(table: Array, index: Value) -> Value:
    return current().add(ops.Table(table.tobytes(), table.dtype), index)


def check_index(index: Value, extent: Size, *, wrap: bool = True) -> Value:
    """`index` as int64 in [0, extent); anything else fails the run."""
    require(index.dtype.kind in "iu", f"indices must be integers, not {index.dtype}")
    return current().add(ops.CheckIndex(extent, wrap), cast(index, i64))


# Index maps and movement


def _plain(sizes: Iterable[Size]) -> Shape:
    return tuple(size if isinstance(size, dims.Expr) else int(size) for size in sizes)


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    """One size may be -1."""
    wanted = _plain(shape)
    if -1 in wanted:
        require(wanted.count(-1) == 1, f"only one size of {list(wanted)} may be -1")
        rest = -dims.product(wanted)
        require(rest != 0, f"the -1 in {list(wanted)} is ambiguous beside a size of 0")
        wanted = tuple(x.type.size // rest if size == -1 else size for size in wanted)
    return x if wanted == x.shape else current().add(ops.Reshape(wanted), x)


def expand_dims(x: Value, *axes: int) -> Value:
    """Inserts axes of size 1; `axes` are positions in the result."""
    added = normalise_axes(axes, x.rank + len(axes))
    require(len(added) == len(axes), f"the axes {list(axes)} repeat")
    kept = iter(x.shape)
    return reshape(x, [1 if axis in added else next(kept) for axis in range(x.rank + len(axes))])


def squeeze(x: Value, *axes: int) -> Value:
    dropped = normalise_axes(axes, x.rank)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def transpose(x: Value, perm: Iterable[int]) -> Value:
    order = tuple(normalise_axis(axis, x.rank) for axis in perm)
    return x if order == tuple(range(x.rank)) else current().add(ops.Transpose(order), x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    perm = list(range(x.rank))
    perm.insert(normalise_axis(destination, x.rank), perm.pop(normalise_axis(source, x.rank)))
    return transpose(x, perm)


def broadcast_to(x: Value, shape: Sequence[Size]) -> Value:
    wanted = _plain(shape)
    x = reshape(x, (1,) * (len(wanted) - x.rank) + x.shape)
    return x if wanted == x.shape else current().add(ops.Broadcast(wanted), x)


def slice_axis(x: Value, axis: int, start: Size, count: Size, step: int = 1) -> Value:
    """`count` elements of one axis, which must lie inside it."""
    axis = normalise_axis(axis, x.rank)
    if (start, count, step) == (0, x.shape[axis], 1):
        return x
    starts = _plain(start if i == axis else 0 for i in range(x.rank))
    steps = tuple(int(step) if i == axis else 1 for i in range(x.rank))
    shape = _plain(count if i == axis else size for i, size in enumerate(x.shape))
    return current().add(ops.Slice(starts, steps, shape), x)


def flip(x: Value, axis: int) -> Value:
    extent = x.shape[normalise_axis(axis, x.rank)]
    return slice_axis(x, axis, extent - 1, extent, -1)


def windows(
    x: Value, window: Sequence[Size], strides: Sequence[int], dilations: Sequence[int]
) -> Value:
    """See `ops.Windows`."""
    op = ops.Windows(_plain(window), tuple(map(int, strides)), tuple(map(int, dilations)))
    return current().add(op, x)


def pad(x: Value, before: Sequence[Size], after: Sequence[Size], fill: float = 0) -> Value:
    if all(amount == 0 for amount in (*before, *after)):
        return x
    return current().add(ops.Pad(_plain(before), _plain(after), x.dtype.type(fill).item()), x)


def concat(parts: Sequence[Value], axis: int) -> Value:
    require(len(parts) > 0, "there is nothing to concatenate")
    axis = normalise_axis(axis, parts[0].rank)
    return parts[0] if len(parts) == 1 else current().add(ops.Concat(axis), *parts)


def gather(data: Value, indices: Value, axis: int = 0) -> Value:
    """NumPy's `take`, clamping the indices. Pass a model's own indices through `check_index`."""
    return current().add(ops.Gather(normalise_axis(axis, data.rank)), data, cast(indices, i64))


def blend(data: Value, indices: Value, weights: Value, axis: int = 0) -> Value:
    """See `ops.Blend`. The indices and the weights broadcast together."""
    shape = broadcast_shapes(indices.shape, weights.shape)
    operands = (broadcast_to(cast(indices, i64), shape), broadcast_to(weights, shape))
    return current().add(ops.Blend(normalise_axis(axis, data.rank)), data, *operands)


def scatter(
    data: Value, indices: Value, updates: Value, combine: Combine | Literal["replace"] = "replace"
) -> Value:
    """See `ops.Scatter`."""
    return current().add(ops.Scatter(combine), data, cast(indices, i64), updates)


# Reductions and products


def reduce(combine: Combine, x: Value, axes: Iterable[int], *, keep: bool = False) -> Value:
    """With `keep`, the reduced axes stay, with size 1."""
    reduced = normalise_axes(axes, x.rank)
    result = current().add(ops.Reduce(combine, reduced), x) if reduced else x
    return expand_dims(result, *reduced) if keep else result


def arg_reduce(combine: Literal["min", "max"], x: Value, axis: int) -> Value:
    return current().add(ops.ArgReduce(combine), move_axis(x, axis, -1))


def scan(combine: Combine, x: Value, axis: int) -> Value:
    return current().add(ops.Scan(combine, normalise_axis(axis, x.rank)), x)


def arg_sort(x: Value, axis: int, *, descending: bool = False, count: Size | None = None) -> Value:
    """With `count`, only so many of the first positions."""
    rows = move_axis(x, axis, -1)
    op = ops.ArgSort(descending, rows.shape[-1] if count is None else count)
    return move_axis(current().add(op, rows), -1, axis)


def _bias_or_zeros(x: Value, weights: Value, bias: Value | None) -> Value:
    dtype = accumulator_type(x.dtype, weights.dtype)
    return full(weights.shape[-1:], 0, dtype) if bias is None else bias


def matmul(x: Value, weights: Value, bias: Value | None = None) -> Value:
    """NumPy's `matmul`, plus a bias for each column."""
    require(x.rank > 0 and weights.rank > 0, "cannot multiply scalars as matrices")
    if weights.rank == 1:
        return squeeze(matmul(x, expand_dims(weights, 1), bias), -1)
    if x.rank == 1:
        return squeeze(matmul(expand_dims(x, 0), weights, bias), -2)
    if weights.rank > 2:
        batch = broadcast_shapes(x.shape[:-2], weights.shape[:-2])
        x = broadcast_to(x, (*batch, *x.shape[-2:]))
        if dims.product(weights.shape[:-2]) == 1:
            weights = reshape(weights, weights.shape[-2:])
        else:
            weights = broadcast_to(weights, (*batch, *weights.shape[-2:]))
    return current().add(ops.MatMul(), x, weights, _bias_or_zeros(x, weights, bias))


def conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
) -> Value:
    """See `ops.Conv`: channels last, and no padding."""
    op = ops.Conv(tuple(map(int, strides)), tuple(map(int, dilations)), int(groups))
    return current().add(op, x, weights, _bias_or_zeros(x, weights, bias))
