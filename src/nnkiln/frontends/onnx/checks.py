"""Checks on sizes that may be symbolic, and so may have to wait for the run."""

from __future__ import annotations

from nnkiln.dims import Shape, Size
from nnkiln.ir import build
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require, same_size


def require_equal(left: Size, right: Size, rule: str) -> None:
    for condition in same_size(left, right, rule):
        current().require(condition)


def shaped(x: Value, shape: Shape, name: str) -> Value:
    """`x`, with sizes that are `shape`'s own rather than merely equal to them in every run."""
    rule = f"{name} must have the shape {list(shape)}, but is {x.type}"
    require(x.rank == len(shape), rule)
    for size, wanted in zip(x.shape, shape, strict=True):
        require_equal(size, wanted, rule)
    return build.reshape(x, shape)
