"""Rules that copy a tensor once, where a kernel would gather from it many times."""

from __future__ import annotations

from functools import partial

from nnkiln import dims
from nnkiln.ir import build, ops
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value
from nnkiln.ir.types import f16, f32, i8, i16, i32, u8
from nnkiln.kernels.kernel import TYPICAL_LENGTH
from nnkiln.kernels.product.across import suits_depth
from nnkiln.kernels.product.weights import is_packed
from nnkiln.passes.general.index_maps import is_transposed
from nnkiln.passes.rewrite import Rules
from nnkiln.passes.weights.panels import converts_halves
from nnkiln.program.abi import ALIGNMENT
from nnkiln.targets import Target
from nnkiln.targets.products import panels_for

# Weights that are made by the run repay their packing from this many rows on.
ROWS_WORTH_PACKING = 32
COLUMNS_WORTH_A_COPY = 128


def contiguity_rules(target: Target) -> Rules:
    rules = Rules("make contiguous")
    if not target.policy.is_device:
        if converts_halves(target):
            rules.rule(ops.MatMul)(read_halves)
        rules.rule(ops.MatMul)(partial(pack_weights, target))
        if target.isa.wide_dot.depth == 2:
            rules.rule(ops.MatMul)(partial(pack_integers, target))
    rules.rule(ops.Product, ops.Windows)(partial(read_whole_vectors, target))
    return rules


def read_halves(op: ops.MatMul, x: Value, weights: Value, bias: Value) -> Value | None:
    """A float16 tensor, such as a cache, is widened as it is multiplied."""
    moved = weights.produced_by(ops.Transpose)
    cast = (moved[1][0] if moved else weights).produced_by(ops.Cast)
    if cast is None or (cast[1][0].dtype, weights.dtype) != (f16, f32):
        return None
    return current().add(op, x, current().add(moved[0], *cast[1]) if moved else cast[1][0], bias)


def _has_many_rows(x: Value, weights: Value) -> bool:
    """Open rows count as many only if they grow with the weights, as an encoder's do."""
    grows = set(dims.dims_in(weights.shape[-2:])) == set(dims.dims_in(x.shape[-2:-1]))
    return dims.estimate(x.shape[-2], TYPICAL_LENGTH if grows else 1) >= ROWS_WORTH_PACKING


def _is_read_across(target: Target, x: Value, weights: Value) -> bool:
    moved = weights.produced_by(ops.Transpose)
    is_swapped = moved is not None and moved[0].perm[-2] == weights.rank - 1
    is_short = suits_depth(target, x.dtype, weights.shape[-2])
    return is_swapped and is_short and not _has_many_rows(x, weights)


def pack_weights(
    target: Target, op: ops.MatMul, x: Value, weights: Value, bias: Value
) -> Value | None:
    if x.dtype != f32 or is_packed(weights) or weights.type.size == 0:
        return None
    columns = dims.estimate(weights.shape[-1], TYPICAL_LENGTH)
    is_wanted = _has_many_rows(x, weights) or is_transposed(weights)
    if columns < target.isa.lanes(f32) or not is_wanted or _is_read_across(target, x, weights):
        return None
    panels = current().add(ops.Pack(panels_for(target, f32, f32, columns).width), weights)
    packed = current().add(ops.Packed(weights.shape[-1], weights.rank - 2, is_fresh=True), panels)
    return current().add(op, x, packed, bias)


def pack_integers(
    target: Target, op: ops.MatMul, x: Value, weights: Value, bias: Value
) -> Value | None:
    """Both sides become int16, which is multiplied two steps at a time."""
    if not {x.dtype, weights.dtype} <= {i8, u8, i16} or is_packed(weights):
        return None
    depth, columns = (dims.estimate(size, TYPICAL_LENGTH) for size in weights.shape[-2:])
    if min(depth, columns) < target.isa.lanes(i32) or not _has_many_rows(x, weights):
        return None
    odd = weights.shape[-2] % 2
    x = build.pad(build.cast(x, i16), [0] * x.rank, [*[0] * (x.rank - 1), odd])
    x = x if odd != 0 else current().add(ops.Copy(), x)
    wide = build.pad(
        build.cast(weights, i16), [0] * weights.rank, [*[0] * (weights.rank - 2), odd, 0]
    )
    panels = current().add(ops.Pack(*panels_for(target, i16, i16, columns)), wide)
    packed = current().add(ops.Packed(weights.shape[-1], weights.rank - 2, is_fresh=True), panels)
    return current().add(op, x, packed, bias)


def _with_contiguous_rows(x: Value) -> Value:
    """Padding copies anyway, so it can do the transposing."""
    found = x.produced_by(ops.Transpose)
    if found is None or not is_transposed(x):
        return x
    perm, padded = found[0].perm, found[1][0].produced_by(ops.Pad)
    if padded is None:
        return current().add(ops.Copy(), x)
    pad, (source,) = padded
    before, after = ([side[axis] for axis in perm] for side in (pad.before, pad.after))
    return build.pad(build.transpose(source, perm), before, after, pad.fill)


def _takes_any_order(target: Target, x: Value, weights: Value) -> bool:
    """Floats are read one at a time in any case, but across rows each takes a cache line."""
    lines_fit = dims.at_most(x.shape[-1] * ALIGNMENT, target.core.first_cache)
    is_wide = dims.estimate(weights.shape[-1], TYPICAL_LENGTH) >= COLUMNS_WORTH_A_COPY
    has_caches = target.policy.prefetches and not target.policy.is_device
    return x.dtype.kind == "f" and (lines_fit or not is_wide or not has_caches)


def read_whole_vectors(
    target: Target, op: ops.Product | ops.Windows, *inputs: Value
) -> Value | None:
    if isinstance(op, ops.MatMul) and _is_read_across(target, inputs[0], inputs[1]):
        return None
    skipped = int(isinstance(op, ops.MatMul) and _takes_any_order(target, *inputs[:2]))
    operands = [*inputs[:skipped], *map(_with_contiguous_rows, inputs[skipped:])]
    changed = any(new is not old for new, old in zip(operands, inputs, strict=True))
    return current().add(op, *operands) if changed else None
