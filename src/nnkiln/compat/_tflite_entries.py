"""The ways into one TFLite file, each compiled on demand, and the variables that they share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import nnkiln
from nnkiln import dims
from nnkiln.frontends.tflite.editing import with_shapes
from nnkiln.frontends.tflite.model import Signature, TensorSpec
from nnkiln.frontends.tflite.parsing import parse
from nnkiln.frontends.tflite.state import Variables
from nnkiln.loading import internals
from nnkiln.program.abi import ALIGNMENT
from nnkiln.runtime.core.arguments import bind_dims
from nnkiln.runtime.core.buffers import Array

Shape: TypeAlias = tuple[int, ...]

_KEPT_MODELS = 8  # for each entry, of those compiled for shapes that the file does not allow


class ModelFile:
    """`options` are those of `nnkiln.load`."""

    def __init__(self, data: bytes, options: Mapping[str, Any]) -> None:
        if data[4:8] != b"TFL3":
            raise nnkiln.InvalidModel("the file is not a TFLite model")
        self.data = data
        self.options = options
        self.parsed = parse(data)
        self._variables = Variables(self.parsed)
        self._last: nnkiln.Model | None = None
        self._state: Array | None = None
        # By subgraph and input. In LiteRT, all the ways into a subgraph share its tensors.
        self._shapes: dict[tuple[int, int], Shape] = {}
        self._unplanned: set[int] = set()

    def resize(self, subgraph: int, index: int, shape: Shape) -> None:
        declared = self.parsed.subgraphs[subgraph].tensors[index].shape
        if shape != self._shapes.get((subgraph, index), declared):
            self._shapes[subgraph, index] = shape
            self._unplanned.add(subgraph)

    def allocate(self, subgraph: int) -> None:
        """LiteRT clears a subgraph's variable tensors whenever it plans its memory again."""
        if subgraph in self._unplanned:
            self._unplanned.remove(subgraph)
            self.reset(subgraph)

    def run(self, model: nnkiln.Model, inputs: Sequence[Array]) -> Any:
        """Each compiled model has variables of its own, so they are handed on at each change."""
        if model is not self._last:
            state = internals.state_of(model, inputs)
            if state is not None and self._state is not None:
                state[:] = self._state
            self._last, self._state = model, state
        return model(*inputs)

    def reset(self, subgraph: int) -> None:
        """Clears a subgraph's variable tensors. As in LiteRT, resource variables are kept."""
        if self._state is None:
            return
        variables, start = self._variables, 0
        slots = {slot for (number, _), slot in variables.tensors.items() if number == subgraph}
        for slot, cleared in enumerate(variables.cleared()):
            if slot in slots:
                self._state[start : start + cleared.nbytes] = np.frombuffer(
                    cleared.tobytes(), np.uint8
                )
            start += cleared.nbytes + -cleared.nbytes % ALIGNMENT


class Entry:
    """A signature, or with None the first subgraph. Tensors go by their index in the subgraph.

    `arrays` holds the inputs and outputs, from `allocate` until the next change of shape.
    """

    def __init__(self, file: ModelFile, signature: str | None) -> None:
        self._file = file
        self._signature = signature
        named: Signature | None = None if signature is None else file.parsed.signatures[signature]
        self.subgraph = named.subgraph if named else 0
        graph = file.parsed.subgraphs[self.subgraph]
        self.specs: Sequence[TensorSpec] = graph.tensors
        self.inputs = tuple(named.inputs.values()) if named else graph.inputs
        self.outputs = tuple(named.outputs.values()) if named else graph.outputs
        self.shapes = {index: self.specs[index].shape for index in (*self.inputs, *self.outputs)}
        self.arrays: dict[int, Array] = {}
        self.model: nnkiln.Model | None = None
        self._as_declared: nnkiln.Model | None = None
        self._resized: dict[tuple[Shape, ...], nnkiln.Model] = {}

    def resize(self, index: int, shape: Shape) -> None:
        self._file.resize(self.subgraph, index, shape)
        if shape != self.shapes[index]:
            self.shapes[index] = shape
            self.model, self.arrays = None, {}

    def allocate(self) -> None:
        self._file.allocate(self.subgraph)
        if self.model is not None:
            return
        shapes = tuple(self.shapes[index] for index in self.inputs)
        model = self._declared_model(shapes) or self._resized_model(shapes)
        inputs, outputs = internals.ports_of(model)
        sizes = bind_dims(inputs, shapes)
        for index, port in zip(self.outputs, outputs, strict=True):
            shape = [dims.substitute(size, sizes) for size in port.shape or ()]
            known = tuple(size for size in shape if isinstance(size, int))
            if len(known) == len(shape):  # the rest are decided in mid-run
                self.shapes[index] = known
        self.arrays = {i: np.zeros(shape, self.specs[i].dtype) for i, shape in self.shapes.items()}
        self.model = model

    def invoke(self) -> None:
        assert self.model is not None
        result = self._file.run(self.model, [self.arrays[index] for index in self.inputs])
        results = [result] if len(self.outputs) == 1 else result
        for index, array in zip(self.outputs, results, strict=True):
            self.arrays[index], self.shapes[index] = array, array.shape

    def _declared_model(self, shapes: Sequence[Shape]) -> nnkiln.Model | None:
        """One model serves all the shapes that the file allows."""
        for index, shape in zip(self.inputs, shapes, strict=True):
            if not allows(self.specs[index], shape):
                return None
        if self._as_declared is None:
            self._as_declared = self._load(self._file.data)
        try:
            bind_dims(internals.ports_of(self._as_declared)[0], shapes)
        except nnkiln.InvalidInput:  # inputs that differ in their batch
            return None
        return self._as_declared

    def _resized_model(self, shapes: tuple[Shape, ...]) -> nnkiln.Model:
        model = self._resized.pop(shapes, None)
        if model is None:
            by_index = dict(zip(self.inputs, shapes, strict=True))
            model = self._load(with_shapes(self._file.data, self.subgraph, by_index))
        self._resized[shapes] = model
        if len(self._resized) > _KEPT_MODELS:
            del self._resized[next(iter(self._resized))]
        return model

    def _load(self, data: bytes) -> nnkiln.Model:
        return nnkiln.load(data, signature=self._signature, **self._file.options)

    def details(self, index: int) -> dict[str, Any]:
        return details(self.specs[index], index, self.shapes[index])


def details(spec: TensorSpec, index: int, shape: Shape) -> dict[str, Any]:
    quant = spec.quant
    whole = quant is not None and quant.axis is None
    return {
        "name": spec.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(spec.signature if -1 in spec.signature else shape, np.int32),
        "dtype": spec.dtype.type,
        "quantization": (quant.scale, quant.zero_point) if quant and whole else (0.0, 0),
        "quantization_parameters": {
            "scales": np.array(quant.scales if quant else (), np.float32).ravel(),
            "zero_points": np.array(quant.zero_points if quant else (), np.int32).ravel(),
            "quantized_dimension": (quant.axis or 0) if quant else 0,
            "block_size": 0,
        },
        "sparsity_parameters": {},
    }


def allows(spec: TensorSpec, shape: Shape) -> bool:
    return len(shape) == len(spec.signature) and all(
        mark in (-1, size) for mark, size in zip(spec.signature, shape, strict=True)
    )
