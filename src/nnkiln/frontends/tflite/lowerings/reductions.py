"""Reductions along axes."""

from __future__ import annotations

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.frontends.reader import static_array
from nnkiln.frontends.tflite.lowerings.registry import Operation, lowering
from nnkiln.frontends.tflite.lowerings.requantising import multipliers, store_op
from nnkiln.frontends.tflite.lowerings.tensors import Tensor
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.types import i32, i64


def _axes(x: Tensor, axes: Tensor) -> tuple[int, ...]:
    listed = static_array(axes.value).ravel().tolist()
    return build.normalise_axes(listed, x.rank) if x.rank else ()


def _centred_sums(x: Tensor, axes: tuple[int, ...], count: Size, keep: bool) -> Value:
    sums = build.reduce("add", build.cast(x.value, i32), axes, keep=keep)
    return sums - count * x.zero_point if x.zero_point else sums


@lowering("MEAN")
def mean(op: Operation, x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Value:
    reduced = _axes(x, axes)
    count = dims.product(x.shape[axis] for axis in reduced)
    if not x.is_quantised:
        wide = build.cast(x.value, x.dtype if x.is_float else i64)
        return build.cast(build.reduce("add", wide, reduced, keep=keep_dims) / count, x.dtype)
    # 1 / count is folded into the multiplier, truncating, with as many bits as the shift allows.
    multiplier, shift = map(int, multipliers(x.scale / op.output.scale))
    divisor = build.constant(dims.maximum(count, 1), i64)
    extra = build.clamp(63 - build.apply("leading_zeros", divisor), 0, min(32, 62 - shift))
    result = build.rescale(
        _centred_sums(x, reduced, count, keep_dims),
        build.cast((multiplier << extra) / divisor, i32),
        build.cast(shift + extra, i32),
        store_op(op.output),
    )
    return build.cast(result, x.dtype)
