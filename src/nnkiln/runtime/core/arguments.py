"""Turning what users pass into clean arrays, and saying what is wrong with the rest."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnkiln import dims
from nnkiln.dims import Dim
from nnkiln.errors import InvalidInput
from nnkiln.program.signature import Port
from nnkiln.runtime.core import buffers, texts
from nnkiln.runtime.core.buffers import Array, Segments


def check_names(given: Collection[str], known: Sequence[str], what: str) -> None:
    for name in given:
        if name not in known:
            raise InvalidInput(f"the model has no {what} {name!r}; its {what}s are {list(known)}")


def in_order(inputs: Mapping[str, object], names: Sequence[str]) -> tuple[object, ...]:
    if type(inputs) is dict and tuple(inputs) == names:
        return tuple(inputs.values())
    if not isinstance(inputs, Mapping):
        raise InvalidInput(
            f"run takes a dict with the inputs {list(names)}, not {type(inputs).__name__}"
        )
    check_names(inputs, names, "input")
    if missing := [name for name in names if name not in inputs]:
        raise InvalidInput(f"input {missing[0]!r} is missing; the inputs are {list(names)}")
    return tuple(inputs[name] for name in names)


def with_named(
    inputs: tuple[object, ...], named: Mapping[str, object], names: Sequence[str]
) -> tuple[object, ...]:
    """The inputs of a call that gives the first few in order, and the rest by name."""
    if twice := [name for name in names[: len(inputs)] if name in named]:
        raise InvalidInput(f"input {twice[0]!r} is given both by position and by name")
    return in_order({**dict(zip(names, inputs, strict=False)), **named}, names)


def outputs_in_order(out: Mapping[str, object], names: Sequence[str]) -> tuple[object, ...]:
    """None stands for each output that has no buffer."""
    if not isinstance(out, dict | Mapping):
        raise InvalidInput(f"out must be a dict of buffers by name, not {type(out).__name__}")
    check_names(out, names, "output")
    return tuple(map(out.get, names))


def clean_array(value: Any, port: Port) -> Array:
    """Python's numbers are converted. An array is never converted, only copied if it must be."""
    dtype = np.dtype(port.dtype.name)
    if value is None and port.optional:
        return np.zeros(0, dtype)
    if port.texts is not None:
        value = texts.to_ids(value, port)
    untyped = type(value) in (bool, int, float) or isinstance(value, list | tuple | range)
    try:
        by_dlpack = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        array = np.from_dlpack(value) if by_dlpack else np.asarray(value)
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        raise InvalidInput(f"input {port.name!r} must be {port.info}: {error}") from None
    if untyped:
        array = from_numbers(array, port)
    elif array.dtype.kind not in "biufc":
        came = f"an array of {array.dtype}" if array is value else type(value).__name__
        raise InvalidInput(f"input {port.name!r} is {came}, but the model expects {port.info}")
    elif array.dtype.newbyteorder("=") != dtype:
        came = f"{array.dtype}{list(array.shape)}"
        raise InvalidInput(f"input {port.name!r} is {came}, but the model expects {port.info}")
    if port.shape == () and array.size == 1:  # as callers pass a scalar to ONNX Runtime
        array = array.reshape(())
    return np.require(array, dtype, "C").view(dtype)


def from_numbers(array: Array, port: Port) -> Array:
    """Floats are rounded to a float type. Any other type must hold the numbers exactly."""

    def refusal(came: str) -> InvalidInput:
        return InvalidInput(f"input {port.name!r} holds {came}, but the model expects {port.info}")

    if array.size and array.dtype.kind not in "biuf":
        kind = "complex" if array.dtype.kind == "c" else "things other than"
        raise refusal(f"{kind} numbers")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(port.dtype)
    if port.dtype.kind != "f" and not np.array_equal(converted, array):
        raise refusal(f"{array.dtype} values from {array.min()} to {array.max()}")
    return converted


def bind_dims(
    ports: Sequence[Port], shapes: Sequence[tuple[int, ...]], loose: Container[Dim] = ()
) -> dict[str, int]:
    """The size of each named dimension, from shapes that must suit the ports.

    A `loose` one may have other sizes after its first.
    """
    bound: dict[str, int] = {}
    bound_by: dict[str, str] = {}
    for port, shape in zip(ports, shapes, strict=True):
        if port.shape is None:
            continue
        if len(shape) != len(port.shape):
            raise _wrong_shape(port, shape)
        for size, actual in zip(port.shape, shape, strict=True):
            dim = dims.as_atom(size)
            if not isinstance(dim, Dim):
                if size != actual:
                    raise _wrong_shape(port, shape)
            elif not dim.min <= actual <= dim.max:
                raise _wrong_shape(port, shape, f", with {dim} from {dim.min} to {dim.max}")
            elif bound.setdefault(dim.name, actual) != actual and dim not in loose:
                other = f", and input {bound_by[dim.name]!r} makes {dim} {bound[dim.name]}"
                raise _wrong_shape(port, shape, other)
            else:
                bound_by.setdefault(dim.name, port.name)
    return bound


def _wrong_shape(port: Port, shape: tuple[int, ...], detail: str = "") -> InvalidInput:
    return InvalidInput(
        f"input {port.name!r} has shape {list(shape)}, but the model expects {port.info}{detail}"
    )


def dims_of(ports: Sequence[Port]) -> tuple[Dim, ...]:
    return dims.dims_in(size for port in ports for size in port.shape or ())


def checked_sizes(sizes: Mapping[str, int] | None, ports: Sequence[Port]) -> dict[str, int]:
    """The option `dims=`, which sizes the ports' named dimensions."""
    if sizes is None:
        return {}
    if not isinstance(sizes, Mapping):
        raise InvalidInput(f"dims must be a dict of sizes by name, not {type(sizes).__name__}")
    known = {dim.name: dim for dim in dims_of(ports)}
    check_names(sizes, list(known), "dimension")
    for name, size in sizes.items():
        dim = known[name]
        if not isinstance(size, numbers.Integral) or not dim.min <= int(size) <= dim.max:
            raise InvalidInput(f"dims needs {name} from {dim.min} to {dim.max}, not {size!r}")
    return {name: int(size) for name, size in sizes.items()}


class GivenInput(NamedTuple):
    """A clean input. If it has `segments`, they have yet to be gathered into `array`."""

    array: Array
    segments: Segments | None = None

    def gathered(self) -> Array:
        if self.segments is not None:
            buffers.gather(self.segments, self.array)
        return self.array


def clean_sources(
    ports: Sequence[Port],
    values: Sequence[object],
    sizes: Mapping[str, int] | None = None,
    loose: Container[Dim] = (),
) -> list[GivenInput]:
    """Raw buffers take their shapes from `sizes`, from the other inputs, or from their lengths."""
    if len(values) != len(ports):
        names = [port.name for port in ports]
        raise InvalidInput(f"the model takes the inputs {names}, but got {len(values)}")
    sources: dict[Port, GivenInput] = {}
    raw: dict[Port, Segments] = {}
    for port, value in zip(ports, values, strict=True):
        is_array = isinstance(value, np.ndarray) or port.texts is not None
        memory = None if is_array else buffers.memory_of(value, port.dtype, f"input {port.name!r}")
        if isinstance(memory, Segments):
            raw[port] = memory
        else:
            sources[port] = GivenInput(clean_array(value if memory is None else memory, port))
    known = bind_dims(list(sources), [source.array.shape for source in sources.values()], loose)
    for name, size in checked_sizes(sizes, ports).items():
        if known.setdefault(name, size) != size:
            raise InvalidInput(f"dims makes {name} {size}, but the inputs make it {known[name]}")
    while raw:
        port = min(raw, key=lambda port: len(_unknown_dims(port, known)))
        segments = raw.pop(port)
        shape, dtype = _raw_shape(port, segments.nbytes, known), np.dtype(port.dtype.name)
        known |= bind_dims([port], [shape])
        view = buffers.in_place(segments, dtype, shape)
        sources[port] = (
            GivenInput(np.zeros(shape, dtype), segments) if view is None else GivenInput(view)
        )
    return [sources[port] for port in ports]


def _unknown_dims(port: Port, known: Mapping[str, int]) -> list[str]:
    """A name for each axis whose size is not known."""
    atoms = map(dims.as_atom, port.shape or ())
    return [dim.name for dim in atoms if isinstance(dim, Dim) and dim.name not in known]


def _raw_shape(port: Port, nbytes: int, known: Mapping[str, int]) -> tuple[int, ...]:
    came = f"input {port.name!r} is a raw buffer of {nbytes} bytes"
    if port.shape is None:
        raise InvalidInput(f"{came}, but its rank is unknown; load the model with shapes=")
    unknown = _unknown_dims(port, known)
    assumed = {**known, **dict.fromkeys(unknown, 1)}
    unit = port.dtype.itemsize * math.prod(dims.evaluate(size, assumed) for size in port.shape)
    if len(unknown) > 1 or (unknown and not unit):
        raise InvalidInput(f"{came}, which does not tell {sorted(set(unknown))}; pass dims=")
    if unknown:
        if nbytes % unit:
            raise InvalidInput(f"{came}, but {port.info} needs a multiple of {unit}")
        assumed[unknown[0]] = nbytes // unit
    shape = tuple(dims.evaluate(size, assumed) for size in port.shape)
    if not unknown and nbytes != unit:
        raise InvalidInput(f"{came}, but {port.dtype}{list(shape)} needs exactly {unit}")
    return shape
