"""Spells the kernel language's instructions in LLVM IR, one function at a time.

The text is written directly: building it from llvmlite's objects takes longer than compiling it.
"""

from __future__ import annotations

import functools
import hashlib
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnkiln.codegen.emitter import Emitter, Register
from nnkiln.ir.types import DType, boolean, f16, i32, i64, u32
from nnkiln.targets.instructions import InstructionSet

_FLOAT_NAMES = {2: "half", 4: "float", 8: "double"}
# For signed integers, unsigned integers and floats.
_OPCODES = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "div": ("sdiv", "udiv", "fdiv"),
    "rem": ("srem", "urem", "frem"),
    "and": ("and", "and", None),
    "or": ("or", "or", None),
    "xor": ("xor", "xor", None),
    "<<": ("shl", "shl", None),
    ">>": ("ashr", "lshr", None),
}
_COMPARISONS = {
    "==": ("icmp eq", "icmp eq", "fcmp oeq"),
    "!=": ("icmp ne", "icmp ne", "fcmp une"),
    "<": ("icmp slt", "icmp ult", "fcmp olt"),
    "<=": ("icmp sle", "icmp ule", "fcmp ole"),
}
_COLUMN = {"i": 0, "u": 1, "b": 1, "f": 2}


@functools.cache
def _type(dtype: DType, lanes: int) -> str:
    if dtype.kind == "f":
        element = _FLOAT_NAMES[dtype.itemsize]
    else:
        element = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


@functools.cache
def _suffix(dtype: DType, lanes: int) -> str:
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else _type(dtype, 1)
    return element if lanes == 1 else f"v{lanes}{element}"


def _number(value: Any, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtype.kind != "f":
        half = 1 << (8 * dtype.itemsize - 1)
        return str((int(value) + half) % (2 * half) - half)
    return _float(float(value).hex(), dtype)


@functools.lru_cache(1024)
def _float(exact: str, dtype: DType) -> str:
    """The number comes as text, which tells the two zeros apart."""
    with np.errstate(over="ignore"):
        rounded = dtype.type(float.fromhex(exact))
    if dtype == f16:
        return f"0xH{rounded.view(np.uint16):04X}"
    return "0x" + struct.pack(">d", rounded).hex()


def _splat(value: Any, dtype: DType, lanes: int) -> Register:
    text = _number(value, dtype)
    return Register(dtype, lanes, text if lanes == 1 else f"splat ({_type(dtype, 1)} {text})")


_integer = functools.lru_cache(1024)(_splat)


@functools.lru_cache(1024)
def _lane_numbers(indices: tuple[int, ...]) -> str:
    numbers = ", ".join(f"i32 {index}" for index in indices)
    return f"<{len(indices)} x i32> " + (f"<{numbers}>" if any(indices) else "zeroinitializer")


def bytes_literal(content: bytes) -> str:
    return 'c"' + ("\\" + content.hex("\\") if content else "") + '"'


def _type_of(x: Register) -> str:
    return _type(x.dtype, x.lanes)


def _typed(*operands: Register) -> str:
    return ", ".join([f"{_type(x.dtype, x.lanes)} {x.name}" for x in operands])


class LlvmEmitter(Emitter):
    def __init__(self, isa: InstructionSet, parameters: Sequence[DType]) -> None:
        super().__init__(isa)
        self.parameters = [Register(dtype, 1, f"%p{i}") for i, dtype in enumerate(parameters)]
        self.declarations: dict[str, str] = {}

    def text(self, name: str, result: DType | None) -> tuple[str, str]:
        """The signature and the body."""
        signature = f"@{name}({_typed(*self.parameters)})"
        returns = "void" if result is None else _type(result, 1)
        body = "\n".join([*self._declared, *self._entry, *self._lines])
        end = "ret void" if result is None else "unreachable"
        return f"{returns} {signature}", f"{{\n{body}\n{end}\n}}"

    def _name(self) -> str:
        self._names += 1
        return f"%v{self._names}"

    def _effect(self, instruction: str) -> str:
        name = self._name()
        self._lines.append(f"{name} = {instruction}")
        return name

    def _pure(self, instruction: str) -> str:
        """Reuses an equal instruction that is sure to have run."""
        name: str | None = self._computed.get(instruction)
        if name is None:
            name = self._computed[instruction] = self._effect(instruction)
        return name

    # Arithmetic

    def constant(self, value: Any, dtype: DType, lanes: int = 1) -> Register:
        if type(value) is int:
            return _integer(value, dtype, lanes)
        if isinstance(value, list) and lanes > 1:
            element = _type(dtype, 1)
            text = ", ".join([f"{element} {_number(item, dtype)}" for item in value])
            return Register(dtype, lanes, f"<{text}>")
        return _splat(value[0] if isinstance(value, list) else value, dtype, lanes)

    def binary(self, operator: str, a: Register, b: Register) -> Register:
        compares = operator in _COMPARISONS
        opcode = (_COMPARISONS if compares else _OPCODES)[operator][_COLUMN[a.dtype.kind]]
        assert opcode and (a.dtype, a.lanes) == (b.dtype, b.lanes), (operator, a, b)
        name = self._pure(f"{opcode} {_type(a.dtype, a.lanes)} {a.name}, {b.name}")
        return Register(boolean if compares else a.dtype, a.lanes, name)

    def select(self, condition: Register, a: Register, b: Register) -> Register:
        return a._replace(name=self._pure(f"select {_typed(condition, a, b)}"))

    def convert(self, x: Register, dtype: DType) -> Register:
        source, result = x.dtype, _type(dtype, x.lanes)
        if _type_of(x) == result:
            return x._replace(dtype=dtype)
        widens = source.kind == "b" or source.itemsize < dtype.itemsize
        if source.kind == dtype.kind == "f":
            opcode = "fpext" if widens else "fptrunc"
        elif source.kind == "f":
            opcode = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.kind == "f":
            opcode = "sitofp" if source.kind == "i" else "uitofp"
        else:
            opcode = "trunc" if not widens else "sext" if source.kind == "i" else "zext"
        return Register(dtype, x.lanes, self._pure(f"{opcode} {_typed(x)} to {result}"))

    def bitcast(self, x: Register, dtype: DType) -> Register:
        lanes = x.lanes * x.dtype.itemsize // dtype.itemsize
        if _type_of(x) == _type(dtype, lanes):
            return x._replace(dtype=dtype)
        return Register(dtype, lanes, self._pure(f"bitcast {_typed(x)} to {_type(dtype, lanes)}"))

    def builtin(self, function: str, *operands: Register) -> Register:
        first = operands[0]
        name = f"llvm.{function}.{_suffix(first.dtype, first.lanes)}"
        return self.intrinsic(name, first.dtype, first.lanes, operands)

    def intrinsic(
        self, name: str, dtype: DType, lanes: int, operands: Sequence[Register]
    ) -> Register:
        call = self._call(name, _type(dtype, lanes), [(_type_of(x), x.name) for x in operands])
        return Register(dtype, lanes, self._pure(call))

    def opaque(self, x: Register) -> Register:
        """It must fit one register."""
        kind = "r" if x.lanes == 1 else self.isa.vector_register_class
        call = f'call {_type_of(x)} asm "", "={kind},0"({_typed(x)}) memory(none)'
        return x._replace(name=self._effect(call))

    def abreast(self, parts: Sequence[Register]) -> list[Register]:
        """The same registers, none of which is used until all have been computed."""
        outputs = [f"={self.isa.vector_register_class}"] * len(parts)
        constraints = ",".join([*outputs, *map(str, range(len(parts)))])
        type = "{" + ", ".join(map(_type_of, parts)) + "}"
        joint = self._effect(f'call {type} asm "", "{constraints}"({_typed(*parts)}) memory(none)')
        return [
            part._replace(name=self._pure(f"extractvalue {type} {joint}, {index}"))
            for index, part in enumerate(parts)
        ]

    # Lanes

    def shuffle(self, a: Register, b: Register | None, indices: Sequence[int]) -> Register:
        """Picks lanes from `a` followed by `b`."""
        if len(indices) == 1 and a.lanes > 1 and b is None:
            return Register(a.dtype, 1, self._pure(f"extractelement {_typed(a)}, i32 {indices[0]}"))
        if a.lanes == 1 and b is None:
            a = self.insert(Register(a.dtype, len(indices), "poison"), a, 0)
        first = self._as_vector(a)
        second = f"<{a.lanes} x {_type(a.dtype, 1)}> poison" if b is None else self._as_vector(b)
        name = self._pure(f"shufflevector {first}, {second}, {_lane_numbers(tuple(indices))}")
        return Register(a.dtype, len(indices), name)

    def insert(self, vector: Register, scalar: Register, lane: int) -> Register:
        return vector._replace(
            name=self._pure(f"insertelement {_typed(vector, scalar)}, i32 {lane}")
        )

    def lane_bits(self, condition: Register) -> Register:
        """A uint32 with a bit for each of fewer than 32 lanes."""
        bits = self._pure(f"bitcast {_typed(condition)} to i{condition.lanes}")
        return Register(u32, 1, self._pure(f"zext i{condition.lanes} {bits} to i32"))

    def _as_vector(self, x: Register) -> str:
        if x.lanes > 1:
            return _typed(x)
        name = self._pure(f"insertelement <1 x {_type_of(x)}> poison, {_typed(x)}, i32 0")
        return f"<1 x {_type_of(x)}> {name}"

    # Memory

    def stack(self, size: int) -> str:
        name = self._name()
        self._declared.append(f"{name} = alloca [{size} x i8], align {2 * self.word.itemsize}")
        return name

    def slot(self, dtype: DType, lanes: int) -> str:
        name = self._name()
        self._declared.append(f"{name} = alloca {_type(dtype, lanes)}")
        return name

    def table(self, content: bytes) -> str:
        """They are named by their content, so that equal kernels match."""
        name = "table." + hashlib.sha256(content).hexdigest()[:16]
        self.declarations[name] = (
            f"@{name} = private constant [{len(content)} x i8] {bytes_literal(content)}, align 64"
        )
        return f"@{name}"

    def distances(self, functions: Sequence[str]) -> str:
        """A table of int32 that needs no change when the code is moved."""
        name = "@distances." + hashlib.sha256(" ".join(functions).encode()).hexdigest()[:16]
        start = f"i64 ptrtoint (ptr {name} to i64)"
        entries = ", ".join(
            f"i32 trunc (i64 sub (i64 ptrtoint (ptr @{function} to i64), {start}) to i32)"
            for function in functions
        )
        self.declarations[name[1:]] = (
            f"{name} = private constant [{len(functions)} x i32] [{entries}]"
        )
        return name

    def offset(self, address: str, distance: Register) -> str:
        # WebAssembly's loads take a constant offset only if the sum is known not to wrap.
        flag = "nuw " if self.isa.system == "wasm" and distance.name.isdecimal() else ""
        return self._pure(f"getelementptr {flag}i8, ptr {address}, {_typed(distance)}")

    def to_address(self, word: Register) -> str:
        return self._pure(f"inttoptr {_typed(word)} to ptr")

    def to_word(self, address: str) -> Register:
        return Register(
            self.word, 1, self._pure(f"ptrtoint ptr {address} to {_type(self.word, 1)}")
        )

    def _place(self, address: str, dtype: DType) -> str:
        return f"ptr {address}, align {dtype.itemsize if self.isa.aligned_elements else 1}"

    def load(self, address: str, dtype: DType, lanes: int, mask: Register | None) -> Register:
        type = _type(dtype, lanes)
        if mask is None:
            return Register(
                dtype, lanes, self._effect(f"load {type}, {self._place(address, dtype)}")
            )
        operands = [("ptr", address), (_type_of(mask), mask.name), (type, "zeroinitializer")]
        call = self._call(f"llvm.masked.load.{_suffix(dtype, lanes)}.p0", type, operands)
        return Register(dtype, lanes, self._effect(call))

    def store(self, address: str, x: Register, mask: Register | None) -> None:
        if mask is None:
            self._lines.append(f"store {_typed(x)}, {self._place(address, x.dtype)}")
            return
        operands = [(_type_of(x), x.name), ("ptr", address), (_type_of(mask), mask.name)]
        name = f"llvm.masked.store.{_suffix(x.dtype, x.lanes)}.p0"
        self._lines.append(self._call(name, "void", operands))

    def prefetch(self, address: str) -> None:
        """Into the second-level cache. It never faults."""
        operands = [("ptr", address), ("i32", "0"), ("i32", "2"), ("i32", "1")]
        self._lines.append(self._call("llvm.prefetch.p0", "void", operands))

    def atomic(self, operation: str, address: str, x: Register | None) -> Register:
        """A sequentially consistent load, or an add or xchg that returns the old value."""
        if x is None:
            return Register(
                i64, 1, self._effect(f"load atomic i64, ptr {address} seq_cst, align 8")
            )
        return x._replace(
            name=self._effect(f"atomicrmw {operation} ptr {address}, {_typed(x)} seq_cst")
        )

    # Calls

    def _call(self, name: str, returns: str, operands: Sequence[tuple[str, str]]) -> str:
        types = ", ".join([type for type, _ in operands])
        self.declarations[name] = f"declare {returns} @{name}({types})"
        return f"call {returns} @{name}({', '.join(map(' '.join, operands))})"

    def call(
        self, callee: str | Register, result: DType | None, operands: Sequence[Register]
    ) -> Register | None:
        """Calls a function by name or by address. A name not in the module is an import."""
        returns = "void" if result is None else _type(result, 1)
        if isinstance(callee, str):
            call = self._call(callee, returns, [(_type_of(x), x.name) for x in operands])
        else:
            call = f"call {returns} {self.to_address(callee)}({_typed(*operands)})"
        if result is None:
            self._lines.append(call)
            return None
        return Register(result, 1, self._effect(call))

    def function_address(self, name: str) -> Register:
        return self.to_word(f"@{name}")

    def pause(self) -> None:
        """Slows a spin loop. AArch64's `yield` takes only a cycle, so a barrier serves there."""
        if self.isa.is_x86:
            self._lines.append(self._call("llvm.x86.sse2.pause", "void", []))
        else:
            self._lines.append(self._call("llvm.aarch64.isb", "void", [("i32", "15")]))

    def float_mode(self) -> Register:
        """The thread's floating-point control register."""
        if not self.isa.is_x86:
            return Register(i64, 1, self._effect(self._call("llvm.aarch64.get.fpcr", "i64", [])))
        cell = self.stack(4)
        self._lines.append(self._call("llvm.x86.sse.stmxcsr", "void", [("ptr", cell)]))
        return self.convert(self.load(cell, i32, 1, None), i64)

    def set_float_mode(self, mode: Register) -> None:
        if not self.isa.is_x86:
            self._lines.append(self._call("llvm.aarch64.set.fpcr", "void", [("i64", mode.name)]))
            return
        cell = self.stack(4)
        self.store(cell, self.convert(mode, i32), None)
        self._lines.append(self._call("llvm.x86.sse.ldmxcsr", "void", [("ptr", cell)]))

    # Control

    def _start(self, label: str) -> None:
        self._lines.append(f"{label[1:]}:")

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        inside, after = self._name(), self._name()
        self._lines.append(f"br {_typed(condition)}, label {inside}, label {after}")
        self._start(inside)
        with self._scope():
            yield
        self._lines.append(f"br label {after}")
        self._start(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        top, after = self._name(), self._name()
        self._lines.append(f"br label {top}")
        self._start(top)
        with self._scope():
            yield after
        self._lines.append(f"br label {top}")
        self._start(after)

    def leave(self, label: str, condition: Register) -> None:
        following = self._name()
        self._lines.append(f"br {_typed(condition)}, label {label}, label {following}")
        self._start(following)

    def give(self, result: Register | None) -> None:
        self._lines.append("ret void" if result is None else f"ret {_typed(result)}")
        self._start(self._name())


def on_cpu(code: Emitter) -> LlvmEmitter:
    """For what only a CPU's code has: vectors, a stack, atomics and addresses as numbers."""
    assert isinstance(code, LlvmEmitter)
    return code
