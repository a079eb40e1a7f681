"""The `onnx.backend` interface. Pass this module wherever ONNX's tools ask for a backend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import nnkiln
from nnkiln.errors import InvalidInput, Unsupported


class PreparedModel(base.BackendRep):
    """`model` is what `nnkiln.load` returned."""

    def __init__(self, model: nnkiln.Model) -> None:
        self.model = model
        self._results = base.namedtupledict("Outputs", [info.name for info in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes arrays by name or in order, or one array. Results index by position or name."""
        outputs = self.model.run(
            _by_name([info.name for info in self.model.inputs], inputs), **kwargs
        )
        return self._results(*(outputs[info.name] for info in self.model.outputs))


class Backend(base.Backend):
    """Keyword arguments are the options of `nnkiln.load`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except Unsupported:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise Unsupported(f"the device must be 'CPU', not {device!r}")
        # ONNX's test runner hands a case's tolerances to the backend too.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return PreparedModel(nnkiln.load(model, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node at `opset_version`, by default the newest. `outputs_info` is not needed."""
        given = _by_name([name for name in node.input if name], inputs)
        arrays = {name: np.asarray(array) for name, array in given.items()}
        declared = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in arrays.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        newest = onnx.defs.onnx_opset_version()
        opset = onnx.helper.make_opsetid(node.domain, kwargs.pop("opset_version", newest))
        graph = onnx.helper.make_graph([node], "node", declared, results)
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.run_model(model, arrays, device, **kwargs)


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(arrays) != len(names):
        raise InvalidInput(f"{len(arrays)} arrays came for the inputs {list(names)}")
    return dict(zip(names, arrays, strict=True))


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
