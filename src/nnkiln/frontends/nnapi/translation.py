"""Walking a valid model's subgraphs, and handing each operation to its lowering."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nnkiln import dims, limits
from nnkiln.errors import InvalidModel
from nnkiln.frontends.faults import Faults
from nnkiln.frontends.mobile.tensors import Element, Quant, Tensor
from nnkiln.frontends.nnapi import operation_rules, signatures
from nnkiln.frontends.nnapi.operations import LOWERINGS
from nnkiln.frontends.nnapi.operations.call import Call
from nnkiln.frontends.nnapi.records import ModelRecords, Operand, Operation, Subgraph, origin
from nnkiln.ir import build
from nnkiln.ir.budget import Budget
from nnkiln.ir.builder import Builder, current
from nnkiln.ir.graph import Value
from nnkiln.ir.op import Message, require
from nnkiln.ir.types import TensorType, f16, f32, i64


def conformed(value: Value, operand: Operand) -> Value:
    """`value` with all that the operand declares of its shape; a conflict is an error."""
    if operand.is_tensor and value.rank == 0:
        value = build.reshape(value, (1,))
    if not operand.dimensions:
        return value
    rule = Message("its shape is {}, but is declared as {}", value.shape, operand.dimensions)
    require(value.rank == len(operand.dimensions), rule)
    shape = [known or size for known, size in zip(operand.dimensions, value.shape, strict=True)]
    for declared, size in zip(shape, value.shape, strict=True):
        build.require_at_most(declared, size, rule)
        build.require_at_most(size, declared, rule)
    return build.reshape(value, shape)


def _quant(operand: Operand) -> Quant | None:
    if (scales := operand.channel_scales) is not None:
        return Quant(np.array(scales, f32), np.zeros(len(scales), i64), operand.channel_dim)
    if not operand.scale:
        return None
    return Quant(np.array([operand.scale], f32), np.array([operand.zero_point], i64))


def _constant(operand: Operand) -> Value | None:
    if operand.subgraph is not None:
        return build.constant(operand.subgraph, i64)
    if operand.data is None:
        return None
    if operand.dtype.kind == "b":  # any byte but 0 is true
        return build.constant(np.frombuffer(operand.data, np.uint8).reshape(operand.dimensions) > 0)
    return build.constant(np.frombuffer(operand.data, operand.dtype).reshape(operand.dimensions))


def _stand_in(operand: Operand) -> Value:
    """Any value that the operand may have, with which to go on to the next operation."""
    declared = operand.dimensions or (0,) * operand.is_tensor
    shape = tuple(size or dims.size_of(current().new_dim()) for size in declared)
    return current().input(TensorType(operand.dtype, shape))


class NnapiTranslator:
    """One translation of a model. `refused` holds positions in the main subgraph."""

    def __init__(self, program: ModelRecords, faults: Faults) -> None:
        self.faults = faults
        self.refused: set[int] = set()
        self._program = program

    def call(self, subgraph: int, arguments: Sequence[Value]) -> Sequence[Value]:
        graph = self._program.subgraphs[subgraph]
        pairs = zip(arguments, graph.inputs, strict=True)
        return self.run(subgraph, [conformed(x, graph.operands[index]) for x, index in pairs])

    def output_count(self, subgraph: int) -> int:
        return len(self._program.subgraphs[subgraph].outputs)

    def run(self, number: int, arguments: Sequence[Value]) -> list[Value]:
        graph = self._program.subgraphs[number]
        values = dict(zip(graph.inputs, arguments, strict=True))
        for position, operation in enumerate(graph.operations):
            before = self.faults.times_refused
            lower = partial(self._lower, graph, operation, values)
            results = self.faults.attempt(origin(number, position, operation), lower)
            if number == 0 and self.faults.times_refused > before:
                self.refused.add(position)
            if results is None:
                results = [_stand_in(graph.operands[index]) for index in operation.outputs]
            values.update(zip(operation.outputs, results, strict=True))
        return [values[index] for index in graph.outputs]

    def _lower(
        self, graph: Subgraph, operation: Operation, values: dict[int, Value]
    ) -> list[Value]:
        lowering, operands = LOWERINGS[operation.type.name], graph.operands
        inputs: list[Tensor | None] = []
        for index, slot in zip(
            operation.inputs, signatures.match(operation, operands), strict=True
        ):
            value = values[index] if index in values else _constant(operands[index])
            if value is None or (slot.optional and value.type.size == 0):
                inputs.append(None)
                continue
            if lowering.widens and value.dtype == f16:
                value = build.cast(value, f32)
            inputs.append(Tensor.of(value, _quant(operands[index])))
        operation_rules.check_ranks(operation, [0 if x is None else x.rank for x in inputs])

        declared = [operands[index] for index in operation.outputs]
        outputs = [Element(operand.dtype, _quant(operand)) for operand in declared]
        is_half = declared[0].dtype == f16
        if lowering.widens:
            outputs = [replace(x, dtype=f32) if x.dtype == f16 else x for x in outputs]
        results = lowering.results(Call(operation.type.name, outputs, self, is_half), *inputs)
        count = len(results)
        require(count == len(declared), f"it gives {count} outputs here, not {len(declared)}")
        for position, (index, operand) in enumerate(zip(operation.outputs, declared, strict=True)):
            try:
                results[position] = conformed(build.cast(results[position], operand.dtype), operand)
            except InvalidModel as error:
                raise limits.reworded(error, operand.label(index)) from None
        return results


def refused_operations(program: ModelRecords) -> set[int]:
    """The positions of the main subgraph's operations that cannot be compiled."""
    with Builder(budget=Budget()):
        translator = NnapiTranslator(program, Faults(survey=True))
        translator.run(0, [_stand_in(program.main.operands[i]) for i in program.main.inputs])
    return translator.refused
