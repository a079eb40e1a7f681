"""Cases for TFLite's most used operators. Each is a function of the scale, which is 1 or 10."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from onnx_operators import integers, normal, weights

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from frontends.tflite.writer import Tensor, alone, constant, node, write

STEP = 1 / 32


def build(make, scale, fixed):
    """The model and its inputs. Sizes are fixed in any case, as the converter leaves them."""
    graph = alone(make(scale))
    return write(graph), {f"t{i}": tensor.feed for i, tensor in enumerate(graph.inputs)}


def result(dtype, *shape, scale=STEP, zero_point=0):
    return Tensor(dtype, shape, scale if dtype == "int8" else None, zero_point)


def x(dtype, *shape):
    feed = normal(*shape) if dtype == "float32" else normal(*shape, scale=32).clip(-127, 127)
    return replace(result(dtype, *shape), feed=feed.astype(dtype))


def _layer(dtype, shape, axis=0):
    """Weights and a bias."""
    real, channels = weights(*shape) if axis == 0 else normal(*shape, scale=0.3), shape[axis]
    if dtype == "float32":
        return [constant(real, dtype), constant(normal(channels), dtype)]
    scales = np.full(channels, np.abs(real).max() / 127)
    codes = constant(np.rint(real / scales[0]), dtype, scale=scales, axis=axis)
    return [codes, constant(integers(100, channels), scale=scales * STEP)]


def _sliding(stride=1):
    return {"padding": "SAME", "stride_w": stride, "stride_h": stride}


def _conv(size, t, n):
    inputs = [x(t, n, 28, 28, 64), *_layer(t, (64, size, size, 64))]
    return node("CONV_2D", inputs, result(t, n, 28, 28, 64), "Conv2D", **_sliding())


def _depthwise(t, n):
    inputs = [x(t, n, 56, 56, 96), *_layer(t, (1, 3, 3, 96), 3)]
    output, options = result(t, n, 56, 56, 96), _sliding() | {"depth_multiplier": 1}
    return node("DEPTHWISE_CONV_2D", inputs, output, "DepthwiseConv2D", **options)


def _transposed(t, n):
    filters, bias = _layer(t, (32, 4, 4, 64))
    inputs = [constant([n, 64, 64, 32]), filters, x(t, n, 32, 32, 64), bias]
    return node("TRANSPOSE_CONV", inputs, result(t, n, 64, 64, 32), "TransposeConv", **_sliding(2))


def _dense(t, n):
    inputs = [x(t, 4 * n, 768), *_layer(t, (768, 768))]
    return node("FULLY_CONNECTED", inputs, result(t, 4 * n, 768), "FullyConnected")


def _product(t, n):
    inputs = [x(t, 4 * n, 128, 64), x(t, 4 * n, 64, 128)]
    return node("BATCH_MATMUL", inputs, result(t, 4 * n, 128, 128, scale=0.25), "BatchMatMul")


def _pool(name, t, n):
    options = _sliding(2) | {"filter_width": 3, "filter_height": 3}
    return node(name, [x(t, n, 56, 56, 64)], result(t, n, 28, 28, 64), "Pool2D", **options)


def _resize(name, table, t, n):
    inputs, output = [x(t, n, 32, 32, 32), constant([64, 64])], result(t, n, 64, 64, 32)
    return node(name, inputs, output, table, half_pixel_centers=True)


def _mapped(name, arity, t, n, table="", output=(STEP, 0), **options):
    inputs = [x(t, 128 * n, 768) for _ in range(arity)]
    y = result(t, 128 * n, 768, scale=output[0], zero_point=output[1])
    return node(name, inputs, y, table, **options)


def _with(name, operand, shape, t, n, table="", **options):
    """A picture and a stored operand give a result of `shape` for each item."""
    inputs = [x(t, n, 56, 56, 64), constant(operand)]
    return node(name, inputs, result(t, n, *shape), table, **options)


def _joined(t, n):
    inputs = [x(t, n, 56, 56, 24), x(t, n, 56, 56, 40)]
    return node("CONCATENATION", inputs, result(t, n, 56, 56, 64), "Concatenation", axis=3)


def _best(t, n):
    return node(
        "ARG_MAX", [x(t, n, 128, 128, 21), constant(3)], Tensor("int32"), "ArgMax", output_type=2
    )


def _top(t, n):
    return node("TOPK_V2", [x(t, n, 10_000), constant(20)], [result(t, n, 20), Tensor("int32")])


def _converted(name, before, after, n):
    return node(name, [x(before, 128 * n, 768)], result(after, 128 * n, 768))


_CHANCE, _BORDER = (1 / 256, -128), [[0, 0], [1, 1], [1, 1], [0, 0]]
_TYPED = {
    "CONV_2D, 3 x 3": partial(_conv, 3),
    "CONV_2D, 1 x 1": partial(_conv, 1),
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": _transposed,
    "FULLY_CONNECTED": _dense,
    "BATCH_MATMUL": _product,
    "MAX_POOL_2D": partial(_pool, "MAX_POOL_2D"),
    "AVERAGE_POOL_2D": partial(_pool, "AVERAGE_POOL_2D"),
    "RESIZE_BILINEAR": partial(_resize, "RESIZE_BILINEAR", "ResizeBilinear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
    "ADD": partial(_mapped, "ADD", 2, table="Add", output=(0.05, 3)),
    "MUL": partial(_mapped, "MUL", 2, table="Mul", output=(0.05, 3)),
    "LOGISTIC": partial(_mapped, "LOGISTIC", 1, output=_CHANCE),
    "TANH": partial(_mapped, "TANH", 1, output=(1 / 128, 0)),
    "HARD_SWISH": partial(_mapped, "HARD_SWISH", 1),
    "LEAKY_RELU": partial(_mapped, "LEAKY_RELU", 1, table="LeakyRelu", alpha=0.1),
    "GELU": partial(_mapped, "GELU", 1, table="Gelu"),
    "SOFTMAX": partial(_mapped, "SOFTMAX", 1, table="Softmax", output=_CHANCE, beta=1.0),
    "MEAN": partial(_with, "MEAN", [1, 2], (64,), table="Reducer"),
    "PAD": partial(_with, "PAD", _BORDER, (58, 58, 64)),
    "TRANSPOSE": partial(_with, "TRANSPOSE", [0, 3, 1, 2], (64, 56, 56)),
    "CONCATENATION": _joined,
    "ARG_MAX": _best,
    "TOPK_V2": _top,
}
CASES = {
    **{
        f"{name}, {t}": partial(make, t)
        for name, make in _TYPED.items()
        for t in ("float32", "int8")
    },
    "QUANTIZE": partial(_converted, "QUANTIZE", "float32", "int8"),
    "DEQUANTIZE": partial(_converted, "DEQUANTIZE", "int8", "float32"),
}
