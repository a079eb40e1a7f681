"""Python's handle on the native runtime: its code, its thread pools and its builtins."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkiln.errors import Unsupported
from nnkiln.program.abi import Binding, Pool
from nnkiln.program.aligned import aligned_zeros
from nnkiln.program.image import Image
from nnkiln.runtime.core.forks import renew_after_fork
from nnkiln.runtime.core.memory import Code, initialise_locks
from nnkiln.system import host

# How CPython calls a builtin.
_NO_ARGUMENTS = 0x04
_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_NEW_FROM_DESCR, _SET_BASE_OBJECT = 94, 282  # places in NumPy's table of C functions
_OUT = sys.intern("out")


class Method(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )

    def bound_to(self, context: tuple[object, ...]) -> Callable[..., Any]:
        """A builtin whose `self` is `context`. It does not keep this record alive."""
        made: Callable[..., Any] = _new_builtin(ctypes.addressof(self), context, None)
        return made


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_new_builtin = _python_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)
_open_capsule = _python_function(
    "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_void_p
)
keep_forever = _python_function("Py_IncRef", None, ctypes.py_object)


class _Allocation(int):
    """The owner of a block that a run handed over as an output. Making one runs no Python code."""

    _free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(host.function_address("free"))

    def __del__(self) -> None:
        self._free(self)


class NativeRuntime:
    """Never freed, not even while the interpreter exits: workers may be asleep in its code."""

    def __init__(self, image: Image) -> None:
        if object.__basicsize__ != 16:
            raise Unsupported("nnkiln needs a standard 64-bit build of CPython")
        code = self.code = Code(image)
        self._pools: dict[int, Pool] = {}
        entry = code.address("python_entry")
        self._method = Method(b"run", entry, _FASTCALL_WITH_KEYWORDS, None)
        anything, binding = ctypes.py_object, ctypes.POINTER(Binding)
        prototype = ctypes.PYFUNCTYPE(anything, binding, ctypes.c_void_p, anything, anything)
        self.bind_task: Callable[..., Any] = prototype(code.address("bind_task"))
        self.burst_method = Method(b"run", code.address("burst_entry"), _NO_ARGUMENTS, None)
        self.check_task = code.function("check_task", 1, locked=True)
        self.run_tasks = code.function("run_tasks", 2, locked=True)
        numpy_api: Any = sys.modules["numpy._core._multiarray_umath"]
        table = _open_capsule(numpy_api._ARRAY_API, None)
        self._new_array, self._set_base = table[_NEW_FROM_DESCR], table[_SET_BASE_OBJECT]
        keep_forever(self)
        renew_after_fork(self)

    def pool(self, threads: int) -> int:
        """The address of the pool that all models with this many threads share; 0 for one."""
        if threads == 1:
            return 0
        fresh = Pool.from_buffer(aligned_zeros(ctypes.sizeof(Pool)).data)
        fresh.threads = threads
        initialise_locks(fresh)
        return ctypes.addressof(self._pools.setdefault(threads, fresh))

    def after_fork(self) -> None:
        """A forked child starts its own workers when it first needs them."""
        for threads, pool in self._pools.items():
            ctypes.memset(ctypes.addressof(pool), 0, ctypes.sizeof(Pool))
            pool.threads = threads
            initialise_locks(pool)

    def binding(self, instance: int, spares: list[object]) -> Binding:
        binding = Binding(instance, id(np.ndarray), id(tuple), self._new_array, id(_OUT), id(None))
        binding.set_base, binding.byte_type = self._set_base, id(np.dtype(np.uint8))
        binding.spares = id(spares)
        binding.allocation = id(_Allocation)
        return binding

    def builtin(
        self,
        binding: Binding,
        owner: object,
        declined: Callable[..., Any] | None,
        failed: Callable[[int], None],
    ) -> Callable[..., Any]:
        """A callable that runs the binding's Instance, and keeps its `owner` alive."""
        return self._method.bound_to((ctypes.addressof(binding), declined, failed, binding, owner))
