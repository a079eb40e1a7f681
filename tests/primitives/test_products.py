"""Convolutions and matrix products against NumPy."""

from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from primitives.oracle import assert_close, convolve, draw, lay_out, places, run

import nnkiln
from nnkiln import targets
from nnkiln.compiler import pipeline
from nnkiln.ir import ops
from nnkiln.ir.interpreter import interpret
from nnkiln.loading.hardware import Hardware
from nnkiln.primitives import (
    Convolution,
    Engine,
    MatMul,
    MemoryDesc,
    PostOp,
    Primitive,
    graphs,
    reorder,
)

TARGETS = [target.name for target in targets.runnable_targets()]
SHAPES = {
    "odd": ((2, 5, 9, 8), (19, 5, 3, 3), {"padding": 1}),
    "pointwise": ((1, 32, 7, 7), (80, 32, 1, 1), {}),
    "strided": ((1, 3, 15, 14), (8, 3, 5, 3), {"strides": (2, 3), "padding": (2, 0)}),
    "dilated": ((1, 8, 12), (16, 8, 3), {"dilations": 2, "padding": 3, "padding_end": 0}),
    "grey": ((1, 1, 6, 6), (4, 1, 3, 3), {"padding": 1}),
    "volume": ((1, 4, 4, 5, 6), (6, 4, 2, 2, 3), {}),
    "grouped": ((1, 12, 6, 6), (10, 6, 3, 3), {"groups": 2}),
    "depthwise": ((1, 20, 6, 7), (20, 1, 3, 3), {"groups": 20, "padding": 1}),
}


def drawn(desc):
    return {name: draw(memory, i) for i, (name, memory) in enumerate(desc.arguments.items())}


def exact_convolution(engine, case, dtype="u8", zero_point=0, layout="any"):
    src, weights, geometry = SHAPES[case]
    desc = Convolution(
        engine,
        src=MemoryDesc(src, dtype, layout),
        weights=MemoryDesc(weights, "s8", layout),
        bias=MemoryDesc(weights[:1], "s32"),
        src_zero_point=zero_point,
        **geometry,
    )
    given = drawn(desc)
    sums = convolve(given["src"].astype(int) - zero_point, given["weights"], **geometry)
    expected = sums + given["bias"].reshape(-1, *[1] * (len(src) - 2))
    np.testing.assert_array_equal(run(desc, **given), expected.astype(np.int32), strict=True)


def float_convolution(engine, case, layouts=("any", "any", "any")):
    src, weights, geometry = SHAPES[case]
    x, w = draw(MemoryDesc(src)), draw(MemoryDesc(weights))
    expected = convolve(x, w, **geometry)
    tensors = zip(("src", "weights", "dst"), (src, weights, expected.shape), layouts, strict=True)
    descs = {name: MemoryDesc(dims, "f32", layout) for name, dims, layout in tensors}
    assert_close(run(Convolution(engine, **descs, **geometry), src=x, weights=w), expected)


@pytest.mark.parametrize("case", SHAPES)
def test_convolution(case):
    float_convolution(Engine(), case)
    exact_convolution(Engine(), case, "s8", 5)


@pytest.mark.parametrize("target", TARGETS)
def test_every_target(target):
    float_convolution(Engine(target=target), "odd")
    exact_convolution(Engine(target=target), "odd", "u8")
    exact_convolution(Engine(target=target), "pointwise", "s8", -3)


@pytest.mark.parametrize("target", targets.TARGETS.values(), ids=targets.TARGETS)
@pytest.mark.parametrize("dtype", ["f32", "u8", "s8"])
def test_any_is_the_layout_that_the_kernel_reads(target, dtype, monkeypatch):
    """No machine can run every target, so the optimised graph is interpreted."""
    monkeypatch.setattr(targets, "find_runnable", lambda _: target)
    monkeypatch.setattr(Hardware, "compile", lambda _, network: Mock(finished=lambda: network))
    w_type, zero_point = ("f32", 0) if dtype == "f32" else ("s8", 7)
    options = {"engine": Engine(), "src_zero_point": zero_point}
    for outputs in (1, 17, 200):
        x, w = MemoryDesc((1, 5, 4, 4), dtype), MemoryDesc((outputs, 5, 3, 3), w_type, "any")
        a, b = MemoryDesc((3, 7), dtype), MemoryDesc((7, outputs), w_type, "any")
        for desc, reference in (
            (Convolution(src=x, weights=w, padding=1, **options), partial(convolve, padding=1)),
            (MatMul(src=a, weights=b, **options), np.matmul),
        ):
            network, given = graphs.compile_primitive(desc), drawn(desc)
            graph = pipeline.optimise(network.graph, target)
            assert any(isinstance(node.op, ops.Packed) for node in graph.nodes)
            (result,) = interpret(graph, [lay_out(v, desc.arguments[n]) for n, v in given.items()])
            expected = reference(given["src"].astype(np.float64) - zero_point, given["weights"])
            check = assert_close if dtype == "f32" else np.testing.assert_array_equal
            check(result[places(desc.dst)], expected)
            if outputs == 17:
                pipeline.compile_network(network, target)


def test_weights_laid_out_for_another_target_still_work():
    src, weights, geometry = SHAPES["odd"]
    x, w = MemoryDesc(src, "s8"), MemoryDesc(weights, "s8", "any")
    theirs = Convolution(Engine(target=TARGETS[0]), src=x, weights=w, **geometry).weights
    desc = Convolution(Engine(), src=x, weights=theirs, **geometry)
    expected = convolve(draw(x), draw(w), **geometry).astype(np.int32)
    np.testing.assert_array_equal(run(desc, src=draw(x), weights=draw(w)), expected, strict=True)


def test_threads():
    float_convolution(Engine(threads=3), "pointwise")


@pytest.mark.parametrize(
    "layouts",
    [("nchw", "oihw", "nchw"), ("nhwc", "hwio", "nchw"), ("nChw8c", "OIhw16i16o", "nChw16c")],
)
def test_given_layouts(layouts):
    float_convolution(Engine(), "odd", layouts)


@pytest.mark.parametrize("layout", ["any", "plain"])
@pytest.mark.parametrize(("dtype", "zero_point"), [("s8", 0), ("s8", -128), ("u8", 201)])
def test_padding_stands_for_the_zero_point(dtype, zero_point, layout):
    exact_convolution(Engine(), "odd", dtype, zero_point, layout)


def test_weights_are_reordered_once_and_stored():
    plain = MemoryDesc((19, 5, 3, 3), "f32", "oihw")
    src, undecided = MemoryDesc((1, 5, 6, 6)), MemoryDesc(plain.dims, "f32", "any")
    desc = Convolution(Engine(), src=src, weights=undecided, dst=MemoryDesc((1, 19, 4, 4)))
    x, w = draw(src), draw(plain)
    stored = desc.weights.to_bytes(), reorder(w, plain, desc.weights).tobytes()

    layout = MemoryDesc.from_bytes(stored[0])
    weights = np.frombuffer(stored[1], layout.array_dtype).reshape(layout.array_shape)
    again = Convolution(Engine(), src=src, weights=layout, dst=desc.dst)
    assert_close(Primitive(again)(src=x, weights=weights), convolve(x, w))


def test_post_operations_run_in_the_convolution_kernel():
    dims = (1, 16, 6, 6)
    post_ops = [
        PostOp("mul", gain=MemoryDesc((1, 16, 1, 1), "f32", "any")),
        PostOp("add", residual=MemoryDesc(dims, "f32", "any")),
        "relu",
    ]
    desc = Convolution(
        Engine(),
        src=MemoryDesc((1, 8, 8, 8), "f32", "any"),
        weights=MemoryDesc((16, 8, 3, 3), "f32", "any"),
        bias=MemoryDesc((16,)),
        post_ops=post_ops,
    )
    given = drawn(desc)
    sums = convolve(given["src"], given["weights"]) + given["bias"][:, None, None]
    assert_close(run(desc, **given), np.maximum(sums * given["gain"] + given["residual"], 0))
    assert len(Primitive(desc)._program.kernels) == 1


@pytest.mark.parametrize("layout", ["any", "plain"])
@pytest.mark.parametrize(
    ("src", "weights"),
    [
        ((1, 70), (70, 130)),
        ((2, 13, 33), (33, 17)),
        ((3, 1, 5, 8), (1, 2, 8, 20)),
        ((2, 1, 1), (2, 1, 1)),
    ],
)
def test_matmul(src, weights, layout):
    for x_type, w_type in (("f32", "f32"), ("s8", "s8")):
        x, w = MemoryDesc(src, x_type), MemoryDesc(weights, w_type, layout)
        expected = draw(x).astype(np.float64) @ draw(w)
        actual = run(MatMul(Engine(), src=x, weights=w), src=draw(x), weights=draw(w))
        if x_type == "f32":
            assert_close(actual, expected)
        else:
            np.testing.assert_array_equal(actual, expected.astype(np.int32), strict=True)


@pytest.mark.parametrize("rows", [9, 20])
@pytest.mark.parametrize(("dtype", "layout"), [("f32", "ba"), ("s8", "ba"), ("s8", "any")])
def test_matmul_of_transposed_operands(rows, dtype, layout):
    x, w = MemoryDesc((rows, 24), dtype, "ba"), MemoryDesc((24, 18), dtype, layout)
    actual = run(MatMul(Engine(), src=x, weights=w), src=draw(x), weights=draw(w))
    check = assert_close if dtype == "f32" else np.testing.assert_array_equal
    check(actual, draw(x).astype(np.float64) @ draw(w))


@pytest.mark.parametrize(("dtype", "bias", "scales"), [("u8", "s32", 24), ("s8", "f32", 1)])
def test_requantised_matmul(dtype, bias, scales):
    """Scales are powers of two, so every step is exact, ties occur, and both ends saturate."""
    desc = MatMul(
        Engine(),
        src=MemoryDesc((50, 6), "u8"),
        weights=MemoryDesc((6, 24), "s8", "any"),
        bias=MemoryDesc((24,), bias),
        scales=MemoryDesc((scales,)),
        dst=MemoryDesc((50, 24), dtype),
        src_zero_point=120,
        dst_scale=0.5,
        dst_zero_point=9,
        post_ops=[PostOp("leaky_relu", 0.5)],
    )
    given = drawn(desc)
    given["scales"] = np.resize(np.float32([2**-6, 2**-7]), scales)
    given["bias"] = np.rint(given["bias"]).astype(given["bias"].dtype)
    sums = (given["src"] - 120.0) @ given["weights"]
    real = sums * given["scales"] + given["bias"] * (given["scales"] if bias == "s32" else 1)
    steps = np.where(real < 0, real / 2, real) / 0.5
    limits = np.iinfo(desc.dst.array_dtype)
    expected = np.clip(np.rint(steps) + 9, limits.min, limits.max).astype(limits.dtype)
    assert np.any(steps % 1 == 0.5) and {limits.min, limits.max} <= set(expected.flat)
    np.testing.assert_array_equal(run(desc, **given), expected, strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"src": (1, 4, 8, 8)}, "must be a MemoryDesc"),
        ({"src": MemoryDesc((1, 5, 8, 8))}, "5 channels"),
        ({"src": MemoryDesc((1, 4, 2, 8))}, "window spans"),
        ({"src": MemoryDesc((1, 4, 8))}, "cannot convolve"),
        ({"src": MemoryDesc((1, 16, 8, 8)), "groups": 4}, "do not divide"),
        ({"dst": MemoryDesc((1, 6, 8, 8))}, r"needs \[1, 6, 6, 6\]"),
        ({"bias": MemoryDesc((4,))}, "bias has dims"),
        ({"scales": MemoryDesc((2,))}, "scales has dims"),
        ({"strides": (1, 0)}, "strides"),
        ({"padding": (1, 1, 1)}, "each of 2 axes"),
        ({"dilations": 0}, "dilations"),
        ({"src_zero_point": 1}, "no zero point"),
        ({"dst_scale": 0}, "positive"),
        ({"post_ops": "relu"}, "must be a list"),
        ({"post_ops": ["rellu"]}, "no function"),
        ({"post_ops": ["clip"]}, "takes 2 numbers"),
        ({"post_ops": [PostOp("add", src=MemoryDesc((1, 6, 6, 6)))]}, "is taken"),
        ({"post_ops": [PostOp("add", other=MemoryDesc((6,)))]}, "must be 1 or"),
    ],
)
def test_mistakes_are_explained(change, message):
    usual = {"src": MemoryDesc((1, 4, 8, 8)), "weights": MemoryDesc((6, 4, 3, 3))}
    with pytest.raises(nnkiln.InvalidInput, match=message):
        Convolution(Engine(), **{**usual, **change})


def test_mismatched_matrices_and_types():
    for weights in ((5, 4), (2, 4, 4)):
        with pytest.raises(nnkiln.InvalidInput, match="cannot multiply"):
            MatMul(Engine(), src=MemoryDesc((3, 2, 4)), weights=MemoryDesc(weights))
    with pytest.raises(nnkiln.Unsupported, match="weights is s8"):
        MatMul(Engine(), src=MemoryDesc((2, 4)), weights=MemoryDesc((4, 4), "s8"))
