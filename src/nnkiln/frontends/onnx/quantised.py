"""Quantised tensors, and their products in integer arithmetic.

Every rounding is ONNX's: in float32, with ties to even, and then saturated.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnkiln import dims
from nnkiln.errors import InvalidModel
from nnkiln.frontends.common.padding import pad_constant
from nnkiln.frontends.onnx.node import OnnxNode
from nnkiln.frontends.onnx.operands import (
    channels_first,
    channels_last,
    filter_taps,
    filters_last,
    read_window,
    scalar,
    shaped,
)
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import DType, f32, i8, i16, i32, u8
from nnkiln.records import record

# A row of so many elements repays being reduced by itself.
LONG_ROW = 256


@record
class Quantised:
    """scale · (stored − zero_point).

    The float32 scale and the zero point are scalars, or have the tensor's rank and broadcast to it.
    """

    stored: Value
    scale: Value
    zero_point: Value

    @staticmethod
    def of(
        stored: Value, scale: Value | None, zero_point: Value | None, axis: int | None = None
    ) -> Quantised:
        """A vector of scales or zero points runs along `axis`, and is invalid without one."""
        scale = build.constant(1, f32) if scale is None else build.cast(scale, f32)
        zero_point = build.constant(0, stored.dtype) if zero_point is None else zero_point
        return Quantised(stored, spread(scale, stored, axis), spread(zero_point, stored, axis))

    @property
    def is_uniform(self) -> bool:
        return self.scale.rank == self.zero_point.rank == 0

    def is_uniform_along(self, *axes: int) -> bool:
        return all(p.rank == 0 or p.shape[a] == 1 for p in self.parameters for a in axes)

    @property
    def parameters(self) -> tuple[Value, Value]:
        return self.scale, self.zero_point

    def holding(self, stored: Value) -> Quantised:
        return replace(self, stored=stored)

    def permuted(self, permute: Callable[[Value], Value]) -> Quantised:
        scale, zero_point = (permute(p) if p.rank else p for p in self.parameters)
        return Quantised(permute(self.stored), scale, zero_point)

    def steps(self, dtype: DType) -> Value:
        """stored − zero_point."""
        wide = build.cast(self.stored, dtype)
        return wide if is_zero(self.zero_point) else wide - build.cast(self.zero_point, dtype)

    def real(self) -> Value:
        return self.steps(f32) * self.scale


def is_zero(x: Value) -> bool:
    return x.constant is not None and not x.constant.any()


def spread(parameter: Value, x: Value, axis: int | None) -> Value:
    """A scale or a zero point as a scalar, or with the rank of the tensor `x` that it describes."""
    if parameter.type.size == 1:
        return scalar(parameter)
    if axis is None:
        raise InvalidModel(f"it takes one scale and zero point for a tensor, not {parameter.type}")
    if parameter.rank == 1:
        axis = build.normalise_axis(axis, x.rank)
        shape = [parameter.shape[0] if i == axis else 1 for i in range(x.rank)]
        parameter = build.reshape(parameter, shape)
    require(parameter.rank == x.rank, f"parameters of {parameter.type} do not suit {x.type}")
    wanted = tuple(1 if size == 1 else s for size, s in zip(parameter.shape, x.shape, strict=True))
    parameter = shaped(parameter, wanted, f"a scale or a zero point of {x.type}")
    content = parameter.constant
    if content is not None and content.size and np.all(content == content.flat[0]):
        return build.constant(content.flat[0], parameter.dtype)
    return parameter


def operand(node: OnnxNode, first: int, axis: int | None = None) -> Quantised:
    """Three consecutive inputs: a tensor, its scale and its zero point."""
    return Quantised.of(node.input(first), node.input(first + 1), node.optional(first + 2), axis)


def saturate(steps: Value, zero_point: Value) -> Value:
    """A real number of steps, as the type of `zero_point`."""
    rounded = build.apply("round_even", steps)
    if not is_zero(zero_point):
        rounded = rounded + build.cast(zero_point, rounded.dtype)
    return build.cast(rounded, zero_point.dtype)


def quantise(x: Value | Quantised, scale: Value, zero_point: Value) -> Value:
    """Integers reach their new scale by a single multiplication."""
    if isinstance(x, Value):
        return saturate(x / scale, zero_point)
    if _same(x.scale, scale) and _same(x.zero_point, zero_point) and x.stored.dtype.itemsize < 4:
        return x.stored
    return saturate(x.steps(f32) * (x.scale / scale), zero_point)


def _same(a: Value, b: Value) -> bool:
    if a.constant is None or b.constant is None:
        return a is b
    return a.dtype == b.dtype and np.array_equal(a.constant, b.constant)


def _range_with_zero(x: Value) -> tuple[Value, Value]:
    """Both ends are one reduction, which reads the tensor once."""
    rows = build.reshape(x, (dims.product(x.shape[:-1]), 1, dims.product(x.shape[-1:])))
    both = rows * np.array([[-1], [1]])
    if dims.at_most(LONG_ROW, rows.shape[-1]):
        both = build.reduce("max", both, [2], keep=True)
    ends = build.clamp(build.reduce("max", both, [0, 2]), low=0)
    below, above = (build.reshape(build.slice_axis(ends, 0, i, 1), ()) for i in (0, 1))
    return -below, above


def quantise_to_range(x: Value) -> Quantised:
    """uint8 over the range of the tensor's own elements and zero."""
    require(x.dtype.kind == "f", f"only floats can be quantised to their range, not {x.dtype}")
    low, high = _range_with_zero(x)
    scale = build.where(low < high, (high - low) / 255, 1)
    zero_point = build.cast(build.apply("round_even", -low / scale), u8)
    return Quantised(quantise(x, scale, zero_point), scale, zero_point)


def _centred(weights: Quantised) -> Value:
    """The weights less their zero point, in 8 bits if those are known to be enough."""
    if weights.stored.dtype == i8 and is_zero(weights.zero_point):
        return weights.stored
    steps = weights.steps(i16)
    content = steps.constant
    narrow = content is not None and -128 <= content.min(initial=0) <= content.max(initial=0) < 128
    return build.cast(steps, i8) if narrow else steps


def _factors(
    x: Quantised, weights: Quantised, bias: Value | None, *, batched: bool = False
) -> tuple[Quantised, Value, Value | None]:
    """The operands of a product, with the activations' zero point moved into the bias if it can be.

    Σ (x − z)·w = Σ x·w − z·Σ w, which leaves 8-bit activations for the dot-product instructions.
    """
    for factor in (x.stored, weights.stored):
        require(factor.dtype in (i8, u8), f"it multiplies 8-bit integers, not {factor.dtype}")
    centred = _centred(weights)
    if is_zero(x.zero_point):
        return x, centred, bias
    if batched or x.zero_point.rank or centred.constant is None:
        return Quantised(x.steps(i16), x.scale, build.constant(0, i16)), centred, bias
    sums = centred.constant.sum(tuple(range(centred.rank - 1)), i32)
    correction = build.cast(x.zero_point, i32) * -sums
    return x, centred, correction if bias is None else correction + bias


def _sums(stored: Value, scale: Value) -> Quantised:
    if scale.rank:
        scale = build.reshape(scale, (1,) * (stored.rank - scale.rank) + scale.shape)
    return Quantised(stored, scale, build.constant(0, i32))


def matmul(a: Quantised, b: Quantised, bias: Value | None = None) -> Quantised:
    """int32 sums. The scales may differ between the rows of `a` and between the columns of `b`."""
    require(min(a.stored.rank, b.stored.rank) > 0, "cannot multiply scalars as matrices")
    require(can_multiply(a, b), "scales and zero points cannot vary along the axis that is summed")
    if b.stored.rank == 1:
        column = matmul(a, b.permuted(lambda x: build.expand_dims(x, 1)), bias)
        return column.permuted(lambda x: build.squeeze(x, -1))
    if a.stored.rank == 1:
        row = matmul(a.permuted(lambda x: build.expand_dims(x, 0)), b, bias)
        return row.permuted(lambda x: build.squeeze(x, -2))
    x, weights, bias = _factors(a, b, bias, batched=b.stored.rank > 2)
    return _sums(build.matmul(x.stored, weights, bias), a.scale * b.scale)


def can_multiply(a: Quantised, b: Quantised) -> bool:
    return a.is_uniform_along(-1) and b.is_uniform_along(max(b.stored.rank - 2, 0))


def conv(node: OnnxNode, x: Quantised, weights: Quantised, bias: Value | None) -> Quantised:
    """int32 sums, in Conv's layout. The weights' scales may differ between output channels."""
    window = read_window(node, x.stored.shape[2:], filter_taps(node, x.stored, weights.stored))
    require(can_convolve(x, weights), "scales and zero points can vary only by output channel")
    weights = weights.permuted(filters_last)
    x, centred, bias = _factors(x.permuted(channels_last), weights, bias)
    padded = pad_constant(x.stored, (0, *window.before, 0), (0, *window.after, 0), x.zero_point)
    sums = build.conv(
        padded,
        centred,
        bias,
        strides=window.strides,
        dilations=window.dilations,
        groups=node.integer("group", 1),
    )
    return _sums(sums, x.scale * weights.scale).permuted(channels_first)


def can_convolve(x: Quantised, weights: Quantised) -> bool:
    return x.is_uniform and weights.is_uniform_along(*range(1, weights.stored.rank))
