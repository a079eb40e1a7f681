"""Means, and the normalisations built on them."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln import dims
from nnkiln.ir import build
from nnkiln.ir.graph import Value


def mean(x: Value, axes: Sequence[int], *, keep: bool = False) -> Value:
    reduced = build.normalise_axes(axes, x.rank)
    count = dims.product(x.shape[axis] for axis in reduced)
    return build.reduce("add", x, reduced, keep=keep) / count


def moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, x less the mean, and the variance. Two passes, since E[x²] − E[x]² cancels."""
    average = mean(x, axes, keep=True)
    centred = x - average
    return average, centred, mean(centred * centred, axes, keep=True)


def inverse_deviation(variance: Value, epsilon: float) -> Value:
    return 1 / build.apply("sqrt", variance + epsilon)


def standardise(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    """(x − mean) / √(variance + epsilon)."""
    _, centred, variance = moments(x, axes)
    return centred * inverse_deviation(variance, epsilon)


def local_response(
    x: Value, before: int, after: int, *, bias: float, alpha: float, beta: float
) -> Value:
    """x / (bias + alpha · Σ x²)^beta, summed over neighbours on the last axis."""
    rows = build.reshape(x * x, (dims.product(x.shape[:-1]), x.shape[-1]))
    padded = build.expand_dims(build.pad(rows, (0, before), (0, after)), 2)
    sums = build.reduce("add", build.windows(padded, [before + after + 1], [1], [1]), [2])
    return x / build.apply("pow", build.reshape(sums, x.shape) * alpha + bias, beta)
