"""ONNX Runtime's wrapped tensors and bound buffers, for the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkiln.compat._ort_errors import InvalidArgument
from nnkiln.compat._ort_types import numpy_type, tensor_type, type_code
from nnkiln.errors import Unsupported
from nnkiln.runtime.core.buffers import Array


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise Unsupported(f"tensors can be on the device 'cpu' only, not {device_type!r}")


class OrtValue:
    """Shares the memory of its array."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _require_cpu(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, numpy_type(element_type)), device_type)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """Reads the same bytes as another type of the same size."""
        dtype = numpy_type(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InvalidArgument(f"elements of {data.dtype} cannot be read as {dtype}")
        return cls(data.view(dtype))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(np.from_dlpack(data))

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def update_inplace(self, np_arr: Array) -> None:
        np.copyto(self._array, np.reshape(np_arr, self._array.shape), casting="no")

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return tensor_type(self._array.dtype)

    def element_type(self) -> int:
        return type_code(self._array.dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False


class IOBinding:
    """Arrays that are read and written in place at each run. Bare addresses are not taken."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, Array] = {}
        self._buffers: dict[str, Array | None] = {}
        self._results: list[Array] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(self, name: str, *args: object, **kwargs: object) -> None:
        raise Unsupported(f"bind input {name!r} with bind_cpu_input, not by its address")

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: object = None,
        shape: object = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        if buffer_ptr is not None:
            raise Unsupported(f"bind output {name!r} with bind_ortvalue_output, not by its address")
        self._buffers[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue(result) for result in self._results]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [result.copy() for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """The CPU has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """The CPU has nothing to wait for."""
