"""Resizing images. Stored values are interpolated as they are, with no change of scale."""

from __future__ import annotations

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.frontends.common import resize
from nnkiln.frontends.mobile.operation import Operation, lowering
from nnkiln.frontends.mobile.small_tensors import sizes_of
from nnkiln.frontends.mobile.tensors import Tensor
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import Message, require
from nnkiln.ir.types import f32, i8, i32, i64, u8
from nnkiln.records import record

FRACTION_BITS = 10


@record
class _Axis:
    """One axis of space: a step in the output moves `rise / run` in the input."""

    number: int
    size: Size
    rise: Size
    run: Size

    def real_positions(self, offset: float) -> Value:
        scale = build.constant(self.rise, f32) / self.run
        return (build.iota(self.size, f32) + offset) * scale

    def along(self, vector: Value) -> Value:
        return build.reshape(vector, (self.size, *(1,) * (3 - self.number)))


def _axes(x: Tensor, size: Tensor, align_corners: bool) -> list[_Axis]:
    x.require_rank(4, "the input")
    wanted = sizes_of(size)
    require(len(wanted) == 2, f"the new size must be a height and a width, not {wanted}")
    axes = []
    for number, new in enumerate(wanted, 1):
        build.require_at_most(1, new, Message("the new size must be positive, not {}", new))
        shared = dims.minimum(new - 1, 1) if align_corners else 0
        axes.append(_Axis(number, new, x.shape[number] - shared, new - shared))
    return axes


@lowering("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(
    op: Operation,
    x: Tensor,
    size: Tensor,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    picks = {}
    for axis in reversed(_axes(x, size, align_corners)):
        positions = axis.real_positions(0.5 if half_pixel_centers else 0)
        picks[axis.number] = build.apply("round_away" if align_corners else "floor", positions)
    return resize.nearest(x.value, picks)


@lowering("RESIZE_BILINEAR")
def resize_bilinear(
    op: Operation,
    x: Tensor,
    size: Tensor,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    require(not (align_corners and half_pixel_centers), "corners and centres cannot both align")
    rows, columns = _axes(x, size, align_corners)
    if x.is_float:
        return _blend(_blend(x.value, columns, half_pixel_centers), rows, half_pixel_centers)
    if x.dtype == u8:
        return _bilinear_uint8(x.value, rows, columns, half_pixel_centers)
    wide = build.cast(x.value, i32 if x.dtype == i8 else i64)
    sums = _blend_fixed(_blend_fixed(wide, columns, half_pixel_centers), rows, half_pixel_centers)
    half = 2 ** (2 * FRACTION_BITS - 1)
    away_from_zero = sums + half - build.cast(sums < 0, sums.dtype)
    return build.cast(away_from_zero >> (2 * FRACTION_BITS), x.dtype)


def _neighbours(axis: _Axis, centres: bool) -> tuple[Value, Value, Value]:
    """The positions before and after each sample, and the share of the second."""
    positions = axis.real_positions(0.5) - 0.5 if centres else axis.real_positions(0)
    before = build.clamp(build.apply("floor", positions), 0)
    return before, build.apply("ceil", positions), axis.along(positions - before)


def _blend(x: Value, axis: _Axis, centres: bool) -> Value:
    before, after, share = _neighbours(axis, centres)
    share = build.cast(share, x.dtype)
    first, second = (build.gather(x, position, axis.number) for position in (before, after))
    return first * (1 - share) + second * share


def _blend_fixed(x: Value, axis: _Axis, centres: bool) -> Value:
    one = 1 << FRACTION_BITS
    step = (one * axis.rise + axis.run // 2) // axis.run
    positions = build.iota(axis.size) * step + (step // 2 - one // 2 if centres else 0)
    before = build.clamp(positions >> FRACTION_BITS, 0)
    after = (positions + (one - 1)) >> FRACTION_BITS
    share = axis.along(build.cast(positions - before * one, x.dtype))
    first, second = (build.gather(x, position, axis.number) for position in (before, after))
    return first * (one - share) + second * share


def _bilinear_uint8(x: Value, rows: _Axis, columns: _Axis, centres: bool) -> Value:
    """In single precision, so the order of the products and the sums decides the ties."""
    top, bottom, down = _neighbours(rows, centres)
    left, right, across = _neighbours(columns, centres)
    terms = [
        build.cast(build.gather(build.gather(x, row, 1), column, 2), f32) * vertical * horizontal
        for column, horizontal in ((left, 1 - across), (right, across))
        for row, vertical in ((top, 1 - down), (bottom, down))
    ]
    return build.cast(terms[0] + terms[1] + terms[2] + terms[3] + 0.5, u8)
