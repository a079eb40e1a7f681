"""Loops that do nothing but multiply or read, to measure what a machine can do at best."""

from __future__ import annotations

import numpy as np

from nnkiln.codegen.function import Function
from nnkiln.codegen.module import Module
from nnkiln.codegen.values import Variable
from nnkiln.ir.ops.products import accumulator_type
from nnkiln.ir.types import i32, i64
from nnkiln.kernels.multiplier import find_dot
from nnkiln.program.image import Image, link
from nnkiln.targets import Target

CHAINS = 12
READS_PER_STEP = 8


def multiply_probe(target: Target, factors: tuple[str, ...]) -> tuple[Image, int]:
    """`probe(steps, room)`, and the multiply-adds in a step. `room` is for CHAINS vectors."""
    x, weights = map(np.dtype, factors)
    dot, dtype = find_dot(target, x, weights), accumulator_type(x, weights)
    f = Function(target, [i64, i64])
    lanes, room = f.lanes(dtype), f.pointer(f.parameters[1], dtype)
    sums = [Variable((room + chain * lanes).load(lanes)) for chain in range(CHAINS)]
    factor = room.load(lanes)
    changing = Variable(factor)
    with f.loop(f.parameters[0], tight=True):
        for total in sums:
            changing.value = other = changing.value.opaque()  # or one product would serve all
            if dot is None:
                total.value = other.multiply_add(factor, total.value)
            elif dot.depth == 1:
                narrow = other.bitcast(np.dtype(dot.activations)).resized(lanes)
                total.value = f.dot(dot, total.value, narrow, narrow)
            else:
                sides = (
                    other.bitcast(np.dtype(dot.activations)),
                    factor.bitcast(np.dtype(dot.weights)),
                )
                total.value = f.dot(dot, total.value, *sides)
    for chain, total in enumerate(sums):
        (room + chain * lanes).store(total.value)
    return _linked(f), CHAINS * lanes * (dot.depth if dot else 1)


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
