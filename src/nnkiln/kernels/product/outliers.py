"""Making a saturating byte product exact, for weights that are mostly small.

x86 without VNNI multiplies bytes half again as fast as 16-bit lanes, but sums the products in 16
bits. That cannot saturate while the weights that meet in one sum stay within a budget. Whatever
exceeds it is split off into extra steps, which the kernel takes after the others. Weights with one
scale for the whole tensor need few; those with a scale for each channel need too many to gain.
Weights of seven bits need none where only two meet, which gains less.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.graph import Node
from nnkiln.ir.types import Array, i8, i16, i32
from nnkiln.targets import Target
from nnkiln.targets.instructions import Dot

# 255 · 128 fits int16, with either sign.
BUDGET = 128
# The byte product ran at 116 GMAC/s on Zen 3 and the 16-bit one at 76, so this share still gains.
MAX_EXTRA_STEPS = 0.3
MIN_STEPS = 4
TYPICAL_PANEL = 16


def _within_budget(steps: Array) -> Array:
    """As much of [..., 8] as one step can take. Weights 0, 1, 4 and 5 meet, and so do the rest."""
    meeting = steps.reshape(*steps.shape[:-1], 2, 2, 2).swapaxes(-3, -2).reshape(-1, 4).astype(i16)
    over = np.flatnonzero(np.abs(meeting) @ np.ones(4, i16) > BUDGET)
    parts = (np.maximum(sign * meeting[over], 0).cumsum(1).clip(max=BUDGET) for sign in (1, -1))
    positive, negative = (np.diff(part, axis=1, prepend=0) for part in parts)
    meeting[over] = positive - negative
    return meeting.reshape(-1, 2, 2, 2).swapaxes(-3, -2).reshape(steps.shape).astype(i8)


def budgeted_dot(target: Target, node: Node) -> Dot | None:
    """The target's byte product, if this product's weights suit it."""
    dot, weights = target.isa.budgeted_dot, node.inputs[1].constant
    if dot is None or weights is None or weights.dtype != i8:
        return None
    depth, columns = weights.shape[-2:]
    grouped = isinstance(node.op, ops.Conv) and node.op.groups > 1
    plain = weights.size == depth * columns and not grouped
    if not plain or depth % dot.depth or depth < MIN_STEPS * dot.depth or not columns:
        return None
    sample = weights.reshape(-1, dot.depth, columns)[..., : 8 * TYPICAL_PANEL].swapaxes(1, 2)
    exceeds = (_within_budget(sample) != sample).any(-1)
    panels = np.logical_or.reduceat(exceeds, range(0, exceeds.shape[1], TYPICAL_PANEL), 1)
    if panels.mean() <= MAX_EXTRA_STEPS:
        return dot
    has_seven_bits = weights.min() >= -BUDGET // 2 and weights.max() <= BUDGET // 2
    return dot._replace(depth=4) if has_seven_bits else None


class ExtraSteps(NamedTuple):
    """Panel p has the steps from starts[p] to starts[p + 1]; each reads x from its position."""

    starts: Array
    positions: Array
    weights: Array


def split_outliers(packed: Array, lanes: int) -> tuple[Array, ExtraSteps]:
    """Splits [panels, steps, columns, 8], and puts each vector's two halves one after the other."""
    main = _within_budget(packed)
    rest = packed - main
    panels, steps = np.nonzero(rest.any((2, 3)))
    rest = rest[panels, steps]
    rounds = [(panels[:0], steps[:0], rest[:0])]
    while len(rest):
        taken = _within_budget(rest)
        rounds.append((panels, steps, taken))
        rest = rest - taken
        left = rest.any((1, 2))
        panels, steps, rest = panels[left], steps[left], rest[left]
    panels, steps, extra = map(np.concatenate, zip(*rounds, strict=True))
    order = np.argsort(panels, kind="stable")
    starts = np.searchsorted(panels[order], range(len(packed) + 1)).astype(i32)
    positions = (steps[order] * packed.shape[-1]).astype(i32)
    return _in_halves(main, lanes), ExtraSteps(starts, positions, _in_halves(extra[order], lanes))


def _in_halves(steps: Array, lanes: int) -> Array:
    *leading, columns, _ = steps.shape
    return steps.reshape(*leading, columns // lanes, lanes, 2, 4).swapaxes(-3, -2)
