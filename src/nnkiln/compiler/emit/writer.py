"""Writes a function that computes with a run's sizes, in pieces short enough for LLVM."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

from nnkiln import dims
from nnkiln.codegen.emitter import word_type
from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Index, Value, greater, lesser
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.dims import Atom, Dim, Expr, Size
from nnkiln.ir.types import DType, f64, i64, u64

# Sizes beyond this could overflow, and are far past any memory.
MAX_BYTES = 2.0**56
# LLVM takes quadratic time over a long function, so steps, ports and sums are split among several.
STEPS_PER_FUNCTION = 64

Item = TypeVar("Item")


def _pieces(items: Sequence[Item]) -> list[Sequence[Item]]:
    """No more than one function may call; each may need splitting again."""
    length = STEPS_PER_FUNCTION
    while length * STEPS_PER_FUNCTION < len(items):
        length *= STEPS_PER_FUNCTION
    return [items[start : start + length] for start in range(0, len(items), length)]


def floor_quotient(a: Value, b: Value) -> Value:
    """As `dims` divides."""
    divisor = b.equals(0).select(1, b)
    above = (a % divisor).differs(0) & (((a % divisor) ^ divisor) < 0)
    return b.equals(0).select(0, a // divisor - above.cast(i64))


class Writer:
    """A function with access to the frame."""

    def __init__(
        self, assembly: Assembly, parameters: int, frame: int, result: DType | None = None
    ) -> None:
        self.assembly = assembly
        isa = assembly.module.isa
        word = word_type(isa)
        self.f = Function(isa, [word] * parameters, word if result is None else result)
        self.frame = self.f.pointer(self.f.parameters[frame], i64)
        self._signature = (parameters, frame)
        self._items = 0
        self._sizes: dict[Expr, Value] = {}

    def another(self) -> Self:
        """A new function that takes the same arguments."""
        return type(self)(self.assembly, *self._signature)

    def each(self, items: Sequence[Item], write: Callable[[Self, Item], None]) -> None:
        """Writes the items in order: here while there is room, and else in further functions."""
        if len(items) <= STEPS_PER_FUNCTION and self._items <= 2 * STEPS_PER_FUNCTION:
            self._items += len(items)
            for item in items:
                write(self, item)
            return
        for piece in _pieces(items):
            part = self.another()
            part.each(piece, write)
            part.f.give(0)
            status = self.f.call(self.assembly.module.share("steps", part.f), *self.f.parameters)
            self.give_if(status.differs(0), status)

    def size(self, size: Size) -> Value:
        """Each size and atom is computed once, until `forget_sizes`."""
        if not isinstance(size, Expr):
            return self.f.value(size, i64)
        if size not in self._sizes:
            if (atom := dims.as_atom(size)) is not None:
                self._sizes[size] = self._atom(atom)
            else:
                terms = self._parts(size, Writer.size, i64) or map(self._term, size.terms)
                self._sizes[size] = self.f.value(sum(terms), i64)
        return self._sizes[size]

    def forget_sizes(self, changed: Iterable[Dim] | None = None) -> None:
        """Call it where dimensions change, and for all of them where a block ends."""
        names = set(changed or ())
        kept = (size for size in self._sizes if changed is not None and names.isdisjoint(size.dims))
        self._sizes = {size: self._sizes[size] for size in kept}

    def _term(self, term: tuple[dims.Monomial, int]) -> Index:
        atoms, factor = term
        return math.prod(self.size(dims.size_of(atom)) for atom in atoms) * factor

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Dim):
            return self.frame[self.assembly.slot(atom)]
        a, b = self.size(atom.left), self.size(atom.right)
        if atom.function != "floordiv":
            result: Value = dims.call(atom.function, a, b, {"min": lesser, "max": greater})
            return result
        if isinstance(atom.right, int) and atom.right & (atom.right - 1) == 0:
            return a >> (atom.right.bit_length() - 1)
        if dims.at_most(0, atom.left) and dims.at_most(0, atom.right):
            return b.equals(0).select(0, (a.cast(u64) // b.at_least(1).cast(u64)).cast(i64))
        return floor_quotient(a, b)

    def _parts(
        self, size: Size, compute: Callable[[Writer, Size], Value], dtype: DType
    ) -> list[Value]:
        """The parts of a long sum, each from a function of its own. A short one has none."""
        if not isinstance(size, Expr) or len(size.terms) <= STEPS_PER_FUNCTION:
            return []
        names = []
        for terms in _pieces(size.terms):
            part = Writer(self.assembly, 1, frame=0, result=dtype)
            part.f.give(compute(part, Expr(tuple(terms))))
            names.append(self.assembly.module.share("sum", part.f))
        return [self.f.call(name, self.frame, result=dtype) for name in names]

    def give_if(self, condition: Value, result: Index) -> None:
        with self.f.when(condition):
            self.f.give(result)

    def overflows(self, size: Size) -> Value:
        """Computed in floating point, and only where the dimensions' bounds leave any doubt."""
        if dims.bounds(size)[1] < MAX_BYTES:
            return self.f.constant(0).differs(0)
        return self._roughly(size) > MAX_BYTES

    def _roughly(self, size: Size) -> Value:
        if parts := self._parts(size, Writer._roughly, f64):
            return sum(parts[1:], parts[0])

        def real(x: Any) -> Value:
            return self.f.value(x, f64)

        functions = {
            "floordiv": lambda a, b: real(a) / abs(real(b)).at_least(1.0),
            "min": lambda a, b: real(a).at_most(b),
            "max": lambda a, b: real(a).at_least(b),
        }
        slot = self.assembly.slot
        return real(dims.fold(size, lambda dim: self.frame[slot(dim)].cast(f64), functions))
