"""Run-time values of the kernel language: scalars, vectors, pointers and variables.

Python numbers mix freely with values and take their type; scalars mix with vectors. An index is
as wide as the target's addresses, and is converted where it meets int64 data.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from nnkiln.codegen.emitter import Emitter, Register
from nnkiln.codegen.llvm import on_cpu
from nnkiln.ir.types import DType, boolean, i32, i64, u8

Number: TypeAlias = "Value | float"
Index: TypeAlias = "Value | int"

MAX_ABREAST = 4
# The right operand that leaves an integer as it is.
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "<<": 0, ">>": 0}


def _binary(operator: str, *, swap: bool = False) -> Callable[[Value, Number], Value]:
    neutral, orders = _NEUTRAL.get(operator), operator in ("<", "<=")

    def method(self: Value, other: Number) -> Value:
        if other == neutral and not swap and self.dtype.kind != "f":
            return self
        a, b = self.aligned(other)
        a, b = (b, a) if swap else (a, b)
        result = Value(self.code, self.code.binary(operator, a.register, b.register))
        if orders and self.code.isa.nan_is_less and a.dtype.kind == "f" and a.lanes > 1:
            return result & a.equals(a) & b.equals(b)
        return result

    return method


class Value:
    """A scalar or a vector. Integer `//` and `%` truncate, and need a divisor that cannot trap."""

    __slots__ = ("code", "dtype", "lanes", "register")

    def __init__(self, code: Emitter, register: Register) -> None:
        self.code = code
        self.register = register
        self.dtype, self.lanes, _ = register

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __sub__ = _binary("sub")
    __rsub__ = _binary("sub", swap=True)
    __truediv__ = __floordiv__ = _binary("div")
    __rtruediv__ = __rfloordiv__ = _binary("div", swap=True)
    __mod__ = _binary("rem")
    __rmod__ = _binary("rem", swap=True)
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __xor__ = _binary("xor")
    __lshift__ = _binary("<<")
    __rlshift__ = _binary("<<", swap=True)
    __rshift__ = _binary(">>")
    __lt__ = _binary("<")
    __le__ = _binary("<=")
    __gt__ = _binary("<", swap=True)
    __ge__ = _binary("<=", swap=True)
    equals = _binary("==")
    differs = _binary("!=")

    def __neg__(self) -> Value:
        return (-0.0 if self.dtype.kind == "f" else 0) - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth while compiling; use `k.when`")

    def _new(self, register: Register) -> Value:
        return Value(self.code, register)

    def like(self, number: Any) -> Value:
        """A constant of this type and width, or a list with one for each lane."""
        return self._new(self.code.constant(number, self.dtype, self.lanes))

    def aligned(self, *others: Number) -> list[Value]:
        """This and `others`, all as values of one width."""
        values = [self]
        for other in others:  # the usual cases, which take most of the time of writing a kernel
            if not isinstance(other, Value):
                values.append(self.like(other))
            elif other.lanes == self.lanes and other.dtype == self.dtype:
                values.append(other)
            else:
                return self._widened(others)
        return values

    def _widened(self, others: Sequence[Number]) -> list[Value]:
        lanes = max([self.lanes, *(x.lanes for x in others if isinstance(x, Value))])
        wide = any(isinstance(x, Value) and x.dtype == i64 for x in (self, *others))

        def spread(x: Value) -> Value:
            return (_index_as(x, i64) if wide else x).splat(lanes)

        first = spread(self)
        return [first, *(spread(x) if isinstance(x, Value) else first.like(x) for x in others)]

    def builtin(self, function: str, *others: Number) -> Value:
        return self._new(self.code.builtin(function, *[x.register for x in self.aligned(*others)]))

    def select(self, chosen: Number, other: Number) -> Value:
        """`chosen` where this holds. Two Python numbers make an index."""
        typed = next((x for x in (chosen, other) if isinstance(x, Value)), None)
        typed = self._new(self.code.constant(0, self.code.word)) if typed is None else typed
        _, a, b, _ = typed.aligned(chosen, other, self)
        return self._new(self.code.select(self.register, a.register, b.register))

    def at_least(self, bound: Number) -> Value:
        """The greater of the two; this value if either is NaN."""
        if self.dtype.kind == "f":
            return (self < bound).select(bound, self)
        return self.builtin("smax" if self.dtype.kind == "i" else "umax", bound)

    def at_most(self, bound: Number) -> Value:
        """The lesser of the two; this value if either is NaN."""
        if self.dtype.kind == "f":
            return (self > bound).select(bound, self)
        return self.builtin("smin" if self.dtype.kind == "i" else "umin", bound)

    def __abs__(self) -> Value:
        return self.builtin("fabs") if self.dtype.kind == "f" else (self < 0).select(-self, self)

    def multiply_add(self, factor: Number, addend: Number) -> Value:
        """self · factor + addend, rounded once where the target can."""
        if self.dtype.kind == "f":
            return self.builtin("fmuladd", factor, addend)
        return self * factor + addend

    def opaque(self) -> Value:
        """The same value, which the code generator may not reason about."""
        return self._new(self.code.opaque(self.register))

    def abreast(self) -> Value:
        """The same value. If it fills several registers, they all reach this point together.

        LLVM would finish one register's chain of instructions before it began the next.
        """
        count, rest = divmod(self.lanes, self.code.isa.lanes(self.dtype))
        if rest or count not in (2, MAX_ABREAST) or count == self.lanes:
            return self
        # On RISC-V, LLVM dies on several vector outputs.
        if self.code.isa.family.startswith("riscv") or not self.code.isa.vector_register_class:
            return self
        parts = on_cpu(self.code).abreast([part.register for part in split(self, count)])
        return join([self._new(part) for part in parts])

    def cast(self, dtype: DType) -> Value:
        """Converts each lane. A float must be within an integer type's range."""
        if dtype == boolean and self.dtype != boolean:
            return self.differs(0)
        return self._new(self.code.convert(self.register, dtype))

    def bitcast(self, dtype: DType) -> Value:
        """The same bits; the number of lanes follows the new type's width."""
        return self._new(self.code.bitcast(self.register, dtype))

    def shuffle(self, indices: Sequence[int], other: Value | None = None) -> Value:
        """Picks lanes from this, followed by `other` of the same width."""
        if other is None and list(indices) == list(range(self.lanes)):
            return self
        second = None if other is None else other.register
        return self._new(on_cpu(self.code).shuffle(self.register, second, indices))

    def splat(self, lanes: int) -> Value:
        assert self.lanes in (1, lanes)
        return self if self.lanes == lanes else self.shuffle([0] * lanes)

    def lane(self, index: int) -> Value:
        return self.shuffle([index])

    def resized(self, lanes: int) -> Value:
        """The first `lanes` lanes; added ones are zero."""
        if lanes <= self.lanes:
            return self.shuffle(range(lanes))
        return self.shuffle([min(lane, self.lanes) for lane in range(lanes)], self.like(0))

    def any(self) -> Value:
        """Whether any lane of a condition holds."""
        if self.lanes == 1:
            return self
        name = f"llvm.vector.reduce.or.v{self.lanes}i1"
        return self._new(on_cpu(self.code).intrinsic(name, boolean, 1, [self.register]))

    def across(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combines all lanes, of which there are a power of two, into a scalar."""
        if self.lanes == 1:
            return self
        half = self.lanes // 2
        halves = self.shuffle(range(half)), self.shuffle(range(half, self.lanes))
        return combine(*halves).across(combine)


def _index_as(x: Value, dtype: DType) -> Value:
    """Converts between the target's word and int64, and leaves any other type alone."""
    return x.cast(dtype) if x.dtype != dtype and {x.dtype, dtype} == {x.code.word, i64} else x


def join(parts: Sequence[Value]) -> Value:
    """One vector with the lanes of all `parts`, which have one width."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].lanes == 1:
        vector = parts[0].code.constant(0, parts[0].dtype, len(parts))
        for lane, part in enumerate(parts):
            vector = on_cpu(part.code).insert(vector, part.register, lane)
        return Value(parts[0].code, vector)
    half = (len(parts) + 1) // 2
    left, right = join(parts[:half]), join(parts[half:])
    return left.shuffle(range(left.lanes + right.lanes), right.resized(left.lanes))


def split(vector: Value, parts: int) -> list[Value]:
    """The inverse of `join`."""
    lanes = vector.lanes // parts
    return [vector.shuffle(range(start, start + lanes)) for start in range(0, vector.lanes, lanes)]


def transposed(rows: Sequence[Value]) -> list[Value]:
    """A square whose side is a power of two. Each round swaps blocks half as large."""
    result, side = list(rows), len(rows)
    for block in (side >> shift for shift in range(1, side.bit_length())):
        upper = [i + side - block if i & block else i for i in range(side)]
        lower = [i + side if i & block else i + block for i in range(side)]
        for row in (row for row in range(side) if not row & block):
            a, b = result[row], result[row + block]
            result[row], result[row + block] = a.shuffle(upper, b), a.shuffle(lower, b)
    return result


def lesser(a: Index, b: Index) -> Index:
    if isinstance(a, Value):
        return a.at_most(b)
    return b.at_most(a) if isinstance(b, Value) else min(a, b)


def greater(a: Index, b: Index) -> Index:
    if isinstance(a, Value):
        return a.at_least(b)
    return b.at_least(a) if isinstance(b, Value) else max(a, b)


class Pointer:
    """An address of elements of `dtype`. Nothing is assumed about its alignment."""

    __slots__ = ("code", "dtype", "name")

    def __init__(self, code: Emitter, name: str, dtype: DType) -> None:
        self.code = code
        self.name = name
        self.dtype = dtype

    def __add__(self, elements: Index) -> Pointer:
        code, distance = self.code, elements * self.dtype.itemsize
        if isinstance(distance, Value):
            word = _index_as(distance, code.word).register
        elif distance == 0:
            return self
        else:
            word = code.constant(distance, code.word)
        return Pointer(code, code.offset(self.name, word), self.dtype)

    def __getitem__(self, index: Index) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Index, value: Number) -> None:
        if not isinstance(value, Value):
            value = Value(self.code, self.code.constant(value, self.dtype))
        (self + index).store(value)

    @property
    def address(self) -> Value:
        return Value(self.code, on_cpu(self.code).to_word(self.name))

    def as_type(self, dtype: DType) -> Pointer:
        return Pointer(self.code, self.name, dtype)

    def load(self, lanes: int = 1, active: Index | None = None) -> Value:
        """Reads only the first `active` lanes; the others are zero."""
        if self.dtype == boolean:
            return self.as_type(u8).load(lanes, active).differs(0)
        if isinstance(active, int) and active < lanes:
            return self.load(active).resized(lanes)
        mask = self._mask(lanes, active)
        return Value(self.code, self.code.load(self.name, self.dtype, lanes, mask))

    def store(self, value: Value, active: Index | None = None) -> None:
        """Writes only the first `active` lanes."""
        value = _index_as(value, self.dtype)
        assert value.dtype == self.dtype, (value.dtype, self.dtype)
        value = value.cast(u8) if self.dtype == boolean else value
        value = value.resized(active) if isinstance(active, int) else value
        self.code.store(self.name, value.register, self._mask(value.lanes, active))

    def _mask(self, lanes: int, active: Index | None) -> Register | None:
        if not isinstance(active, Value) or lanes == 1:
            return None
        return first_lanes(active, lanes).register

    def prefetch(self) -> None:
        on_cpu(self.code).prefetch(self.name)

    def atomic_load(self) -> Value:
        return Value(self.code, on_cpu(self.code).atomic("load", self.name, None))

    def atomic_add(self, amount: Index) -> Value:
        """Returns the old value."""
        return self._atomic("add", amount)

    def atomic_swap(self, value: Index) -> Value:
        """Returns the old value."""
        return self._atomic("xchg", value)

    def _atomic(self, operation: str, operand: Index) -> Value:
        word = operand.register if isinstance(operand, Value) else self.code.constant(operand, i64)
        return Value(self.code, on_cpu(self.code).atomic(operation, self.name, word))


def first_lanes(count: Value, lanes: int) -> Value:
    """A mask that holds in the first `count` lanes."""
    counts = count.cast(i32).splat(lanes)
    return counts.like(list(range(lanes))) < counts


class Variable:
    """A value that changes, such as a sum carried around a loop."""

    def __init__(self, initial: Value) -> None:
        self._code = initial.code
        self._dtype = initial.dtype
        self._lanes = initial.lanes
        self._slot = self._code.slot(self._dtype, self._lanes)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.load(self._slot, self._dtype, self._lanes, None))

    @value.setter
    def value(self, new: Number) -> None:
        if not isinstance(new, Value):
            new = Value(self._code, self._code.constant(new, self._dtype, self._lanes))
        new = _index_as(new, self._dtype)
        assert (new.dtype, new.lanes) == (self._dtype, self._lanes)
        self._code.store(self._slot, new.register, None)
