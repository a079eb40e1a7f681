"""Each descriptor as a small graph for the compiler. Only a cache miss imports this."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from nnkiln.frontends.common import activations, normalization, pooling
from nnkiln.ir import build
from nnkiln.ir.builder import Builder
from nnkiln.ir.graph import Value
from nnkiln.ir.network import Network
from nnkiln.ir.types import DType, TensorType, extremes, f32, i32
from nnkiln.primitives import layers, products
from nnkiln.primitives.descriptor import Descriptor
from nnkiln.primitives.layout_graphs import inverse, to_array, to_logical
from nnkiln.primitives.layouts import channels_last
from nnkiln.primitives.memory import MemoryDesc
from nnkiln.primitives.product_graphs import sums
from nnkiln.program.program import Program
from nnkiln.program.signature import Port

# The functions that the IR does not have under the same name.
_COMPOSED: dict[str, Callable[..., Value]] = {
    "clip": build.clamp,
    "elu": activations.elu,
    "gelu": activations.gelu,
    "gelu_tanh": partial(activations.gelu, approximate=True),
    "hard_swish": activations.hard_swish,
    "leaky_relu": activations.leaky_relu,
    "linear": lambda x, slope, offset: x * slope + offset,
    "relu": activations.relu,
    "softplus": activations.softplus,
    "swish": lambda x: x * build.apply("sigmoid", x),
}


def compile_primitive(desc: Descriptor) -> Program:
    inputs = tuple(_port(name, memory) for name, memory in desc.arguments.items())
    with Builder() as builder, builder.at(type(desc).__name__):
        arrays = {p.name: builder.input(TensorType(p.dtype, p.shape or ())) for p in inputs}
        graph = builder.finish([_Writer(desc, arrays).result()])
    network = Network(graph, inputs, (_port("dst", desc.dst),), (), {})
    return desc.engine._hardware.compile(network).finished()


def _port(name: str, memory: MemoryDesc) -> Port:
    return Port(name, memory.array_dtype, memory.array_shape)


class _Writer:
    """Works with the logical axes in `order`: channels last for windows, else as they are."""

    def __init__(self, desc: Descriptor, arrays: Mapping[str, Value]) -> None:
        self.desc = desc
        self.arrays = arrays
        rank = len(desc.dst.dims)
        has_windows = isinstance(desc, products.Convolution | layers.Pooling)
        self.order = channels_last(rank) if has_windows else tuple(range(rank))

    def argument(self, name: str, order: Sequence[int] | None = None) -> Value:
        x = to_logical(self.arrays[name], self.desc.arguments[name])
        return x if order is None else build.transpose(x, order)

    def result(self) -> Value:
        desc = self.desc
        y = self._operation(self.argument("src", self.order))
        for op in desc.post_ops:
            function = _COMPOSED.get(op.function) or partial(build.apply, op.function)
            others = (
                [build.cast(self.argument(op.operand[0], self.order), f32)] if op.operand else []
            )
            y = function(build.cast(y, f32), *op.parameters, *others)
        zero_point = 0
        if isinstance(desc, products.Product):
            _, scale, zero_point = desc._quantisation
            y = y if scale == 1 else build.cast(y, f32) / scale
        y = _saturated(y, zero_point, desc.dst.array_dtype)
        return to_array(build.transpose(y, inverse(self.order)), desc.dst)

    def _operation(self, x: Value) -> Value:
        match desc := self.desc:
            case products.Product():
                return self._product(desc, x)
            case layers.Pooling():
                return _pool(desc, x)
            case layers.Softmax():
                return (activations.log_softmax if desc.log else activations.softmax)(
                    x, [desc.axis]
                )
            case layers.LayerNorm():
                x = normalization.standardise(x, [-1], desc.epsilon)
                x = x * self.argument("scale") if desc.scale else x
                return x + self.argument("shift") if desc.shift else x
        return x

    def _product(self, desc: products.Product, x: Value) -> Value:
        bias = self.argument("bias") if desc.bias else None
        inner = bias is not None and (bias.dtype == i32 or (x.dtype == f32 and not desc.scales))
        y = sums(desc, x, self.arrays["weights"], bias if inner else None)
        if desc.scales:
            y = build.cast(y, f32) * self.argument("scales")
        return y if bias is None or inner else build.cast(y, f32) + bias


def _pool(desc: layers.Pooling, x: Value) -> Value:
    window = pooling.Window(*desc._geometry)
    if desc.kind == "max":
        return pooling.pool("max", x, window)
    totals = pooling.pool("add", x, window)
    if desc.kind == "average_with_padding" or not any((*window.before, *window.after)):
        return totals / math.prod(desc._geometry.window)
    space = x.shape[1:-1]
    return totals / pooling.taps_within(window, totals.shape[1:-1], (0,) * len(space), space, f32)


def _saturated(x: Value, zero_point: int, dtype: DType) -> Value:
    if dtype == f32 or (x.dtype == dtype and not zero_point):
        return build.cast(x, dtype)
    if x.dtype == f32:
        rounded = build.apply("round_even", x)
        return build.cast(rounded + zero_point if zero_point else rounded, dtype)
    low, high = extremes(dtype)
    clamped = build.clamp(build.cast(x, i32), low - zero_point, high - zero_point)
    return build.cast(clamped + zero_point if zero_point else clamped, dtype)
