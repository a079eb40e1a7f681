"""The attributes that convolutions and pools share."""

from __future__ import annotations

from nnkiln.dims import Shape
from nnkiln.frontends.common.padding import same_padding
from nnkiln.frontends.common.pooling import Window
from nnkiln.frontends.onnx.node import OnnxNode
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require


def per_axis(node: OnnxNode, name: str, count: int, least: int) -> tuple[int, ...]:
    """An attribute of `count` integers, none below `least`, which is also the default."""
    values = node.integers(name, ()) or (least,) * count
    require(len(values) == count, f"{name} must have {count} elements, but is {list(values)}")
    require(all(v >= least for v in values), f"{name} cannot be below {least}: {list(values)}")
    return values


def auto_pad(node: OnnxNode) -> str:
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "") or "NOTSET"


def read_window(node: OnnxNode, space: Shape, taps: Shape) -> Window:
    """The geometry in a node's attributes, for an input whose axes of space are `space`."""
    rank = len(space)
    require(len(taps) == rank > 0, f"a window of {list(taps)} does not suit {rank} axes of space")
    strides, dilations = per_axis(node, "strides", rank, 1), per_axis(node, "dilations", rank, 1)
    pads, mode = per_axis(node, "pads", 2 * rank, 0), auto_pad(node)
    if mode == "NOTSET":
        return Window(taps, strides, dilations, pads[:rank], pads[rank:])
    if mode == "VALID":
        return Window(taps, strides, dilations, (0,) * rank, (0,) * rank)
    less, more = zip(*map(same_padding, space, taps, strides, dilations), strict=True)
    before, after = (less, more) if mode == "SAME_UPPER" else (more, less)
    return Window(taps, strides, dilations, before, after)


def filter_taps(node: OnnxNode, x: Value, weights: Value) -> Shape:
    """The window of a convolution's weights, which `kernel_shape` may only confirm."""
    require(x.rank == weights.rank >= 3, f"cannot convolve {x.type} with {weights.type}")
    taps = weights.shape[2:]
    stated = node.integers("kernel_shape", ())
    agree = len(stated) == len(taps) and all(
        size == other or not isinstance(size, int) for size, other in zip(taps, stated, strict=True)
    )
    require(agree or not stated, f"kernel_shape is {list(stated)} for weights {weights.type}")
    return taps


def filters_last(weights: Value) -> Value:
    """[outputs, inputs, *window] as the IR's [*window, inputs, outputs]."""
    return build.transpose(weights, [*range(2, weights.rank), 1, 0])
