"""Every kernel against the NumPy references, on every target."""

import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graphs import TARGETS, check, network, random_array, run_program, seeded
from hypothesis import given
from kernels.problems import FAMILIES
from support import half_of

from nnkiln import targets
from nnkiln.compiler.pipeline import assemble, compile_network
from nnkiln.ir import build, ops
from nnkiln.ir.builder import current
from nnkiln.loading.images import native_runtime
from nnkiln.native import compile_image
from nnkiln.program.abi import Pool
from nnkiln.targets.products import panels_for

HOST = targets.find_runnable("host")
# Winograd's transforms amplify rounding; docs/numerics.md states this bound.
TOLERANCES = {"winograd": 5e-5}


def each(candidates):
    return pytest.mark.parametrize("target", candidates, ids=lambda target: target.name)


def each_family_on(candidates):
    """All on this machine's own target, and a sample on the others."""
    pairs = half_of(FAMILIES, [target for target in candidates if target.name != HOST.name])
    pairs += [(family, HOST) for family in FAMILIES if any(t.name == HOST.name for t in candidates)]
    return pytest.mark.parametrize(("family", "target"), pairs, ids=lambda x: getattr(x, "name", x))


@each_family_on(TARGETS)
def test_kernel_equals_its_reference(family, target):
    examples = (24 if target == HOST else 8) // (2 if family in ("winograd", "open picture") else 1)

    @seeded(examples)
    @given(FAMILIES[family])
    def run(problem):
        tolerance = TOLERANCES.get(family, 1e-5)
        check(problem.function, problem.arrays, target, problem.symbolic, tolerance=tolerance)

    run()


@each_family_on([t for t in targets.TARGETS.values() if t not in TARGETS])
def test_kernel_compiles_for_a_target_that_cannot_run_here(family, target):
    @seeded(3)
    @given(FAMILIES[family])
    def run(problem):
        model = network(problem.function, problem.arrays, problem.symbolic)
        assert {"measure", "run", "shapes"} <= set(compile_network(model, target).image.functions)

    run()


@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("x86-64", "pmaddwd"),
        ("x86-64-v3", "vpmaddwd"),
        ("x86-64-v3-vnni", "vpdpbusd"),
        ("x86-64-v4", "vpmaddwd"),
        ("x86-64-v4-vnni", "vpdpbusd"),
        ("aarch64", "smlal"),
        ("aarch64-dotprod", "sdot"),
        ("aarch64-i8mm", "smmla"),
    ],
)
def test_int8_products_use_the_targets_instruction(name, instruction):
    weights = random_array(np.random.default_rng(0), (64, 64), "int8")
    model = network(lambda x: build.matmul(x, build.constant(weights)), [weights])
    assembly = assemble(model, targets.TARGETS[name])[0].module.assembly()
    assert instruction in assembly
    assert "pmaddubsw" not in assembly  # weights this large would saturate it


@each([t for t in targets.TARGETS.values() if t.isa.architecture != platform.machine()][:1])
def test_native_runtime_links_for_the_other_architecture(target):
    assert "python_entry" in compile_image("runtime", target.isa).functions


@each(targets.TARGETS.values())
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_large_convolution_takes_winograd(dtype, target):
    """Unless the target multiplies bytes, which beats Winograd's 16-bit products."""
    random = np.random.default_rng(0)
    x = random_array(random, (1, 16, 16, 64), dtype)
    weights = random_array(random, (3, 3, 64, 64), dtype)

    def convolve(x):
        return build.conv(x, build.constant(weights), strides=(1, 1), dilations=(1, 1))

    if target in TARGETS:
        program = check(convolve, [x], target, tolerance=TOLERANCES["winograd"])
    else:
        program = compile_network(network(convolve, [x]), target)
    takes_it = "input_transform" in [kernel.name for kernel in program.kernels]
    assert takes_it == (dtype == "float32" or target.isa.narrow_dot is None)


@each(TARGETS)
def test_int8_winograd_is_exact_at_the_extremes(target):
    """The largest sums that int8 can make would overflow the larger tile's scale."""
    x = np.full((1, 14, 14, 256), -128, "int8")
    weights = np.full((3, 3, 256, 32), -128, "int8")

    def convolve(x):
        return build.conv(x, build.constant(weights), strides=(1, 1), dilations=(1, 1))

    check(convolve, [x], target)


@pytest.mark.parametrize("rows", [1, 2, 20])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_byte_products_never_saturate(rows, dtype):
    """Whole steps of extreme weights, among small ones, meet the largest activations."""
    random = np.random.default_rng(rows)
    weights = random.integers(-32, 33, (512, 150)).astype("int8")
    weights[8:16, 3], weights[504:, 149], weights[40:48:2, 70] = 127, -128, 65
    x = np.full((rows, 512), np.iinfo(dtype).max, dtype)
    x[1:] = random_array(random, x[1:].shape, dtype)

    def multiply(x):
        return build.matmul(x, build.constant(weights))

    check(multiply, [x], HOST, {(0, 0): "rows"})
    for name in ("x86-64-v3", "x86-64-v4"):
        assembly = assemble(network(multiply, [x]), targets.TARGETS[name])[0].module.assembly()
        assert "vpmaddubsw" in assembly


@each(TARGETS)
@pytest.mark.parametrize("dtypes", [("float32", "float32"), ("uint8", "int8"), ("int8", "int8")])
def test_weights_may_arrive_packed(target, dtypes):
    random = np.random.default_rng(0)
    x = random_array(random, (2, 9, 10, 12), dtypes[0])
    width, depth = panels_for(target, *map(np.dtype, dtypes), 37)
    shape = (-(-37 // width), 3, 2, 12 // depth, width, depth)

    def convolve(x, packed):
        weights = current().add(ops.Packed(37), packed)
        return build.conv(x, weights, strides=(1, 2), dilations=(1, 1))

    check(convolve, [x, random_array(random, shape, dtypes[1])], target)


@pytest.mark.parametrize("rows", [0, 1, 2, 5, 6, 7, 13, 64])
def test_one_program_serves_any_number_of_rows(rows):
    random = np.random.default_rng(rows)
    weights = random_array(random, (300, 150), "float32")
    x = random_array(random, (rows, 300), "float32")
    check(lambda x: build.matmul(x, build.constant(weights)), [x], HOST, {(0, 0): "rows"})


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_threads_share_a_long_run_and_change_no_bit(threads):
    random = np.random.default_rng(0)
    x = random_array(random, (1, 70, 70, 48), "float32")
    weights = [random_array(random, (3, 3, n, 48), "float32") for n in (48, 1)]

    def layers(x):
        for groups, filters in zip((1, 48), weights, strict=True):
            x = build.conv(
                x, build.constant(filters), strides=(1, 1), dilations=(1, 1), groups=groups
            )
        return x

    program = compile_network(network(layers, [x]), HOST)
    (alone,) = run_program(program, [x])
    with ThreadPoolExecutor(3) as callers:
        for (shared,) in callers.map(lambda _: run_program(program, [x], threads), range(30)):
            np.testing.assert_array_equal(shared, alone)
    assert Pool.from_address(native_runtime().pool(threads)).started


@pytest.mark.parametrize("symbolic", [{}, {(0, 0): "n"}])
@pytest.mark.parametrize("shape", [(100_003, 9), (1_000_003,)])
def test_a_long_sum_keeps_its_digits(shape, symbolic, target=HOST):
    """Equal terms round the same way each time, so one running sum is off by 1e-4 or more."""
    x = np.full(shape, 0.1, np.float32)
    check(lambda x: build.reduce("add", x, [0]), [x], target, symbolic)


@each(TARGETS)
@pytest.mark.parametrize("symbolic", [{}, {(0, 2): "length"}])
def test_two_results_of_the_same_elements(symbolic, target):
    x = random_array(np.random.default_rng(0), (3, 1, 301), "float32")
    factors = np.float32([[-1], [2]])

    def function(x):
        return tuple(
            build.reduce(combine, x * factors, axes, keep=True) + factors
            for combine, axes in (("max", [2]), ("add", [0, 2]))
        )

    check(function, [x], target, symbolic)


@pytest.mark.parametrize("symbolic", [{}, {(0, 0): "depth", (1, 0): "depth"}])
def test_a_deep_product_of_a_transposed_left_side(symbolic):
    random = np.random.default_rng(0)
    arrays = [random_array(random, (1100, columns), "float32") for columns in (13, 130)]
    check(lambda x, y: build.matmul(build.move_axis(x, 0, 1), y), arrays, HOST, symbolic)


@pytest.mark.parametrize("symbolic", [{}, {(0, 1): "rows", (0, 2): "columns"}])
@pytest.mark.parametrize("combine", ["add", "mul", "max"])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_running_totals_of_rows_that_take_several_tasks(dtype, combine, symbolic):
    x = random_array(np.random.default_rng(0), (2, 5, 4099), dtype)
    check(lambda x: build.scan(combine, x, 1), [x], HOST, symbolic)


@pytest.mark.parametrize("symbolic", [{}, {(0, 0): "batch", (0, 1): "length"}])
@pytest.mark.parametrize("heads", [2, 16, 17])
@pytest.mark.parametrize("width", [19, 128])
def test_splitting_heads_in_either_order(width, heads, symbolic):
    x = random_array(np.random.default_rng(0), (2, 21, heads, width), "float32")
    check(lambda x: -build.transpose(x, (0, 2, 1, 3)), [x], HOST, symbolic)
