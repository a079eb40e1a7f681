"""Spells the kernel language's instructions in OpenCL C 1.2, one kernel at a time.

Every value is a scalar. A float16 is held in a float, rounded after each operation, so that no
extension is needed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnkiln.codegen.emitter import Emitter, Register
from nnkiln.errors import Unsupported
from nnkiln.ir.types import DType, boolean, f16, f32, f64, i64, u8
from nnkiln.targets.instructions import InstructionSet

# Contraction would round differently from the CPU, where only `multiply_add` is fused.
PRELUDE = """\
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
ushort double_to_half(double x) { ushort h; vstore_half(x, 0, (half *)&h); return h; }
#endif
ushort float_to_half(float x) { ushort h; vstore_half(x, 0, (half *)&h); return h; }
float from_half(ushort h) { return vload_half(0, (half *)&h); }
"""

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^",
}  # fmt: skip
_COMPARISONS = ("==", "!=", "<", "<=")
# C leaves these undefined when a signed result overflows.
_WRAPPING = ("add", "sub", "mul", "<<")
_BUILTINS = {
    "smax": "max", "umax": "max", "smin": "min", "umin": "min", "fmuladd": "fma",
    "roundeven": "rint", "ctlz": "clz",
}  # fmt: skip


def _type(dtype: DType) -> str:
    if dtype.kind in "bf":
        return "bool" if dtype == boolean else "double" if dtype == f64 else "float"
    return "u" * (dtype.kind == "u") + _INTEGERS[dtype.itemsize]


def _number(value: Any, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind != "f":
        suffix = "UL" if dtype.itemsize == 8 else "U"
        return f"({_type(dtype)}){int(value) % 2 ** (8 * dtype.itemsize)}{suffix}"
    with np.errstate(over="ignore"):
        rounded = float(dtype.type(value))
    if math.isfinite(rounded):
        return f"({rounded.hex()}{'' if dtype == f64 else 'f'})"
    special = "NAN" if math.isnan(rounded) else "INFINITY" if rounded > 0 else "-INFINITY"
    return f"({_type(dtype)})({special})"


class OpenClEmitter(Emitter):
    """A kernel takes the buffers `weights` and `arena`, and then its parameters, each a long."""

    def __init__(self, isa: InstructionSet) -> None:
        super().__init__(isa)
        self._spaces = {"weights": "global const", "arena": "global"}  # by address
        self._variables: set[str] = set()
        self._loops: list[str] = []

    def text(self, name: str, group_size: int) -> str:
        buffers = "global const uchar *restrict weights, global uchar *restrict arena"
        parameters = "".join(f", long {parameter.name}" for parameter in self.parameters)
        return "\n".join(
            [
                f"kernel __attribute__((reqd_work_group_size({group_size}, 1, 1)))",
                f"void {name}({buffers}{parameters}) {{",
                *self._declared,
                *self._entry,
                *self._lines,
                "}\n",
            ]
        )

    def _name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def _type(self, dtype: DType) -> str:
        if dtype == f64 and not self.isa.has_doubles:
            raise Unsupported("this OpenCL device has no float64, which the model needs")
        return _type(dtype)

    def _effect(self, type: str, expression: str) -> str:
        name = self._name()
        self._lines.append(f"{type} {name} = {expression};")
        return name

    def _reused(self, type: str, expression: str) -> str:
        return self.once((type, expression), lambda: self._effect(type, expression))

    def _pure(self, dtype: DType, expression: str) -> Register:
        """Assignment converts to `dtype`, as it would any of C's promoted results."""
        return Register(dtype, 1, self._reused(self._type(dtype), expression))

    def _rounded(self, dtype: DType, expression: str, source: DType = f32) -> Register:
        if dtype == f16:
            expression = (
                f"from_half({'double' if source == f64 else 'float'}_to_half({expression}))"
            )
        return self._pure(dtype, expression)

    # Arithmetic

    def constant(self, value: Any, dtype: DType, lanes: int = 1) -> Register:
        assert lanes == 1
        return Register(dtype, 1, _number(value[0] if isinstance(value, list) else value, dtype))

    def binary(self, operator: str, a: Register, b: Register) -> Register:
        assert a.dtype == b.dtype, (operator, a, b)
        wraps = operator in _WRAPPING and a.dtype.kind != "f"
        unsigned = "" if not wraps else "(ulong)" if a.dtype.itemsize == 8 else "(uint)"
        expression = f"{unsigned}{a.name} {_OPERATORS.get(operator, operator)} {unsigned}{b.name}"
        return self._rounded(boolean if operator in _COMPARISONS else a.dtype, expression)

    def select(self, condition: Register, a: Register, b: Register) -> Register:
        return self._pure(a.dtype, f"{condition.name} ? {a.name} : {b.name}")

    def convert(self, x: Register, dtype: DType) -> Register:
        return x if x.dtype == dtype else self._rounded(dtype, x.name, x.dtype)

    def bitcast(self, x: Register, dtype: DType) -> Register:
        assert x.dtype.itemsize == dtype.itemsize
        bits = f"float_to_half({x.name})" if x.dtype == f16 else x.name
        if dtype == f16:
            return self._pure(dtype, f"from_half(as_ushort({bits}))")
        return self._pure(dtype, f"as_{_type(dtype)}({bits})")

    def builtin(self, function: str, *operands: Register) -> Register:
        dtype = operands[0].dtype
        # ctlz has a flag after its operand, and C's functions take no bool.
        operands = operands[:1] if function == "ctlz" else operands
        arguments = ", ".join(
            (self.convert(x, u8) if dtype == boolean else x).name for x in operands
        )
        return self._rounded(dtype, f"{_BUILTINS.get(function, function)}({arguments})")

    def opaque(self, x: Register) -> Register:
        return x

    def call(
        self, callee: str | Register, result: DType | None, operands: Sequence[Register]
    ) -> Register:
        """One of OpenCL's own functions, which has no effects."""
        assert isinstance(callee, str) and result is not None
        return self._pure(result, f"{callee}({', '.join(x.name for x in operands)})")

    # Memory

    def parameter(self) -> Register:
        self.parameters.append(Register(i64, 1, f"p{len(self.parameters)}"))
        return self.parameters[-1]

    def slot(self, dtype: DType, lanes: int) -> str:
        name = self._name()
        self._declared.append(f"{self._type(dtype)} {name};")
        self._variables.add(name)
        return name

    def shared(self, count: int, dtype: DType) -> str:
        """The address of an array in local memory."""
        name = self._name()
        self._declared.append(f"local u{_INTEGERS[dtype.itemsize]} {name}[{count}];")
        address = f"(local uchar *){name}"
        self._spaces[address] = "local"
        return address

    def table(self, content: bytes) -> str:
        name, words = self._name(), np.frombuffer(content + bytes(-len(content) % 8), "<u8")
        self._declared.append(f"constant ulong {name}[] = {{{'UL, '.join(map(str, words))}UL}};")
        address = f"(constant uchar *){name}"
        self._spaces[address] = "constant"
        return address

    def barrier(self) -> None:
        self._lines.append("barrier(CLK_LOCAL_MEM_FENCE);")

    def offset(self, address: str, distance: Register) -> str:
        space = self._spaces[address]
        moved = self._reused(f"{space} uchar *", f"{address} + {distance.name}")
        self._spaces[moved] = space
        return moved

    def _typed(self, address: str, dtype: DType) -> str:
        return (
            f"({self._spaces[address]} {'half' if dtype == f16 else self._type(dtype)} *){address}"
        )

    def load(self, address: str, dtype: DType, lanes: int, mask: Register | None) -> Register:
        assert lanes == 1
        if address not in self._variables:
            pointer = self._typed(address, dtype)
            address = f"vload_half(0, {pointer})" if dtype == f16 else f"*{pointer}"
        return Register(dtype, 1, self._effect(self._type(dtype), address))

    def store(self, address: str, x: Register, mask: Register | None) -> None:
        if address in self._variables:
            self._lines.append(f"{address} = {x.name};")
        elif x.dtype == f16:
            self._lines.append(f"vstore_half({x.name}, 0, {self._typed(address, f16)});")
        else:
            self._lines.append(f"*{self._typed(address, x.dtype)} = {x.name};")

    # Control

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._lines.append(f"{head} {{")
        with self._scope():
            yield
        self._lines.append("}")

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        with self._block(f"if ({condition.name})"):
            yield

    @contextmanager
    def forever(self) -> Iterator[str]:
        self._loops.append(self._name())
        with self._block("for (;;)"):
            yield self._loops[-1]
        self._loops.pop()

    def leave(self, label: str, condition: Register) -> None:
        assert label == self._loops[-1], "only the innermost loop can be left"
        self._lines.append(f"if ({condition.name}) break;")
