"""Random operators: their distributions, and what repeats."""

import math
import os
import pickle

import numpy as np
import pytest
from frontends.onnx.graphs import one_node, parse
from frontends.tflite import writer
from graphs import RUNNABLE
from support import run_unoptimised

import nnkiln

COUNT = 200_000
# The Kolmogorov-Smirnov distance that true samples pass once in 100,000 times.
FAR = 2.47 / math.sqrt(COUNT)
NOISE = parse("g (float[n, 50] x) => (float[n, 50] y) { y = RandomNormalLike(x) }")
X = np.zeros((4000, 50), np.float32)


def distance(samples, cumulative):
    ordered = np.sort(np.float64(samples).ravel())
    return np.abs(cumulative(ordered) - (np.arange(ordered.size) + 0.5) / ordered.size).max()


def normal(x):
    return (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def unrelated(a, b):
    return abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4.5 / math.sqrt(a.size)


def drawn(operator, inputs=(), **attributes):
    data, feed = one_node(operator, 18, inputs, **attributes)
    return nnkiln.load(data, seed=1)(*feed.values())


@pytest.mark.parametrize(("code", "dtype"), [(1, "float32"), (10, "float16"), (11, "float64")])
def test_uniform_and_normal(code, dtype):
    even = drawn("RandomUniform", shape=[COUNT], low=2.0, high=3.0, dtype=code)
    assert even.dtype == dtype and even.min() >= 2 and even.max() < 3
    assert distance(even, lambda x: x - 2) < FAR and unrelated(even[1:], even[:-1])
    bell = drawn("RandomNormalLike", [np.zeros(COUNT, dtype)], mean=-1.0, scale=3.0)
    assert bell.dtype == dtype and distance(bell, lambda x: normal((x + 1) / 3)) < FAR
    assert unrelated(bell[1:], bell[:-1]) and 3.9 < np.abs(bell + 1).max() / 3 < 6


def test_bernoulli_and_dropout():
    chances = np.float32([0, 0.1, 0.5, 1])
    ones = drawn("Bernoulli", [np.tile(chances, (COUNT, 1))], dtype=9)
    np.testing.assert_allclose(ones.mean(0), chances, atol=FAR)
    assert not ones[:, 0].any() and ones[:, 3].all()
    inputs = [np.full(COUNT, 3, np.float32), np.float32(0.25), np.bool_(True)]
    y, mask = drawn("Dropout", inputs, outputs=2)
    assert abs(mask.mean() - 0.75) < FAR and np.array_equal(y, mask * 4)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("width", [1, 2, 5, 8, 9])
def test_multinomial(width, symbolic):
    weights = np.random.default_rng(width).random((3, width)) * 1e30
    weights[1, 1::2] = weights[2, :-1] = 0
    with np.errstate(divide="ignore"):
        logits = np.float32(np.log(weights))
    samples = drawn("Multinomial", [logits], sample_size=COUNT, symbolic=symbolic)
    shares = np.stack([np.bincount(row, minlength=width) / COUNT for row in samples])
    np.testing.assert_allclose(shares, weights / weights.sum(1, keepdims=True), atol=FAR)
    assert not shares[weights == 0].any()


def test_a_seed_repeats_on_any_threads_and_target_and_each_run_draws_anew():
    model = nnkiln.load(NOISE, seed=7)
    first, second = model(X), model(X)
    assert unrelated(first, second) and unrelated(first, nnkiln.load(NOISE, seed=8)(X))
    for again in (nnkiln.load(NOISE, seed=7, threads=3), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(again(X), first) and np.array_equal(again(X), second)
    for target in RUNNABLE:
        other = nnkiln.load(NOISE, seed=7, target=target.name)
        np.testing.assert_allclose(other(X), first, atol=1e-5)
    model.reset()
    assert np.array_equal(model(X), first)
    np.testing.assert_allclose(
        nnkiln.load(NOISE, seed=0)(X), run_unoptimised(NOISE, {"x": X})[0], atol=1e-5
    )


def test_without_a_seed_nothing_repeats():
    model = nnkiln.load(NOISE)
    bursts = [model.burst(inputs={"x": X}) for _ in range(2)]
    for burst in bursts:
        burst.run()
    assert unrelated(*(burst.outputs["y"] for burst in bursts))
    assert unrelated(model(X), nnkiln.load(NOISE)(X))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_child_draws_its_own():
    model, (reader, child_writer) = nnkiln.load(NOISE), os.pipe()
    if not (child := os.fork()):
        os.write(child_writer, model(X[:1]).tobytes())
        os._exit(0)
    os.waitpid(child, 0)
    assert os.read(reader, 1000) != model(X[:1]).tobytes()


def test_rows_of_a_table_differ():
    single = parse("g (float[1, 50] x) => (float[1, 50] y) { y = RandomNormalLike(x) }")
    rows = nnkiln.load(single, seed=3)({"x": X[:9]})["y"]
    assert len(np.unique(rows, axis=0)) == 9


def test_nodes_and_iterations_are_independent_unless_they_share_a_seed():
    data = parse("""g (int64 n) => (float[9000] a, float[9000] b, float[9000] c, float[9000] d, z) {
        a = RandomUniform <shape = [9000]> ()  b = RandomUniform <shape = [9000]> ()
        c = RandomUniform <shape = [9000], seed = 2.5> ()
        d = RandomUniform <shape = [9000], seed = 2.5> ()
        z = Loop (n, "") <body = body (int64 i, bool go) => (bool on, float[9000] r) {
            on = Identity(go)  r = RandomUniform <shape = [9000]> () }> }""")
    model = nnkiln.load(data, seed=5)
    a, b, c, d, z = model(2)
    assert unrelated(a, b) and unrelated(a, c) and unrelated(*z) and np.array_equal(c, d)
    assert np.array_equal(nnkiln.load(data)(2)[2], c) and unrelated(model(2)[2], c)


def test_tflite_operators():
    def model(name, inputs, output, **seeds):
        only = writer.node(name, inputs, output, "Random", **seeds)
        return writer.write(writer.alone(only))

    shape, result = [writer.constant([COUNT])], writer.Tensor(np.float32, (COUNT,))
    assert distance(nnkiln.load(model("RANDOM_UNIFORM", shape, result), seed=0)(), abs) < FAR
    seeded = model("RANDOM_STANDARD_NORMAL", shape, result, seed=4, seed2=-9)
    assert distance(nnkiln.load(seeded)(), normal) < FAR
    assert np.array_equal(nnkiln.load(seeded)(), nnkiln.load(seeded)())
    inputs = [writer.constant(np.log([[1, 3]]), np.float32), writer.constant(COUNT)]
    choosing = model("MULTINOMIAL", inputs, writer.Tensor(np.int64, (1, COUNT)))
    assert abs(nnkiln.load(choosing, seed=0)().mean() - 0.75) < FAR


@pytest.mark.parametrize("seed", [-1, 2**64, 0.5, "7"])
def test_a_bad_seed_is_named(seed):
    with pytest.raises(nnkiln.InvalidInput, match="seed must be"):
        nnkiln.load(NOISE, seed=seed)
