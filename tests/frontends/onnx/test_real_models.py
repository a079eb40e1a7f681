"""Trained networks against ONNX Runtime, and the classic ones that ship with ONNX."""

import itertools
import math
import mmap
from pathlib import Path

import numpy as np
import onnx
import pytest
from frontends.onnx.graphs import assert_close, floats, parse, run_peer
from onnx import numpy_helper
from support import FULL, large_model, shared

import nnkiln
from nnkiln.frontends.formats import open_reader
from nnkiln.frontends.translate import translate
from nnkiln.program.signature import Facts

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def translated(path):
    return translate(open_reader(path.read_bytes()), Facts(), {})


def assert_agrees(path, feeds):
    model = nnkiln.load(path, cache=False)
    for feed in feeds:
        assert_close(list(model.run(feed).values()), run_peer(path.read_bytes(), feed))


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    mask = (np.arange(length) < length - np.arange(batch)[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def test_minilm_keeps_its_sizes_symbolic():
    network = translated(large_model("minilm.onnx"))
    assert network.outputs[0].info.shape == ("batch_size", "sequence_length", 384)
    assert not network.graph.definers


def test_minilm():
    assert_agrees(large_model("minilm.onnx"), [tokens(1, 1), tokens(3, 17), tokens(1, 512)])


def data_bytes():
    """Resident bytes would also count the compiler's freed pages, as malloc reuses them."""
    return int(Path("/proc/self/statm").read_text().split()[5]) * mmap.PAGESIZE


def assert_one_program_and_flat_memory(model, run, shapes):
    """The workspace is kept between runs, so the largest shapes go first."""
    shapes = sorted(shapes, key=math.prod, reverse=True)
    for shape in shapes[:10]:
        run(*shape)
    before = data_bytes()
    for shape in shapes[10:]:
        run(*shape)
    assert data_bytes() - before < 2 << 20  # 2 KB a shape, were there 1,000
    assert model.stats().compiles == 1


@pytest.mark.parametrize("name", ["minilm", "minilm_quantized"] if FULL else ["minilm_quantized"])
def test_minilm_takes_any_shape_after_one_compile(name):
    model = nnkiln.load(large_model(f"{name}.onnx"), cache=False)

    def run(batch, length):
        (y,) = model.run(tokens(batch, length)).values()
        assert y.shape == (batch, length, 384) and np.isfinite(y).all()

    alone = itertools.product([1], range(1, 513) if FULL else [1, 2, 3, 17, 512])
    batched = itertools.product(range(2, 27 if FULL else 6), range(1, 21 if FULL else 6))
    assert_one_program_and_flat_memory(model, run, [*alone, *batched])
    with pytest.raises(nnkiln.InvalidInput):
        run(1, 513)


def test_memory_is_flat_over_a_thousand_shapes():
    text = """g (float[B, L, 8] x) => (float[B, L, 8] y) {
        keys = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(x, keys)
        weights = Softmax(scores)
        y = MatMul(weights, x)
    }"""
    model = nnkiln.load(parse(text), cache=False)
    shapes = itertools.product(range(1, 11), range(1, 101))
    assert_one_program_and_flat_memory(model, lambda *shape: model(floats(*shape, 8)), shapes)


def test_magika():
    path = shared("models/magika/magika_v3_3.onnx")
    assert not translated(path).graph.definers
    text = np.frombuffer(shared("design.md").read_bytes()[: 3 * 2048], np.uint8)
    rows = text.reshape(3, 2048).astype(np.int32)
    assert_agrees(path, [{"bytes": rows[:1]}, {"bytes": rows}])


def test_resnet18():
    path = large_model("resnet18.onnx")
    (port,) = translated(path).inputs
    assert_agrees(path, [{port.name: floats(2, 3, 224, 224)}])


def test_mnist():
    assert_agrees(shared("models/odp/mnist-12.onnx"), [{"Input3": floats(1, 1, 28, 28)}])


def test_there_are_nine_classic_networks():
    assert len(LIGHT) == 9


def with_seeded_weights(path):
    """ONNX ships these with one number for all weights, which gives one output for any input."""
    model, random = onnx.load(path), np.random.default_rng(0)
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    users = {name: (node, index) for node in graph.node for index, name in enumerate(node.input)}

    def draw(name, shape):
        """Scaled so that the input's part in the activations does not die away."""
        node, index = users[name]
        while node.op_type in ("Unsqueeze", "Reshape") and index == 0:
            node, index = users[node.output[0]]
        values = random.random(shape, np.float32) - np.float32(0.5)
        if node.op_type in ("Conv", "Gemm") and index == 1:
            filters = values.reshape(-1, shape[-1] if node.op_type == "Gemm" else values[0].size)
            return values * np.float32(math.sqrt(24 / filters.shape[1]))
        if node.op_type == "Mul" or (node.op_type == "BatchNormalization" and index in (1, 4)):
            return values / 2 + 1
        return values / 10

    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        weights = draw(node.output[0], stored[node.input[0]])
        graph.initializer.append(numpy_helper.from_array(weights, node.output[0]))
        graph.node.remove(node)
    model.ir_version = 4  # the first in which weights need not be inputs too
    for port in [port for port in graph.input if port.name in stored]:
        graph.input.remove(port)
    if (last := graph.node[-1]).op_type == "Softmax":  # which would hide all but the highest scores
        last.op_type = "Identity"
        last.ClearField("attribute")
    return model.SerializeToString()


@pytest.mark.parametrize("path", LIGHT if FULL else LIGHT[:-2], ids=lambda path: path.stem)
def test_classic_network(path):
    data = with_seeded_weights(path)
    model = nnkiln.load(data, cache=False)
    (port,) = model.inputs
    x = floats(*port.shape)
    y = model(x)
    assert_close([y], run_peer(data, {port.name: x}))
    tinted = x + 3 * floats(1, 3, 1, 1)
    assert np.abs(model(tinted) - y).max() > 0.01 * np.abs(y).max(), "the input hardly matters"
