"""Turning what users pass into clean arrays, and saying what is wrong with the rest."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnkiln import dims
from nnkiln.dims import Dim
from nnkiln.errors import InvalidInput, OutputTooSmall
from nnkiln.program.signature import Port

Array: TypeAlias = np.ndarray[Any, Any]


def check_names(given: Collection[str], known: Sequence[str], what: str) -> None:
    for name in given:
        if name not in known:
            raise InvalidInput(f"the model has no {what} {name!r}; its {what}s are {list(known)}")


def in_order(inputs: Mapping[str, object], names: Sequence[str]) -> list[object]:
    if not isinstance(inputs, Mapping):
        raise InvalidInput(
            f"run takes a dict with the inputs {list(names)}, not {type(inputs).__name__}"
        )
    check_names(inputs, names, "input")
    if missing := [name for name in names if name not in inputs]:
        raise InvalidInput(f"input {missing[0]!r} is missing; the inputs are {list(names)}")
    return [inputs[name] for name in names]


def clean_array(value: Any, port: Port) -> Array:
    """Python's numbers are converted. An array is never converted, only copied if it must be."""
    dtype = np.dtype(port.dtype.name)
    untyped = type(value) in (bool, int, float) or isinstance(value, list | tuple | range)
    try:
        by_dlpack = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        array = np.from_dlpack(value) if by_dlpack else np.asarray(value)
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        raise InvalidInput(f"input {port.name!r} must be {port.info}: {error}") from None
    if untyped:
        array = _from_numbers(array, port)
    elif array.dtype.newbyteorder("=") != dtype:
        came = (
            f"{array.dtype}{list(array.shape)}"
            if array.dtype.kind in "biufc"
            else repr(type(value))
        )
        raise InvalidInput(f"input {port.name!r} is {came}, but the model expects {port.info}")
    return np.require(array, dtype, ["C", "A"]).view(dtype)


def _from_numbers(array: Array, port: Port) -> Array:
    kinds = {"b": "b", "f": "biuf"}.get(port.dtype.kind, "biu")
    if array.size and array.dtype.kind not in kinds:
        came = (
            f"{array.dtype} values" if array.dtype.kind in "biufc" else "things other than numbers"
        )
        raise InvalidInput(f"input {port.name!r} holds {came}, but the model expects {port.info}")
    with np.errstate(over="ignore"):
        converted = array.astype(port.dtype)
    if port.dtype.kind in "iu" and not np.array_equal(converted, array):
        raise InvalidInput(
            f"input {port.name!r} holds values from {array.min()} to {array.max()}, "
            f"but the model expects {port.info}"
        )
    return converted


def bind_dims(ports: Sequence[Port], shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """The size of each named dimension, from shapes that must suit the ports."""
    bound: dict[str, int] = {}
    bound_by: dict[str, str] = {}
    for port, shape in zip(ports, shapes, strict=True):
        if port.shape is None:
            continue
        problem = f"input {port.name!r} has shape {list(shape)}, but the model expects {port.info}"
        if len(shape) != len(port.shape):
            raise InvalidInput(problem)
        for size, actual in zip(port.shape, shape, strict=True):
            dim = dims.as_atom(size)
            if not isinstance(dim, Dim):
                if size != actual:
                    raise InvalidInput(problem)
            elif not dim.min <= actual <= dim.max:
                raise InvalidInput(f"{problem}, with {dim} from {dim.min} to {dim.max}")
            elif bound.setdefault(dim.name, actual) != actual:
                other = bound_by[dim.name]
                raise InvalidInput(f"{problem}, and input {other!r} makes {dim} {bound[dim.name]}")
            else:
                bound_by.setdefault(dim.name, port.name)
    return bound


def deliver(results: Sequence[Array], out: Sequence[object], ports: Sequence[Port]) -> list[Array]:
    """Copies results into the caller's buffers, or changes none of them. None is no buffer.

    A contiguous buffer may have any shape with room enough; the result is then a view of its start.
    """
    shapes = {port.name: result.shape for port, result in zip(ports, results, strict=True)}
    places = [
        result if buffer is None else _place(buffer, result, port.name, shapes)
        for buffer, result, port in zip(out, results, ports, strict=True)
    ]
    for index, place in enumerate(places):
        for port, other in zip(ports[:index], places, strict=False):
            if np.shares_memory(place, other):
                raise InvalidInput(f"outputs {port.name!r} and {ports[index].name!r} overlap")
    for place, result in zip(places, results, strict=True):
        np.copyto(place, result)
    return places


def _place(buffer: object, result: Array, name: str, shapes: dict[str, tuple[int, ...]]) -> Array:
    wanted = f"{result.dtype}{list(result.shape)}"
    if not isinstance(buffer, np.ndarray):
        raise InvalidInput(f"output {name!r} needs an array for {wanted}, not {type(buffer)}")
    came = f"the buffer for output {name!r} is {buffer.dtype}{list(buffer.shape)}"
    if buffer.dtype.newbyteorder("=") != result.dtype:
        raise InvalidInput(f"{came}, but the result is {wanted}")
    if not buffer.flags.writeable:
        raise InvalidInput(f"the buffer for output {name!r} is read-only")
    if buffer.size < result.size:
        raise OutputTooSmall(f"{came}, which is too small for {wanted}", shapes)
    if buffer.shape == result.shape:
        return buffer
    if not buffer.flags.c_contiguous:
        raise InvalidInput(f"{came}; it must be contiguous, or have the shape of {wanted}")
    return buffer.reshape(-1)[: result.size].reshape(result.shape)
