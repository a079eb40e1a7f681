"""Runs the model NAME from the library beside this file. Written by nnkiln; needs only NumPy.

import NAME
outputs = NAME.run({"x": x})  # a dict of arrays
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

MODEL: dict[str, Any] = {}

_OPEN, _ALIGNMENT, _NEEDS_ROOM = 0xFFFFFFFF, 64, 5


def _has(library: ctypes.CDLL, whom: str, *question: Any) -> bool:
    """Whether this CPU has a feature."""
    if whom == "getauxval":
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(question[0])) >> question[1] & 1)
    if whom == "windows":
        return bool(ctypes.CDLL("kernel32").IsProcessorFeaturePresent(question[0]))
    if whom == "sysctl":
        answer, size = ctypes.c_int(0), ctypes.c_size_t(4)
        places = ctypes.byref(answer), ctypes.byref(size), None, ctypes.c_size_t(0)
        ctypes.CDLL(None).sysctlbyname(question[0].encode(), *places)
        return bool(answer.value)

    def cpuid(leaf: int, subleaf: int = 0) -> Sequence[int]:
        registers = (ctypes.c_uint32 * 4)(leaf, 0, subleaf, 0)
        library.NAME_cpuid(registers, None, None, registers)
        return list(registers)

    leaf, subleaf, register, bit, saved = question
    if leaf > cpuid(leaf & 1 << 31)[0] or subleaf > cpuid(leaf)[0]:
        return False
    # The system must save the wide registers, too.
    is_saved = not saved or (cpuid(1)[2] >> 27 & 1 and library.NAME_xgetbv() & saved == saved)
    return bool(is_saved and cpuid(leaf, subleaf)[register] >> bit & 1)


@functools.cache
def _library() -> ctypes.CDLL:
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), MODEL["library"])
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        raise RuntimeError(f"cannot load {path}, which is for {MODEL['target']}: {error}") from None
    if lacking := [name for name, *question in MODEL["features"] if not _has(library, *question)]:
        raise RuntimeError(
            f"NAME was exported for {MODEL['target']}, but this CPU lacks {', '.join(lacking)}"
        )
    library.NAME_measure.argtypes = library.NAME_reset.argtypes = [ctypes.c_void_p]
    library.NAME_run_sized.argtypes = [ctypes.c_void_p] * 5
    return library


def _spelled(tensor: Mapping[str, Any]) -> str:
    return f"{tensor['type']}[{', '.join(map(str, tensor['shape']))}]"


def _stored_type(tensor: Mapping[str, Any]) -> np.dtype[Any]:
    return np.dtype("uint32" if tensor["type"] == "str" else tensor["type"])


@functools.cache
def _ids() -> dict[str, int]:
    return {text: place for place, text in enumerate(MODEL["texts"])}


def _array(value: Any, tensor: Mapping[str, Any]) -> Any:
    """Python's numbers are converted, if they fit. An array must have the right type."""
    array, dtype = np.asarray(value), _stored_type(tensor)
    if tensor["type"] == "str":
        if is_right := all(isinstance(text, str) for text in array.flat):
            ids = [_ids().get(text, len(MODEL["texts"])) for text in array.flat]
            array = np.array(ids, dtype).reshape(array.shape)
    elif type(value) in (bool, int, float, list, tuple) and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            is_right = dtype.kind == "f" or np.array_equal(array.astype(dtype), array)
    else:
        is_right = array.dtype.newbyteorder("=") == dtype
    if not is_right:
        raise TypeError(f"input {tensor['name']!r} holds {array.dtype}, not {_spelled(tensor)}")
    if array.size == 1 and not tensor["shape"]:
        array = array.reshape(())
    flags = array.flags
    is_ready = flags.c_contiguous and flags.aligned and array.dtype == dtype
    return array if is_ready else np.array(array, dtype, order="C")


def _dimensions(shapes: Sequence[tuple[int, ...]]) -> list[int]:
    found: dict[str, int] = {}
    for index, tensor in enumerate(MODEL["inputs"]):
        shape, wanted = shapes[index], tensor["shape"]
        if len(shape) != len(wanted) or any(
            shape[axis] != (found.setdefault(size, shape[axis]) if isinstance(size, str) else size)
            for axis, size in enumerate(wanted)
        ):
            known = "".join(f"; {size} is {found[size]}" for size in wanted if size in found)
            raise ValueError(f"input {tensor['name']!r} is {shape}, not {_spelled(tensor)}{known}")
    for name, low, high in MODEL["dims"]:
        if not low <= found[name] <= high:
            raise ValueError(f"dimension {name!r} is {found[name]}, not from {low} to {high}")
    return [found[name] for name, _, _ in MODEL["dims"]]


class _Memory:
    def __init__(self, size: int) -> None:
        self.size, self._array = size, np.empty(size + _ALIGNMENT, np.uint8)
        self.address = -(-self._array.ctypes.data // _ALIGNMENT) * _ALIGNMENT


class Model:
    """Has a state and a workspace of its own, so that two can run at once."""

    def __init__(self) -> None:
        self._library, self._lock = _library(), threading.Lock()
        self._sizes = (ctypes.c_uint32 * (MODEL["shapes"][-1] + 1))()
        self._measured: list[tuple[int, ...]] | None = None
        self._state, self._workspace = _Memory(MODEL["state"]), _Memory(0)
        self.reset()

    def reset(self) -> None:
        """Gives the state, such as an LSTM's, its first content."""
        with self._lock:
            self._library.NAME_reset(self._state.address)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        names = [tensor["name"] for tensor in MODEL["inputs"]]
        if not isinstance(inputs, Mapping):
            raise TypeError(f"run takes a dict with the keys {names}, not {type(inputs).__name__}")
        if inputs.keys() != set(names):
            raise ValueError(f"the inputs are {names}, not {list(inputs)}")
        arrays = [_array(inputs[tensor["name"]], tensor) for tensor in MODEL["inputs"]]
        shapes, sizes, first = [array.shape for array in arrays], self._sizes, len(arrays)
        with self._lock:
            if shapes != self._measured:
                self._measured = None
                sizes[: len(MODEL["dims"])] = _dimensions(shapes)
                _check(self._library.NAME_measure(sizes))
                self._measured = shapes
            result = _NEEDS_ROOM
            while result == _NEEDS_ROOM:
                needed, *capacities = sizes[MODEL["workspace"] : MODEL["shapes"][0]]
                if needed > self._workspace.size:
                    self._workspace = _Memory(needed)
                rooms = [np.empty(size // 8 + 1, np.int64) for size in capacities[first:]]
                addresses = (ctypes.c_void_p * len(capacities))(
                    *(array.ctypes.data for array in arrays + rooms)
                )
                outputs = ctypes.byref(addresses, first * ctypes.sizeof(ctypes.c_void_p))
                memory = self._state.address, self._workspace.address
                result = self._library.NAME_run_sized(sizes, addresses, outputs, *memory)
            _check(result)
            return {
                tensor["name"]: self._output(tensor, MODEL["shapes"][first + index], rooms[index])
                for index, tensor in enumerate(MODEL["outputs"])
            }

    def _output(self, tensor: Mapping[str, Any], place: int, room: Any) -> Any:
        shape = [n for n in self._sizes[place : place + len(tensor["shape"])] if n != _OPEN]
        array = room.view(_stored_type(tensor))[: math.prod(shape)].reshape(shape)
        if tensor["type"] == "str":
            return np.array([MODEL["texts"][place] for place in array.flat], str).reshape(shape)
        return array if array.nbytes + 8 >= room.nbytes else array.copy()


def _check(result: int) -> None:
    if result:
        raise ValueError(f"NAME: {MODEL['results'][result]}")


_default = functools.cache(Model)


def run(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Takes and gives a dict of arrays by name. MODEL["inputs"] lists their types and shapes."""
    return _default().run(inputs)


def reset() -> None:
    _default().reset()
