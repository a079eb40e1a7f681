"""What every primitive provides: attributes, a type rule and a NumPy reference."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, Self, TypeAlias

from nnkiln import dims
from nnkiln.dims import Dim, Expr, Size
from nnkiln.errors import InvalidModel
from nnkiln.ir.types import TensorType
from nnkiln.records import record


class Message:
    """Text with {} for each detail. Sizes, shapes and types stay symbolic, for a run to fill in."""

    def __init__(self, template: str, *details: object) -> None:
        self._template = template
        self._details = details

    def parts(self) -> Iterator[str | Expr]:
        first, *pieces = self._template.split("{}")
        yield first
        for detail, piece in zip(self._details, pieces, strict=True):
            yield from parts_of(detail)
            yield piece

    def __str__(self) -> str:
        return "".join(map(str, self.parts()))


def parts_of(detail: object) -> Iterator[str | Expr]:
    match detail:
        case Message():
            yield from detail.parts()
        case TensorType(dtype, shape):
            yield from (dtype.name, *parts_of(shape))
        case tuple() | list():
            yield from Message(f"[{', '.join(['{}'] * len(detail))}]", *detail).parts()
        case _:
            yield detail if isinstance(detail, Expr) else str(detail)


Rule: TypeAlias = str | Message


def located(origins: Sequence[str], rule: Rule) -> Rule:
    return Message("{}: {}", origins[0], rule) if origins else rule


@record
class Condition:
    """`slack >= 0` must hold: checked while importing if that decides it, else at run time."""

    slack: Size
    rule: Rule


def same_size(left: Size, right: Size, rule: Rule) -> list[Condition]:
    text = Message("{}: {} against {}", rule, left, right)
    return [Condition(left - right, text), Condition(right - left, text)]


def require(holds: bool, rule: Rule) -> None:
    if not holds:
        raise InvalidModel(str(rule))


@record
class Op:
    """A primitive. Subclasses are records whose fields are the attributes."""

    # Whether `reference` also works on object arrays of symbolic sizes.
    folds_sizes: ClassVar[bool] = False

    def infer(self, *inputs: Any, **_: Any) -> Any:
        """The result's TensorType, or a tuple of them. Raises InvalidModel."""
        raise NotImplementedError

    def conditions(self, *inputs: Any, **_: Any) -> Iterable[Condition]:
        """What the sizes must satisfy for the kernel to stay inside its buffers."""
        return ()

    def reference(self, *inputs: Any, **_: Any) -> Any:
        """The result as an array. Symbolic attributes have been given their values."""
        raise NotImplementedError

    def defines(self) -> tuple[Dim, ...]:
        """The dimensions that get their value when this runs."""
        return ()

    def dims_used(self) -> tuple[Dim, ...]:
        """The dimensions in the attributes."""
        found: list[Size] = []
        _add_sizes(vars(self).values(), found)
        return dims.dims_in(found) if found else ()

    def with_sizes(self, values: Mapping[str, Size]) -> Self:
        """This operator, with the named dimensions in its attributes replaced."""
        if not self.dims_used():
            return self
        attributes = {f.name: substituted(getattr(self, f.name), values) for f in fields(self)}
        return replace(self, **attributes)


def substituted(attribute: Any, values: Mapping[str, Size]) -> Any:
    if isinstance(attribute, tuple):
        return tuple(substituted(item, values) for item in attribute)
    return dims.substitute(attribute, values) if isinstance(attribute, Expr) else attribute


def _add_sizes(attributes: Iterable[object], found: list[Size]) -> None:
    for attribute in attributes:
        if isinstance(attribute, Expr):
            found.append(attribute)
        elif isinstance(attribute, tuple):
            _add_sizes(attribute, found)
