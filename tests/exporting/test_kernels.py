"""The kernels' random problems and every scalar function, on the targets that only export has."""

import numpy as np
import pytest
from exporting.boards import BOARDS, SMALL
from graphs import assert_matches, network, seeded
from hypothesis import given
from hypothesis import strategies as st
from kernels.problems import FAMILIES, chains
from kernels.test_elementwise import ULPS, awkward_values
from support import FULL, half_of
from tiling import tiny_tiles

from nnkiln.exporting import library
from nnkiln.exporting.cpus import find_target
from nnkiln.exporting.files import write
from nnkiln.ir import build, flow
from nnkiln.ir.functions import FUNCTIONS
from nnkiln.ir.interpreter import interpret
from nnkiln.ir.types import DTYPES, f16, f32, f64, i32

TARGETS = [*SMALL, "wasm32"]
each_target = pytest.mark.parametrize("target", TARGETS)


def built(model, target, max_iterations=100):
    linked = target == "wasm32"
    return library.build(model, find_target(target), "model", max_iterations, linked=linked)


def run(model, target, folder, calls, like, max_iterations=100):
    return BOARDS[target].run(write(built(model, target, max_iterations), folder), calls, like)


def outputs_and_reference(function, arrays, target, folder):
    model = network(function, arrays)
    expected = interpret(model.graph, arrays)
    ((code, actual),) = run(model, target, folder, [arrays], expected)
    assert code == 0
    return actual, expected


@pytest.mark.parametrize("target", ["host", *SMALL])
def test_a_chain_in_tiny_tiles_equals_its_reference(target, tmp_path):
    regions = []

    @seeded(4)
    @given(chains(), st.integers(0, 1000))
    def check(problem, seed):
        with tiny_tiles(seed) as written:
            results = outputs_and_reference(problem.function, problem.arrays, target, tmp_path)
        regions.extend(written)
        assert_matches(*results, 1e-4)

    check()
    assert regions


@pytest.mark.parametrize(("family", "target"), half_of(FAMILIES, TARGETS))
def test_kernel_equals_its_reference(family, target, tmp_path):
    @seeded(1 if family == "winograd" else 3)
    @given(FAMILIES[family])
    def check(problem):
        results = outputs_and_reference(problem.function, problem.arrays, target, tmp_path)
        assert_matches(*results, 5e-5 if family == "winograd" else 1e-5)  # as in the JIT's tests

    check()


def assert_each_close(actual, expected, names, units, *, flushes=False):
    for name, ours, theirs in zip(names, actual, expected, strict=True):
        if theirs.dtype.kind == "f":
            info = np.finfo(theirs.dtype)
            least = info.smallest_normal if flushes else units * info.smallest_subnormal
            bounds = {"rtol": units * info.eps, "atol": least}
            np.testing.assert_allclose(ours, theirs, **bounds, err_msg=str(name))
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=str(name), strict=True)


@each_target
@pytest.mark.parametrize(
    "dtype",
    [d for d in DTYPES if d.kind != "f" and (FULL or d.name in ("int8", "int64"))] + [f32, f64],
    ids=str,
)
def test_every_function_on_awkward_values(dtype, target, tmp_path):
    arrays = [grid.ravel() for grid in np.meshgrid(*[awkward_values(dtype)] * 2)]
    left_out = {"mul_high"} if dtype.itemsize == 8 else set()
    names = [n for n, f in FUNCTIONS.items() if dtype.kind in f.kinds and n not in left_out]

    def every_function(*operands):
        return [build.apply(name, *operands[: FUNCTIONS[name].arity]) for name in names]

    results = outputs_and_reference(every_function, arrays, target, tmp_path)
    # Helium's and NEON's float instructions always take denormals for zero.
    assert_each_close(
        *results, names, max(ULPS.values()), flushes=target in ("cortex-m55", "armv7")
    )


@each_target
@pytest.mark.parametrize("dtype", ["float32", "float64", *(["int64", "uint8"] if FULL else [])])
def test_conversions(dtype, target, tmp_path):
    results = list(DTYPES)
    x = awkward_values(np.dtype(dtype))
    both = outputs_and_reference(
        lambda x: [build.cast(x, r) for r in results], [x], target, tmp_path
    )
    assert_each_close(*both, results, 0)


@pytest.mark.parametrize("target", ["x86-64", "cortex-m4", "rv32imc", "rv64gcv", "wasm32"])
def test_every_float16_converts_and_every_tie_rounds_to_even(target, tmp_path):
    halves = np.arange(2**16).astype(np.uint16).view(f16)
    finite = halves[:0x7C00].astype(f32)
    ties = (finite + np.append(finite[1:], f32.type(2**16))) / 2
    near = [np.nextafter(ties, f32.type(limit)) for limit in (0, np.inf)]
    floats = np.concatenate([ties, -ties, *near, awkward_values(f32)])

    def convert(halves, floats):
        return build.cast(halves, f32), build.cast(floats, f16)

    results = outputs_and_reference(convert, [halves, floats], target, tmp_path)
    assert_each_close(*results, ["widened", "narrowed"], 0)


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_a_square_root_in_software_is_correctly_rounded(dtype, tmp_path):
    bits = np.random.default_rng(0).integers(0, 256, (5000, dtype.itemsize), np.uint8)
    tiny = np.finfo(dtype).smallest_subnormal * np.arange(100, dtype=dtype) ** 3
    x = np.concatenate([bits.view(dtype).ravel(), tiny, awkward_values(dtype)])
    both = outputs_and_reference(lambda x: build.apply("sqrt", x), [x], "rv32imc", tmp_path)
    assert_each_close(*both, ["sqrt"], 0)


def collatz(start):
    def step(_, carried):
        n, count = carried
        odd = build.cast(n & 1, np.dtype(bool))
        (n,) = flow.branch(odd, lambda: [n * 3 + 1], lambda: [n >> 1])
        return n > 1, [n, count + 1], []

    return flow.repeat_while(start > 1, [start, build.constant(0, i32)], step)[1]


@pytest.mark.parametrize("target", ["host", "cortex-m4", "rv32imc"])
def test_loops_count_their_iterations(target, tmp_path):
    """27 takes 111 steps to reach 1, and 54 one more. Each run has the whole allowance."""
    calls = [[np.array(start, i32)] for start in (27, 54, 27, 1)]
    results = run(network(collatz, calls[0]), target, tmp_path, calls, calls[0], 111)
    assert [code for code, _ in results] == [0, 3, 0, 0]
    assert [steps for code, (steps,) in results if code == 0] == [111, 111, 0]


def test_a_loop_of_fixed_length_is_not_limited(tmp_path):
    x = np.arange(3, dtype=i32)

    def stacked(x):
        return flow.repeat(5, [x], lambda i, c: (None, [c[0] + build.cast(i, i32)], [c[0]]))

    model = network(stacked, [x])
    expected = interpret(model.graph, [x])
    ((code, actual),) = run(model, "cortex-m4", tmp_path, [[x]], expected, 0)
    assert code == 0
    assert_matches(actual, expected, 0)


@pytest.mark.parametrize("target", ["host", "cortex-m4", "rv32-zve32x"])
def test_an_index_out_of_range_is_an_error(target, tmp_path):
    """2³² + 1 would pass as 1 if it were cut to the target's word before the check."""
    table = np.arange(10, dtype=i32) * 7

    def pick(index):
        looked_up = build.gather(build.constant(table), build.check_index(index, 10))
        start = build.measure(index)
        build.require_at_most(start + 2, 10, "the slice must fit")
        return looked_up, build.slice_axis(build.constant(table), 0, start, 2)

    calls = [[np.array(index)] for index in (3, 10, 9, 2**31 - 1, 2**32 + 1, -11, 8)]
    like = [np.array(0, i32), table[:2]]
    results = run(network(pick, calls[0]), target, tmp_path, calls, like)
    assert [code for code, _ in results] == [0, 2, 2, 2, 2, 2, 0]
    assert_matches(results[-1][1], [np.array(56, i32), table[8:]], 0)


def test_many_steps_are_split_among_functions(tmp_path):
    def chain(x):
        for step in range(70):
            x = build.flip(x, 0) * 3 + step
        return x

    x = np.arange(5, dtype=i32)
    assert_matches(*outputs_and_reference(chain, [x], "cortex-m4", tmp_path), 0)
