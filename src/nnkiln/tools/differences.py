"""How one tensor differs from what was expected of it, over some runs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.runtime.core.buffers import Array

# Of a tensor's largest magnitude: room for a deep network's sums in another order.
FLOAT_TOLERANCE = 1e-4
HALF_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Difference:
    """`wrong` counts the elements that are unequal or, for floats, beyond the tolerance.

    `largest` is the greatest distance: in steps for integers, and for floats as a share of the
    expected tensor's largest finite magnitude. It is infinite where a NaN or an infinity is
    unmatched, or where `mismatch` says how the types or shapes differ.
    """

    is_float: bool
    elements: int
    wrong: int
    largest: float
    wrong_runs: tuple[int, ...]
    mismatch: str | None = None

    @property
    def amount(self) -> str:
        if math.isinf(self.largest):
            return self.mismatch or "an unmatched NaN or infinity"
        if self.is_float:
            return f"{self.largest:.1e} of the largest value"
        return f"{self.largest:,.0f} step{'s' * (self.largest != 1)}"

    def __str__(self) -> str:
        by = "with" if math.isinf(self.largest) else "by up to"
        return self.mismatch or f"{self.wrong:,} of {self.elements:,} elements, {by} {self.amount}"

    def as_json(self) -> dict[str, Any]:
        return {
            "elements": self.elements,
            "differing_elements": self.wrong,
            "differing_samples": list(self.wrong_runs),
            "largest": self.largest if math.isfinite(self.largest) else None,
            "unit": "share" if self.is_float else "steps",
            "mismatch": self.mismatch,
        }


def compare(actual: Array, expected: Array, tolerance: float | None, run: int = 0) -> Difference:
    """Without a `tolerance`, the type's own applies."""
    if actual.dtype.kind == "U":  # strings are one step apart, or none
        actual, expected = (x.astype(str) for x in (actual, expected))
        if actual.shape == expected.shape:
            actual, expected = actual != expected, np.zeros(actual.shape, bool)
    is_float = expected.dtype.kind == "f"
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        text = " instead of ".join(f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
        return Difference(is_float, expected.size, expected.size, math.inf, (run,), text)
    actual, expected = actual.ravel(), expected.ravel()
    if is_float:
        distances = _shares(actual, expected)
        limit = tolerance_for(expected.dtype) if tolerance is None else tolerance
    else:
        # The greater less the smaller is exact in 64 unsigned bits, however it wraps.
        high, low = np.maximum(actual, expected), np.minimum(actual, expected)
        distances, limit = high.astype(np.uint64) - low.astype(np.uint64), 0
    wrong = int(np.count_nonzero(distances > limit))
    largest = float(distances.max(initial=0))
    return Difference(is_float, expected.size, wrong, largest, (run,) * bool(wrong))


def tolerance_for(dtype: np.dtype[Any]) -> float:
    return HALF_TOLERANCE if dtype == np.float16 else FLOAT_TOLERANCE


def _shares(actual: Array, expected: Array) -> Array:
    """A distance below the normal range is none, since a run flushes such numbers to zero."""
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    scale = scale or np.abs(ours[np.isfinite(ours)]).max(initial=0) or 1.0
    with np.errstate(all="ignore"):
        distances = np.abs(ours - theirs)
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        same |= distances < np.finfo(np.result_type(expected, np.float32)).tiny
        return np.where(same, 0, np.where(np.isnan(distances), np.inf, distances / scale))


def total(parts: Sequence[Difference]) -> Difference:
    return Difference(
        parts[0].is_float,
        sum(part.elements for part in parts),
        sum(part.wrong for part in parts),
        max(part.largest for part in parts),
        tuple(run for part in parts for run in part.wrong_runs),
        next((part.mismatch for part in parts if part.mismatch), None),
    )


def worst(differences: Sequence[Difference]) -> Difference:
    return max(differences, key=lambda each: (bool(each.wrong), each.largest))


def compare_runs(
    actual: Iterable[Sequence[Array]], expected: Iterable[Sequence[Array]], tolerance: float | None
) -> list[Difference]:
    """Each run has the same list of tensors. Gives a difference for each of those."""
    by_run = [
        [compare(a, b, tolerance, run) for a, b in zip(ours, theirs, strict=True)]
        for run, (ours, theirs) in enumerate(zip(actual, expected, strict=True))
    ]
    return [total(parts) for parts in zip(*by_run, strict=True)]
