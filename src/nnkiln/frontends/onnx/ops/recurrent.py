"""RNN, GRU and LSTM.

The inputs of all steps are projected by one product before the loop, which leaves only the state's
product inside it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from nnkiln.dims import Size
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.frontends.onnx.operands import require_equal, shaped
from nnkiln.frontends.onnx.ops.activations import named_activation
from nnkiln.ir import build, flow
from nnkiln.ir.graph import Value
from nnkiln.ir.op import Message, require
from nnkiln.records import record

Function: TypeAlias = Callable[[Value], Value]
# From one step's projected input and the state to the next state, which starts with the output.
Cell: TypeAlias = Callable[[Value, Sequence[Value]], list[Value]]


@record
class Direction:
    """One direction's share of a layer. The biases have an element for each unit of each gate."""

    index: int
    backwards: bool
    hidden: Size
    input_bias: Value
    state_bias: Value
    functions: Sequence[Function]
    clip: float | None

    def part(self, stacked: Value) -> Value:
        return _row(stacked, self.index)

    def gates(self, x: Value, first: int, count: int = 1) -> Value:
        return build.slice_axis(x, -1, first * self.hidden, count * self.hidden)

    def activate(self, function: int, x: Value) -> Value:
        clipped = x if self.clip is None else build.clamp(x, -self.clip, self.clip)
        return self.functions[function](clipped)


def _row(stacked: Value, index: int) -> Value:
    return build.squeeze(build.slice_axis(stacked, 0, index, 1), 0)


def read_directions(
    node: OnnxNode, hidden: Size, gates: int, defaults: Sequence[str]
) -> list[Direction]:
    mode = node.choice("direction", "forward", "reverse", "bidirectional")
    senses = [False, True] if mode == "bidirectional" else [mode == "reverse"]
    stated = node.integer("hidden_size") if node.has("hidden_size") else hidden
    require_equal(
        stated, hidden, Message("hidden_size is {}, but the weights have {}", stated, hidden)
    )
    names = node.texts("activations", ()) or [*defaults] * len(senses)
    each = len(defaults)
    # RNN's own default names two functions, whatever the direction.
    fits = len(names) in (each * len(senses), 2 if each == 1 else 0)
    require(fits, f"it takes {each * len(senses)} activations, not {len(names)}")
    # Only a function that takes an alpha or a beta uses up one of the node's.
    given = {key: iter(node.reals(f"activation_{key}", ())) for key in ("alpha", "beta")}
    functions = [
        named_activation(name, lambda key, default: next(given.get(key, iter(())), default))
        for name in names
    ]
    clip = node.real("clip") if node.has("clip") else None
    require(clip is None or clip > 0, f"clip must be positive, not {clip}")
    width, biases = gates * hidden, node.optional(3)
    shape = (len(senses), 2 * width)
    biases = build.full(shape, 0, node.input(0).dtype) if biases is None else biases
    halves = [build.slice_axis(shaped(biases, shape, "B"), 1, at, width) for at in (0, width)]
    return [
        Direction(
            index,
            backwards,
            hidden,
            _row(halves[0], index),
            _row(halves[1], index),
            functions[index * each : (index + 1) * each],
            clip,
        )
        for index, backwards in enumerate(senses)
    ]


def run_layer(
    node: OnnxNode,
    directions: Sequence[Direction],
    prepare: Callable[[Direction, Value], tuple[Value, Cell]],
    states: int = 1,
) -> list[Value]:
    """Y and the last states. `prepare` projects a direction's inputs, and gives its cell."""
    x, lengths, batch_first = node.input(0), node.optional(4), node.flag("layout")
    require(x.rank == 3, f"X must have rank 3, but is {x.type}")

    def swapped(value: Value) -> Value:
        return build.transpose(value, (1, 0, 2)) if batch_first else value

    x = swapped(x)
    steps, batch, _ = x.shape
    shape = (len(directions), batch, directions[0].hidden)
    initial = [
        build.full(shape, 0, x.dtype) if given is None else shaped(swapped(given), shape, "a state")
        for given in map(node.optional, range(5, 5 + states))
    ]
    if lengths is not None:
        lengths = shaped(lengths, (batch,), "sequence_lens")
        lengths = build.expand_dims(build.check_index(lengths, steps + 1, wrap=False), 1)
    runs = [
        _run(*prepare(direction, x), [*map(direction.part, initial)], lengths, direction.backwards)
        for direction in directions
    ]
    y, *last = (
        build.concat([build.expand_dims(part, -3) for part in parts], -3)
        for parts in zip(*runs, strict=True)
    )
    return [build.move_axis(y, 2, 0) if batch_first else y, *map(swapped, last)]


def _run(
    projected: Value, cell: Cell, initial: Sequence[Value], lengths: Value | None, backwards: bool
) -> list[Value]:
    """The output of every step, and the last states. Beyond its length, a sequence gives zeros."""
    steps = projected.shape[0]

    def step(count: Value, state: Sequence[Value]) -> tuple[None, list[Value], list[Value]]:
        time = -count + (steps - 1) if backwards else count
        following = cell(_row(projected, 0) if steps == 1 else build.gather(projected, time), state)
        if lengths is None:
            return None, following, following[:1]
        live = time < lengths
        kept = [build.where(live, new, old) for new, old in zip(following, state, strict=True)]
        return None, kept, [build.where(live, following[0], 0)]

    if steps == 1:
        _, last, (output,) = step(build.constant(0), initial)
        outputs = build.expand_dims(output, 0)
    else:
        *last, outputs = flow.repeat(steps, initial, step)
    if lengths is not None:  # the standard is silent; ONNX Runtime clears an empty sequence's state
        last = [build.where(lengths > 0, state, 0) for state in last]
    return [build.flip(outputs, 0) if backwards and steps != 1 else outputs, *last]


def _read_layer(node: OnnxNode, gates: int, *defaults: str) -> tuple[list[Direction], Value, Value]:
    """The directions, and W and R with a column for each unit of each gate."""
    x, w, r = node.input(0), node.input(1), node.input(2)
    require(x.rank == r.rank == 3, f"X and R must have rank 3, but are {x.type} and {r.type}")
    hidden = r.shape[2]
    directions = read_directions(node, hidden, gates, defaults)
    w = shaped(w, (len(directions), gates * hidden, w.shape[-1] if w.rank else 0), "W")
    r = shaped(r, (len(directions), gates * hidden, hidden), "R")
    return directions, build.move_axis(w, 1, 2), build.move_axis(r, 1, 2)


@lowering("RNN", since=7)
def rnn(node: OnnxNode) -> list[Value]:
    directions, w, r = _read_layer(node, 1, "Tanh")

    def prepare(d: Direction, x: Value) -> tuple[Value, Cell]:
        weights = d.part(r)
        projected = build.matmul(x, d.part(w), d.input_bias + d.state_bias)
        return projected, lambda now, state: [d.activate(0, now + build.matmul(state[0], weights))]

    return run_layer(node, directions, prepare)


@lowering("GRU", since=3)
def gru(node: OnnxNode) -> list[Value]:
    directions, w, r = _read_layer(node, 3, "Sigmoid", "Tanh")
    resets_last = node.flag("linear_before_reset")

    def prepare(d: Direction, x: Value) -> tuple[Value, Cell]:
        weights = d.part(r)
        gate_weights, candidate_weights = d.gates(weights, 0, 2), d.gates(weights, 2)

        def cell(now: Value, state: Sequence[Value]) -> list[Value]:
            (h,) = state
            if resets_last:
                past = build.matmul(h, weights, d.state_bias)
            else:
                past = build.matmul(h, gate_weights, d.gates(d.state_bias, 0, 2))
            update, reset = (d.activate(0, d.gates(now, i) + d.gates(past, i)) for i in (0, 1))
            if resets_last:
                recalled = reset * d.gates(past, 2)
            else:
                recalled = build.matmul(reset * h, candidate_weights, d.gates(d.state_bias, 2))
            return [(1 - update) * d.activate(1, d.gates(now, 2) + recalled) + update * h]

        return build.matmul(x, d.part(w), d.input_bias), cell

    return run_layer(node, directions, prepare)


def lstm_cell(node: OnnxNode, d: Direction, count: int, recur: Function) -> Cell:
    """`recur` multiplies the last output by R, in a layer of `count` directions."""
    coupled, peepholes = node.flag("input_forget"), node.optional(7)
    if peepholes is not None:
        peepholes = d.part(shaped(peepholes, (count, 3 * d.hidden), "P"))

    def cell(now: Value, state: Sequence[Value]) -> list[Value]:
        sums = now + recur(state[0])

        def gate(index: int, memory: Value) -> Value:
            total = d.gates(sums, index)
            if peepholes is not None:
                total = total + d.gates(peepholes, index) * memory
            return d.activate(0, total)

        admit = gate(0, state[1])
        keep = 1 - admit if coupled else gate(2, state[1])
        memory = keep * state[1] + admit * d.activate(1, d.gates(sums, 3))
        return [gate(1, memory) * d.functions[2](memory), memory]

    return cell


@lowering("LSTM", since=7)
def lstm(node: OnnxNode) -> list[Value]:
    directions, w, r = _read_layer(node, 4, "Sigmoid", "Tanh", "Tanh")

    def prepare(d: Direction, x: Value) -> tuple[Value, Cell]:
        cell = lstm_cell(node, d, len(directions), partial(build.matmul, weights=d.part(r)))
        return build.matmul(x, d.part(w), d.input_bias + d.state_bias), cell

    return run_layer(node, directions, prepare, states=2)
