"""Plain recurrent layers, and SVDF."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.errors import Unsupported
from nnkiln.frontends.mobile import sequences
from nnkiln.frontends.mobile.lowerings import hybrid
from nnkiln.frontends.mobile.lowerings.products import (
    Weights,
    accumulate,
    flat,
    multiply,
    transposed,
)
from nnkiln.frontends.mobile.operation import Operation, lowering
from nnkiln.frontends.mobile.requantising import dequantise, requantise
from nnkiln.frontends.mobile.tensors import Tensor
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import i32
from nnkiln.records import record


@record
class _RnnCell:
    weights: Tensor
    recurrent: Tensor
    bias: Tensor
    activation: str
    asymmetric: bool

    def prepare(self, x: Value) -> Value:
        return hybrid.linear(x, self.weights, self.bias.value, self.asymmetric)

    def step(self, prepared: Value, state: Sequence[Value]) -> Sequence[Value]:
        total = prepared + hybrid.linear(state[0], self.recurrent, None, self.asymmetric)
        return [sequences.cell_activation(total, self.activation)]


@lowering("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", updates=(4,))
def rnn(
    op: Operation,
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor,
    hidden: Tensor,
    *,
    activation: str = "NONE",
    time_major: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Sequence[Value]:
    cell = _RnnCell(weights, recurrent, bias, activation, asymmetric_quantize_inputs)
    return sequences.run_cell(cell, x, [hidden], time_major=time_major)


@lowering("BIDIRECTIONAL_SEQUENCE_RNN", updates=(4, 8))
def bidirectional_rnn(
    op: Operation,
    x: Tensor,
    *inputs: Tensor | None,
    activation: str = "NONE",
    time_major: bool = False,
    merge_outputs: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Sequence[Value]:
    given = [tensor for tensor in inputs[:8] if tensor is not None]
    require(len(given) == 8, "one of its inputs is missing")
    sequences.refuse_auxiliary(inputs[8:])
    results = []
    for backwards, (weights, recurrent, bias, hidden) in ((False, given[:4]), (True, given[4:])):
        cell = _RnnCell(weights, recurrent, bias, activation, asymmetric_quantize_inputs)
        results.append(
            sequences.run_cell(cell, x, [hidden], time_major=time_major, backwards=backwards)
        )
    return sequences.both_directions(results[0], results[1], merge_outputs)


@lowering("SVDF", updates=(4,))
def svdf(
    op: Operation,
    x: Tensor,
    features: Tensor,
    times: Tensor,
    bias: Tensor | None,
    memory: Tensor,
    *,
    rank: int = 0,
    activation: str = "NONE",
    asymmetric_quantize_inputs: bool = False,
) -> Sequence[Value]:
    """Each filter remembers its last few features; each unit sums `rank` filters over them."""
    x.require_rank(2, "the input")
    times.require_rank(2, "the time weights")
    memory.require_rank(2, "the state")
    require(rank > 0, f"the rank must be positive, not {rank}")
    batch, (filters, depth) = memory.shape[0], times.shape

    def remembering(newest: Value) -> Value:
        older = build.slice_axis(
            build.reshape(memory.value, (batch, filters, depth)), 2, 1, depth - 1
        )
        return build.concat([older, build.reshape(newest, (batch, filters, 1))], 2)

    def units(terms: Value) -> Value:
        sums = build.reduce(
            "add", build.reshape(terms, (batch, filters // rank, rank * depth)), [2]
        )
        offset = flat(bias)
        return sums if offset is None else sums + offset

    if x.is_float:
        history = remembering(hybrid.linear(x.value, features, None, asymmetric_quantize_inputs))
        return [sequences.cell_activation(units(history * dequantise(times)), activation), history]
    # The integer kernels ask for RELU, and leave it to the output's range.
    if activation != "RELU" and not (op.micro and activation == "NONE"):
        raise Unsupported(f"the fused activation {activation} is not implemented for integers")
    sums = accumulate(multiply, x, Weights.of(features, 0, transposed), None)
    history = remembering(requantise(sums, x.scale * features.scale / memory.scale, memory))
    total = units(memory.holding(history).centred() * build.cast(times.value, i32))
    scale = memory.scale * times.scale / op.output.scale
    return [requantise(total, scale, op.output), history]
