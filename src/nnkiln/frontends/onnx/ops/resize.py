"""Resize and Upsample, one axis at a time.

Coordinates are float32, and each step rounds as ONNX Runtime's does. A scale such as 1/3 is not
exact, so any other precision or order would pick other pixels.
"""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from nnkiln import dims
from nnkiln.dims import Expr, Size
from nnkiln.frontends.common import compensated, resize
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.frontends.onnx.operands import channels_first, channels_last, elements
from nnkiln.frontends.onnx.ops.slicing import distinct_axes
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import f32, f64, i64
from nnkiln.records import record

_MAPPINGS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
# With these, a whole scale repeats each element.
_REPEATING = {
    "asymmetric": ("floor", "by_direction"),
    "half_pixel": _ROUNDINGS[:2],
    "pytorch_half_pixel": _ROUNDINGS[:2],
}
# A scale with a denominator this small multiplies any realistic size exactly in float32.
_EXACT_DENOMINATOR = 64
# ONNX Runtime takes a position this near to a half for a tie.
_TIE = 1e-6


@record
class _Axis:
    """One axis goes from `old` to `new` elements, at a float32 `scale`."""

    old: Size
    new: Size
    scale: Value

    @property
    def is_unchanged(self) -> bool:
        return self.old == self.new and bool(self.scale.constant == 1)

    @property
    def may_keep_its_size(self) -> bool:
        scale = self.scale.constant
        return scale is None or self.old == self.new or bool(1 <= scale < 2)


@record
class _Method:
    """`filter` is None for the nearest element, which `rounding` then picks."""

    mapping: str
    filter: resize.Filter | None
    rounding: str
    antialias: bool = False
    exclude_outside: bool = False
    outside: float = 0.0


def _real(size: Size | float) -> Value:
    return build.constant(size, f32)


def _by_scale(old: Size, scale: Value) -> _Axis:
    fixed = scale.constant
    require(fixed is None or bool(0 < fixed < np.inf), f"a scale must be positive, not {fixed}")
    if fixed is not None and float(fixed * _EXACT_DENOMINATOR).is_integer():
        new = old * int(fixed * _EXACT_DENOMINATOR) // _EXACT_DENOMINATOR
    else:
        new = build.measure(scale * old)
    return _Axis(old, new, scale)


def _by_sizes(olds: list[Size], sizes: list[Value], policy: str) -> list[_Axis]:
    pairs = list(zip(olds, map(build.measure, sizes), strict=True))
    scales = [_real(1) if old == new else _real(new) / _real(old) for old, new in pairs]
    if policy == "stretch":
        return [_Axis(*pair, scale) for pair, scale in zip(pairs, scales, strict=True)]
    pick = functools.partial(build.apply, "min" if policy == "not_larger" else "max")
    scale = functools.reduce(pick, scales)
    return [
        _Axis(old, build.measure(build.apply("round_away", scale * old)), scale) for old in olds
    ]


def _copying_if_no_size_changes(axes: dict[int, _Axis]) -> dict[int, _Axis]:
    """ONNX Runtime disregards scales that are too near to 1 to change any size."""
    if not all(axis.may_keep_its_size for axis in axes.values()):
        return axes
    is_kept = build.constant(True)
    for axis in axes.values():
        is_kept = is_kept & build.apply("equal", build.constant(axis.old, i64), axis.new)
    if is_kept.constant is not None and not is_kept.constant:
        return axes
    return {
        i: axis if axis.is_unchanged else replace(axis, scale=build.where(is_kept, 1, axis.scale))
        for i, axis in axes.items()
    }


def _positions(axis: _Axis, mapping: str, crop: tuple[Value, Value] | None) -> Value:
    """Where each output element lies in the input."""
    index, old, new = build.iota(axis.new, f32), _real(axis.old), _real(axis.new)
    if crop is not None:
        start, end = crop
        along = start * (old - 1) + index * (end - start) * (old - 1) / (new - 1)
        return build.where(new > 1, along, (start + end) * 0.5 * (old - 1))
    if mapping == "align_corners":
        return build.where(new > 1, index * (old - 1) / (new - 1), 0)
    if mapping == "asymmetric":
        return index / axis.scale
    if mapping == "half_pixel_symmetric":  # ONNX Runtime rounds this one only at its end
        offset = old / 2 * (1 - new / (axis.scale * old))
        centres, first_error = compensated.divide(index + 0.5, axis.scale)
        positions, second_error = compensated.add(centres - 0.5, offset)
        return positions + (first_error + second_error)
    centres = (index + 0.5) / axis.scale
    if mapping == "tf_half_pixel_for_nn":
        return build.where(build.apply("equal", axis.scale, 1), index, centres)
    if mapping == "pytorch_half_pixel":
        return build.where(new > 1, centres - 0.5, 0)
    return centres - 0.5


def _nearest(positions: Value, axis: _Axis, rounding: str) -> Value:
    down, up = build.apply("floor", positions), build.apply("ceil", positions)
    if rounding == "round_prefer_floor":
        return build.where(positions - down - 0.5 > _TIE, up, down)
    if rounding == "round_prefer_ceil":
        return build.where(positions - down - 0.5 < -_TIE, down, up)
    if rounding == "by_direction":
        return build.where(axis.scale < 1, up, down)
    return down if rounding == "floor" else up


def _picks(positions: Value, axis: _Axis, method: _Method) -> Value | int:
    """See `resize.nearest`."""
    count, scale = axis.new // axis.old, axis.scale.constant
    if isinstance(count, int) and count > 1 and count * axis.old == axis.new:
        is_plain = method.rounding in _REPEATING.get(method.mapping, ())
        if is_plain and (scale == count or (scale is None and isinstance(axis.old, Expr))):
            return count
    return build.cast(_nearest(positions, axis, method.rounding), i64)


def _resized(
    source: Value, axes: dict[int, _Axis], method: _Method, crops: dict[int, tuple[Value, Value]]
) -> Value:
    axes = _copying_if_no_size_changes(axes)
    axes = {i: axis for i, axis in axes.items() if i in crops or not axis.is_unchanged}
    if not axes:
        return source
    x = source
    if method.filter is not None:
        x = x if x.dtype.kind == "f" else build.cast(x, f32 if x.dtype.itemsize < 4 else f64)
    is_image = min(axes) >= 2  # then it takes the layout of the convolutions around it
    x = channels_last(x) if is_image else x
    outside, picks = None, {}
    # Inner axes are the slow ones to resample, so they are taken where the tensor is smallest.
    grows = all(dims.at_most(axis.old, axis.new) for axis in axes.values())
    for stated, axis in sorted(axes.items(), reverse=grows):
        index, positions = stated - is_image, _positions(axis, method.mapping, crops.get(stated))
        if method.filter is None:
            picks[index] = _picks(positions, axis, method)
        else:
            stretch = build.clamp(1 / axis.scale, 1) if method.antialias else None
            x = resize.interpolate(
                x,
                index,
                positions,
                method.filter,
                stretch=stretch,
                exclude_outside=method.exclude_outside,
            )
        if stated in crops:
            beyond = (positions < 0) | (positions > axis.old - 1)
            beyond = build.reshape(beyond, (axis.new, *[1] * (x.rank - index - 1)))
            outside = beyond if outside is None else outside | beyond
    x = resize.nearest(x, picks)
    if outside is not None:
        x = build.where(outside, build.cast(build.constant(method.outside, f32), x.dtype), x)
    if x.dtype.kind != source.dtype.kind:
        x = build.apply("round_even", x)
    return build.cast(channels_first(x) if is_image else x, source.dtype)


def _one_for_each(name: str, vector: Value, count: int) -> list[Value]:
    values = elements(vector)
    require(len(values) == count, f"{name} must have {count} elements, not {len(values)}")
    return values


@lowering("Upsample", "Resize")
def upsample(node: OnnxNode) -> Value:
    x = node.input(0)
    scales = (
        build.constant(np.array(node.reals("scales"), f32)) if node.opset < 9 else node.input(1)
    )
    axes = map(_by_scale, x.shape, _one_for_each("scales", scales, x.rank))
    linear = node.choice("mode", "nearest", "linear", "bilinear") != "nearest"
    method = _Method("asymmetric", resize.LINEAR if linear else None, "by_direction")
    return _resized(x, dict(enumerate(axes)), method, {})


@lowering("Resize", since=11)
def resize_(node: OnnxNode) -> Value:
    x = node.input(0)
    given = (node.optional(index) for index in (1, 2, 3))
    roi, scales, sizes = (None if v is None or v.type.size == 0 else v for v in given)
    indices = distinct_axes(node.integers("axes", ()) or None, x.rank, x.rank)
    olds, count = [x.shape[index] for index in indices], len(indices)
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    require((scales is None) != (sizes is None), "it needs either scales or sizes")
    if scales is not None:
        axes = list(map(_by_scale, olds, _one_for_each("scales", scales, count)))
    elif sizes is not None:
        axes = _by_sizes(olds, _one_for_each("sizes", sizes, count), policy)
    cubic = resize.cubic(node.real("cubic_coeff_a", -0.75))
    filters = {"nearest": None, "linear": resize.LINEAR, "cubic": cubic}
    method = _Method(
        node.choice("coordinate_transformation_mode", *_MAPPINGS),
        filters[node.choice("mode", *filters)],
        node.choice("nearest_mode", *_ROUNDINGS),
        node.flag("antialias"),
        node.flag("exclude_outside"),
        node.real("extrapolation_value", 0.0),
    )
    crops = {}
    if method.mapping == "tf_crop_and_resize":
        whole = build.constant(np.repeat([0, 1], count), f32)
        ends = _one_for_each("roi", whole if roi is None else build.cast(roi, f32), 2 * count)
        crops = {index: (ends[i], ends[count + i]) for i, index in enumerate(indices)}
    return _resized(x, dict(zip(indices, axes, strict=True)), method, crops)
