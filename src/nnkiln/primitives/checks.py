"""Checks of the numbers that describe a primitive."""

from __future__ import annotations

import numbers
from collections.abc import Sequence

from nnkiln.dims import MAX_DIM
from nnkiln.errors import InvalidInput


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidInput(problem)


def integer(name: str, value: object, low: int, high: int = MAX_DIM) -> int:
    if not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise InvalidInput(f"{name} must be an integer from {low} to {high}, not {value!r}")
    return int(value)


def real(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or value != value:
        raise InvalidInput(f"{name} must be a number, not {value!r}")
    return float(value)


def per_axis(name: str, value: int | Sequence[int], axes: int, low: int) -> tuple[int, ...]:
    """One integer serves every axis."""
    values = value if isinstance(value, tuple | list) else [value] * axes
    require(len(values) == axes, f"{name} needs an entry for each of {axes} axes, not {value!r}")
    return tuple(integer(name, entry, low) for entry in values)
