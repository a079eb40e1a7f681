"""A case for each family of ONNX operators. Each is a function of the scale, from 1 on."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ML, OPSET = "ai.onnx.ml", 21


@dataclass(frozen=True)
class Fed:
    """An input of the model. Any other operand is stored in it."""

    array: np.ndarray


def normal(*shape, scale=1.0, dtype=np.float32):
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype(dtype)


def uniform(*shape, low=0.1, high=0.9):
    return np.random.default_rng([1, *shape]).uniform(low, high, shape).astype(np.float32)


def integers(end, *shape, dtype=np.int64):
    return np.random.default_rng([2, *shape]).integers(0, end, shape).astype(dtype)


def x(*shape, **how):
    return Fed(normal(*shape, **how))


def weights(*shape):
    return normal(*shape, scale=np.prod(shape[1:]) ** -0.5)


def ints(*values):
    return np.array(values, np.int64)


def f(value):
    return np.array(value, np.float32)


def op(name, *operands, outputs=1, **attributes):
    """The node and its operands."""
    names = ["" if operand is None else f"in{i}" for i, operand in enumerate(operands)]
    results = [f"out{i}" for i in range(outputs)]
    return helper.make_node(name, names, results, **attributes), operands


def build(make, scale, fixed):
    """The model and its inputs. Unless they are `fixed`, the sizes that scale are open."""
    (node, operands), other = make(scale), make(10 if scale == 1 else 1)[1]
    inputs, stored, feed = [], [], {}
    for name, operand, twin in zip(node.input, operands, other, strict=True):
        if isinstance(operand, Fed):
            pairs = zip(operand.array.shape, twin.array.shape, strict=True)
            shape = [a if fixed or a == b else f"n{min(a, b)}" for a, b in pairs]
            type = helper.np_dtype_to_tensor_dtype(operand.array.dtype)
            inputs.append(helper.make_tensor_value_info(name, type, shape))
            feed[name] = operand.array
        elif operand is not None:
            stored.append(numpy_helper.from_array(operand, name))
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
    graph = helper.make_graph([node], "case", inputs, outputs, stored)
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML, 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feed


def _mapped(name, low, high, **attributes):
    return lambda n: op(name, Fed(uniform(128 * n, 768, low=low, high=high)), **attributes)


def _boxes(count):
    corners = uniform(1, count, 2, low=0, high=600)
    return np.concatenate([corners, corners + uniform(count, 2, low=20, high=150)], -1)


def _suppression(n, classes, floor):
    scores = uniform(1, classes, 840 * n, low=0, high=1) ** (40 if classes > 1 else 1)
    return op("NonMaxSuppression", Fed(_boxes(840 * n)), Fed(scores), ints(300), f(0.5), f(floor))


def _regions(n):
    return _boxes(30 * n)[0] / 16


def _recurrent(name, gates, steps, batch, hidden, directions=1, **attributes):
    w, r = (normal(directions, gates * hidden, hidden, scale=s / hidden**0.5) for s in (1, 0.5))
    attributes |= {"direction": "bidirectional"} if directions == 2 else {}
    bias = normal(directions, 2 * gates * hidden, scale=0.1)
    return op(name, x(steps, batch, hidden), w, r, bias, hidden_size=hidden, **attributes)


def _resize(mode, shape, factor, **attributes):
    scales = f([1, 1, *[factor] * (len(shape) - 2)])
    return op("Resize", x(*shape), None, scales, mode=mode, **attributes)


def _body(nodes, inputs, outputs):
    inputs = [helper.make_tensor_value_info(*each) for each in inputs]
    return helper.make_graph(nodes, "body", inputs, [onnx.ValueInfoProto(name=n) for n in outputs])


def _loop(n, start, node, outputs):
    inputs = [("i", TensorProto.INT64, []), ("on", TensorProto.BOOL, [])]
    inputs.append(("state", TensorProto.FLOAT, [None, 64]))
    row = helper.make_node("Constant", [], ["row"], value=numpy_helper.from_array(normal(1, 64)))
    nodes = [row, node, helper.make_node("Identity", ["on"], ["again"])]
    nodes.append(helper.make_node("Identity", ["next"], ["slice"]))
    body = _body(nodes, inputs, ["again", "next", "slice"][: 1 + outputs])
    trips = Fed(np.array(500 * n))
    return op("Loop", trips, np.array(True), start, body=body, outputs=outputs)


def _scan(n):
    inputs = [(name, TensorProto.FLOAT, [256]) for name in ("sum", "row")]
    nodes = [helper.make_node("Add", ["sum", "row"], ["next"])]
    nodes.append(helper.make_node("Tanh", ["next"], ["slice"]))
    body = _body(nodes, inputs, ["next", "slice"])
    return op("Scan", x(256), x(100 * n, 256), body=body, num_scan_inputs=1, outputs=2)


def _n_grams(n):
    words, pairs = np.arange(20_000), integers(200, 10_000, 2)
    pairs = np.unique(pairs, axis=0)
    return op(
        "TfIdfVectorizer",
        Fed(integers(200, 4 * n, 200) * (1 + integers(2, 200) * 120)),
        mode="TFIDF",
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=0,
        ngram_counts=[0, len(words)],
        ngram_indexes=np.arange(len(words) + len(pairs)),
        pool_int64s=np.concatenate([words, pairs.ravel()]),
        weights=uniform(len(words) + len(pairs)),
    )


def _machine(n):
    return op(
        "SVMRegressor",
        x(100 * n, 30),
        domain=ML,
        kernel_type="RBF",
        kernel_params=[0.03, 0.0, 3.0],
        n_supports=1000,
        support_vectors=normal(30_000),
        coefficients=normal(1000),
        rho=[0.1],
    )


def _quantised_product(n):
    a, b = Fed(integers(256, 16 * n, 768, dtype=np.uint8)), integers(64, 768, 768, dtype=np.int8)
    return op("MatMulInteger", a, b, np.array(128, np.uint8))


def _grid(n, mode):
    grid = Fed(uniform(n, 64, 64, 2, low=-1, high=1))
    return op("GridSample", x(n, 32, 64, 64), grid, mode=mode)


_CURVES = "Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Atanh Exp Tanh Erf Sigmoid Softplus Softsign"
_ACTIVATIONS = "Relu LeakyRelu Elu Selu Celu Gelu Mish HardSwish Round Sign IsNaN"
_POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}

CASES = {
    **{name: _mapped(name, -0.99, 0.99) for name in _CURVES.split()},
    **{name: _mapped(name, -4, 4) for name in _ACTIVATIONS.split()},
    **{name: _mapped(name, 1, 50) for name in ("Log", "Sqrt", "Reciprocal", "Acosh")},
    "Sin, large angles": _mapped("Sin", -1e5, 1e5),
    "Exp, float64": lambda n: op("Exp", x(128 * n, 768, dtype=np.float64)),
    "Sin, float64": lambda n: op("Sin", x(128 * n, 768, dtype=np.float64)),
    "Add": lambda n: op("Add", x(128 * n, 768), x(128 * n, 768)),
    "Add, by channel": lambda n: op("Add", x(n, 64, 56, 56), normal(64, 1, 1)),
    "Mul, three columns": lambda n: op("Mul", x(30_000 * n, 3), normal(3)),
    "Div, by row": lambda n: op("Div", x(10_000 * n, 10), Fed(uniform(10_000 * n, 1))),
    "Div, int64": lambda n: op("Div", Fed(integers(10**6, 10**5 * n)), ints(7)),
    "Pow": lambda n: op("Pow", Fed(uniform(128 * n, 768)), x(128 * n, 768)),
    "Pow, of 1.5": lambda n: op("Pow", Fed(uniform(128 * n, 768)), f(1.5)),
    "Mod, float": lambda n: op("Mod", x(128 * n, 768, scale=100), f(6.28), fmod=1),
    "Mod, int64": lambda n: op("Mod", Fed(integers(10**6, 10**5 * n)), ints(7)),
    "Max, of three": lambda n: op("Max", *[x(128 * n, 768)] * 3),
    "Less": lambda n: op("Less", x(128 * n, 768), f(0)),
    "And": lambda n: op("And", *[Fed(normal(128 * n, 768) > 0)] * 2),
    "Where": lambda n: op("Where", Fed(normal(128 * n, 768) > 0), x(128 * n, 768), f(0)),
    "Clip": lambda n: op("Clip", x(128 * n, 768), f(0), f(6)),
    "PRelu": lambda n: op("PRelu", x(n, 64, 56, 56), normal(64, 1, 1)),
    "Cast, to float16": lambda n: op("Cast", x(128 * n, 768), to=TensorProto.FLOAT16),
    "Cast, to int64": lambda n: op("Cast", x(128 * n, 768), to=TensorProto.INT64),
    "QuantizeLinear": lambda n: op("QuantizeLinear", x(128 * n, 768), f(0.03)),
    "DequantizeLinear": lambda n: op(
        "DequantizeLinear", Fed(integers(256, 128 * n, 768, dtype=np.uint8)), f(0.03)
    ),
    "DynamicQuantizeLinear": lambda n: op("DynamicQuantizeLinear", x(128 * n, 768), outputs=3),
    # Reductions and norms
    "ReduceSum, rows": lambda n: op("ReduceSum", x(128 * n, 768), ints(1)),
    "ReduceSum, columns": lambda n: op("ReduceSum", x(128 * n, 768), ints(0)),
    "ReduceSum, short rows": lambda n: op("ReduceSum", x(30_000 * n, 3), ints(1)),
    "ReduceSum, three columns": lambda n: op("ReduceSum", x(30_000 * n, 3), ints(0)),
    "ReduceMax, all": lambda n: op("ReduceMax", x(128 * n, 768)),
    "ReduceMean, channels": lambda n: op("ReduceMean", x(n, 64, 56, 56), ints(1)),
    "ReduceL2": lambda n: op("ReduceL2", x(128 * n, 768), ints(1)),
    "ReduceLogSumExp": lambda n: op("ReduceLogSumExp", x(128 * n, 768), ints(1)),
    "ArgMax, a vocabulary": lambda n: op("ArgMax", x(1, 49_152 * n), axis=1),
    "ArgMax, rows": lambda n: op("ArgMax", x(840 * n, 80), axis=1),
    "ArgMax, channels": lambda n: op("ArgMax", x(n, 21, 128, 128), axis=1),
    "Hardmax": lambda n: op("Hardmax", x(128 * n, 768)),
    "Softmax": lambda n: op("Softmax", x(12 * n, 128, 128)),
    "Softmax, short rows": lambda n: op("Softmax", x(10_000 * n, 3)),
    "Softmax, channels": lambda n: op("Softmax", x(n, 21, 128, 128), axis=1),
    "LogSoftmax": lambda n: op("LogSoftmax", x(n, 49_152)),
    "LayerNormalization": lambda n: op(
        "LayerNormalization", x(128 * n, 768), normal(768), normal(768)
    ),
    "BatchNormalization": lambda n: op("BatchNormalization", x(n, 64, 56, 56), *[uniform(64)] * 4),
    "InstanceNormalization": lambda n: op(
        "InstanceNormalization", x(n, 64, 56, 56), *[uniform(64)] * 2
    ),
    "GroupNormalization": lambda n: op(
        "GroupNormalization", x(n, 64, 56, 56), *[uniform(64)] * 2, num_groups=8
    ),
    "LpNormalization": lambda n: op("LpNormalization", x(128 * n, 768)),
    "LRN": lambda n: op("LRN", x(n, 64, 56, 56), size=5),
    "CumSum, a long row": lambda n: op("CumSum", x(100_000 * n), np.array(0)),
    "CumSum, rows": lambda n: op("CumSum", x(128 * n, 768), np.array(1)),
    "CumSum, columns": lambda n: op("CumSum", x(128 * n, 768), np.array(0)),
    # Selection
    "TopK, 50 of a vocabulary": lambda n: op("TopK", x(1, 49_152 * n), ints(50), outputs=2),
    "TopK, 10 of long rows": lambda n: op("TopK", x(4, 100_000 * n), ints(10), outputs=2),
    "TopK, 5 of many rows": lambda n: op("TopK", x(100 * n, 3000), ints(5), outputs=2, largest=0),
    "TopK, 2 of 8": lambda n: op("TopK", x(1000 * n, 8), ints(2), outputs=2),
    "TopK, 1": lambda n: op("TopK", x(840 * n, 80), ints(1), outputs=2),
    "TopK, a tenth": lambda n: op("TopK", x(10_000 * n), Fed(ints(1000 * n)), outputs=2),
    "TopK, all": lambda n: op("TopK", x(10_000 * n), Fed(ints(10_000 * n)), outputs=2),
    "TopK, ascending input": lambda n: op(
        "TopK", Fed(np.sort(normal(49_152 * n))), ints(50), outputs=2
    ),
    "NonZero": lambda n: op("NonZero", Fed(normal(128 * n, 768) > 1)),
    "Compress": lambda n: op("Compress", x(8400 * n, 6), Fed(normal(8400 * n) > 1), axis=0),
    "Unique": lambda n: op("Unique", Fed(integers(1000, 10_000 * n)), outputs=4),
    "NonMaxSuppression, one class": lambda n: _suppression(n, 1, 0.25),
    "NonMaxSuppression, 80 classes": lambda n: _suppression(n, 80, 0.25),
    # Movement
    "Transpose": lambda n: op("Transpose", x(128 * n, 768)),
    "Transpose, a power of two": lambda n: op("Transpose", x(n, 512, 1024), perm=[0, 2, 1]),
    "Transpose, a picture to planes": lambda n: op(
        "Transpose", x(n, 224, 224, 3), perm=[0, 3, 1, 2]
    ),
    "Transpose, planes to a picture": lambda n: op(
        "Transpose", x(n, 3, 224, 224), perm=[0, 2, 3, 1]
    ),
    "Transpose, heads": lambda n: op("Transpose", x(1, 128 * n, 12, 64), perm=[0, 2, 1, 3]),
    "Concat": lambda n: op("Concat", *[x(n, 32, 56, 56)] * 3, axis=1),
    "Concat, columns": lambda n: op("Concat", *[x(8400 * n, 1)] * 4, axis=1),
    "Split": lambda n: op("Split", x(128 * n, 768), axis=1, num_outputs=3, outputs=3),
    "Slice, every other": lambda n: op(
        "Slice", x(n, 3, 320, 320), ints(0, 0), ints(320, 320), ints(2, 3), ints(2, 2)
    ),
    "Slice, reversed": lambda n: op(
        "Slice", x(128 * n, 768), ints(-1), ints(-1000), ints(1), ints(-1)
    ),
    "Pad": lambda n: op("Pad", x(n, 64, 56, 56), ints(0, 0, 1, 1, 0, 0, 1, 1)),
    "Pad, reflect": lambda n: op(
        "Pad", x(n, 64, 56, 56), ints(0, 0, 1, 1, 0, 0, 1, 1), mode="reflect"
    ),
    "Pad, a signal": lambda n: op("Pad", x(1, 48_000 * n), ints(0, 200, 0, 200), mode="reflect"),
    "Tile": lambda n: op("Tile", x(128 * n, 64), ints(2, 6)),
    "Expand": lambda n: op("Expand", x(128 * n, 1), ints(1, 768)),
    "DepthToSpace": lambda n: op("DepthToSpace", x(n, 48, 64, 64), blocksize=4, mode="CRD"),
    "SpaceToDepth": lambda n: op("SpaceToDepth", x(n, 3, 256, 256), blocksize=2),
    "Trilu": lambda n: op("Trilu", x(n, 256, 256)),
    "OneHot": lambda n: op("OneHot", Fed(integers(1000, 100 * n)), np.array(1000), f([0, 1])),
    "Range": lambda n: op("Range", np.array(0), Fed(np.array(100_000 * n)), np.array(1)),
    "ReverseSequence": lambda n: op(
        "ReverseSequence", x(100, 4 * n, 256), Fed(integers(100, 4 * n) + 1)
    ),
    "Col2Im": lambda n: op("Col2Im", x(n, 16 * 9, 900), ints(32, 32), ints(3, 3)),
    "Gather, rows": lambda n: op("Gather", normal(30_000, 384), Fed(integers(30_000, 128 * n))),
    "Gather, columns": lambda n: op("Gather", x(128 * n, 768), Fed(integers(768, 256)), axis=1),
    "GatherElements": lambda n: op(
        "GatherElements", x(128 * n, 768), Fed(integers(768, 128 * n, 256)), axis=1
    ),
    "GatherND": lambda n: op("GatherND", x(256, 256, 4), Fed(integers(256, 10_000 * n, 2))),
    "ScatterElements": lambda n: op(
        "ScatterElements",
        x(128 * n, 768),
        Fed(integers(768, 128 * n, 256)),
        x(128 * n, 256),
        axis=1,
        reduction="add",
    ),
    "ScatterElements, a graph's edges": lambda n: op(
        "ScatterElements",
        x(1000 * n, 64),
        Fed(integers(1000, 5000 * n, 1).repeat(64, 1)),
        x(5000 * n, 64),
        reduction="add",
    ),
    "ScatterND": lambda n: op(
        "ScatterND", x(1000 * n, 64), Fed(np.arange(0, 1000 * n, 4)[:, None]), x(250 * n, 64)
    ),
    # Pictures
    "Resize, nearest": lambda n: _resize("nearest", (n, 64, 40, 40), 2),
    "Resize, nearest by 1.5": lambda n: _resize("nearest", (n, 3, 224, 224), 1.5),
    "Resize, linear": lambda n: _resize("linear", (n, 64, 40, 40), 2),
    "Resize, linear down": lambda n: _resize("linear", (n, 3, 480, 640), 0.4),
    "Resize, antialiased": lambda n: _resize("linear", (n, 3, 480, 640), 0.4, antialias=1),
    "Resize, cubic": lambda n: _resize("cubic", (n, 3, 128, 128), 2),
    "Resize, a signal": lambda n: _resize("linear", (1, 9, 100 * n), 300),
    "Resize, a volume": lambda n: _resize("linear", (n, 8, 16, 16, 16), 2),
    "GridSample": lambda n: _grid(n, "linear"),
    "GridSample, cubic": lambda n: _grid(n, "cubic"),
    "AffineGrid": lambda n: op("AffineGrid", x(n, 2, 3), Fed(ints(n, 3, 128, 128))),
    "RoiAlign": lambda n: op(
        "RoiAlign",
        x(1, 256, 50, 50),
        Fed(_regions(n)),
        Fed(integers(1, 30 * n)),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    ),
    "MaxRoiPool": lambda n: op(
        "MaxRoiPool",
        x(1, 256, 50, 50),
        Fed(np.pad(_regions(n), [(0, 0), (1, 0)])),
        pooled_shape=[7, 7],
    ),
    "MaxPool": lambda n: op("MaxPool", x(n, 64, 112, 112), **_POOL),
    "MaxPool, with indices": lambda n: op("MaxPool", x(n, 16, 112, 112), outputs=2, **_POOL),
    "MaxPool, 13 x 13": lambda n: op(
        "MaxPool", x(n, 256, 20, 20), kernel_shape=[13, 13], pads=[6] * 4
    ),
    "MaxPool, one channel": lambda n: op(
        "MaxPool", x(n, 1, 240, 320), kernel_shape=[9, 9], pads=[4] * 4
    ),
    "AveragePool": lambda n: op("AveragePool", x(n, 64, 112, 112), **_POOL),
    "AveragePool, a signal": lambda n: op("AveragePool", x(1, 7, 720 * n), kernel_shape=[25]),
    "LpPool": lambda n: op("LpPool", x(n, 16, 112, 112), **_POOL),
    "GlobalAveragePool": lambda n: op("GlobalAveragePool", x(n, 2048, 7, 7)),
    "GlobalMaxPool": lambda n: op("GlobalMaxPool", x(n, 64, 56, 56)),
    "MaxUnpool": lambda n: op(
        "MaxUnpool",
        x(n, 16, 56, 56),
        Fed(np.arange(n * 16 * 56 * 56).reshape(n, 16, 56, 56) * 4),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    # Products
    "MatMul": lambda n: op("MatMul", x(16 * n, 768), weights(768, 768)),
    "MatMul, two inputs": lambda n: op("MatMul", x(12 * n, 128, 64), x(12 * n, 64, 128)),
    "MatMul, tiny matrices": lambda n: op("MatMul", x(2000 * n, 4, 4), x(2000 * n, 4, 4)),
    "MatMul, one column": lambda n: op("MatMul", x(1000 * n, 384), x(384, 1)),
    "MatMul, float64": lambda n: op(
        "MatMul", x(16 * n, 512, dtype=np.float64), normal(512, 512, dtype=np.float64)
    ),
    "Gemm, a row by rows": lambda n: op("Gemm", x(1, 384), x(1000 * n, 384), transB=1),
    "Gemm, first transposed": lambda n: op("Gemm", x(256 * n, 128), x(256 * n, 128), transA=1),
    "MatMulInteger": _quantised_product,
    "Einsum, attention": lambda n: op(
        "Einsum", x(n, 128, 12, 64), x(n, 128, 12, 64), equation="bqhd,bkhd->bhqk"
    ),
    "Einsum, a chain": lambda n: op(
        "Einsum", x(64 * n, 64), x(64, 256), x(256, 8), equation="ij,jk,kl->il"
    ),
    "Einsum, row by row": lambda n: op(
        "Einsum", x(128 * n, 768), x(128 * n, 768), equation="ij,ij->i"
    ),
    "Einsum, outer": lambda n: op("Einsum", x(512 * n), x(64), equation="i,j->ij"),
    "Einsum, masks": lambda n: op(
        "Einsum", x(n, 100, 64), x(n, 64, 32, 32), equation="bqc,bchw->bqhw"
    ),
    "Det": lambda n: op("Det", x(1000 * n, 3, 3)),
    "Det, large": lambda n: op("Det", x(n, 64, 64, scale=0.2)),
    "Conv": lambda n: op("Conv", x(n, 64, 56, 56), weights(64, 64, 3, 3), pads=[1] * 4),
    "Conv, depthwise": lambda n: op(
        "Conv", x(n, 96, 56, 56), weights(96, 1, 3, 3), pads=[1] * 4, group=96
    ),
    "Conv, grouped": lambda n: op(
        "Conv", x(n, 128, 28, 28), weights(128, 4, 3, 3), pads=[1] * 4, group=32
    ),
    "Conv, to one channel": lambda n: op("Conv", x(1, 32, 8000 * n), weights(1, 32, 7)),
    "Conv, a blur": lambda n: op("Conv", x(n, 3, 224, 224), weights(3, 1, 11, 11), group=3),
    "Conv, a long filter": lambda n: op("Conv", x(1, 1, 20_000 * n), weights(1, 1, 16_000)),
    "Conv, dilated signal": lambda n: op(
        "Conv", x(1, 128, 1000 * n), weights(128, 128, 7), dilations=[3]
    ),
    "Conv, a filter bank": lambda n: op(
        "Conv", x(1, 1, 16_000 * n), weights(514, 1, 512), strides=[160]
    ),
    "Conv, a volume": lambda n: op(
        "Conv", x(n, 16, 16, 32, 32), weights(32, 16, 3, 3, 3), pads=[1] * 6
    ),
    "ConvTranspose": lambda n: op(
        "ConvTranspose", x(n, 64, 32, 32), weights(64, 32, 4, 4), strides=[2, 2], pads=[1] * 4
    ),
    "ConvTranspose, 3 x 3": lambda n: op(
        "ConvTranspose", x(n, 64, 32, 32), weights(64, 32, 3, 3), strides=[2, 2]
    ),
    "ConvTranspose, depthwise": lambda n: op(
        "ConvTranspose", x(n, 64, 32, 32), weights(64, 1, 4, 4), strides=[2, 2], group=64
    ),
    "ConvTranspose, a vocoder": lambda n: op(
        "ConvTranspose", x(1, 256, 100 * n), weights(256, 128, 16), strides=[8], pads=[4, 4]
    ),
    "ConvTranspose, overlap-add": lambda n: op(
        "ConvTranspose", x(1, 514, 100 * n), weights(514, 1, 512), strides=[160]
    ),
    "ConvTranspose, a volume": lambda n: op(
        "ConvTranspose", x(n, 32, 8, 16, 16), weights(32, 16, 2, 2, 2), strides=[2] * 3
    ),
    "DeformConv": lambda n: op(
        "DeformConv", x(n, 32, 30, 30), weights(32, 32, 3, 3), x(n, 18, 28, 28)
    ),
    # Sequences and signals
    "LSTM": lambda n: _recurrent("LSTM", 4, 50 * n, 1, 256),
    "LSTM, both ways": lambda n: _recurrent("LSTM", 4, 50 * n, 1, 128, 2),
    "LSTM, a batch": lambda n: _recurrent("LSTM", 4, 50, 8 * n, 128),
    "GRU": lambda n: _recurrent("GRU", 3, 50 * n, 1, 256, linear_before_reset=1),
    "GRU, small": lambda n: _recurrent("GRU", 3, 500 * n, 1, 16),
    "RNN": lambda n: _recurrent("RNN", 1, 50 * n, 4, 256),
    "Loop, stacking": lambda n: _loop(
        n, x(1, 64), helper.make_node("Add", ["state", "row"], ["next"]), 2
    ),
    "Loop, appending": lambda n: _loop(
        n, x(1, 64), helper.make_node("Concat", ["state", "row"], ["next"], axis=0), 1
    ),
    "Scan": _scan,
    "DFT, 512": lambda n: op("DFT", x(100 * n, 512, 1), None, np.array(1), onesided=1),
    "DFT, 400": lambda n: op("DFT", x(10 * n, 400, 1), None, np.array(1), onesided=1),
    "DFT, 65,536": lambda n: op("DFT", x(n, 65_536, 2), None, np.array(1)),
    "DFT, any length": lambda n: op("DFT", x(1, 4801 * n, 2, dtype=np.float64), None, np.array(1)),
    "STFT": lambda n: op("STFT", x(1, 16_000 * n, 1), np.array(256), uniform(1024)),
    # Tables
    "TfIdfVectorizer": _n_grams,
    "LabelEncoder": lambda n: op(
        "LabelEncoder",
        Fed(integers(30_000, 1000 * n)),
        domain=ML,
        keys_int64s=np.arange(10_000) * 3,
        values_int64s=np.arange(10_000),
    ),
    "OneHotEncoder": lambda n: op(
        "OneHotEncoder", Fed(integers(500, 100 * n)), domain=ML, cats_int64s=np.arange(500)
    ),
    "Scaler": lambda n: op(
        "Scaler", x(1000 * n, 30), domain=ML, offset=normal(30), scale=normal(30)
    ),
    "Imputer": lambda n: op(
        "Imputer",
        x(1000 * n, 30),
        domain=ML,
        imputed_value_floats=normal(30),
        replaced_value_float=np.nan,
    ),
    "Normalizer": lambda n: op("Normalizer", x(1000 * n, 30), domain=ML, norm="L2"),
    "ArrayFeatureExtractor": lambda n: op(
        "ArrayFeatureExtractor", x(1000 * n, 30), integers(30, 12), domain=ML
    ),
    "LinearClassifier": lambda n: op(
        "LinearClassifier",
        x(1000 * n, 30),
        domain=ML,
        outputs=2,
        coefficients=normal(90),
        intercepts=normal(3),
        classlabels_ints=[0, 1, 2],
        post_transform="SOFTMAX",
    ),
    "SVMRegressor": _machine,
}
