"""Activation functions on floats, composed from the scalar functions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnkiln.ir import build
from nnkiln.ir.graph import Operand, Value


def relu(x: Value) -> Value:
    return build.clamp(x, 0)


def leaky_relu(x: Value, slope: Operand) -> Value:
    return build.where(x < 0, x * slope, x)


def elu(x: Value, alpha: float = 1.0) -> Value:
    return build.where(x < 0, build.apply("expm1", x) * alpha, x)


def selu(x: Value, alpha: float, gamma: float) -> Value:
    return elu(x, alpha) * gamma


def celu(x: Value, alpha: float) -> Value:
    return build.where(x < 0, build.apply("expm1", x / alpha) * alpha, x)


def thresholded_relu(x: Value, alpha: float) -> Value:
    return build.where(x > alpha, x, 0)


def hard_sigmoid(x: Value, alpha: float = 1 / 6, beta: float = 0.5) -> Value:
    return build.clamp(x * alpha + beta, 0, 1)


def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x)


def softplus(x: Value) -> Value:
    """log(1 + eˣ), in a form that cannot overflow."""
    return relu(x) + build.apply("log1p", build.apply("exp", -build.apply("abs", x)))


def softsign(x: Value) -> Value:
    return x / (1 + build.apply("abs", x))


def gelu(x: Value, *, approximate: bool = False) -> Value:
    if approximate:
        step = build.apply("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        step = build.apply("erf", x * math.sqrt(0.5))
    return x * 0.5 * (step + 1)


def softmax(x: Value, axes: Sequence[int] = (-1,)) -> Value:
    powers = build.apply("exp", x - build.reduce("max", x, axes, keep=True))
    return powers / build.reduce("add", powers, axes, keep=True)


def log_softmax(x: Value, axes: Sequence[int] = (-1,)) -> Value:
    """The greatest element's 1 stays out of the sum, so a probability near 1 keeps its digits."""
    # Each pass spells the difference its own way, so that it is fused and never stored.
    peak = build.reduce("max", x, axes, keep=True)
    below = build.where(x < peak, build.apply("exp", x - peak), 0)
    rest = build.reduce("add", below, axes, keep=True)
    peaks = build.reduce("add", build.cast(x >= peak, x.dtype), axes, keep=True)
    return (-peak + x) - build.apply("log1p", rest + (peaks - 1))
