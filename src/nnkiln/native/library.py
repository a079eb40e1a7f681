"""Native functions whose parameters and result are all 64-bit words, and phrases for them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from nnkiln.codegen.function import Function
from nnkiln.codegen.module import Module
from nnkiln.codegen.values import Index, Pointer, Value
from nnkiln.ir.types import i64
from nnkiln.program.abi import ALIGNMENT, Status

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
            f = Function(module.isa, [i64] * count, i64)
            writer(f, *f.parameters)
            f.give(0)
            module.define(writer.__name__, f)


def attempt(f: Function, function: str, *operands: Index | Pointer) -> None:
    """Calls a function that gives a failure code, and passes any on to the caller."""
    status = f.call(function, *operands)
    with f.when(status.differs(0)):
        f.give(status)


def shortage_of(needed: Value) -> Value:
    """The failure code of a run that cannot have this many bytes."""
    return needed.at_most(Status.SHORTAGE - 1) + Status.SHORTAGE


def items(f: Function, address: Value) -> Pointer:
    """The elements of a tuple."""
    return f.pointer(address) + tuple.__basicsize__ // 8


@contextmanager
def without_python_lock(f: Function, condition: Value | bool = True) -> Iterator[None]:
    """Other Python threads may run during the body, if `condition` holds."""
    thread = f.variable(0)
    with f.when(condition):
        thread.value = f.call("PyEval_SaveThread")
    yield
    with f.when(condition):
        f.do("PyEval_RestoreThread", thread.value)


def call_with_status(f: Function, function: Value, status: Value) -> Value:
    """The result of the Python call `function(status)`; 0 if it raised."""
    argument, result = f.local(1), f.variable(0)
    argument[0] = f.call("PyLong_FromLongLong", status)
    with f.when(argument[0].differs(0)):
        result.value = f.call("PyObject_Vectorcall", function, argument, 1, 0)
        f.do("Py_DecRef", argument[0])
    return result.value


def aligned(address: Value) -> Value:
    """The next start of a cache line."""
    return (address + (ALIGNMENT - 1)) & -ALIGNMENT
