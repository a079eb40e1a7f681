"""Rules that merge index maps, and move them out of the way of fusion."""

from __future__ import annotations

from dataclasses import replace

from nnkiln import dims
from nnkiln.ir import build, ops
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value
from nnkiln.ir.layout import dense_strides, matching_runs, reshaped_strides
from nnkiln.passes.rewrite import Rules, take_over

rules = Rules("index maps")

_FUSIBLE = (ops.Product, ops.Reduce, ops.Elementwise)
LOOK_BACK = 6
MAX_REPEATED_CONSTANT = 4096


@rules.rule(ops.Reshape)
def merge_reshapes(op: ops.Reshape, x: Value) -> Value | None:
    inner = x.produced_by(ops.Reshape)
    return None if inner is None else build.reshape(inner[1][0], op.shape)


@rules.rule(ops.Transpose)
def merge_transposes(op: ops.Transpose, x: Value) -> Value | None:
    """Two permutations compose into one."""
    inner = x.produced_by(ops.Transpose)
    return (
        None if inner is None else build.transpose(inner[1][0], [inner[0].perm[a] for a in op.perm])
    )


@rules.rule(ops.Transpose)
def transpose_as_reshape(op: ops.Transpose, x: Value) -> Value | None:
    """Moving only axes of size 1 moves no element."""
    moved = [axis for axis in op.perm if x.shape[axis] != 1]
    return build.reshape(x, op.infer(x.type).shape) if moved == sorted(moved) else None


@rules.rule(ops.Elementwise)
def reshape_last(op: ops.Elementwise, *inputs: Value) -> Value | None:
    """Computing in the producer's own shape lets the two fuse.

    The operand nearest to a product decides, or two producers would pull the node to and fro.
    """
    if not any(x.produced_by(ops.Reshape) for x in inputs):
        return None
    shape = op.infer(*(x.type for x in inputs)).shape
    sources = {x: _unreshaped(x) for x in inputs if x.shape == shape}
    if all(source is x for x, source in sources.items()):
        return None
    for x, source in sorted(sources.items(), key=lambda pair: _steps_from_product(pair[1])):
        is_lone = source is not x and all(o is x or o.constant is not None for o in inputs)
        producer = _untransposed(source) if is_lone else source
        producer = producer if producer is source else _unreshaped(producer)
        if producer.node is None or not isinstance(producer.node.op, _FUSIBLE):
            continue
        if source is x:
            return None
        spread = [_over_last_run(other, shape, source.shape) for other in inputs]
        shapes = [_stretching_shape(other.shape, shape, source.shape) for other in spread]
        if None not in shapes and not isinstance(op, ops.Copy) and take_over(x):
            moved = (build.reshape(other, s or ()) for other, s in zip(spread, shapes, strict=True))
            return build.reshape(current().add(op, *moved), shape)
    return None


def _unreshaped(x: Value) -> Value:
    found = x.produced_by(ops.Reshape)
    return x if found is None else found[1][0]


def _steps_from_product(x: Value, most: int = LOOK_BACK) -> int:
    """The number of elementwise nodes between a product and `x`, or else `most`."""
    if not most or x.produced_by(ops.Product):
        return 0
    if (found := x.produced_by(ops.Elementwise)) is None:
        return most
    return 1 + min(_steps_from_product(source, most - 1) for source in found[1][:2])


def _over_last_run(x: Value, shape: dims.Shape, wanted: dims.Shape) -> Value:
    """A constant for each channel, repeated over the axes that `wanted` joins with the channels."""
    if x.constant is None or x.type.size == 1 or x.type.size != x.shape[-1]:
        return x
    runs = matching_runs(shape, wanted)
    if not runs or len(runs[-1][1]) > 1:
        return x
    joined = shape[runs[-1][0][0] :]
    is_small = dims.at_most(dims.product(joined), MAX_REPEATED_CONSTANT)
    is_static = all(isinstance(size, int) for size in joined)
    return (
        build.broadcast_to(x, (*x.shape[: -len(joined)], *joined)) if is_small and is_static else x
    )


def _stretching_shape(own: dims.Shape, shape: dims.Shape, wanted: dims.Shape) -> dims.Shape | None:
    """The shape for an operand that stretches to `shape`, once that is reshaped to `wanted`."""
    if own == shape:
        return wanted
    stretched = (0 if size == 1 else s for size, s in zip(own, dense_strides(own), strict=True))
    strides = reshaped_strides(shape, tuple(stretched), wanted)
    if strides is None:
        return None
    result = tuple(1 if stride == 0 else n for n, stride in zip(wanted, strides, strict=True))
    return result if dims.product(result) == dims.product(own) else None


@rules.rule(ops.Elementwise)
def broadcast_last(op: ops.Elementwise, *inputs: Value) -> Value | None:
    """Elementwise operators stretch axes of size 1 by themselves."""
    if not any(x.produced_by(ops.Broadcast) for x in inputs):
        return None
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


def _untransposed(x: Value) -> Value:
    found = x.produced_by(ops.Transpose)
    return x if found is None else found[1][0]


def is_transposed(x: Value) -> bool:
    """Whether its last axis is another of the tensor that lies in memory."""
    found = x.produced_by(ops.Transpose)
    return found is not None and found[0].perm[-1] != x.rank - 1


def _follows_convolution(x: Value, depth: int = LOOK_BACK) -> bool:
    """Whether `x` has the layout of a convolution or a pool shortly before it."""
    if x.node is None or not depth or isinstance(x.node.op, ops.Transpose | ops.Reshape):
        return False
    if isinstance(x.node.op, ops.Conv | ops.Windows):
        return True
    return any(_follows_convolution(source, depth - 1) for source in x.node.inputs[:2])


def _common_permutation(
    inputs: tuple[Value, ...], shape: dims.Shape | None
) -> tuple[int, ...] | None:
    """The permutation of every computed input, or of every one that has `shape`.

    Where some of them come from convolutions, those alone decide.
    """
    deciding = [x for x in inputs if x.constant is None and shape in (None, x.shape)]
    deciding = [x for x in deciding if _follows_convolution(_untransposed(x))] or deciding
    transposes = [x.produced_by(ops.Transpose) for x in deciding]
    perms = {None if found is None else found[0].perm for found in transposes}
    return perms.pop() if len(perms) == 1 else None


@rules.rule(ops.Elementwise)
def sink_transpose_past_elementwise(op: ops.Elementwise, *inputs: Value) -> Value | None:
    if not any(x.produced_by(ops.Transpose) for x in inputs):
        return None
    perm = _common_permutation(inputs, op.infer(*(x.type for x in inputs)).shape)
    if perm is None or isinstance(op, ops.Copy):
        return None
    sources = (build.transpose(x, _inverse(perm)) for x in inputs)
    return build.transpose(current().add(op, *sources), perm)


@rules.rule(ops.Concat)
def sink_transpose_past_concat(op: ops.Concat, *inputs: Value) -> Value | None:
    perm = _common_permutation(inputs, None)
    if perm is None:
        return None
    sources = [build.transpose(x, _inverse(perm)) for x in inputs]
    return build.transpose(build.concat(sources, perm[op.axis]), perm)


@rules.rule(ops.Pad)
def sink_transpose_past_pad(op: ops.Pad, x: Value) -> Value | None:
    if (perm := _common_permutation((x,), None)) is None:
        return None
    back = _inverse(perm)
    before, after = ([side[axis] for axis in back] for side in (op.before, op.after))
    return build.transpose(build.pad(build.transpose(x, back), before, after, op.fill), perm)


@rules.rule(ops.Slice)
def sink_transpose_past_slice(op: ops.Slice, x: Value) -> Value | None:
    if (perm := _common_permutation((x,), None)) is None:
        return None
    back = _inverse(perm)
    starts, shape = (tuple(side[axis] for axis in back) for side in (op.starts, op.shape))
    moved = ops.Slice(starts, tuple(op.steps[axis] for axis in back), shape)
    return build.transpose(current().add(moved, build.transpose(x, back)), perm)


@rules.rule(ops.Gather, ops.Blend)
def sink_transpose_past_gather(
    op: ops.Gather | ops.Blend, data: Value, *picks: Value
) -> Value | None:
    keeps_rank = picks[0].rank == 1 + isinstance(op, ops.Blend)
    if not keeps_rank or (perm := _common_permutation((data,), None)) is None:
        return None
    source = build.transpose(data, _inverse(perm))
    return build.transpose(current().add(replace(op, axis=perm[op.axis]), source, *picks), perm)


@rules.rule(ops.Reduce)
def sink_transpose_past_reduce(op: ops.Reduce, x: Value) -> Value | None:
    if (found := x.produced_by(ops.Transpose)) is None:
        return None
    perm = found[0].perm
    kept = [source for axis, source in enumerate(perm) if axis not in op.axes]
    reduced = build.reduce(op.combine, found[1][0], [perm[axis] for axis in op.axes])
    return build.transpose(reduced, [sorted(kept).index(source) for source in kept])


@rules.rule(ops.Broadcast)
def sink_transpose_past_broadcast(op: ops.Broadcast, x: Value) -> Value | None:
    if (found := x.produced_by(ops.Transpose)) is None:
        return None
    perm = found[0].perm
    shape = [op.shape[axis] for axis in _inverse(perm)]
    return build.transpose(build.broadcast_to(found[1][0], shape), perm)


@rules.rule(ops.Reshape)
def sink_transpose_past_reshape(op: ops.Reshape, x: Value) -> Value | None:
    """For a reshape that joins only axes that were neighbours before the transposition too."""
    found = x.produced_by(ops.Transpose)
    if found is None or (runs := matching_runs(x.shape, op.shape)) is None:
        return None
    order = sorted(source for source, n in zip(found[0].perm, x.shape, strict=True) if n != 1)
    places_by_source = {}
    for axes, places in runs:
        first, *rest = (order.index(found[0].perm[axis]) for axis in axes)
        if rest != list(range(first + 1, first + len(axes))):
            return None
        places_by_source[first] = places
    moved = iter(place for _, places in sorted(places_by_source.items()) for place in places)
    back = tuple(axis if size == 1 else next(moved) for axis, size in enumerate(op.shape))
    source = build.reshape(found[1][0], [op.shape[axis] for axis in back])
    return build.transpose(source, _inverse(back))


@rules.rule(ops.Reshape)
def transpose_without_joining(op: ops.Reshape, x: Value) -> Value | None:
    """Axes that are joined for a transposition, and then parted again, need neither."""
    transposed = x.produced_by(ops.Transpose)
    joined = transposed[1][0].produced_by(ops.Reshape) if transposed else None
    if transposed is None or joined is None:
        return None
    source = joined[1][0]
    runs = matching_runs(source.shape, joined[0].shape)
    if runs is None or any(len(places) > 1 for _, places in runs):
        return None
    axes_at = {place: axes for axes, (place,) in runs}
    moved = iter(axis for place in transposed[0].perm for axis in axes_at.get(place, ()))
    perm = [axis if size == 1 else next(moved) for axis, size in enumerate(source.shape)]
    is_parted = tuple(source.shape[axis] for axis in perm) == op.shape
    return build.transpose(source, perm) if is_parted else None


@rules.rule(ops.Concat)
def rejoin_slices(op: ops.Concat, *inputs: Value) -> Value | None:
    """Neighbouring slices of one tensor are one slice, and perhaps the whole of it."""
    parts = [inputs[0]]
    for x in inputs[1:]:
        joined = _joined_slices(parts[-1], x, op.axis)
        parts[-1:] = [parts[-1], x] if joined is None else [joined]
    return build.concat(parts, op.axis) if len(parts) < len(inputs) else None


def _joined_slices(left: Value, right: Value, axis: int) -> Value | None:
    first, second = left.produced_by(ops.Slice), right.produced_by(ops.Slice)
    if first is None or second is None or first[1][0] is not second[1][0]:
        return None
    source, start = first[1][0], first[0].starts[axis]
    for part, at in ((first[0], start), (second[0], start + left.shape[axis])):
        starts = tuple(at if i == axis else 0 for i in range(source.rank))
        others = (i for i in range(source.rank) if i != axis)
        is_plain = part.starts == starts and set(part.steps) == {1}
        if not is_plain or any(part.shape[i] != source.shape[i] for i in others):
            return None
    return build.slice_axis(source, axis, start, left.shape[axis] + right.shape[axis])
