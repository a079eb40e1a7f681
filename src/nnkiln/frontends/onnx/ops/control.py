"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx import GraphProto

from nnkiln import dims, limits
from nnkiln.errors import InvalidModel, LimitExceeded, Unsupported
from nnkiln.frontends.onnx.node import Item, OnnxNode
from nnkiln.frontends.onnx.operands import scalar, static_integer
from nnkiln.frontends.onnx.registry import lowering
from nnkiln.frontends.onnx.scope import Refused
from nnkiln.frontends.reader import NotStatic, static_array
from nnkiln.ir import build, flow
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import i64

Step = tuple[Value | None, Sequence[Value], Sequence[Value]]


class _NotTensors(Exception):
    """A nested graph gives a sequence or an optional, which exist only while compiling."""


class _MayStopEarly(Exception):
    """A loop's condition is not always true."""


def _tensors(items: Sequence[Item | None]) -> list[Value]:
    tensors = [item for item in items if isinstance(item, Value)]
    if len(tensors) < len(items):
        raise _NotTensors
    return tensors


@lowering("If")
def if_(node: OnnxNode) -> Sequence[Item]:
    condition = scalar(node.input(0))
    if_true, if_false = node.graph("then_branch"), node.graph("else_branch")
    if condition.constant is not None:
        return node.scope.call(if_true if condition.constant else if_false, [])
    request = NotStatic(values=[condition])
    try:
        return flow.branch(
            condition,
            lambda: _tensors(node.scope.call(if_true, [])),
            lambda: _tensors(node.scope.call(if_false, [])),
        )
    except (flow.RanksDiffer, _NotTensors):
        raise request from None
    except LimitExceeded:
        raise
    except InvalidModel as error:
        # A branch need only make sense for the shapes on which it is taken.
        request.origin = f"{node.origin}, which has an invalid branch ({error})"
        raise request from None


@lowering("Loop")
def loop(node: OnnxNode) -> Sequence[Item]:
    body = node.graph("body")
    limit, start = (None if v is None else scalar(v) for v in (node.optional(0), node.optional(1)))
    start = build.constant(True) if start is None else start
    initial = [item for item in node.items[2:] if item is not None]
    enough = len(body.output) > len(initial)
    require(enough, f"its body gives {len(body.output)} results for {len(initial)} carried values")
    try:
        return _native_loop(node, body, limit, start, _tensors(initial))
    except _NotTensors:
        return _unrolled_loop(node, body, limit, start, initial)
    except (Refused, LimitExceeded):
        raise
    except Unsupported as error:  # the loop changes a shape in a way that only unrolling can follow
        try:
            return _unrolled_loop(node, body, limit, start, initial)
        except NotStatic as request:
            request.origin = request.origin or f"{node.origin} ({error})"
            raise
    except NotStatic:  # what the body needs to know may be the iteration
        if limit is None or limit.constant is None or limit.constant > limits.UNROLLING.most:
            raise
        return _unrolled_loop(node, body, limit, start, initial)


def _native_loop(
    node: OnnxNode, body: GraphProto, limit: Value | None, start: Value, initial: Sequence[Value]
) -> Sequence[Value]:
    def step(iteration: Value, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        inputs = [iteration, build.constant(True), *carried]
        go_on, *results = _tensors(node.scope.call(body, inputs))
        return scalar(go_on), results[: len(carried)], results[len(carried) :]

    def counted_step(iteration: Value, carried: Sequence[Value]) -> Step:
        go_on, following, slices = step(iteration, carried)
        if go_on.constant is None or not go_on.constant:
            raise _MayStopEarly
        return None, following, slices

    def limited_step(iteration: Value, carried: Sequence[Value]) -> Step:
        go_on, following, slices = step(iteration, carried)
        assert limit is not None
        return go_on & (iteration + 1 < limit), following, slices

    if limit is None:
        return flow.repeat_while(start, initial, step)
    attempt = 1
    if limit.constant is None or limit.constant <= dims.MAX_DIM:
        try:  # a known number of trips keeps the stacked results' shapes known
            trips = build.measure(build.where(start, build.apply("max", limit, 0), 0))
            return flow.repeat(trips, initial, counted_step)
        except _MayStopEarly:
            attempt = 2
    with current().retrying(attempt):
        return flow.repeat_while(start & (limit > 0), initial, limited_step)


def _unrolled_loop(
    node: OnnxNode, body: GraphProto, limit: Value | None, go_on: Value, carried: Sequence[Item]
) -> Sequence[Item]:
    trips = None if limit is None else static_integer(limit)
    # A greater number of trips is how exporters say "until the condition fails".
    copies = trips if trips is not None and trips <= limits.UNROLLING.most else 1
    scope = replace(node.scope, copies=node.scope.copies * copies)
    slices: list[list[Value]] = []
    while (trips is None or len(slices) < trips) and static_array(scalar(go_on)):
        limits.UNROLLING.check(len(slices) + 1, "it must be unrolled, and runs at least {} times")
        inputs = [build.constant(len(slices), i64), build.constant(True), *carried]
        with current().retrying(2):
            flag, *results = scope.call(body, inputs)
        carried = results[: len(carried)]
        try:
            go_on, *stacked = _tensors([flag, *results[len(carried) :]])
        except _NotTensors:
            raise InvalidModel("its condition and its stacked results must be tensors") from None
        slices.append([build.expand_dims(value, 0) for value in stacked])
    return [*carried, *(build.concat(column, 0) for column in zip(*slices, strict=True))]


def _scan(
    node: OnnxNode, states: Sequence[Value], sequences: Sequence[Value], backward: Sequence[int]
) -> Sequence[Value]:
    """The final states and the stacked results, for sequences along their first axis."""
    body = node.graph("body")
    require(len(backward) == len(sequences), f"it needs {len(sequences)} input directions")
    length = sequences[0].shape[0]
    for sequence in sequences:
        rule = f"the scanned inputs have the lengths {length} and {sequence.shape[0]}"
        build.require_at_most(length, sequence.shape[0], rule)
        build.require_at_most(sequence.shape[0], length, rule)

    def step(i: Value, carried: Sequence[Value]) -> Step:
        pairs = zip(sequences, backward, strict=True)
        rows = [build.gather(x, -i + (length - 1) if back else i) for x, back in pairs]
        try:
            results = _tensors(node.scope.call(body, [*carried, *rows]))
        except _NotTensors:
            raise InvalidModel("its body must give tensors") from None
        return None, results[: len(carried)], results[len(carried) :]

    try:
        return flow.repeat(length, states, step)
    except (Refused, LimitExceeded):
        raise
    except Unsupported:  # a shape may only seem to change, for want of knowing two sizes equal
        shapes = [*(x.shape for x in states), *(x.shape[1:] for x in sequences)]
        if symbolic := dims.dims_in(size for shape in shapes for size in shape):
            raise NotStatic(dims=symbolic) from None
        raise


def _states_and_sequences(node: OnnxNode, inputs: list[Value]) -> tuple[list[Value], list[Value]]:
    count = node.integer("num_scan_inputs")
    require(0 < count <= len(inputs), f"num_scan_inputs is {count}, with {len(inputs)} inputs")
    return inputs[:-count], inputs[-count:]


@lowering("Scan", since=8)
def batched_scan(node: OnnxNode) -> Sequence[Value]:
    if node.optional(0) is not None:
        raise Unsupported("sequence_lens is not supported")
    inputs = [node.input(index) for index in range(1, len(node.items))]
    states, sequences = _states_and_sequences(node, inputs)
    require(all(x.rank >= 2 for x in sequences), "a scanned input needs a batch and a length")
    backward = node.integers("directions", [0] * len(sequences))

    def one_of_batch(i: Value, _: Sequence[Value]) -> Step:
        own = ([build.gather(x, i) for x in group] for group in (states, sequences))
        return None, [], _scan(node, next(own), next(own), backward)

    return flow.repeat(sequences[0].shape[0], [], one_of_batch)


@lowering("Scan", since=9)
def scan(node: OnnxNode) -> Sequence[Value]:
    states, sequences = _states_and_sequences(node, node.inputs)
    axes = node.integers("scan_input_axes", [0] * len(sequences))
    require(len(axes) == len(sequences), f"it needs {len(sequences)} input axes")
    sequences = [build.move_axis(x, axis, 0) for x, axis in zip(sequences, axes, strict=True)]
    results = _scan(
        node, states, sequences, node.integers("scan_input_directions", [0] * len(axes))
    )
    finals, stacked = results[: len(states)], results[len(states) :]
    axes = node.integers("scan_output_axes", [0] * len(stacked))
    backward = node.integers("scan_output_directions", [0] * len(stacked))
    fits = len(axes) == len(backward) == len(stacked)
    require(fits, f"it needs {len(stacked)} output axes and directions")
    placed = (
        build.move_axis(build.flip(y, 0) if back else y, 0, axis)
        for y, axis, back in zip(stacked, axes, backward, strict=True)
    )
    return [*finals, *placed]
