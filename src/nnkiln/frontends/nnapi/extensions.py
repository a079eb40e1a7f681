"""Operand types and operations that a user adds to the built-in ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeVar

import numpy as np

from nnkiln.errors import InvalidModel
from nnkiln.frontends.nnapi.codes import ID_BITS, MAX_PREFIX, OperandType, OperationType
from nnkiln.frontends.nnapi.operand_rules import require
from nnkiln.frontends.nnapi.records import Operand

Code = TypeVar("Code", OperandType, OperationType)


@dataclass(frozen=True)
class ExtensionType:
    """An extension's operand type. `byte_size` is that of one element.

    Compositions, and a model's callers, see such an operand as the built-in type `stored_as`.
    Without one it is opaque: it can only be a constant that a composition reads for itself.
    """

    _: KW_ONLY
    is_tensor: bool
    byte_size: int
    stored_as: OperandType | str | None = None

    def __post_init__(self) -> None:
        require(self.byte_size > 0, f"an element cannot have {self.byte_size} bytes")
        if self.stored_as is not None:
            plain = Operand(built_in_type(self.stored_as))
            alike = (plain.is_tensor, plain.dtype.itemsize) == (self.is_tensor, self.byte_size)
            usable = alike and not plain.is_quantised and plain.type != OperandType.SUBGRAPH
            rule = "must be an unquantised type of the same size, and equally a tensor or not"
            require(usable, f"stored_as {rule}; {plain.type.name} is not")


@dataclass(frozen=True)
class Extension:
    """A named set of operand types and operations, each under an id from 0 to 65535.

    An operation is a composition: a function of `(model, inputs, outputs)` that adds the operands
    and the operations which compute `outputs`. It is called on a copy of the model.
    """

    name: str
    _: KW_ONLY
    operand_types: Mapping[int, ExtensionType] = field(default_factory=dict)
    operations: Mapping[int, Callable[[Any, tuple[int, ...], tuple[int, ...]], object]] = field(
        default_factory=dict
    )

    def __post_init__(self) -> None:
        is_domain = bool(re.fullmatch(r"[a-z0-9_.]+", self.name)) and "." in self.name
        rule = "takes small letters, digits and '_', and at least one '.'"
        require(is_domain, f"an extension's name {rule}; {self.name!r} does not")
        for id in (*self.operand_types, *self.operations):
            extension_code(1, id)


def extension_code(prefix: int, id: int) -> int:
    """The 32-bit code of an extension's operand type or operation."""
    require(1 <= prefix <= MAX_PREFIX, f"a prefix must be 1 to {MAX_PREFIX}, not {prefix}")
    require(0 <= id < 2**ID_BITS, f"an id must be 0 to {2**ID_BITS - 1}, not {id}")
    return prefix << ID_BITS | id


def is_extension(code: int | str) -> bool:
    """Whether an operand type or an operation belongs to an extension."""
    return isinstance(code, int | np.integer) and int(code) >> ID_BITS > 0


def built_in_type(type: int | str) -> OperandType:
    return _member(OperandType, type, "an operand type")


def built_in_operation(type: int | str) -> OperationType:
    return _member(OperationType, type, "an operation")


def _member(codes: type[Code], key: int | str, what: str) -> Code:
    try:
        return codes[key] if isinstance(key, str) else codes(key)
    except (KeyError, ValueError):
        raise InvalidModel(f"{key!r} is not {what}") from None
