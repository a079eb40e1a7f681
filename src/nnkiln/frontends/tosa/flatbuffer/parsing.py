"""Reading a `.tosa` flatbuffer into the records of `model`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnkiln import limits
from nnkiln.errors import InvalidInput, InvalidModel, Unsupported
from nnkiln.frontends.common.flatbuffer import Buffer, Table
from nnkiln.frontends.tosa import model
from nnkiln.frontends.tosa.flatbuffer import schema
from nnkiln.frontends.tosa.model import (
    DTYPES,
    Block,
    Opaque,
    Operation,
    Tensor,
    TosaModel,
    Type,
    Variable,
)
from nnkiln.ir.op import require
from nnkiln.ir.types import Array
from nnkiln.records import record


@record
class _Stored:
    """A tensor's entry in its block. `variable` is the name that all blocks know it by."""

    type: Type
    data: memoryview
    variable: str | None = None

    def content(self) -> Array:
        shape = self.type.static_shape
        count = math.prod(shape)
        octets: Array = np.frombuffer(self.data, np.uint8)
        if self.type.element == "i4":
            octets = np.stack([octets, octets >> 4], 1).ravel()
        needed = count * model.element_bytes(self.type)
        # Writers round the length up.
        require(octets.size >= needed, f"{len(self.data)} bytes do not fill {self.type}")
        return model.elements(octets[:needed], self.type).reshape(shape)


class _Tensors(dict[str, _Stored]):
    def __missing__(self, name: str) -> _Stored:
        raise InvalidModel(f"the tensor {name!r} is not declared in the block that names it")

    def typed(self, names: Sequence[str]) -> tuple[Tensor, ...]:
        return tuple(Tensor(name, self[name].type) for name in names)


def parse(data: bytes, region: str | None = None) -> TosaModel:
    """Constants are views of `data`. Raises InvalidModel for a damaged file."""
    graph = Buffer(data, "TOSA").root()
    version = [graph.table(0).number(field, "i", -1) for field in range(3)]
    stated = ".".join(map(str, version))
    require(min(version) >= 0, "the TOSA file is damaged: it states no version")
    if version[0] != 1:
        raise Unsupported(f"the flatbuffer is of TOSA {stated}; only the layout of 1.x is known")
    regions = [(entry.text(0), entry.tables(1)) for entry in graph.tables(1)]
    nodes = sum(len(block.raw(1, 4)) // 4 for _, blocks in regions for block in blocks)
    limits.NODES.check(nodes, "the file has {} nodes")
    entries = {name: blocks[0] for name, blocks in regions if blocks}
    require(len(entries) > 0, "the TOSA file has no block of operators")
    if region is not None and region not in entries:
        raise InvalidInput(f"the model has no region {region!r}, only {list(entries)}")
    # Some writers name a branch by its region, and others by its block.
    parser = _Parser({block.text(0): block for _, blocks in regions for block in blocks} | entries)
    entry = entries[region or ("main" if "main" in entries else next(iter(entries)))]
    main, outputs = parser.block(entry, 0)
    require(len(outputs) > 0, "the model has no outputs")
    return TosaModel(main, main.inputs, outputs, parser.variables, {"version": stated})


class _Parser:
    def __init__(self, blocks: dict[str, Table]) -> None:
        self.variables: dict[str, Variable] = {}
        self._blocks = blocks

    def block(self, table: Table, depth: int) -> tuple[Block, tuple[Tensor, ...]]:
        """The block, and its outputs as they are declared."""
        limits.NESTING.check(depth, "blocks call themselves, or are nested at least {} deep")
        tensors = _Tensors((entry.text(0), _tensor(entry)) for entry in table.tables(2))
        for entry in table.tables(5):
            tensors[entry.text(0)] = _Stored(Type("index", (entry.number(1, "I"),)), entry.raw(2))
        for stored in tensors.values():
            if stored.variable is not None and stored.variable not in self.variables:
                initial = stored.content() if stored.data else None
                type = Type(stored.type.element, stored.type.static_shape)
                self.variables[stored.variable] = Variable(type, initial)
        where = f" of {table.text(0)!r}" if depth else ""
        operations = [
            self._operation(entry, f"operator {index}{where}", tensors, depth)
            for index, entry in enumerate(table.tables(1))
        ]
        inputs, outputs = tensors.typed(table.texts(3)), tensors.typed(table.texts(4))
        # The block's end reads its outputs like any other operation.
        end = Operation("", f"the outputs{where}", tuple(tensor.name for tensor in outputs), ())
        *body, end = _with_variables([*_in_order(operations, tensors), end], tensors)
        return Block(inputs, tuple(body), tuple(map(str, end.inputs))), outputs

    def _operation(self, table: Table, place: str, tensors: _Tensors, depth: int) -> Operation:
        name = schema.named(schema.OPERATORS, table.number(0, "I"))
        inputs, outputs = tensors.typed(table.texts(3)), tensors.typed(table.texts(4))
        operation = Operation(name, place, tuple(tensor.name for tensor in inputs), outputs)
        fields, names = table.table(2), schema.ATTRIBUTES.get(name, ())
        attributes: dict[str, Any] = {}
        blocks = []
        for field, key in enumerate(names):
            if key in schema.BLOCKS:
                callee = fields.text(field)
                require(callee in self._blocks, f"{operation.origin}: there is no block {callee!r}")
                blocks.append(self.block(self._blocks[callee], depth + 1)[0])
        try:
            for field, key in enumerate(names):
                if (value := _attribute(fields, field, key, inputs)) is not None:
                    attributes[key] = value
            if name.startswith("CONST") and outputs and outputs[0].type.element in DTYPES:
                attributes["values"] = tensors[outputs[0].name].content()
        except InvalidModel as error:
            raise limits.reworded(error, operation.origin) from None
        if max(fields.fields, default=-1) >= len(names):
            attributes["newer"] = Opaque("it has an attribute that TOSA 1.0 lacks")
        return replace(operation, attributes=attributes, blocks=tuple(blocks))


def _tensor(table: Table) -> _Stored:
    element = schema.named(schema.ELEMENTS, table.number(2, "I"))
    if table.number(9, "I"):
        element = f"block-scaled {element}"
    sizes = tuple(None if size == -1 else size for size in table.integers(1))
    type = Type(element, None if table.number(5, "B") else sizes)
    data = table.raw(3)
    if (offset := table.number(7, "Q")) > 1:  # a large model keeps its weights after the flatbuffer
        data = table.buffer.span(offset, table.number(8, "Q"))
    return _Stored(type, data, (table.text(6) or table.text(0)) if table.number(4, "B") else None)


def _attribute(table: Table, field: int, name: str, inputs: Sequence[Tensor]) -> Any:
    """None if there is none to pass on."""
    if name in schema.BLOCKS:
        return None
    if name in schema.CHOICES:
        code = table.number(field, "I")
        return schema.named(schema.CHOICES[name], code) if code else None
    if name in schema.LISTS:
        return table.integers(field)
    if name in schema.TEXTS:
        return table.text(field)
    if name in schema.BOUNDS:
        if not inputs or inputs[0].type.element not in DTYPES:
            return None
        return _Stored(Type(inputs[0].type.element, ()), table.raw(field)).content().item()
    return table.number(field, "i") if name == "axis" else bool(table.number(field, "B"))


def _in_order(operations: Sequence[Operation], tensors: _Tensors) -> Iterator[Operation]:
    """The file's order, except that a result comes before its use, which a file need not do."""
    makers = {
        tensor.name: index
        for index, operation in enumerate(operations)
        for tensor in operation.outputs
        if tensors[tensor.name].variable is None
    }
    seen: set[int] = set()
    pending = [(index, False) for index in reversed(range(len(operations)))]
    while pending:
        index, is_ready = pending.pop()
        if is_ready:
            yield operations[index]
        elif index not in seen:
            seen.add(index)
            pending.append((index, True))
            needed = (str(name) for name in operations[index].inputs)
            pending += [(makers[name], False) for name in needed if name in makers]


def _with_variables(operations: Sequence[Operation], tensors: _Tensors) -> Iterator[Operation]:
    """A file uses a variable like any tensor; here each read and write is an operation."""
    for operation in operations:
        if operation.name == "VARIABLE":  # the tensor's entry has declared it
            continue
        place = operation.place
        inputs, outputs, writes = list(operation.inputs), list(operation.outputs), []
        for index, source in enumerate(map(str, operation.inputs)):
            if (variable := tensors[source].variable) is not None:
                read = Tensor(f"{source} as input {index} of {place}", tensors[source].type)
                inputs[index] = read.name
                yield Operation("VARIABLE_READ", place, (), (read,), {"name": variable})
        for index, tensor in enumerate(operation.outputs):
            if (variable := tensors[tensor.name].variable) is not None:
                outputs[index] = Tensor(f"{tensor.name} after {place}", tensor.type)
                written = (outputs[index].name,)
                writes.append(Operation("VARIABLE_WRITE", place, written, (), {"name": variable}))
        name = "IDENTITY" if operation.name.startswith("VARIABLE_") else operation.name
        yield replace(operation, name=name, inputs=tuple(inputs), outputs=tuple(outputs))
        yield from writes
