"""The routines that LLVM calls to convert float16 where a CPU has no instruction for it.

Only some systems' libraries have them, so our code brings its own.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nnkiln.codegen.function import Function
from nnkiln.ir.types import DType, f16, f32, f64, i32, i64, u16
from nnkiln.targets.instructions import InstructionSet

NAMES = ("__extendhfsf2", "__truncsfhf2", "__truncdfhf2")
_FRACTION_BITS, _BIAS, _INFINITY, _QUIET = 10, 15, 0x7C00, 0x200


def routines(isa: InstructionSet) -> Iterator[tuple[str, Function]]:
    return zip(NAMES, (_widen(isa), _narrow(isa, f32), _narrow(isa, f64)), strict=True)


def _widen(isa: InstructionSet) -> Function:
    f = Function(isa, [f16], f32)
    bits = f.parameters[0].bitcast(u16).cast(i32)
    size = bits & 0x7FFF
    exponent = (size >= _INFINITY).select(f.constant(255 - 31, i32), 127 - _BIAS)
    tiny = (size.cast(f32) * 2.0**-24).bitcast(i32)
    wide = (size < 1 << _FRACTION_BITS).select(tiny, (size << 13) + (exponent << 23))
    f.give((wide | (bits >> 15 << 31)).bitcast(f32))
    return f


def _narrow(isa: InstructionSet, source: DType) -> Function:
    """To the nearest, ties to even."""
    f = Function(isa, [source], f16)
    fraction, bias, width = np.finfo(source).nmant, np.finfo(source).maxexp - 1, 8 * source.itemsize
    bits = f.parameters[0].bitcast(i32 if source == f32 else i64).cast(i64)
    size = bits & (1 << width - 1) - 1
    # How many binades it lies below the least normal float16.
    depth = (bias - _BIAS + 1 - (size >> fraction)).at_least(0)
    digits = (size & (1 << fraction) - 1) | 1 << fraction
    aligned = (depth > 0).select(digits, size - (bias - _BIAS << fraction))
    shift = (depth + (fraction - _FRACTION_BITS)).at_most(fraction + 2)
    rounded = (aligned + ((shift.like(1) << shift - 1) - 1) + (aligned >> shift & 1)) >> shift
    is_nan = size > 2 * bias + 1 << fraction
    narrow = is_nan.select(_INFINITY | _QUIET, rounded.at_most(_INFINITY))
    f.give((narrow | (bits >> 63 & 0x8000)).cast(u16).bitcast(f16))
    return f
