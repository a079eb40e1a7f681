"""Softmax over the last axis."""

from __future__ import annotations

import math

import numpy as np

from nnkiln.frontends.common import fixed_point
from nnkiln.frontends.tflite.lowerings.registry import Operation, lowering
from nnkiln.frontends.tflite.lowerings.requantising import multipliers
from nnkiln.frontends.tflite.lowerings.tensors import Element, Tensor, unsupported_types
from nnkiln.ir import build, ops
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import Array, extremes, i32

# The integer bits of a scaled difference from the row's maximum, and of a row's sum.
DIFFERENCE_BITS = 5
SUM_BITS = 12


def _row(combine: ops.reductions.Combine, x: Value) -> Value:
    return build.reduce(combine, x, [-1], keep=True)


def _folded(value: Value) -> Array:
    assert value.constant is not None
    return value.constant


def _distances(x: Tensor) -> Value:
    """How many steps each element lies below the maximum of its row."""
    return build.cast(_row("max", x.value), i32) - build.cast(x.value, i32)


def _scaled_differences(step: float) -> tuple[Value, int]:
    """For each 8-bit distance, −distance · step in Q5; and the largest distance that fits."""
    fraction_bits = 31 - DIFFERENCE_BITS
    real = min(step * 2**fraction_bits, 2.0**30 - 1)
    require(real > 1, f"beta times the input's scale is {step}, which is too small")
    multiplier, shift = multipliers(real)
    radius = math.floor((2**DIFFERENCE_BITS - 1) * 2.0 ** (fraction_bits - 31 + int(shift)))
    differences = build.constant(-np.minimum(np.arange(256), radius), i32)
    return build.rescale(differences, multiplier, shift, ops.Rescale("single")), radius


def _exponentials(differences: Value, radius: int) -> tuple[Array, Array]:
    """Tables of exp, in Q0 and as a term of a row's sum. Beyond `radius` it is zero."""
    exact = fixed_point.exp_of_negative(differences, DIFFERENCE_BITS)
    kept = build.where(build.constant(np.arange(256) <= radius), exact, 0)
    return _folded(kept), _folded(fixed_point.shift_right(kept, SUM_BITS))


@lowering("SOFTMAX")
def softmax(op: Operation, x: Tensor, *, beta: float = 0.0) -> Value:
    if x.is_float:
        differences = x.value - _row("max", x.value)
        exponentials = build.apply("exp", differences if beta == 1 else differences * beta)
        return exponentials / _row("add", exponentials)
    if x.dtype.itemsize == 1 and op.output.is_quantised:
        return _softmax_8(x, beta, op.output)
    raise unsupported_types(x, op.output)


def _softmax_8(x: Tensor, beta: float, output: Element) -> Value:
    """The output's steps divide [0, 1) evenly, whatever scale it declares."""
    exponentials, terms = _exponentials(*_scaled_differences(beta * x.scale))
    distances = _distances(x)
    total = _row("add", build.lookup(terms, distances))
    fraction, exponent = fixed_point.reciprocal(total, SUM_BITS)
    shift = exponent + (62 - 8 * output.dtype.itemsize)
    low, high = extremes(output.dtype)
    # A longer shift, which the reference kernels cannot make, leaves less than half a step.
    result = build.rescale(
        build.lookup(exponentials, distances),
        build.where(shift > 62, 0, fraction),
        build.clamp(shift, 1, 62),
        ops.Rescale("double", low, low, high),
    )
    return build.cast(result, output.dtype)
