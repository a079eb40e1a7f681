"""The table of a format's operators, and the function that turns each into primitives."""

from __future__ import annotations

import importlib
import inspect
import math
import pkgutil
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar

from nnkiln.records import record

Function = TypeVar("Function", bound=Callable[..., Any])


@record
class Lowering:
    """`function` takes the format's node, then any inputs by position and options by keyword.

    It serves the format's versions from `since` until a later one takes over. One that `widens` is
    given float32 for float16, and its results are rounded once. After the outputs, it returns a new
    value for each input whose position is in `updates`. `blocks` counts the node's nested graphs.
    """

    function: Callable[..., Any]
    since: int = 1
    widens: bool = True
    updates: tuple[int, ...] = ()
    blocks: int = 0

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]

    @cached_property
    def options(self) -> dict[str, inspect.Parameter]:
        return {p.name: p for p in self.parameters if p.kind == p.KEYWORD_ONLY}

    def results(self, node: object, /, *inputs: object, **options: object) -> list[Any]:
        returned = self.function(node, *inputs, **options)
        return list(returned) if type(returned) in (list, tuple) else [returned]


class Registry:
    """As a decorator, it takes operators' names and the fields of their Lowering."""

    def __init__(self) -> None:
        self.entries: dict[tuple[str, str], dict[int, Lowering]] = {}

    def __call__(
        self, *names: str, domain: str = "", **fields: Any
    ) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            lowering = Lowering(function, **fields)
            for name in names:
                versions = self.entries.setdefault((domain, name), {})
                assert lowering.since not in versions, f"{name} is registered twice"
                versions[lowering.since] = lowering
            return function

        return register

    def find(self, name: str, domain: str = "", version: float = math.inf) -> Lowering | None:
        versions = self.entries.get((domain, name), {})
        return versions.get(max((since for since in versions if since <= version), default=0))

    def __getitem__(self, name: str) -> Lowering:
        return self.entries["", name][1]

    def names(self, domain: str = "") -> set[str]:
        return {name for found, name in self.entries if found == domain}


def import_families(package: str, path: Iterable[str]) -> None:
    """Importing each module of a package registers the lowerings in it."""
    for family in pkgutil.iter_modules(path):
        importlib.import_module(f"{package}.{family.name}")
