"""Operands as a user declares them, and the values that a user gives them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.errors import InvalidModel
from nnkiln.frontends.nnapi.extensions import ExtensionType, built_in_type, is_extension
from nnkiln.frontends.nnapi.operand_rules import check_dimensions, check_type, require
from nnkiln.frontends.nnapi.records import Operand


@dataclass(frozen=True)
class OperandInfo:
    """What `Model.add_operand` was told. Scales have been rounded to float32."""

    type: int
    dimensions: tuple[int, ...]
    scale: float = 0.0
    zero_point: int = 0
    channel_scales: tuple[float, ...] | None = None
    channel_dim: int = 0
    name: str | None = None
    extra: bytes = b""


def whole_numbers(values: Iterable[int], what: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise InvalidModel(f"{what} must be integers, not {values!r}") from None


def _scales(values: Any) -> tuple[float, ...]:
    try:
        with np.errstate(over="ignore"):
            return tuple(float(np.float32(float(value))) for value in values)
    except (TypeError, ValueError):
        raise InvalidModel(f"scales must be numbers, not {values!r}") from None


def declared(
    type: int | str,
    dimensions: Sequence[int],
    scale: float,
    zero_point: int,
    channel_scales: Sequence[float] | None,
    channel_dim: int,
) -> OperandInfo:
    zero_point, channel_dim = whole_numbers((zero_point, channel_dim), "a zero point and an axis")
    return OperandInfo(
        int(type) if is_extension(type) else built_in_type(type),
        whole_numbers(dimensions, "dimensions"),
        _scales([scale])[0],
        zero_point,
        None if channel_scales is None else _scales(channel_scales),
        channel_dim,
    )


def as_record(info: OperandInfo, type: int | str) -> Operand:
    """The operand as the built-in `type`."""
    quantisation = (info.scale, info.zero_point, info.channel_scales, info.channel_dim)
    return Operand(built_in_type(type), info.dimensions, *quantisation, info.name)


def check_declaration(
    info: OperandInfo, extension: ExtensionType | None, *, allow_partial: bool = True
) -> None:
    if not is_extension(info.type):
        require(extension is None and not info.extra, "a built-in type takes no extension data")
        check_type(as_record(info, info.type), allow_partial=allow_partial)
        return
    if extension is None:
        raise InvalidModel(f"no extension declares the operand type {info.type:#x}")
    plain = (info.scale, info.zero_point, info.channel_scales, info.channel_dim) == (0, 0, None, 0)
    require(plain, "an extension's type has no scale, zero point or channel scales")
    check_dimensions(
        info.dimensions,
        extension.byte_size,
        is_tensor=extension.is_tensor,
        allow_partial=allow_partial,
    )


def validate_operand_type(
    type: int | str,
    dimensions: Sequence[int] = (),
    *,
    scale: float = 0.0,
    zero_point: int = 0,
    channel_scales: Sequence[float] | None = None,
    channel_dim: int = 0,
    extension_type: ExtensionType | None = None,
    allow_partial: bool = True,
) -> None:
    """Raises InvalidModel unless these describe an operand.

    `extension_type` describes a `type` that is an extension's. Without `allow_partial`, a tensor's
    rank and sizes must all be known.
    """
    info = declared(type, dimensions, scale, zero_point, channel_scales, channel_dim)
    check_declaration(info, extension_type, allow_partial=allow_partial)


def constant_bytes(value: Any, operand: Operand | None) -> bytes:
    """Bytes are taken as they are. Numbers are converted if none changes but by rounding.

    `operand` is None for an opaque type.
    """
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidModel(f"its value is not an array: {error}") from None
    require(array.dtype.kind in "biuf", f"its value must be numbers or bytes, not {array.dtype}")
    if operand is None or not array.size:
        return array.tobytes()
    shape = operand.dimensions
    fits = array.ndim <= 1 or array.shape == shape or not operand.is_fully_specified
    require(fits, f"its value has the shape {list(array.shape)}, not {list(shape)}")
    with np.errstate(all="ignore"):
        converted = array.astype(operand.dtype)
    exact = operand.dtype.kind == "f" or np.array_equal(converted, array)
    require(exact, f"its value holds numbers that {operand.type.name} cannot")
    return converted.tobytes()
