"""Native functions whose parameters and result are all 64-bit words."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable
from typing import TypeVar

from nnkiln.codegen.function import Function
from nnkiln.codegen.module import Module
from nnkiln.codegen.values import Value
from nnkiln.ir.types import i64

Writer = TypeVar("Writer", bound=Callable[..., None])


class Library:
    def __init__(self) -> None:
        self._writers: list[Callable[..., None]] = []

    def function(self, writer: Writer) -> Writer:
        """Declares a function under the writer's name. It returns 0 unless it gives a result."""
        self._writers.append(writer)
        return writer

    def add_to(self, module: Module) -> None:
        for writer in self._writers:
            count = len(inspect.signature(writer).parameters) - 1
            f = Function(module.target, [i64] * count, i64)
            writer(f, *f.parameters)
            f.give(0)
            module.define(writer.__name__, f)


def nanoseconds(f: Function) -> Value:
    """The monotonic clock."""
    moment = f.local(2)
    f.call("clock_gettime", time.CLOCK_MONOTONIC, moment)
    return moment[0] * 10**9 + moment[1]
