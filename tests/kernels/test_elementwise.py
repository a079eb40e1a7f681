"""Scalar functions, conversions, rescaling and the error bounds of the vector maths."""

from fractions import Fraction

import numpy as np
import pytest
from graphs import RUNNABLE, check, compile_for, network, random_array, run_program, seeded
from hypothesis import given
from hypothesis import strategies as st

from nnkiln.ir import build, ops
from nnkiln.ir.functions import FUNCTIONS
from nnkiln.ir.interpreter import interpret
from nnkiln.ir.types import DTYPES, i32, i64
from nnkiln.passes.optimise import optimise
from nnkiln.quant import quantize_multiplier

# The oldest CPU has its own code for rounding and for float16.
each_target = pytest.mark.parametrize("target", [RUNNABLE[0], RUNNABLE[-1]], ids=lambda t: t.name)
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
ULPS = {"exp": 2, "log": 2, "tanh": 4, "erf": 4, "sigmoid": 3}
ULPS |= {"sin": 3, "cos": 3, "atan": 2, "expm1": 2, "log1p": 2}
POWER_ULPS = {"float32": 2, "float64": 8}
every_target = pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: target.name)
each_float = pytest.mark.parametrize("dtype", POWER_ULPS)


def awkward_values(dtype):
    if dtype.kind == "f":
        special = [np.nan, np.inf, -np.inf, 0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 255.5]
        with np.errstate(over="ignore"):
            return np.array([*special, 1, -1, 3, -7.25, 2.0**31, -(2.0**31), 2.0**63, 1e30], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    info = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, 8, 31, 32, 63, 64, -1, -2, -7]).astype(dtype)
    return np.concatenate([small, np.array([info.min, info.max], dtype)])


def assert_each_close(model, arrays, target, names, units):
    actual = run_program(compile_for(model, target), arrays)
    for name, ours, theirs in zip(names, actual, interpret(model.graph, arrays), strict=True):
        if theirs.dtype.kind == "f":
            info = np.finfo(theirs.dtype)
            bounds = {"rtol": units * info.eps, "atol": units * info.smallest_subnormal}
            np.testing.assert_allclose(ours, theirs, **bounds, err_msg=str(name))
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=str(name), strict=True)


@each_target
@each_dtype
def test_every_function_on_awkward_values(dtype, target):
    a, b = (grid.ravel() for grid in np.meshgrid(*[awkward_values(dtype)] * 2))
    names = [name for name, function in FUNCTIONS.items() if dtype.kind in function.kinds]
    names = [name for name in names if name != "mul_high" or dtype.itemsize < 8]

    def every_function(*operands):
        return [build.apply(name, *operands[: FUNCTIONS[name].arity]) for name in names]

    assert_each_close(network(every_function, [a, b]), [a, b], target, names, max(ULPS.values()))


@each_target
@each_dtype
def test_every_conversion(dtype, target):
    x = awkward_values(dtype)
    model = network(lambda x: [build.cast(x, result) for result in DTYPES], [x])
    assert_each_close(model, [x], target, DTYPES, 0)


@every_target
@each_float
def test_whole_vectors_of_small_and_of_large_floats_become_int64(dtype, target):
    scales = 2.0 ** np.arange(-2, 66).repeat(32)
    x = (np.random.default_rng(0).uniform(-1, 1, scales.size) * scales).astype(dtype)
    assert_each_close(network(lambda x: [build.cast(x, i64)], [x]), [x], target, ["cast"], 0)


def any_floats(dtype, count, seed=0):
    """Finite ones, with every exponent equally likely."""
    x = np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype)
    return np.where(np.isfinite(x), x, 0)


def applied(name, target, *operands):
    model = network(lambda *values: build.apply(name, *values), operands)
    return run_program(compile_for(model, target), list(operands))[0]


def units_of_error(actual, exact):
    info = np.finfo(actual.dtype)
    normal = (np.abs(exact) > info.smallest_normal) & (np.abs(exact) < info.max / 2)
    return np.abs(actual[normal] / exact[normal] - 1).max() / info.eps


@every_target
@each_float
@pytest.mark.parametrize("name", ULPS)
def test_error_bound(name, dtype, target):
    """Any floats, a sweep of the range where the polynomials work, and the zeros of the sine."""
    count = 2_000_000 if dtype == "float32" else 200_000
    sweeps = [np.linspace(-reach, reach, count // 5) for reach in (10, 750, 3e5)]
    zeros = np.arange(1, 100_000) * (np.pi / 2)
    x = np.concatenate([any_floats(dtype, count), *sweeps, zeros]).astype(dtype)
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name].reference(x)
    assert units_of_error(applied(name, target, x), exact) <= ULPS[name]


@every_target
def test_the_float64_nearest_to_a_zero_of_the_cosine(target):
    """The figure is from Muller's Elementary Functions. glibc's is seven units off."""
    x, exact = np.array([6381956970095103 * 2.0**797]), np.array([-4.687165924254627611e-19])
    assert units_of_error(applied("cos", target, x), exact) <= ULPS["cos"]


@every_target
@each_float
def test_error_bound_of_powers(dtype, target):
    """The exponents are chosen to spread the results over all that are finite."""
    random, reach = np.random.default_rng(0), np.log(np.finfo(dtype).max)
    near_one = [random.uniform(*ends, 100_000) for ends in ((0.5, 2), (0.9999, 1.0001))]
    x = np.abs(np.concatenate([any_floats(dtype, 100_000), *near_one])).astype(dtype)
    with np.errstate(all="ignore"):
        y = (random.uniform(-reach, reach, x.size) / np.log(x)).astype(dtype)
        exact = x.astype("float64") ** y
    assert units_of_error(applied("pow", target, x, y), exact) <= POWER_ULPS[dtype]


@every_target
@each_float
def test_a_power_that_fits_is_exact(dtype, target):
    """Graphs compute 2 ** n or n ** 0.5, and cast it to an index."""
    most = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(b, e, b**e) for b in range(-3000, 3000) for e in range(54) if abs(b**e) < most]
    cases += [(b * b, 0.5, b) for b in range(4000)] + [(2, e, 2.0**e) for e in range(-126, 128)]
    x, y, expected = np.array(cases, dtype).T.copy()
    np.testing.assert_array_equal(applied("pow", target, x, y), expected)


@every_target
@each_float
def test_remainders_are_exact(dtype, target):
    b = any_floats(dtype, 60_000, 1)
    with np.errstate(all="ignore"):
        multiples = b * np.random.default_rng(2).integers(1, 5000, b.size).astype(dtype)
        a = np.concatenate([any_floats(dtype, b.size), multiples, np.nextafter(multiples, 0)])
        b = np.tile(b, 3)
        expected = np.fmod(a, b)
    np.testing.assert_array_equal(applied("rem", target, a, b), expected)


@every_target
@pytest.mark.parametrize("count", [5, 16, 47, 256, 1000])
def test_a_table_of_bytes(count, target):
    random = np.random.default_rng(count)
    table, x = random_array(random, 256, "int8"), random.permutation(count).astype("uint8")
    check(lambda x: [build.lookup(table, x), build.lookup(table, ~x)], [x], target)


def gemmlowp(x, multiplier, shift):
    """Its two steps, in exact rational arithmetic."""
    high = (Fraction(x * multiplier, 2**31) + Fraction(1, 2)).__floor__()
    quotient = Fraction(abs(high), 2 ** (shift - 31))
    return (quotient + Fraction(1, 2)).__floor__() * (-1 if high < 0 else 1)


@given(st.integers(-(2**31), 2**31 - 1), st.integers(0, 2**31 - 1), st.integers(31, 62))
@seeded(300)
def test_the_reference_rounds_twice_as_gemmlowp_does(x, multiplier, shift):
    operands = (np.array(number, i32) for number in (x, multiplier, shift))
    assert ops.Rescale("double").reference(*operands) == gemmlowp(x, multiplier, shift)


@each_target
@given(
    source=st.sampled_from(["int16", "uint8", "int32"]),
    rounding=st.sampled_from(["single", "double"]),
    shift=st.integers(20, 58),
    limits=st.sampled_from([(0, -(2**31), 2**31 - 1), (-5, -128, 127), (-128, -128, 127)]),
    seed=st.integers(0, 99),
)
@seeded(30)
def test_rescale_is_exact_on_ties(target, source, rounding, shift, limits, seed):
    """Multipliers with few bits make ties common. A narrow source takes the 32-bit path."""
    random = np.random.default_rng(seed)
    x = random_array(random, (2000, 11), source)
    multipliers = random.choice([0, 2**30, 3 * 2**29, 2**31 - 1, random.integers(2**31)], 11)
    shifts = shift + random.integers(0, 5, 11)

    def rescale(x):
        return build.rescale(
            build.cast(x, i32), multipliers, shifts, ops.Rescale(rounding, *limits)
        )

    check(rescale, [x], target)


@pytest.mark.parametrize("function", ["add", "sub"])
def test_a_quantised_sum_is_exact_for_every_pair(function):
    """Most of these take the form that is fitted while compiling; the rest keep three rescales."""
    a, b = (grid.astype("int8") for grid in np.meshgrid(*[np.arange(-128, 128)] * 2))
    random = np.random.default_rng(0)

    def rescaled(x, scale, op):
        multiplier, exponent = quantize_multiplier(scale)
        return build.rescale(x, multiplier, 31 - exponent, op)

    def one_sum(*operands):
        scales = random.uniform(0.05, 0.5, 2)
        wide = [(build.cast(x, i32) - int(random.integers(-128, 128))) << 20 for x in operands]
        terms = [rescaled(x, s, ops.Rescale("double")) for x, s in zip(wide, scales, strict=True)]
        last = ops.Rescale("double", int(random.integers(-128, 0)), -128, 127)
        return rescaled(build.apply(function, *terms), random.uniform(0.5, 3) / 2**20, last)

    model = network(lambda a, b: [one_sum(a, b) for _ in range(12)], [a, b])
    assert_each_close(model, [a, b], RUNNABLE[-1], range(12), 0)
    nodes = optimise(model.graph, RUNNABLE[-1]).nodes
    assert sum(isinstance(node.op, ops.HighRescale | ops.Rescale) for node in nodes) < 3 * 6
