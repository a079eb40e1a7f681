"""Compiling takes work in proportion to the graph. The work is counted, and never timed."""

import cProfile
import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from frontends.onnx.graphs import assert_close, parse, run_compiled, run_peer
from frontends.tflite import writer
from long_graphs import SHAPES

import nnkiln
from nnkiln import dims, targets
from nnkiln.codegen.module import Module
from nnkiln.compiler.emit import reuse
from nnkiln.compiler.pipeline import assemble
from nnkiln.compiler.plan import memory
from nnkiln.compiler.plan.steps import Launch
from nnkiln.compiler.plan.storage import Buffer, View
from nnkiln.ir.types import u8
from nnkiln.loading.options import Options
from nnkiln.loading.recipe import Recipe
from nnkiln.passes import fuse, rewrite
from nnkiln.passes.regions import choice
from nnkiln.program.signature import Facts

# Enough that a rule's bounded look back along the graph has reached its full length.
NODES, GROWTH = 30, 4
# Linear work grows by GROWTH, and quadratic work by its square. Rare calls show neither.
MOST_GROWTH = 7
FEW_CALLS = 60


@pytest.fixture
def low_thresholds(monkeypatch):
    """Has a graph of thirty nodes treated as one of thousands is."""
    monkeypatch.setattr("nnkiln.compiler.emit.writer.STEPS_PER_FUNCTION", 4)
    monkeypatch.setattr("nnkiln.compiler.emit.hosted.MIN_TAPED_LAUNCHES", 4)
    monkeypatch.setattr(memory, "MAX_SORTED_BUFFERS", 0)
    monkeypatch.setattr(memory, "MAX_START_SYMBOLS", 2)
    monkeypatch.setattr(choice, "MAX_MEMBERS", 4)
    monkeypatch.setattr(fuse, "MAX_FUSED_NODES", 4)
    monkeypatch.setattr(rewrite, "MAX_ORIGINS", 4)


def assembled(data):
    network = Recipe(data, Options(cache=False)).network(Facts())
    return assemble(network, targets.find_runnable("host"))[0]


class Cost(NamedTuple):
    calls: Counter  # of each Python function
    lines: list  # of each generated function
    origins: int  # the most that one kernel names


def cost(data):
    for function in vars(dims).values():  # or earlier tests would have done part of the work
        getattr(function, "cache_clear", lambda: None)()
    with cProfile.Profile() as profile:
        assembly = assembled(data)
    calls = Counter()
    for entry in profile.getstats():
        calls[entry.code] += entry.callcount
    lines = [text.count("\n") for text in assembly.module.text().split("\ndefine ")[1:]]
    return Cost(calls, lines, max(len(kernel.origins) for kernel in assembly.kernels))


@pytest.mark.parametrize("shape", SHAPES)
def test_work_and_code_grow_linearly(shape, low_thresholds):
    few, many = (cost(SHAPES[shape](nodes)) for nodes in (NODES, GROWTH * NODES))
    grown = {
        code: (count, many.calls[code])
        for code, count in few.calls.items()
        if count > FEW_CALLS and many.calls[code] > MOST_GROWTH * count
    }
    assert not grown
    assert sum(many.lines) <= MOST_GROWTH * sum(few.lines)
    assert max(many.lines) <= 2 * max(few.lines)  # LLVM is slow on one long function
    assert many.origins <= 2 * few.origins


def test_a_chain_may_be_deeper_than_pythons_stack():
    data = SHAPES["elementwise"](1200)
    feed = feed_for(data)
    assert_close(run_compiled(data, feed), run_peer(data, feed))


def feed_for(data):
    random = np.random.default_rng(0)
    sizes = {"batch": 3, "length": 40}
    feed = {}
    for port in onnx.load_from_string(data).graph.input:
        tensor = port.type.tensor_type
        shape = [d.dim_value or sizes.get(d.dim_param, 1 + len(feed)) for d in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feed[port.name] = np.asarray(random.standard_normal(shape) if shape else 3, dtype)
    return feed


@pytest.mark.parametrize(
    "shape",
    [
        "many_dimensions",
        "joined_lengths",
        "shrinking",
        "long_skips",
        "sizes_from_data",
        "branches",
        "loops",
    ],
)
def test_split_functions_and_shared_memory_give_the_right_answer(shape, low_thresholds):
    data = SHAPES[shape](NODES)
    feed = feed_for(data)
    assert_close(run_compiled(data, feed), run_peer(data, feed))


def test_repeated_cropping_may_leave_nothing():
    data = SHAPES["slices"](8)
    model = nnkiln.load(data, cache=False)
    for length in range(9):
        rows = np.arange(8 * length, dtype=np.float32).reshape(length, 8) % 5
        feed = {model.inputs[0].name: rows}
        assert_close(list(model.run(feed).values()), run_peer(data, feed))


@pytest.mark.parametrize("end", [None, -1])
def test_repeated_cropping_in_tflite(end):
    tensors = [writer.Tensor(np.float32, (99,), dynamic=(0,)) for _ in range(21)]
    bounds = [writer.constant([number]) for number in (1, end or 0, 1)]
    nodes = [
        writer.node("STRIDED_SLICE", [x, *bounds], y, "StridedSlice", end_mask=end is None)
        for x, y in itertools.pairwise(tensors)
    ]
    model = nnkiln.load(writer.write(writer.Graph(tensors[:1], tensors[-1:], nodes)), cache=False)
    for length in (1, 20, 21, 40, 41, 99):
        x = np.arange(length, dtype=np.float32)
        np.testing.assert_array_equal(model(x), x[20 : end and 20 * end])


def test_a_split_entry_still_refuses_sizes_that_disagree(low_thresholds):
    data = SHAPES["many_ports"](NODES)
    feed = feed_for(data)
    feed[list(feed)[-1]] = np.zeros((4, 16), np.float32)
    model = nnkiln.load(data, shapes=dict.fromkeys(feed, ("batch", 16)), cache=False)
    with pytest.raises(nnkiln.InvalidInput, match="batch"):
        model.run(feed)


def test_many_buffers_share_memory_but_never_while_they_live():
    random = np.random.default_rng(0)
    count = 2 * memory.MAX_SORTED_BUFFERS
    buffers = [Buffer("workspace", 64 * int(size)) for size in random.integers(0, 20, count)]
    uses = [[buffer] for buffer in buffers] + [[] for _ in range(100)]
    ends = np.arange(count) + random.integers(0, 100, count)
    for buffer, end in zip(buffers, ends, strict=True):
        uses[end].append(buffer)
    steps = [Launch("", tuple(View(b, u8, (), ()) for b in used), 1, 1, 0) for used in uses]
    total, _ = memory.plan_memory(steps, ())
    owners = np.zeros((len(steps), total), np.uint8)
    for first, (buffer, end) in enumerate(zip(buffers, ends, strict=True)):
        owners[first : end + 1, buffer.place : buffer.place + buffer.bytes] += 1
    assert owners.max() == 1
    assert total <= 1.5 * owners.sum(1).max()


NEARLY_EQUAL = parse("""
    g (float[4, 4] x, float[4, 4] y, int64[2] i, int64[2] j) => (a, b, c, d, e, f, g, h, k, l) {
        zero = Constant <value_float = 0.0> ()
        minus_zero = Constant <value_float = -0.0> ()
        a = Mul(x, zero)
        b = Mul(y, minus_zero)
        c = Max(x, zero)
        d = Max(y, minus_zero)
        e = Sub(x, y)
        f = Sub(x, x)
        turned = Transpose(y)
        g = Sub(x, turned)
        h = Sub(y, x)
        [first] k = Gather(x, i)
        [second] l = Gather(y, j)
    }
""")


@pytest.mark.parametrize(
    ("shape", "nodes"), [(None, 0), ("equal_convolutions", 12), ("transformer", 40), ("tflite", 8)]
)
def test_a_reused_kernel_is_the_one_that_would_be_written(shape, nodes, monkeypatch):
    data = SHAPES[shape](nodes) if shape else NEARLY_EQUAL
    reusing = assembled(data)
    monkeypatch.setattr(reuse, "_likeness", lambda *_: [object()])
    writing = assembled(data)
    assert reusing.module.text() == writing.module.text()
    assert reusing.kernels == writing.kernels
    assert np.array_equal(reusing.weights.joined(), writing.weights.joined())


def test_repeated_layers_are_written_once():
    def writings(nodes):
        calls = cost(SHAPES["perceptron"](nodes)).calls
        return calls[Module.share.__code__]

    assert 0 < writings(NODES) == writings(2 * NODES)
