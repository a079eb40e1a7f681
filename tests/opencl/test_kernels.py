"""The kernels' own problems, on an OpenCL device. Its driver takes a second over each."""

import re
from dataclasses import replace

import numpy as np
import onnx
import pytest
from graphs import check, compile_for, network, random_array, seeded
from hypothesis import Phase, given, settings
from kernels import test_elementwise as scalars
from kernels import test_kernels
from kernels.problems import FAMILIES
from support import FULL

import nnkiln
from nnkiln.compiler.opencl import assemble
from nnkiln.ir import build
from nnkiln.ir.types import DTYPES, f16, f32, i8, u64
from nnkiln.targets import find_runnable
from nnkiln.tools import selftest

EXAMPLES = {"convolution": 3, "matmul": 5, "reduction": 3}
# A GPU has large groups, and so many units that small problems take small tiles.
SHAPES = {"own": {}, "wide": {"work_group": 256}, "many": {"work_group": 256, "compute_units": 128}}
RANDOM = np.random.default_rng(0)


def problems_for(family, shape):
    return EXAMPLES.get(family, 2 if shape == "own" else 0) * (4 if FULL else 1)


@pytest.mark.parametrize(
    ("family", "shape"),
    [(f, s) for f in FAMILIES for s in SHAPES if f != "winograd" and problems_for(f, s)],
)
def test_kernel_equals_its_reference(family, shape, device):
    target, skipped = device.target._replace(core=device.target.core._replace(**SHAPES[shape])), []
    count = problems_for(family, shape)
    # Hypothesis starts with the simplest problems, and each shape should meet others.
    unwanted = 1 + count * list(SHAPES).index(shape)

    @settings(seeded(1), max_examples=unwanted + count, phases=[Phase.generate])
    @given(FAMILIES[family])
    def run(problem):
        if len(skipped) < unwanted:
            skipped.append(problem)
        else:
            check(problem.function, problem.arrays, target, problem.symbolic)

    run()


@pytest.mark.parametrize("dtype", DTYPES if FULL else [f16, f32, i8, u64, np.dtype(bool)], ids=str)
def test_scalar_functions_and_conversions(dtype, device):
    scalars.test_every_function_on_awkward_values(dtype, device.target)
    if FULL or dtype.kind == "f":
        scalars.test_every_conversion(dtype, device.target)


def test_the_maths_is_the_cpus_bit_for_bit(device):
    """Which keeps a model that quantises floats exact."""
    x = np.concatenate([RANDOM.standard_normal(50_000) * scale for scale in (0.1, 10)]).astype(f32)

    def function(x):
        y = build.apply("erf", x) * build.apply("tanh", x) + build.apply("sigmoid", x) / 0.0123
        return y * build.apply("log", build.apply("exp", x) + build.apply("sqrt", x * x))

    model, host = network(function, [x]), find_runnable("host")
    ours, theirs = (scalars.run_program(compile_for(model, t), [x]) for t in (device.target, host))
    if host.isa.has_fma:
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_a_long_sum_keeps_its_digits(device):
    test_kernels.test_a_long_sum_keeps_its_digits((10_007, 300), {}, device.target)


def test_a_product_of_float16_is_summed_in_float32(device):
    x, weights = (random_array(RANDOM, shape, f16) for shape in [(9, 300), (300, 7)])
    check(build.matmul, [x, weights], device.target, tolerance=2.0**-10)


def test_products_and_long_reductions_use_local_memory(device):
    x = random_array(RANDOM, (70, 300), f32)
    for function in (
        lambda x: build.matmul(x, build.transpose(x, (1, 0))),
        lambda x: build.reduce("add", x, [1]),
    ):
        source = assemble(network(function, [x]), device.target, find_runnable("host"))[0].source()
        assert "\nlocal " in source
        assert "barrier(" in source


def test_a_device_without_float64_names_every_node_that_needs_it(device):
    def function(x):
        with build.current().at("node one"):
            first = build.reduce("add", x, [0])
        with build.current().at("node two"):
            return first, x * x

    target = device.target._replace(isa=replace(device.target.isa, has_doubles=False))
    with pytest.raises(nnkiln.Unsupported, match="no float64") as refusal:
        compile_for(network(function, [np.ones(3)]), target)
    assert [reason.split(":")[0] for reason in refusal.value.reasons] == ["node one", "node two"]
    x = np.abs(random_array(RANDOM, 50, f32))
    check(lambda x: build.apply("pow", x, build.apply("sin", x)), [x], target)


def test_a_kernel_that_the_driver_allows_few_items_is_written_anew(device, monkeypatch):
    x = random_array(RANDOM, (70, 300), f32)
    model = network(lambda x: build.matmul(x, build.transpose(x, (1, 0))), [x])
    sources, compile_source = [], type(device).compile

    def compile_and_note(self, source, flush):
        sources.append(source)
        return compile_source(self, source, flush)

    monkeypatch.setattr(type(device), "compile", compile_and_note)
    monkeypatch.setattr(type(device), "_group_limit", lambda *_: 24)
    [y] = scalars.run_program(compile_for(model, device.target), [x])
    np.testing.assert_allclose(y, x @ x.T, rtol=1e-4, atol=1e-3)
    groups = [max(map(int, re.findall(r"work_group_size\((\d+)", text))) for text in sources]
    assert groups == [device.target.core.work_group, 16]


def test_a_device_without_long_integers_is_refused(device, monkeypatch):
    monkeypatch.setattr(device, "has_long_integers", False)
    with pytest.raises(nnkiln.Unsupported, match="lacks 64-bit integers"):
        nnkiln.load(selftest.example(is_float=True)[0], engine="opencl")


def test_float32_spectra_and_draws_need_no_float64(device, monkeypatch):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17]>
        g (float[2, 24, 1] x, float[2, 5] odds) => (float[2, 24, 2] y, int32[2, 3] drawn) {
        y = DFT(x)  drawn = Multinomial <sample_size = 3> (odds) }""")
    narrow = device.target._replace(isa=replace(device.target.isa, has_doubles=False))
    monkeypatch.setattr(device, "target", narrow)
    x, odds = random_array(RANDOM, (2, 24, 1), f32), np.float32([[0, 0, 99, 0, 0]] * 2)
    y, drawn = nnkiln.load(model, engine="opencl", cache=False)(x, odds)
    np.testing.assert_allclose(y.view("complex64"), np.fft.fft(x, axis=1), atol=1e-4)
    assert np.all(drawn == 2)
