"""Rules that make any graph smaller. They change no result beyond float rounding."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from nnkiln import dims
from nnkiln.ir import build, ops
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value
from nnkiln.ir.types import Array
from nnkiln.passes.rewrite import Rules, take_over

simplify = Rules("simplify")


def uniform_value(value: Value) -> float | None:
    """The one number that a constant holds everywhere."""
    content = value.constant
    if content is None or content.size == 0:
        return None
    first: float = content.flat[0].item()
    return first if content.flat[-1] == first and np.all(content == first) else None


def per_channel(value: Value, channels: dims.Size) -> Array | None:
    """A constant that varies along the last axis alone, as a vector."""
    content = value.constant
    if content is None or not isinstance(channels, int) or content.size != content.shape[-1]:
        return None
    return np.broadcast_to(content.ravel(), channels) if content.size in (1, channels) else None


# Index maps


@simplify.rule(ops.Reshape)
def merge_reshapes(op: ops.Reshape, x: Value) -> Value | None:
    inner = x.produced_by(ops.Reshape)
    return None if inner is None else build.reshape(inner[1][0], op.shape)


@simplify.rule(ops.Transpose)
def merge_transposes(op: ops.Transpose, x: Value) -> Value | None:
    """Two permutations compose into one."""
    inner = x.produced_by(ops.Transpose)
    return (
        None if inner is None else build.transpose(inner[1][0], [inner[0].perm[a] for a in op.perm])
    )


@simplify.rule(ops.Elementwise)
def broadcast_last(op: ops.Elementwise, *inputs: Value) -> Value | None:
    """Elementwise operators stretch axes of size 1 by themselves."""
    sources = []
    for x in inputs:
        inner = x.produced_by(ops.Broadcast)
        source = x if inner is None else inner[1][0]
        decided = all(own in (1, size) for own, size in zip(source.shape, x.shape, strict=True))
        sources.append(source if decided else x)
    if all(source is x for source, x in zip(sources, inputs, strict=True)):
        return None
    return build.broadcast_to(
        current().add(op, *sources), op.infer(*(x.type for x in inputs)).shape
    )


# Transposes sink towards the outputs, where those around each convolution cancel. This is how a
# whole graph comes to be channels-last.


def _inverse(perm: tuple[int, ...]) -> list[int]:
    return [perm.index(axis) for axis in range(len(perm))]


def _common_permutation(
    inputs: tuple[Value, ...], shape: dims.Shape | None
) -> tuple[int, ...] | None:
    """The permutation of every computed input, or of every one that has `shape`."""
    deciding = [x for x in inputs if x.constant is None and shape in (None, x.shape)]
    transposes = [x.produced_by(ops.Transpose) for x in deciding]
    perms = {None if found is None else found[0].perm for found in transposes}
    return perms.pop() if len(perms) == 1 else None


@simplify.rule(ops.Elementwise)
def sink_transpose_past_elementwise(op: ops.Elementwise, *inputs: Value) -> Value | None:
    perm = _common_permutation(inputs, op.infer(*(x.type for x in inputs)).shape)
    if perm is None:
        return None
    sources = (build.transpose(x, _inverse(perm)) for x in inputs)
    return build.transpose(current().add(op, *sources), perm)


@simplify.rule(ops.Concat)
def sink_transpose_past_concat(op: ops.Concat, *inputs: Value) -> Value | None:
    perm = _common_permutation(inputs, None)
    if perm is None:
        return None
    sources = [build.transpose(x, _inverse(perm)) for x in inputs]
    return build.transpose(build.concat(sources, perm[op.axis]), perm)


@simplify.rule(ops.Pad)
def sink_transpose_past_pad(op: ops.Pad, x: Value) -> Value | None:
    if (perm := _common_permutation((x,), None)) is None:
        return None
    back = _inverse(perm)
    before, after = ([side[axis] for axis in back] for side in (op.before, op.after))
    return build.transpose(build.pad(build.transpose(x, back), before, after, op.fill), perm)


@simplify.rule(ops.Slice)
def sink_transpose_past_slice(op: ops.Slice, x: Value) -> Value | None:
    if (perm := _common_permutation((x,), None)) is None:
        return None
    back = _inverse(perm)
    starts, shape = (tuple(side[axis] for axis in back) for side in (op.starts, op.shape))
    moved = ops.Slice(starts, tuple(op.steps[axis] for axis in back), shape)
    return build.transpose(current().add(moved, build.transpose(x, back)), perm)


@simplify.rule(ops.Gather)
def sink_transpose_past_gather(op: ops.Gather, data: Value, indices: Value) -> Value | None:
    if indices.rank != 1 or (perm := _common_permutation((data,), None)) is None:
        return None
    source = build.transpose(data, _inverse(perm))
    return build.transpose(build.gather(source, indices, perm[op.axis]), perm)


# Padding and arithmetic


@simplify.rule(ops.Pad)
def merge_pads(op: ops.Pad, x: Value) -> Value | None:
    inner = x.produced_by(ops.Pad)
    if inner is None or inner[0].fill != op.fill:
        return None
    before = [a + b for a, b in zip(op.before, inner[0].before, strict=True)]
    after = [a + b for a, b in zip(op.after, inner[0].after, strict=True)]
    return build.pad(inner[1][0], before, after, op.fill)


@simplify.rule(ops.Clamp)
def merge_clamps(op: ops.Clamp, x: Value) -> Value | None:
    first: Any = x.node.op if x.node else None
    if x.node is None or not isinstance(first, ops.Clamp | ops.Rescale) or not take_over(x):
        return None
    low: Any
    high: Any
    low, high = (min(max(bound, op.low), op.high) for bound in (first.low, first.high))
    return current().add(replace(first, low=low, high=high), *x.node.inputs)


@simplify.rule(ops.Map)
def constant_on_the_right(op: ops.Map, *inputs: Value) -> Value | None:
    """The rules below then have one order to look for."""
    if op.function not in ("add", "mul", "min", "max") or inputs[0].constant is None:
        return None
    return None if inputs[1].constant is not None else current().add(op, inputs[1], inputs[0])


@simplify.rule(ops.Map)
def cheaper_with_a_number(op: ops.Map, x: Value, *rest: Value) -> Value | None:
    number = uniform_value(rest[0]) if rest else None
    if number is None or op.infer(x.type, rest[0].type) != x.type or x.dtype.kind == "b":
        return None
    match op.function, number:
        case ("add" | "sub" | "shift_left" | "shift_right", 0) | ("mul" | "div" | "pow", 1):
            return x
        case "pow", 2:
            return x * x
        case "pow", 3:
            return x * x * x
        case "max", _ if not np.isnan(number):
            return build.clamp(x, low=number)
        case "min", _ if not np.isnan(number):
            return build.clamp(x, high=number)
    return None


@simplify.rule(ops.Map)
def fold_into_product(op: ops.Map, x: Value, *rest: Value) -> Value | None:
    """A constant for each channel goes into the weights and the bias: batch normalisation."""
    inner = x.produced_by(ops.Product)
    if inner is None or op.function not in ("add", "sub", "mul", "div"):
        return None
    product, (source, weights, bias) = inner
    vector = per_channel(rest[0], x.shape[-1])
    if vector is None or bias.constant is None:
        return None
    if op.function in ("mul", "div"):
        ordinary = x.dtype.kind == "f" and np.all(np.isfinite(vector) & (vector != 0))
        if weights.constant is None or not ordinary or not take_over(x):
            return None
        weights = build.apply(op.function, weights, vector)
    elif not take_over(x):
        return None
    return current().add(product, source, weights, build.apply(op.function, bias, vector))


@simplify.rule(ops.Conv)
def repeat_channels_for_depthwise(
    op: ops.Conv, x: Value, weights: Value, bias: Value
) -> Value | None:
    """With each input channel repeated, a depth multiplier becomes plain depthwise."""
    per_group, outputs = weights.shape[-2:]
    if per_group != 1 or op.groups == 1 or not isinstance(outputs, int) or outputs <= op.groups:
        return None
    repeated = build.broadcast_to(build.expand_dims(x, -1), (*x.shape, outputs // op.groups))
    source = build.reshape(repeated, (*x.shape[:-1], outputs))
    return current().add(replace(op, groups=outputs), source, weights, bias)
