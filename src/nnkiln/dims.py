"""Symbolic dimensions: integer polynomials over named sizes, with floor division, min and max.

Expressions are kept in one canonical form, so `==` tells whether two sizes are provably equal.
A result that is constant is always a plain `int`.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, Literal, TypeAlias

from nnkiln import limits
from nnkiln.errors import InvalidInput, Unsupported

MAX_DIM = 2**31 - 1
# Multiplying sums out takes exponential time. Six axes, each padded by run-time amounts, fit.
MAX_TERMS = 1024
# Equal layers ask the same questions of the same sizes.
_remembered = lru_cache(1 << 12)


@dataclass(frozen=True)
class Dim:
    """A named dimension whose size is known only at run time, between `min` and `max`."""

    name: str
    min: int = 0
    max: int = MAX_DIM

    def __post_init__(self) -> None:
        if not 0 <= self.min <= self.max <= MAX_DIM:
            raise InvalidInput(
                f"dimension {self.name!r} needs 0 <= min <= max <= {MAX_DIM}, "
                f"but has min={self.min} and max={self.max}"
            )

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class Expected(Dim):
    """A size that the compiler chose itself, so that it knows a `typical` value and the `step`."""

    typical: int = 1
    step: int = 1


@dataclass(frozen=True)
class Call:
    """A step that polynomials cannot express. Division by zero gives zero."""

    function: Literal["floordiv", "min", "max", "broadcast"]
    left: Size
    right: Size

    def __post_init__(self) -> None:
        _check_length(self.extent[0])
        limits.FORMULA_DEPTH.check(self.extent[1], "the formula for a size is nested {} deep")

    @cached_property
    def extent(self) -> tuple[int, int]:
        """See `Expr.extent`."""
        sides = [side.extent for side in (self.left, self.right) if isinstance(side, Expr)]
        return 1 + sum(length for length, _ in sides), 1 + max((d for _, d in sides), default=0)

    @cached_property
    def _text(self) -> str:
        return f"{self.function}({self.left}, {self.right})"

    def __str__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)


Atom: TypeAlias = Dim | Call
Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True)
class Expr:
    """A sum of products of atoms, each with an integer coefficient."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Size) -> Size:
        if isinstance(other, int) and other == 0:
            return self
        return _sum(self, other)

    def __mul__(self, other: Size) -> Size:
        return self if other == 1 else _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        products = [
            "*".join(map(str, atoms if atoms and factor == 1 else (factor, *atoms)))
            for atoms, factor in reversed(self.terms)
        ]
        return " + ".join(products).replace("+ -", "- ")

    @cached_property
    def extent(self) -> tuple[int, int]:
        """How many names and functions it takes to write this out, and how deep those nest."""
        parts = [
            (1, 0) if isinstance(atom, Dim) else atom.extent
            for atoms, _ in self.terms
            for atom in atoms
        ]
        return sum(length for length, _ in parts), max((depth for _, depth in parts), default=0)

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        """The named dimensions that this depends on."""
        found: list[Dim] = []
        for atoms, _ in self.terms:
            for atom in atoms:
                found += [atom] if isinstance(atom, Dim) else dims_in([atom.left, atom.right])
        return tuple(dict.fromkeys(found))

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """An interval that holds every value."""
        low = high = 0
        for atoms, factor in self.terms:
            term = (factor, factor)
            for atom in atoms:
                corners = [a * b for a in term for b in _atom_bounds(atom)]
                term = (min(corners), max(corners))
            low += term[0]
            high += term[1]
        return low, high


Size: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Size, ...]


@_remembered
def size_of(atom: Atom) -> Size:
    """The size that a dimension stands for."""
    if isinstance(atom, Dim) and atom.min == atom.max:
        return atom.min
    return Expr((((atom,), 1),))


def as_atom(size: Size) -> Atom | None:
    """The inverse of `size_of`; None for any other expression."""
    match _terms(size):
        case (((atom,), 1),):
            return atom
    return None


def dims_in(sizes: Iterable[Size]) -> tuple[Dim, ...]:
    """The named dimensions in `sizes`, in order of appearance."""
    found = [size.dims for size in sizes if isinstance(size, Expr)]
    return found[0] if len(found) == 1 else tuple(dict.fromkeys(itertools.chain(*found)))


def bounds(size: Size) -> tuple[int, int]:
    """An interval that holds every value of `size`."""
    return size.bounds if isinstance(size, Expr) else (size, size)


def at_most(left: Size, right: Size) -> bool:
    """Whether `left <= right` can be proved."""
    if isinstance(left, int) and isinstance(right, int):
        return left <= right
    return _is_at_most(left, right)


@_remembered
def _is_at_most(left: Size, right: Size) -> bool:
    if bounds(left)[1] <= bounds(right)[0] or bounds(right - left)[0] >= 0:
        return True
    match as_atom(left):
        case Call("min", a, b) if at_most(a, right) or at_most(b, right):
            return True
    match as_atom(right):
        case Call("max", a, b):
            return at_most(left, a) or at_most(left, b)
    return False


def minimum(left: Size, right: Size) -> Size:
    if isinstance(left, int) and isinstance(right, int):
        return min(left, right)
    if at_most(left, right):
        return left
    if at_most(right, left):
        return right
    return size_of(Call("min", *sorted((left, right), key=str)))


def maximum(left: Size, right: Size) -> Size:
    if at_most(left, right):
        return right
    if at_most(right, left):
        return left
    for size, floor in ((left, right), (right, left)):
        match _terms(size):  # or cropping again and again would nest without end
            case (((), shift), ((Call("max", int(low), rest) | Call("max", rest, int(low)),), 1)):
                if isinstance(floor, int) and low + shift <= floor:
                    return maximum(rest + shift, floor)
    return size_of(Call("max", *sorted((left, right), key=str)))


def broadcast(left: Size, right: Size) -> Size:
    """The size that two axes broadcast to, if they can: the greater, or 0 if either is 0.

    Each size appears once in the result, which would otherwise double with every operator.
    """
    if at_most(left, 0) or at_most(right, 0):
        return 0
    if at_most(1, left) and at_most(1, right):
        return maximum(left, right)
    result, *others = sorted({*_broadcast_parts(left), *_broadcast_parts(right)}, key=str)
    for other in others:
        result = size_of(Call("broadcast", result, other))
    return result


def _broadcast_parts(size: Size) -> list[Size]:
    match as_atom(size):
        case Call("broadcast", left, right):
            return [*_broadcast_parts(left), right]
    return [size]


def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def sum_of(sizes: Iterable[Size]) -> Size:
    """Like `sum`, which takes quadratic time over many different terms."""
    return _collect(term for size in sizes for term in _terms(size))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def rough_quotient(size: Size, divisor: int) -> Size:
    """For estimates: each term is divided alone, so the formula grows no longer."""
    return _collect((atoms, factor // divisor) for atoms, factor in _terms(size) if factor > 0)


def split_factor(size: Size) -> tuple[int, Size]:
    """`(factor, rest)` with `factor * rest == size` and the integer factor as large as can be."""
    factor = math.gcd(*(coefficient for _, coefficient in _terms(size)))
    return (factor, size // factor) if factor else (0, 1)


def fold(size: Size, leaf: Callable[[Dim], Any], functions: Mapping[str, Any]) -> Any:
    """Computes `size` in any arithmetic, given each dimension's value and `Call`'s functions.

    "broadcast" may be left out: it follows from "min" and "max".
    """

    @cache
    def value(atom: Atom) -> Any:
        if isinstance(atom, Dim):
            return leaf(atom)
        return call(atom.function, whole(atom.left), whole(atom.right), functions)

    def whole(size: Size) -> Any:
        return sum(math.prod(map(value, atoms), start=factor) for atoms, factor in _terms(size))

    return whole(size)


def call(function: str, left: Any, right: Any, functions: Mapping[str, Any]) -> Any:
    """One step of `fold`."""
    if function in functions:
        return functions[function](left, right)
    least, greatest = functions["min"], functions["max"]
    return greatest(left, right) * greatest(least(least(left, right), 1), 0)


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """`size`, with the dimensions named in `values` replaced."""
    if not isinstance(size, Expr):
        return size
    named = tuple([(dim.name, values[dim.name]) for dim in size.dims if dim.name in values])
    return _substituted(size, named) if named else size


@_remembered
def _substituted(size: Expr, named: tuple[tuple[str, Size], ...]) -> Size:
    values = dict(named)

    def value(atom: Atom) -> Size:
        if isinstance(atom, Dim):
            return values[atom.name] if atom.name in values else size_of(atom)
        left, right = substitute(atom.left, values), substitute(atom.right, values)
        return _FUNCTIONS[atom.function](left, right)

    return sum_of([product([factor, *map(value, atoms)]) for atoms, factor in size.terms])


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    result = substitute(size, values)
    assert isinstance(result, int), f"{result} has no value yet"
    return result


@_remembered
def estimate(size: Size, typical: int = 1) -> int:
    """The value of `size` when every dimension is as near to `typical` as its bounds allow."""
    guesses = ((d, d.typical if isinstance(d, Expected) else typical) for d in dims_in([size]))
    return evaluate(size, {d.name: min(max(guess, d.min), d.max) for d, guess in guesses})


def _check_length(length: int) -> None:
    limits.FORMULA.check(length, "the formula for a size has {} symbols")


def _terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Expr) else (((), int(size)),)


@_remembered
def _sum(size: Expr, other: Size) -> Size:
    return _collect([*size.terms, *_terms(other)])


@_remembered
def _product(size: Expr, other: Size) -> Size:
    if not isinstance(other, Expr):
        return Expr(tuple((atoms, c * int(other)) for atoms, c in size.terms)) if other else 0
    if len(size.terms) * len(other.terms) > MAX_TERMS:
        raise Unsupported("a tensor has too many sizes that are sums of run-time values")
    _check_length(size.extent[0] * len(other.terms) + other.extent[0] * len(size.terms))
    return _collect(
        (tuple(sorted(left + right, key=str)), a * b)
        for left, a in size.terms
        for right, b in other.terms
    )


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    sums: dict[Monomial, int] = {}
    for atoms, factor in terms:
        sums[atoms] = sums.get(atoms, 0) + factor
    kept = [term for term in sums.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: list(map(str, term[0])))
    return Expr(tuple(kept)) if kept and kept[-1][0] else sums.get((), 0)


@_remembered
def _floordiv(size: Size, divisor: Size) -> Size:
    if divisor == 0:
        return 0
    if isinstance(divisor, Expr):
        exact = _exact_quotient(size, divisor)
        return size_of(Call("floordiv", size, divisor)) if exact is None else exact
    if isinstance(size, int):
        return size // divisor
    if divisor < 0:
        return _floordiv(-size, -divisor)
    whole = _collect((a, c // divisor) for a, c in size.terms if not a or c % divisor == 0)
    rest = size - whole * divisor
    if isinstance(rest, int):
        return whole
    common = math.gcd(divisor, *(factor for atoms, factor in rest.terms if atoms))
    reduced = _collect((atoms, factor // common) for atoms, factor in rest.terms)
    match _terms(reduced)[-1]:  # a halving of a halving is one division
        case ((Call("floordiv", inner, int(first)) as atom,), 1):
            shift, both = reduced - size_of(atom), first * divisor // common
            if isinstance(shift, int) and both <= MAX_DIM:  # or it may outgrow a register
                return whole + _floordiv(inner + shift * first, both)
    return whole + size_of(Call("floordiv", reduced, divisor // common))


def _exact_quotient(size: Size, divisor: Expr) -> Size | None:
    """Polynomial long division, or None where it leaves a remainder."""

    def leading(of: Size) -> tuple[Monomial, int]:
        return min(_terms(of), key=lambda term: (-len(term[0]), [str(a) for a in term[0]]))

    divisor_atoms, divisor_factor = leading(divisor)
    quotient: Size = 0
    while size != 0:
        atoms, factor = leading(size)
        if factor % divisor_factor or Counter(divisor_atoms) - Counter(atoms):
            return None
        left_over = tuple((Counter(atoms) - Counter(divisor_atoms)).elements())
        step = _collect([(left_over, factor // divisor_factor)])
        quotient = quotient + step
        size = size - step * divisor
    return quotient


@_remembered
def _atom_bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Dim):
        return atom.min, atom.max
    (low, high), (right_low, right_high) = bounds(atom.left), bounds(atom.right)
    if atom.function == "min":
        return min(low, right_low), min(high, right_high)
    if atom.function == "max":
        return max(low, right_low), max(high, right_high)
    if atom.function == "broadcast":
        return 0, max(high, right_high, 0)
    if right_low > 0:
        corners = [a // b for a in (low, high) for b in (right_low, right_high)]
        return min(corners), max(corners)
    largest = max(abs(low), abs(high))
    return (0 if low >= 0 and right_low >= 0 else -largest), largest


_FUNCTIONS: Mapping[str, Callable[[Size, Size], Size]] = {
    "floordiv": _floordiv,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}
