"""The operands of an LSTM, sorted by gate."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln.errors import InvalidModel
from nnkiln.frontends.mobile.tensors import Quant, Tensor
from nnkiln.frontends.reader import static_size
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.records import record

GATES = ("input", "forget", "cell", "output")
# Four each of weights, recurrent weights and biases, three peepholes, and the projection's two.
BLOCK_OPERANDS = 17


@record
class Gate:
    weights: Tensor
    recurrent: Tensor
    bias: Tensor
    peephole: Tensor | None
    norm: Tensor | None


@record
class LstmWeights:
    """Without an input gate, the cell takes in as much as it forgets. A clip of 0 is none."""

    gates: dict[str, Gate]
    projection: Tensor | None
    projection_bias: Tensor | None
    cell_clip: float
    projection_clip: float

    @staticmethod
    def of(
        block: Sequence[Tensor | None],
        norms: Sequence[Tensor | None],
        cell_clip: float,
        projection_clip: float,
    ) -> LstmWeights:
        require(len(norms) in (0, 4), f"it has {len(norms)} weights for layer normalisation")
        require(min(cell_clip, projection_clip) >= 0, "a clip cannot be negative")
        peepholes = (block[8], block[9], None, block[10])
        gates = {}
        for i, name in enumerate(GATES):
            weights, recurrent, bias = block[i], block[4 + i], block[11 + i]
            if weights is not None and recurrent is not None and bias is not None:
                weights.require_rank(2, f"the {name} gate's weights")
                recurrent.require_rank(2, f"the {name} gate's recurrent weights")
                gates[name] = Gate(
                    weights, recurrent, bias, peepholes[i], norms[i] if norms else None
                )
            elif name != "input" or weights is not None:
                raise InvalidModel(f"the {name} gate lacks weights or a bias")
        return LstmWeights(gates, block[15], block[16], cell_clip, projection_clip)

    @property
    def units(self) -> int:
        return static_size(self.gates["cell"].weights.shape[0])

    def stacked(self, tensors: Sequence[Tensor]) -> Tensor:
        """One matrix for all gates, so that a step is one product."""
        value = build.concat([tensor.value for tensor in tensors], 0)
        require(value.shape[0] == len(tensors) * self.units, "its gates differ in size")
        if tensors[0].is_float:
            return Tensor.of(value)
        scales = [np.broadcast_to(tensor.parameters.scales, self.units) for tensor in tensors]
        return Tensor.of(
            value, Quant(np.concatenate(scales), np.zeros(len(scales) * self.units, int), 0)
        )

    def inner_biases(self) -> Value:
        """The gates' biases, end to end. One that follows a normalisation is left out."""
        biases = (g.bias.value if g.norm is None else g.bias.value * 0 for g in self.gates.values())
        return build.concat(list(biases), 0)

    def by_gate(self, sums: Value) -> dict[str, Value]:
        return {
            name: build.slice_axis(sums, -1, i * self.units, self.units)
            for i, name in enumerate(self.gates)
        }
