"""The float16 conversions that LLVM calls on a CPU without them, and that older compilers lack."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from nnkiln.codegen.function import Function
from nnkiln.codegen.module import Module
from nnkiln.codegen.values import Value
from nnkiln.ir.types import DType, f16, f32, i16, i32

# The difference between the two exponents' biases, in float32's exponent field.
_REBIAS = (127 - 15) << 23


def _widened(half: Value) -> Value:
    bits = half.bitcast(i16).cast(i32)
    size = bits & 0x7FFF
    ordinary = (size << 13) + (size >= 0x7C00).select(size.like(2 * _REBIAS), _REBIAS)
    denormal = (size.cast(f32) * 2.0**-24).bitcast(i32)
    return ((size < 0x400).select(denormal, ordinary) | (bits & -(2**31))).bitcast(f32)


def _narrowed(x: Value) -> Value:
    """To the nearest, with ties to even."""
    bits = x.bitcast(i32)
    size = bits & 0x7FFFFFFF
    ordinary = ((size - _REBIAS + 0xFFF + ((size >> 13) & 1)) >> 13).at_most(0x7C00)
    # Beside a half, float32's last place is worth a float16 denormal's.
    denormal = (abs(x) + 0.5).bitcast(i32) - x.like(0.5).bitcast(i32)
    result = (size > 0x7F800000).select(0x7E00, (abs(x) < 2.0**-14).select(denormal, ordinary))
    return (result | ((bits >> 16) & 0x8000)).cast(i16).bitcast(f16)


_ROUTINES: dict[str, tuple[DType, DType, Callable[[Value], Value]]] = {
    "__extendhfsf2": (f16, f32, _widened),
    "__truncsfhf2": (f32, f16, _narrowed),
}


def supply(module: Module, imports: Iterable[str]) -> bool:
    """Defines those of `imports` that are here. Returns whether there were any."""
    names = [name for name in imports if name in _ROUTINES]
    for name in names:
        source, result, convert = _ROUTINES[name]
        f = Function(module.target, [source], result)
        f.give(convert(f.parameters[0]))
        module.define(name, f)
    return bool(names)
