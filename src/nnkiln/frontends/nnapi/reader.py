"""A stored NNAPI model as the compiler sees it: its ports and its translation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from nnkiln import dims
from nnkiln.errors import InvalidInput, InvalidModel
from nnkiln.frontends.faults import Faults
from nnkiln.frontends.nnapi import signatures, storage
from nnkiln.frontends.nnapi.records import Operand
from nnkiln.frontends.nnapi.translation import NnapiTranslator, conformed
from nnkiln.ir.graph import Value
from nnkiln.ir.types import Array
from nnkiln.program.signature import Description, Port, Quantization


class NnapiReader:
    """An optional input declares no rank, since an empty array stands for its absence."""

    state: Sequence[Array] = ()

    def __init__(self, data: bytes) -> None:
        self._program = storage.from_bytes(data)
        self._counts = Counter(
            op.type.name for graph in self._program.subgraphs for op in graph.operations
        )

    @cached_property
    def description(self) -> Description:
        main = self._program.main
        optional = signatures.optional_inputs(main)
        inputs, outputs = (
            tuple(
                _port(name, main.operands[index], index in optional)
                for name, index in zip(main.port_names(side), indices, strict=True)
            )
            for side, indices in (("input", main.inputs), ("output", main.outputs))
        )
        metadata = {"relaxed": "true"} if self._program.relaxed else {}
        return Description("nnapi", inputs, outputs, dict(self._counts), metadata)

    def translate(self, inputs: Sequence[Value]) -> Sequence[Value]:
        main, arguments = self._program.main, list(inputs)
        for position, port in enumerate(self.description.inputs):
            value = arguments[position]
            if port.optional and value.type.size != 0:
                try:
                    arguments[position] = conformed(value, main.operands[main.inputs[position]])
                except InvalidModel as error:
                    raise InvalidInput(f"input {port.name!r}: {error}") from None
        faults = Faults()
        with faults.reported():
            return NnapiTranslator(self._program, faults).run(0, arguments)


def _port(name: str, operand: Operand, optional: bool) -> Port:
    quantization = None
    if (scales := operand.channel_scales) is not None:
        quantization = Quantization(scales, (0,) * len(scales), operand.channel_dim)
    elif operand.is_quantised:
        quantization = Quantization(operand.scale, operand.zero_point)
    if optional or (operand.is_tensor and not operand.dimensions):
        return Port(name, operand.dtype, None, quantization, optional)
    shape = tuple(
        size or dims.size_of(dims.Dim(f"{name}_{axis}"))
        for axis, size in enumerate(operand.dimensions)
    )
    return Port(name, operand.dtype, shape, quantization)
