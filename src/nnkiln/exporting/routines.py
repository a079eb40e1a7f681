"""The routines that LLVM calls, and that a device's compiler may lack."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from nnkiln.codegen import halves
from nnkiln.codegen.function import Function
from nnkiln.codegen.module import Module
from nnkiln.ir.types import DType, f32, f64, u32
from nnkiln.targets.instructions import InstructionSet

# Arm's ABI has names of its own for float16's routines, and passes their floats as integers.
_ARM_NAMES = dict(zip(("__aeabi_h2f", "__aeabi_f2h", "__aeabi_d2h"), halves.NAMES, strict=True))


def supply(module: Module, imports: Collection[str]) -> bool:
    """Defines those of `imports` that are here. Returns whether there were any."""
    isa = module.isa
    # Apple's own routines pass a float16 otherwise, and every Mac has them.
    routines = dict(halves.routines(isa)) if isa.system != "macos" else {}
    routines |= {"sqrtf": _square_root(isa, f32), "sqrt": _square_root(isa, f64)}
    for name in filter(_ARM_NAMES.__contains__, imports):
        inner = routines[_ARM_NAMES[name]]
        routines[name] = _in_integers(inner, module.share("half", inner))
    return bool([module.define(name, routines[name]) for name in imports if name in routines])


def _in_integers(inner: Function, name: str) -> Function:
    assert inner.result is not None
    source = inner.parameters[0].dtype
    f = Function(inner.isa, [np.dtype(f"u{source.itemsize}")], u32)
    result = f.call(name, f.parameters[0].bitcast(source), result=inner.result)
    f.give(result.bitcast(np.dtype(f"u{inner.result.itemsize}")).cast(u32))
    return f


def _square_root(isa: InstructionSet, real: DType) -> Function:
    """Bit by bit, and so correctly rounded."""
    f = Function(isa, [real], real)
    whole, fraction = np.dtype(f"i{real.itemsize}"), np.finfo(real).nmant
    bias, one = np.finfo(real).maxexp - 1, 1 << fraction
    bits = f.parameters[0].bitcast(whole)
    with f.when((bits << 1).equals(0) | (bits >= 2 * bias + 1 << fraction)):
        f.give(f.parameters[0])
    with f.when(bits < 0):
        f.give(np.nan)
    exponent = f.variable((bits >> fraction).at_least(1))
    rest = f.variable(bits - (exponent.value - 1 << fraction))
    with f.forever() as leave_if:  # a denormal is made normal
        leave_if(rest.value >= one)
        rest.value, exponent.value = rest.value << 1, exponent.value - 1
    doubled = exponent.value + bias
    rest.value <<= 1 + (doubled & 1)
    root, bit = f.variable(bits.like(0)), f.variable(bits.like(2 * one))
    with f.loop(fraction + 2):
        trial = 2 * root.value + bit.value
        with f.when(trial <= rest.value):
            rest.value, root.value = rest.value - trial, root.value + bit.value
        rest.value, bit.value = rest.value << 1, bit.value >> 1
    # A square root is never half-way between two floats.
    f.give(((root.value + 1 >> 1) + ((doubled >> 1) - 1 << fraction)).bitcast(real))
    return f
