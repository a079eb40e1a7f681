"""Regions never change an answer, however they are cut, and they bound the memory."""

import numpy as np
import pytest
from graphs import (
    RUNNABLE,
    TARGETS,
    assert_matches,
    check,
    network,
    random_array,
    run_program,
    seeded,
)
from hypothesis import given
from hypothesis import strategies as st
from kernels.problems import RANDOM, chains
from tiling import tiny_tiles

import nnkiln
from nnkiln import dims
from nnkiln.compiler.pipeline import compile_network, plan_network
from nnkiln.frontends.common.activations import softmax
from nnkiln.frontends.common.normalization import standardise
from nnkiln.ir import build, ops
from nnkiln.ir.interpreter import interpret
from nnkiln.ir.types import f32
from nnkiln.passes.general.simplify import simplify
from nnkiln.program.abi import THREADS
from nnkiln.targets.cores import CORES

HOST = RUNNABLE[-1]
LEAST = np.finfo(f32).min


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_a_chain_in_tiny_tiles_equals_its_reference(target):
    regions = []

    @seeded(40 if target == HOST else 4)
    @given(chains(), st.integers(0, 1000))
    def run(problem, seed):
        with tiny_tiles(seed) as written:
            program = check(problem.function, problem.arrays, target, problem.symbolic, 1e-4)
        regions.extend(written)
        alone, shared = (run_program(program, problem.arrays, threads) for threads in (1, 3))
        assert_matches(shared, alone, 0)

    run()
    assert regions


def attention(mask, apply_mask):
    def function(q, k, v, *given):
        scores = apply_mask(build.matmul(q, build.transpose(k, (0, 1, 3, 2))), mask(q, k, *given))
        return build.matmul(softmax(scores), v)

    return function


def causal(q, k, *_):
    past = k.shape[2] - q.shape[2]
    return build.expand_dims(build.iota(q.shape[2]) + past, 1) >= build.iota(k.shape[2])


MASKINGS = {
    "adding -inf": lambda s, seen: s + build.where(seen, build.constant(0, f32), -np.inf),
    "adding the least": lambda s, seen: build.where(seen, build.constant(0, f32), LEAST) + s,
    "keeping": lambda s, seen: build.where(seen, s, LEAST),
    "filling": lambda s, seen: build.where(~seen, -np.inf, s),
}


def heads(random, queries, keys, width=24):
    return [random_array(random, (2, 2, n, width), f32) for n in (queries, keys, keys)]


@pytest.mark.parametrize("masking", MASKINGS)
def test_any_mask_gives_the_same_attention(masking):
    """Rows that see nothing are among them, which are NaN or else uniform."""
    function = attention(lambda q, k, seen: seen, MASKINGS[masking])
    sizes = {(0, 2): "q", (3, 2): "q", (1, 2): "k", (2, 2): "k", (3, 3): "k"}
    model = network(
        function, [*heads(np.random.default_rng(0), 2, 2), np.ones((2, 1, 2, 2), bool)], sizes
    )
    program = compile_network(model, HOST)
    assert "sizes" in [kernel.name for kernel in program.kernels]

    @seeded(25)
    @given(RANDOM, st.integers(1, 140), st.integers(1, 140))
    def run(random, queries, keys):
        ends = random.integers(0, random.integers(1, keys + 2), (2, 1, queries, 1))
        seen = (np.arange(keys) < ends) & (random.random((queries, keys)) < 0.9)
        arrays = [*heads(random, queries, keys), seen]
        assert_matches(run_program(program, arrays, 2), interpret(model.graph, arrays), 1e-5)

    run()


@pytest.mark.parametrize("masking", MASKINGS)
def test_what_a_causal_mask_hides_is_not_read(masking):
    q, k, v = heads(np.random.default_rng(0), 900, 900)
    model = network(
        attention(causal, MASKINGS[masking]), [q, k, v], {(i, 2): "n" for i in range(3)}
    )
    (expected,) = interpret(model.graph, [q, k, v])
    v[:, :, -1] = np.nan
    (actual,) = run_program(compile_network(model, HOST), [q, k, v])
    assert_matches([actual[:, :, :450]], [expected[:, :, :450]], 1e-5)


def test_scores_that_something_else_reads_are_all_computed():
    def function(q, k, v):
        scores = MASKINGS["keeping"](
            build.matmul(q, build.transpose(k, (0, 1, 3, 2))), causal(q, k)
        )
        weights = softmax(scores)
        return build.matmul(weights, v) + build.reduce("min", weights, [-1], keep=True)

    for seed in range(4):
        with tiny_tiles(seed):
            check(function, heads(np.random.default_rng(seed), 30, 40), HOST)


def workspace(function, arrays, symbolic, target=HOST, **sizes):
    _, plan = plan_network(network(function, arrays, symbolic), target)
    return dims.evaluate(plan.workspace_bytes, {THREADS: 1, **sizes})


def test_the_memory_of_attention_grows_with_the_length_and_not_its_square():
    function, arrays = (
        attention(causal, MASKINGS["adding -inf"]),
        heads(np.random.default_rng(0), 2, 2),
    )
    short, long = (
        workspace(function, arrays, {(i, 2): "n" for i in range(3)}, n=n) for n in (4096, 16384)
    )
    assert long <= 4.1 * short and short < 4096 * 4096 * 4 / 8


@pytest.mark.parametrize("core", ["znver3", "icelake-server", "cortex-a53"])
@pytest.mark.parametrize("symbolic", [{}, {(0, 0): "n", (0, 2): "h", (0, 3): "w"}])
def test_convolutions_over_a_4k_picture_go_by_bands(symbolic, core):
    random = np.random.default_rng(0)

    def function(x):
        x = build.transpose(x, (0, 2, 3, 1))
        for _ in range(4):
            weights = build.constant(random_array(random, (3, 3, x.shape[-1], 32), f32))
            padded = build.pad(x, (0, 1, 1, 0), (0, 1, 1, 0))
            x = build.clamp(build.conv(padded, weights, strides=(1, 1), dilations=(1, 1)), 0)
        return build.transpose(x, (0, 3, 1, 2))

    picture, target = (
        np.broadcast_to(np.float32(0), (1, 3, 2160, 3840)),
        HOST._replace(core=CORES[core]),
    )
    assert workspace(function, [picture], symbolic, target, n=1, h=2160, w=3840) < 300e6


def test_a_large_norm_keeps_no_whole_tensor():
    x = random_array(np.random.default_rng(0), (3000, 512), f32)
    assert workspace(lambda x: softmax(standardise(x, [1], 1e-5)), [x], {}) < x.nbytes / 8
    check(lambda x: softmax(standardise(x, [1], 1e-5)), [x], HOST)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("other", ["a sum", "a view", "a later reader"])
def test_a_tensor_is_made_in_the_result_only_if_nothing_reads_it_afterwards(other, seed):
    def function(x):
        powers = build.apply("exp", x)
        scaled = powers / build.reduce("add", powers, [2], keep=True)
        if other == "a view":
            return scaled + build.flip(powers, 2)
        return scaled if other == "a sum" else (scaled, build.scan("add", scaled, 2) + powers)

    with tiny_tiles(seed) as written:
        check(function, [random_array(np.random.default_rng(0), (6, 5, 70), f32)], HOST, {}, 1e-4)
    assert written


def test_a_bad_index_in_a_tile_fails_the_run():
    table = random_array(np.random.default_rng(0), (5, 8), f32)

    def function(index):
        return softmax(build.gather(build.constant(table), build.check_index(index, 5)))

    indices = np.arange(40).reshape(20, 2) % 5
    with tiny_tiles(1) as written:
        program = check(function, [indices], HOST)
    assert any(isinstance(n.op, ops.CheckIndex) for r in written for n in r.op.body.nodes)
    indices[13, 1] = 5
    with pytest.raises(nnkiln.InvalidInput, match="out of range for 5"):
        run_program(program, [indices], 2)


@pytest.mark.parametrize("symbolic", [{}, {(0, 0): "n", (0, 1): "h", (0, 2): "w"}])
@pytest.mark.parametrize("groups", [1, 3, 24])
def test_a_group_norm_between_convolutions_stays_channels_last(groups, symbolic):
    random = np.random.default_rng(groups)

    def convolved(x):
        weights = build.constant(random_array(random, (1, 1, 24, 24), f32))
        return build.conv(x, weights, strides=(1, 1), dilations=(1, 1))

    def function(x):
        first = build.transpose(convolved(x), (0, 3, 1, 2))
        grouped = (x.shape[0], groups, 24 // groups * x.shape[1] * x.shape[2])
        normal = build.reshape(standardise(build.reshape(first, grouped), [2], 1e-5), first.shape)
        return convolved(build.transpose(normal, (0, 2, 3, 1)))

    arrays = [random_array(random, (2, 5, 7, 24), f32)]
    check(function, arrays, HOST, symbolic)
    with tiny_tiles(groups):
        check(function, arrays, HOST, symbolic)
    graph = simplify(network(function, arrays, symbolic).graph)
    assert not any(isinstance(node.op, ops.Transpose) for node in graph.nodes)
