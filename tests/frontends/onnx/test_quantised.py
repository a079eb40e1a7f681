"""Quantised ONNX against ONNX Runtime: an operator to one step, a network to its own spread."""

import numpy as np
import onnx
import onnxruntime
import pytest
from frontends.onnx.domains import foreign_node
from frontends.onnx.graphs import (
    Fixed,
    assert_close,
    assert_matches_peer,
    fixed,
    floats,
    one_node,
    parse,
    run_compiled,
    run_peer,
)
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from support import large_model

import nnkiln
from nnkiln.frontends.formats import open_reader
from nnkiln.frontends.onnx.ops.gguf import FORMATS
from nnkiln.frontends.translate import translate
from nnkiln.ir import ops
from nnkiln.program.signature import Facts

u8, i8 = np.uint8, np.int8


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(
        limits.min, limits.max, shape, dtype, True
    )


def weights(*shape, seed=0):
    """Seven bits, since ONNX Runtime's kernels saturate on full ones where the CPU lacks VNNI."""
    return integers(i8, *shape, seed=seed) // 2


def grid(scale, zero_point, dtype=u8):
    return [fixed(scale, np.float32), fixed(zero_point, dtype)]


def activation(*shape, seed=0):
    return [integers(u8, *shape, seed=seed), *grid(0.03 + seed / 100, 117 - 9 * seed)]


def scales(count):
    return np.linspace(0.002, 0.004, count, dtype=np.float32)


def assert_within_one_step(data, feed):
    ((ours,), (theirs,)) = run_compiled(data, feed), run_peer(data, feed)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert len(np.unique(theirs)) > 4, "the case saturates, and so shows nothing"
    gaps = np.abs(ours.astype(int) - theirs)
    assert gaps.max() <= 1
    assert gaps.mean() < 0.1


def nodes_of(data):
    return translate(open_reader(data), Facts(), {}).graph.nodes


def product_types(data):
    products = (node for node in nodes_of(data) if isinstance(node.op, ops.Product))
    return [tuple(str(x.dtype) for x in node.inputs[:2]) for node in products]


@pytest.mark.parametrize("dtype", [u8, i8, np.uint16, np.int16])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((), {}), ((5,), {}), ((7,), {"axis": -1}), ((2, 5, 3), {"axis": 2, "block_size": 3})],
)
def test_conversions_are_exact(dtype, shape, attributes):
    parameters = [Fixed(np.abs(floats(*shape)) / 50), Fixed(integers(dtype, *shape) // 2)]
    for op_type, x in [("Quantize", floats(2, 5, 7)), ("Dequantize", integers(dtype, 2, 5, 7))]:
        parameters = [Fixed(np.asarray(p.array)) for p in parameters]
        model = one_node(f"{op_type}Linear", 21, [x, *parameters], symbolic=True, **attributes)
        np.testing.assert_array_equal(run_compiled(*model), run_peer(*model), strict=True)


def test_ties_go_to_even_before_the_zero_point_is_added():
    x = np.array([-np.inf, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 1e30], np.float32)
    (y,) = run_compiled(*one_node("QuantizeLinear", 13, [x, *grid(1, 3, i8)]))
    assert y.tolist() == [-128, 1, 1, 3, 3, 5, 5, 127]


def test_four_bit_weights():
    model = onnx.load_from_string(
        one_node("DequantizeLinear", 21, [fixed(0), scales(3)], axis=0)[0]
    )
    packed = onnx.helper.make_tensor("x0", onnx.TensorProto.INT4, (3, 3), range(-4, 5))
    model.graph.initializer[0].CopyFrom(packed)
    assert_matches_peer(model.SerializeToString(), {"x1": scales(3)}, run_compiled)


@pytest.mark.parametrize(
    "x",
    [
        floats(3, 50),
        floats(2, 3, 300),
        floats(),
        np.abs(floats(9)),
        -np.abs(floats(9)),
        0 * floats(4),
    ],
)
def test_dynamic_quantisation(x):
    assert_matches_peer(*one_node("DynamicQuantizeLinear", 11, [x], outputs=3), run_compiled)


CONVOLUTIONS = [
    ((6, 8, 3, 3), {"pads": [1, 2, 0, 1]}),
    ((8, 1, 3, 3), {"group": 8, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ((6, 4, 2, 3), {"group": 2, "dilations": [2, 1]}),
]


@pytest.mark.parametrize(("shape", "attributes"), CONVOLUTIONS)
@pytest.mark.parametrize("dtype", [u8, i8])
def test_qlinear_conv(shape, attributes, dtype):
    x = [integers(dtype, 2, 8, 7, 9), *grid(0.02, 21, dtype)]
    w = [Fixed(weights(*shape)), *grid(scales(shape[0]), [0] * shape[0], i8)]
    bias = fixed(integers(np.int16, shape[0]) // 8, np.int32)
    inputs = [*x, *w, *grid(0.03, 100 if dtype == u8 else -7, dtype), bias]
    assert_within_one_step(*one_node("QLinearConv", 10, inputs, **attributes))


@pytest.mark.parametrize(("shape", "attributes"), CONVOLUTIONS)
@pytest.mark.parametrize("stored", [Fixed, np.asarray], ids=["stored", "given"])
def test_conv_integer_with_a_zero_point_that_takes_the_run(shape, attributes, stored):
    inputs = [integers(u8, 2, 8, 7, 9), stored(integers(u8, *shape)), u8(200), fixed(17, u8)]
    assert_matches_peer(*one_node("ConvInteger", 10, inputs, **attributes), run_compiled)


@pytest.mark.parametrize(
    ("left", "right"), [((3, 5, 33), (33, 20)), ((33,), (33, 4)), ((5, 33), (2, 33, 6))]
)
def test_matmul_integer(left, right):
    per_column = integers(u8, *right[:-2], *[1] * (len(right) - 2), right[-1])
    inputs = [integers(u8, *left), Fixed(integers(u8, *right)), u8(131), Fixed(per_column)]
    assert_matches_peer(*one_node("MatMulInteger", 10, inputs), run_compiled)


def test_matmul_integer_with_a_zero_point_for_each_row():
    a, b, zero_points = integers(i8, 4, 9), integers(i8, 9, 4), integers(i8, 4)
    (y,) = run_compiled(*one_node("MatMulInteger", 10, [a, Fixed(b), zero_points]))
    np.testing.assert_array_equal(y, (a.astype(int) - zero_points[:, None]) @ b)


def test_qlinear_matmul():
    b = [Fixed(weights(33, 20)), *grid(scales(20), np.arange(20), i8)]
    inputs = [*activation(2, 5, 33), *b, *grid(0.04, 130)]
    assert_within_one_step(*one_node("QLinearMatMul", 10, inputs))


def microsoft(op_type, inputs, outputs=1, **attributes):
    return foreign_node("com.microsoft", 1, op_type, inputs, outputs=outputs, attributes=attributes)


IMAGE = activation(2, 6, 7, 8)
OTHER = activation(2, 6, 7, 8, seed=1)
MATRIX = [Fixed(weights(20, 33)), *grid(scales(20), [0] * 20, i8)]
BIAS = fixed(integers(np.int16, 20), np.int32)
POOL = {"kernel_shape": [3, 2], "pads": [1, 1, 1, 0], "strides": [2, 1]}


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("QLinearAdd", [*IMAGE, *activation(6, 1, 8, seed=1), *grid(0.07, 120)], {}),
        ("QLinearMul", [*IMAGE, *OTHER, *grid(0.13, 120)], {}),
        ("QLinearSigmoid", [*IMAGE, *grid(1 / 256, 0)], {}),
        ("QLinearLeakyRelu", [*IMAGE, *grid(0.023, 40)], {"alpha": 0.2}),
        ("QLinearSoftmax", [*IMAGE, *grid(1 / 256, 0)], {"axis": 1, "opset": 13}),
        ("QLinearSoftmax", [*IMAGE, *grid(1 / 256, 0)], {"axis": 2, "opset": 11}),
        ("QLinearGlobalAveragePool", [*IMAGE, *grid(0.01, 90)], {"channels_last": 0}),
        ("QLinearGlobalAveragePool", [*IMAGE, *grid(0.01, 90)], {"channels_last": 1}),
        ("QLinearAveragePool", [*IMAGE, *grid(0.023, 90)], POOL),
        ("QLinearAveragePool", [*IMAGE, *grid(0.023, 90)], {**POOL, "channels_last": 1}),
        ("QLinearConcat", [*grid(0.03, 117), *IMAGE, *OTHER], {"axis": -3}),
        ("QLinearWhere", [floats(7, 8) > 0, *IMAGE, *OTHER, *grid(0.037, 99)], {}),
        ("QGemm", [*activation(5, 33), *MATRIX, BIAS, *grid(0.05, 120)], {"transB": 1}),
        ("QGemm", [*activation(33, 5), *MATRIX, None, *grid(0.05, 9)], {"transA": 1, "transB": 1}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_quantisers_own_operators(op_type, inputs, attributes):
    assert_within_one_step(*microsoft(op_type, inputs, **attributes))


def test_products_with_float_results():
    (x, scale, zero), b, bias = activation(5, 33), Fixed(weights(33, 20)), Fixed(floats(20))
    b_scale, b_zero = grid(scales(20), np.arange(20), i8)
    for model in [
        microsoft("QGemm", [x, scale, zero, *MATRIX, BIAS], transB=1, alpha=0.5),
        microsoft("MatMulIntegerToFloat", [x, b, scale, b_scale, zero, b_zero, bias]),
        microsoft("DynamicQuantizeMatMul", [floats(2, 5, 33), b, b_scale, b_zero, bias]),
    ]:
        assert_matches_peer(*model, run_compiled)


def test_dynamically_quantised_lstm():
    w, r = Fixed(weights(2, 5, 24)), Fixed(weights(2, 6, 24))
    by_column = grid(scales(48).reshape(2, 24), np.zeros((2, 24)), i8)
    inputs = [floats(4, 3, 5), w, r, Fixed(floats(2, 48)), *[None] * 4]
    inputs += [*by_column, *grid(scales(2), [0, 0], i8)]
    model = microsoft("DynamicQuantizeLSTM", inputs, 3, hidden_size=6, direction="bidirectional")
    assert_matches_peer(*model, run_compiled)


def qdq(body, shape, stored, axis=0):
    """`body` turns the dequantised x, w and b into y, which is quantised."""
    model = onnx.load_from_string(
        parse(f"""g (uint8{list(shape)} q) => (uint8 out) {{
            x = DequantizeLinear(q, xs, xz)
            w = DequantizeLinear<axis = {axis}>(wq, ws)
            b = DequantizeLinear<axis = 0>(bq, bs)
            {body}
            out = QuantizeLinear(y, ys, yz)
        }}""")
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    count, step = stored["wq"].shape[axis], np.float32(0.03)
    arrays = {"xs": step, "xz": u8(117), "ys": np.float32(0.05), "yz": u8(120), "ws": scales(count)}
    arrays |= {"bq": integers(np.int16, count).astype(np.int32) // 4, "bs": step * scales(count)}
    for name, array in (arrays | stored).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model.SerializeToString(), {"q": integers(u8, *shape)}


FILTERS = {"wq": weights(6, 8, 3, 3)}
CONV = "Conv<pads = [1, 1, 1, 1]>"


@pytest.mark.parametrize(
    ("body", "shape", "stored", "axis"),
    [
        (f"y = {CONV}(x, w, b)", (2, 8, 5, 5), FILTERS, 0),
        (f"c = {CONV}(x, w, b) y = Relu(c)", (2, 8, 5, 5), FILTERS, 0),
        (f"y = {CONV}(x, w, b)", (2, 8, 5, 5), {**FILTERS, "bs": scales(6) / 9}, 0),
        (f"y = {CONV}(x, w, f)", (2, 8, 5, 5), {**FILTERS, "f": floats(6)}, 0),
        (f"p = MaxPool<kernel_shape = [2, 2]>(x) y = {CONV}(p, w)", (2, 8, 5, 5), FILTERS, 0),
        ("f = Flatten(x) y = Gemm<transB = 1>(f, w, b)", (5, 3, 11), {"wq": weights(20, 33)}, 0),
        ("y = MatMul(x, w)", (2, 5, 33), {"wq": weights(33, 20)}, 1),
        ("t = Transpose(w) y = MatMul(x, t)", (2, 5, 33), {"wq": weights(20, 33)}, 0),
    ],
)
def test_qdq_groups_become_integer_products(body, shape, stored, axis):
    data, feed = qdq(body, shape, stored, axis)
    assert product_types(data) == [("uint8", "int8")]
    assert_within_one_step(data, feed)


@pytest.mark.parametrize(
    ("body", "stored"),
    [
        ("y = MatMul(x, w)", {"wq": weights(33, 20)}),  # the scale varies along the sum
        ("y = Gemm<transB = 1, alpha = 0.5>(x, w, b)", {"wq": weights(20, 33)}),
    ],
)
def test_other_qdq_groups_stay_in_float(body, stored):
    data, feed = qdq(body, (5, 33), stored)
    assert product_types(data) == [("float32", "float32")]
    assert_within_one_step(data, feed)


def test_a_bias_near_the_end_of_int32_does_not_wrap():
    stored = {"wq": weights(20, 33), "bq": np.full(20, 2**31 - 1, np.int32)}
    (y,) = run_compiled(*qdq("y = Gemm<transB = 1>(x, w, b)", (5, 33), stored))
    assert np.all(y == 255)


def test_a_pool_between_equal_scales_never_leaves_the_integers():
    stored = {**FILTERS, "ys": np.float32(0.03), "yz": u8(117)}
    data, feed = qdq("y = MaxPool<kernel_shape = [2, 2]>(x)", (2, 8, 5, 5), stored)
    assert {str(node.output.dtype) for node in nodes_of(data)} == {"uint8"}
    assert_close(run_compiled(data, feed), run_peer(data, feed))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("QuantizeLinear", [floats(2, 5), scales(4)], {}, "must have the shape"),
        ("QuantizeLinear", [floats(2, 5), floats(2, 2)], {"block_size": 2}, "3 blocks, not 2"),
        (
            "ConvInteger",
            [integers(u8, 1, 2, 3), weights(2, 2, 1), integers(u8, 2)],
            {},
            "one scale",
        ),
    ],
)
def test_invalid_parameters(op_type, inputs, attributes, message):
    with pytest.raises(nnkiln.InvalidModel, match=message):
        run_compiled(*one_node(op_type, 21, inputs, **attributes))


@pytest.mark.parametrize("name", FORMATS)
def test_packed_formats(name):
    """Against the standard's own decoder, since ONNX Runtime has none."""
    elements, size, _ = FORMATS[name]
    blocks = integers(u8, 6, size)
    blocks[:, [0, 1, 3, -3, -1]] &= 0xBF  # keeps the scales finite
    blocks[:, 0] |= 0x20  # and a power of two among the normal numbers
    data, feed = one_node(
        "DequantizePacked", 29, [blocks.ravel()], format=name, shape=[3, 2 * elements]
    )
    expected = ReferenceEvaluator(data).run(None, feed)
    np.testing.assert_array_equal(run_compiled(data, feed), expected, strict=True)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_n_bits(bits, has_zero_points):
    zero_points = Fixed(integers(u8, 6, -(-3 * bits // 8))) if has_zero_points else None
    inputs = [floats(2, 5, 70), Fixed(integers(u8, 6, 3, 4 * bits)), Fixed(floats(6, 3))]
    inputs += [zero_points, None, Fixed(floats(6))]
    model = microsoft("MatMulNBits", inputs, K=70, N=6, bits=bits, block_size=32)
    assert_matches_peer(*model, run_compiled)


def assert_within_twice_the_peers_spread(data, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    (optimised,) = onnxruntime.InferenceSession(data, options).run(None, feed)
    (plain,), (ours,) = run_peer(data, feed), run_compiled(data, feed)
    assert np.abs(ours - plain).max() <= 2 * np.abs(optimised - plain).max()


NETWORK = """g (float[N, 3, 12, 12] x) => (float[N, 10] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w0, b0)
    r = Relu(c)
    d = Conv<group = 8, pads = [1, 1, 1, 1]>(r, w1, b0)
    l = LeakyRelu(d)
    s = Sigmoid(d)
    m = Mul(l, s)
    a = Add(m, r)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
    v = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(a)
    j = Concat<axis = 1>(p, v)
    g = GlobalAveragePool(j)
    f = Flatten(g)
    h = MatMul(f, w2)
    e = Gemm<transB = 1>(h, w3, b3)
    y = Softmax(e)
}"""
SHAPES = {"w0": (8, 3, 3, 3), "w1": (8, 1, 3, 3), "w2": (16, 12), "w3": (10, 12)}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_what_the_peers_quantiser_writes(form, tmp_path):
    model, path = onnx.load_from_string(parse(NETWORK)), tmp_path / "quantised.onnx"
    for name, shape in {**SHAPES, "b0": (8,), "b3": (10,)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(floats(*shape) / 4, name))
    feed = {"x": floats(5, 3, 12, 12)}
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, weight_type=quantization.QuantType.QUInt8)
    else:
        options = {"per_channel": True, "reduce_range": True}
        options["activation_type"] = quantization.QuantType.QUInt8
        quantization.quantize_static(
            model, path, Calibration(feed), quantization.QuantFormat[form], **options
        )
    data = path.read_bytes()
    assert [x for x, _ in product_types(data)] == ["uint8"] * 4
    # One step of the quantised probabilities.
    np.testing.assert_allclose(run_compiled(data, feed), run_peer(data, feed), rtol=0, atol=1 / 254)


def test_resnet18():
    data = large_model("resnet18_qdq.onnx").read_bytes()
    assert product_types(data) == [("uint8", "int8")] * 21
    assert_within_twice_the_peers_spread(data, {"input": floats(2, 3, 224, 224)})


def test_minilm():
    data = large_model("minilm_quantized.onnx").read_bytes()
    assert product_types(data).count(("uint8", "int8")) == 36
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 64))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    assert_within_twice_the_peers_spread(data, feed)
