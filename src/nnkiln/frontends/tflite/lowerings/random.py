"""Operators that draw random numbers. A node has a seed of its own unless both halves are 0."""

from __future__ import annotations

from nnkiln.frontends.common import draws
from nnkiln.frontends.mobile.operation import Operation, lowering
from nnkiln.frontends.mobile.small_tensors import size_of, sizes_of
from nnkiln.frontends.mobile.tensors import Tensor
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require

_ODD_FACTOR = 0xD1342543DE82EF95


def _key(seed: int, seed2: int) -> Value:
    return draws.key(seed * _ODD_FACTOR + seed2 if seed or seed2 else None)


@lowering("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random(op: Operation, shape: Tensor, *, seed: int = 0, seed2: int = 0) -> Value:
    draw = draws.uniform if op.name == "RANDOM_UNIFORM" else draws.normal
    return build.cast(draw(_key(seed, seed2), sizes_of(shape), op.output.dtype), op.output.dtype)


@lowering("MULTINOMIAL")
def multinomial(
    op: Operation, logits: Tensor, samples: Tensor, *, seed: int = 0, seed2: int = 0
) -> Value:
    require(logits.is_float and op.output.dtype.kind == "i", "it draws integers from floats")
    drawn = draws.classes(_key(seed, seed2), logits.value, size_of(samples))
    return build.cast(drawn, op.output.dtype)
