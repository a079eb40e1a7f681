"""Pooling, softmax, layer normalisation and elementwise functions against NumPy."""

import numpy as np
import pytest
from primitives import oracle
from primitives.oracle import assert_close, draw, run

import nnkiln
from nnkiln.primitives import Elementwise, Engine, LayerNorm, MemoryDesc, Pooling, PostOp, Softmax
from nnkiln.primitives.descriptor import BINARY, UNARY


@pytest.mark.parametrize("kind", ["max", "average", "average_with_padding"])
@pytest.mark.parametrize(
    ("layout", "geometry"),
    [
        ("any", {"window": 3, "strides": 2, "padding": 1}),
        ("nchw", {"window": (2, 3), "dilations": (2, 1), "padding_end": (1, 2)}),
        ("nChw8c", {"window": 2, "strides": 2}),
    ],
)
def test_pooling(kind, layout, geometry):
    src = MemoryDesc((2, 11, 7, 8), "f32", layout)
    x = draw(src) - 1
    fill = 0 if kind == "average_with_padding" else np.nan
    met = [elements for _, elements in oracle.taps(x, fill=fill, **geometry)]
    desc = Pooling(Engine(), kind, src=src, **geometry)
    assert desc.dst.layout == desc.src.layout
    assert_close(run(desc, src=x), (np.nanmax if kind == "max" else np.nanmean)(met, axis=0))


@pytest.mark.parametrize(
    ("layout", "axis", "log"), [("any", -1, False), ("nwc", 1, True), ("nCw8c", 1, False)]
)
def test_softmax(layout, axis, log):
    src = MemoryDesc((3, 13, 21), "f32", layout)
    x = draw(src) + 200  # overflows unless the maximum is taken away
    powers = np.exp(x.astype(np.float64))
    expected = powers / powers.sum(axis, keepdims=True)
    actual = run(Softmax(Engine(), src=src, axis=axis, log=log), src=x)
    assert_close(actual, np.log(expected) if log else expected)


@pytest.mark.parametrize("names", [(), ("scale",), ("scale", "shift")])
def test_layer_norm(names):
    src, vector = MemoryDesc((2, 5, 37)), MemoryDesc((37,))
    x = draw(src).astype(np.float64)
    given = {name: draw(vector, seed) for seed, name in enumerate(names)}
    expected = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.1)
    desc = LayerNorm(Engine(), src=src, epsilon=0.1, **dict.fromkeys(names, vector))
    actual = run(desc, src=draw(src), **given)
    assert_close(actual, expected * given.get("scale", 1) + given.get("shift", 0))


@pytest.mark.parametrize("function", UNARY)
def test_unary(function):
    src = MemoryDesc((1, 5, 9), "f32", "nCw4c")  # the padding must stay zero, whatever f(0) is
    x = np.abs(draw(src)) if function in ("log", "sqrt") else 3 * draw(src)
    parameters = (-0.5, 1.25)[: UNARY[function]]
    actual = run(Elementwise(Engine(), PostOp(function, *parameters), src=src), src=x)
    assert_close(actual, oracle.UNARY[function](x.astype(np.float64), *parameters))


@pytest.mark.parametrize("function", BINARY)
def test_binary(function):
    names = {"sub": "subtract", "mul": "multiply", "div": "divide"}
    reference = getattr(np, {**names, "min": "minimum", "max": "maximum"}.get(function, function))
    src, other = MemoryDesc((2, 5, 9), "f32", "nwc"), MemoryDesc((2, 1, 9))
    desc = Elementwise(Engine(), PostOp(function, other=other), src=src, post_ops=["abs"])
    actual = run(desc, src=draw(src), other=draw(other))
    np.testing.assert_array_equal(actual, np.abs(reference(draw(src), draw(other))), strict=True)


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda src: Pooling(Engine(), "mean", src=src, window=2), "one of max"),
        (lambda src: Pooling(Engine(), "max", src=src, window=2, padding=2), "fills a window"),
        (lambda src: Softmax(Engine(), src=src, axis=3), "axis"),
        (lambda src: Softmax("cpu", src=src), "Engine"),
        (lambda src: LayerNorm(Engine(), src=src, scale=MemoryDesc((3,))), "scale has dims"),
        (lambda src: LayerNorm(Engine(), src=src, epsilon=float("nan")), "epsilon"),
        (lambda src: Elementwise(Engine(), "add", src=src), "1 named tensors"),
        (lambda src: Elementwise(Engine(), PostOp("clip", 1, 0), src=src), "out of order"),
    ],
)
def test_mistakes_are_explained(describe, message):
    with pytest.raises(nnkiln.InvalidInput, match=message):
        describe(MemoryDesc((2, 3, 8)))
