"""Phrases for native code that is called with Python's lock held."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Pointer, Value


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
