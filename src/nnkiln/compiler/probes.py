"""Loops that do nothing but multiply or read, to measure what a machine can do at best."""

from __future__ import annotations

import itertools

import numpy as np

from nnkiln.codegen.function import Function
from nnkiln.codegen.module import Module
from nnkiln.codegen.values import Variable
from nnkiln.ir.ops.products import accumulator_type
from nnkiln.ir.types import i8, i32, i64, u8
from nnkiln.kernels.multiplier import find_dot
from nnkiln.program.image import Image, link
from nnkiln.targets import Target

ROOM_BYTES = 1024
UNROLL = 4
READS_PER_STEP = 8


def multiply_probe(target: Target, factors: tuple[str, ...]) -> tuple[Image, int]:
    """`probe(steps, room)`, and the multiply-adds in a step. `room` has ROOM_BYTES."""
    x, weights = map(np.dtype, factors)
    budgeted = target.budgeted_dot if (x, weights) == (u8, i8) else None
    dot, dtype = find_dot(target, x, weights) or budgeted, accumulator_type(x, weights)
    f = Function(target, [i64, i64])
    lanes, room = f.lanes(dtype), f.pointer(f.parameters[1], dtype)
    height = 3 if dot and dot.byte_pairs else 5  # enough sums to hide latency, and no spills
    sums = [Variable(f.constant(0, dtype, lanes)) for _ in range(2 * height)]
    # The operands are read afresh in each step, or one product would serve every step.
    with f.loop(f.parameters[0], tight=True):
        for _ in range(UNROLL):
            start = f.pointer(f.parameters[1].opaque(), dtype)
            width = lanes * (dot.depth if dot else 1)
            types = map(np.dtype, (dot.activations, dot.weights)) if dot else (dtype, dtype)
            rows, columns = (
                [(start.as_type(type) + index * width).load(width) for index in indices]
                for type, indices in zip(types, (range(2, 2 + height), range(2)), strict=True)
            )
            for total, (a, b) in zip(sums, itertools.product(rows, columns), strict=True):
                total.value = (
                    f.dot(dot, total.value, a, b) if dot else a.multiply_add(b, total.value)
                )
    for chain, total in enumerate(sums):
        (room + chain * lanes).store(total.value)
    return _linked(f), UNROLL * len(sums) * lanes * (dot.depth if dot else 1)


def read_probe(target: Target) -> Image:
    """`probe(passes, start, bytes)`, for a multiple of READS_PER_STEP vectors."""
    f = Function(target, [i64, i64, i64])
    lanes, words = f.lanes(i32), f.pointer(f.parameters[1], i32)
    sums = [Variable(f.constant(0, i32, lanes)) for _ in range(READS_PER_STEP)]
    with f.loop(f.parameters[0]):
        with f.loop(f.parameters[2] >> 2, step=READS_PER_STEP * lanes, tight=True) as start:
            for index, total in enumerate(sums):
                total.value |= (words + start + index * lanes).load(lanes)
    for index, total in enumerate(sums):
        (words + index * lanes).store(total.value)
    return _linked(f)


def _linked(f: Function) -> Image:
    module = Module(f.target)
    module.define("probe", f)
    return link(module.object_code())
