"""Declarations, external data, and what is said about models that cannot load."""

import numpy as np
import onnx
import pytest
from frontends.onnx.graphs import Fixed, floats, one_node, parse
from support import run_unoptimised, shared

import nnkiln
from nnkiln.errors import InvalidModel, Unsupported
from nnkiln.frontends.formats import open_reader
from nnkiln.frontends.translate import translate
from nnkiln.program.signature import Facts


def translated(data, folder=None):
    return translate(open_reader(data, path=folder and folder / "m.onnx"), Facts(), {})


def body(nodes, opset=18):
    return parse(f"g (float[2, 3] x) => (float[2, 3] y) {{ {nodes} }}", opset)


def test_unnamed_dimensions_are_distinct():
    data = parse("g (float[?, -1, n] x, float[?, x_0] z) => (float[] y) { y = Relu (x) }")
    sizes = [size for port in open_reader(data).description.inputs for size in port.info.shape]
    assert len(set(sizes)) == 5
    assert {"n", "x_0"} < set(sizes)


def test_an_initializer_among_the_inputs_is_a_constant():
    data = parse("g (float[1] x, float[1] w) => (float[1] y) <float[1] w = {2}> { y = Mul (x, w) }")
    assert [port.name for port in translated(data).inputs] == ["x"]


def test_declared_outputs_are_only_informative():
    (output,) = translated(parse("g (float[n] x) => (int8[7, 7] y) { y = Relu (x) }")).outputs
    assert str(output.info) == "float32[n]"


def test_nodes_may_come_in_any_order():
    x = floats(2, 3)
    np.testing.assert_array_equal(
        run_unoptimised(body("y = Neg (t)  t = Abs (x)"), {"x": x}), [-abs(x)]
    )


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Add (x, ghost)", "Add node for 'y': nothing defines 'ghost'"),
        ("t = Relu (x)", "nothing defines the output 'y'"),
        ("t = Add (x, y)  y = Relu (t)", "cycle"),
        ("y = Relu (x)  y = Neg (x)", "Neg node for 'y': 'y' is defined twice"),
        ("x = Relu (x)  y = Neg (x)", "'x' is defined twice"),
        ("[sum] y = Add (x)", "Add node 'sum': it has 1 inputs, but must have at least 2"),
        ('y = Add (x, "")', "input 'B' is missing"),
        ("y = Softmax <axis = 1.5> (x)", "attribute 'axis' must be INT, not FLOAT"),
        ("y = Softmax <axis = 2> (x)", "axis 2 is out of range for rank 2"),
        ("y = Concat (x, x)", "attribute 'axis' is missing"),
        ("y = Reshape (x, x)", "input 'shape' cannot be float32"),
        ("y = MatMul (x, x)", r"MatMul node for 'y': cannot multiply float32\[2, 3\] by"),
        ("y = Cast <to = 999> (x)", "999 is not one of ONNX's element types"),
    ],
)
def test_an_inconsistent_graph_names_its_cause(nodes, cause):
    with pytest.raises(InvalidModel, match=cause):
        translated(body(nodes))


def test_every_unsupported_node_is_listed_at_once():
    nodes = """
        [odd] a = Relu <sharpness = 3> (x)
        [first] b = local.Mystery (x)
        [second] c = ImageDecoder (b)
        [text] d = Cast <to = 8> (x)
        y = If (c) <then_branch = t () => (float[] r) { [nested] r = local.Deep (a) },
                    else_branch = e () => (float[] s) { s = Relu (d) }>"""
    with pytest.raises(Unsupported) as caught:
        translated(body(nodes, 20))
    assert caught.value.reasons == (
        "Relu node 'odd': attribute 'sharpness' is not supported",
        "Mystery node 'first': the operator local.Mystery is not supported",
        "ImageDecoder node 'second': the operator ai.onnx.ImageDecoder is not supported",
        "Cast node 'text': a cast of numbers to strings is not supported",
        "Deep node 'nested': the operator local.Deep is not supported",
    )


def test_an_old_model_that_the_converter_cannot_upgrade_is_refused():
    with pytest.raises(Unsupported, match="cannot upgrade opset 6"):
        translated(body("y = Dropout <is_test = 0> (x)", opset=6))


def test_an_input_of_another_type_is_refused():
    with pytest.raises(Unsupported, match="input 'x': tensors of complex64"):
        open_reader(parse("g (complex64[1] x) => (complex64[1] y) { y = Identity (x) }"))


WEIGHTS = floats(3)


def adder():
    data, _ = one_node("Add", 18, [floats(3), Fixed(WEIGHTS)])
    return onnx.load_from_string(data)


def test_tensor_data_of_the_wrong_length():
    model = adder()
    model.graph.initializer[0].raw_data = bytes(11)
    with pytest.raises(InvalidModel, match=r"tensor 'x1' .* takes 12 bytes, but has 11"):
        open_reader(model.SerializeToString())


def test_a_sparse_initializer():
    model = adder()
    values = onnx.numpy_helper.from_array(WEIGHTS[:1], model.graph.initializer.pop().name)
    indices = onnx.numpy_helper.from_array(np.array([2]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [3]))
    (y,) = run_unoptimised(model.SerializeToString(), {"x0": np.zeros(3, np.float32)})
    np.testing.assert_array_equal(y, [0, 0, WEIGHTS[0]])


def with_external_data(**fields):
    model = adder()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in fields.items():
        tensor.external_data.add(key=key, value=str(value))
    return model.SerializeToString()


@pytest.fixture
def folder(tmp_path):
    inner = tmp_path / "model"
    inner.mkdir()
    (inner / "weights").write_bytes(b"head" + WEIGHTS.tobytes())
    (tmp_path / "outside").write_bytes(WEIGHTS.tobytes())
    (inner / "link").symlink_to(tmp_path / "outside")
    return inner


def test_external_data(folder):
    reader = open_reader(with_external_data(location="weights", offset=4), path=folder / "m.onnx")
    (total,) = translate(reader, Facts(), {"x0": np.zeros(3, np.float32)}).graph.outputs
    np.testing.assert_array_equal(total.constant, WEIGHTS)


@pytest.mark.parametrize("stated", [{}, {"length": 0}])
def test_external_data_with_no_length_has_its_tensors_size(tmp_path, stated):
    """Five 4-bit numbers take three bytes, and the other tensors' bytes follow them."""
    text = """g (float[5] x) => (float[5] y) <int4[5] q = {0, 0, 0, 0, 0}, float scale = {0}> {
        w = DequantizeLinear(q, scale)
        y = Add(x, w)
    }"""
    model = onnx.load_from_string(parse(text, opset=21))
    (tmp_path / "w").write_bytes(b"\xf1\x87\x03" + np.float32(0.5).tobytes() + b"the rest")
    for tensor, offset in zip(model.graph.initializer, (0, 3), strict=True):
        tensor.ClearField("int32_data")
        tensor.ClearField("float_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": "w", "offset": offset, **stated}.items():
            tensor.external_data.add(key=key, value=str(value))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    y = nnkiln.load(tmp_path / "m.onnx")(np.zeros(5, np.float32))
    assert y.tolist() == [0.5, -0.5, 3.5, -4, 1.5]
    (tmp_path / "w").write_bytes(b"\xf1\x87")
    with pytest.raises(InvalidModel, match="3 bytes at offset 0 do not fit"):
        nnkiln.load(tmp_path / "m.onnx")


def test_external_data_stays_in_the_folder(folder):
    for location in ("../outside", "link", folder.parent / "outside"):
        with pytest.raises(InvalidModel, match="outside the model's folder"):
            translated(with_external_data(location=location), folder)
    with pytest.raises(InvalidModel, match="load the model from its path"):
        translated(with_external_data(location="weights"))


@pytest.mark.parametrize(
    "fields",
    [
        {"location": "absent"},
        {"location": ""},
        {"location": "weights", "offset": 8},
        {"location": "weights", "length": 16},
        {"location": "we\0ghts"},
        {"location": "weights", "offset": 8, "length": 12},
        {"location": "weights", "offset": -4},
        {"location": "weights", "offset": "four"},
    ],
)
def test_external_data_that_does_not_fit(folder, fields):
    with pytest.raises(InvalidModel, match="tensor 'x1'"):
        translated(with_external_data(**fields), folder)


def test_a_truncated_file_is_invalid():
    data = shared("models/odp/mnist-12.onnx").read_bytes()
    for length in [*range(40), *range(40, len(data), 997), *range(len(data) - 40, len(data))]:
        with pytest.raises(InvalidModel):
            translated(data[:length])


@pytest.mark.parametrize("data", [b"hello, world\n", b'{"model": 1}', bytes(64), b"\x08\x07"])
def test_a_foreign_file_is_invalid(data):
    with pytest.raises(InvalidModel):
        open_reader(data)


def test_a_git_lfs_pointer_is_named():
    with pytest.raises(InvalidModel, match="git lfs pull"):
        nnkiln.load(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")


def test_opset_6_goes_through_the_converter():
    x, bias, weights = floats(2, 3, 64), floats(3), floats(64, 4096)
    text = """g (float[n, 3, 64] x, float[3] b, float[64, 4096] w) => (float[n, 3, 4096] y) {
        sum = Add <broadcast = 1, axis = 1> (x, b)  kept = Dropout <is_test = 1> (sum)
        y = MatMul(kept, w) }"""
    model = onnx.load_from_string(parse(text, 6))
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    actual = nnkiln.load(model)(x, bias)
    np.testing.assert_allclose(actual, (x + bias[:, None]) @ weights, atol=1e-4)
