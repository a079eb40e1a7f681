"""Products with too few columns for a vector become reductions, whose vectors lie elsewhere."""

from __future__ import annotations

from functools import partial

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.ir import build, ops
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value
from nnkiln.ir.types import f32
from nnkiln.kernels.product.across import suits_depth
from nnkiln.passes.general.index_maps import is_transposed
from nnkiln.passes.rewrite import Rules
from nnkiln.targets import Target

# What it costs to add up a vector's lanes, in steps of a sum.
STEPS_ACROSS = 12


def few_column_rules(target: Target) -> Rules:
    rules = Rules("few columns")
    rules.rule(ops.MatMul)(partial(multiply_along_rows, target))
    rules.rule(ops.Conv)(partial(filter_planes, target))
    rules.rule(ops.Conv)(partial(filter_along_channels, target))
    return rules


def _is_faster_by_dots(target: Target, columns: Size, run: Size, steps: Size) -> bool:
    """A sum has `steps` terms, of which `run` at a time lie side by side."""
    if not isinstance(columns, int) or not isinstance(run, int) or not isinstance(steps, int):
        return False
    vectors = steps // max(run, 1) * -(-run // target.isa.lanes(f32))
    return columns * (2 * vectors + STEPS_ACROSS) < steps


def multiply_along_rows(
    target: Target, op: ops.MatMul, x: Value, weights: Value, bias: Value
) -> Value | None:
    """Also for one row by weights whose columns lie in rows: packing those takes longer."""
    if {x.dtype, weights.dtype} != {f32} or is_transposed(x) or weights.produced_by(ops.Packed):
        return None
    depth, columns = weights.shape[-2:]
    is_in_rows = is_transposed(weights) or weights.constant is not None or columns == 1
    is_lone = is_transposed(weights) and x.shape[-2] == 1 and not suits_depth(target, f32, depth)
    if not is_in_rows or not _is_faster_by_dots(target, 1 if is_lone else columns, depth, depth):
        return None
    rows = build.expand_dims(build.move_axis(weights, -2, -1), -3)
    return build.reduce("add", build.expand_dims(x, -2) * rows, [-1]) + bias


def filter_planes(
    target: Target, op: ops.Conv, x: Value, weights: Value, bias: Value
) -> Value | None:
    """A filter for each of a few channels slides along that channel's own plane."""
    *window, inputs, channels = weights.shape
    is_each_alone = (inputs, channels) == (1, op.groups) and x.dtype == f32
    if not is_each_alone or 4 * op.groups > target.isa.lanes(f32) or op.strides[-1] != 1:
        return None
    planes = build.move_axis(x, -1, 1)
    planes = planes if channels == 1 else current().add(ops.Copy(), planes)
    planes = build.reshape(planes, (x.shape[0] * channels, *x.shape[1:-1], 1))
    patches = current().add(op.windows(weights.type), planes)
    patches = build.reshape(patches, (x.shape[0], channels, *patches.shape[1:-1]))
    taps = build.reshape(build.move_axis(weights, -1, 0), (channels, *[1] * len(window), *window))
    return (
        build.move_axis(build.reduce("add", patches * taps, range(-len(window), 0)), 1, -1) + bias
    )


def filter_along_channels(
    target: Target, op: ops.Conv, x: Value, weights: Value, bias: Value
) -> Value | None:
    *window, inputs, outputs = weights.shape
    run = inputs * (window[-1] if op.dilations[-1] == 1 else 1)
    if op.groups != 1 or x.dtype != f32 or weights.constant is None:
        return None
    if not _is_faster_by_dots(target, outputs, run, dims.product(window) * inputs):
        return None
    patches = build.expand_dims(current().add(op.windows(weights.type), x), x.rank - 1)
    terms = patches * build.move_axis(weights, -1, 0)
    return build.reduce("add", terms, range(x.rank, terms.rank)) + bias
