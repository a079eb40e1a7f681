"""Dataclasses for the compiler's own use, which are quick to define and to make.

A frozen dataclass compiles six methods when its module is imported, and a first load imports over
a hundred. These compile only `__init__`, and it is mypy that keeps them from being changed.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def entity(cls: Class) -> Class:
    """Each one equals only itself."""
    made: Any = dataclass(eq=False, repr=False)(cls)
    made.__eq__, made.__hash__ = object.__eq__, object.__hash__
    if "__repr__" not in vars(cls):
        made.__repr__ = _show
    return cls


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: Class) -> Class:
    """Those of one class are equal if their fields are."""
    made: Any = entity(cls)
    names = [found.name for found in fields(made) if found.compare]
    values = attrgetter(*names) if names else lambda _: ()

    def equals(self: object, other: object) -> bool:
        return self is other or (type(self) is type(other) and values(self) == values(other))

    made.__eq__, made.__hash__ = equals, lambda self: hash(values(self))
    return cls


def _show(self: Any) -> str:
    shown = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
