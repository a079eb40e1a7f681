"""Layers that run a row at a time, against the references and against CMSIS-NN's figures."""

import contextlib
import importlib.util
import statistics
from unittest import mock

import numpy as np
import pytest
from exporting.test_kernels import outputs_and_reference
from graphs import RUNNABLE, assert_matches, check, network, random_array, seeded
from hypothesis import given
from hypothesis import strategies as st
from kernels.problems import LINKS, convolved
from support import ROOT, shared

from nnkiln.compiler.plan import schedule, streams
from nnkiln.ir import build, ops
from nnkiln.ir.types import i8, i32
from nnkiln.passes.optimise import optimise
from nnkiln.targets import DEVICES
from nnkiln.targets.policy import COMPACT

HOST = RUNNABLE[-1]._replace(policy=COMPACT)


def _two_paths(x, random):
    long = convolved(convolved(x, random, (3, 3), 2), random, (3, 3), 1)
    return long + convolved(x, random, (1, 1), 2)


def _pooled(x, random):
    window, stride = (int(random.integers(1, min(n, 3) + 1)) for n in (min(x.shape[1:3]), 3))
    taps = build.windows(x, (window, window), (stride, stride), (1, 1))
    return build.reduce("max", taps, (3, 4))


LAYERS = [
    *LINKS[:7],
    *LINKS,
    _two_paths,
    _pooled,
    lambda x, r: build.clamp(x, -3, 50),
    lambda x, r: x * build.constant(random_array(r, x.shape[1:], x.dtype)),
    lambda x, r: convolved(x, r, (7, 1), 3),
]
ENDINGS = [
    lambda x: x,
    lambda x: build.reduce("add", x, (1, 2)) + 1,
    lambda x: build.reduce("max", x, (1,)),
    lambda x: build.reduce("min", x, (2,)),
    lambda x: build.reduce("add", build.windows(x, x.shape[1:3], (1, 1), (1, 1)), (3, 4)) * 3,
]


@st.composite
def chains(draw):
    seed, dtype = draw(st.integers(0, 9999)), draw(st.sampled_from(["int8", "int8", "float32"]))
    shape = (
        1,
        draw(st.integers(2, 23)),
        draw(st.integers(3, 9)),
        draw(st.sampled_from([3, 8, 20])),
    )
    layers = draw(st.lists(st.sampled_from(LAYERS), min_size=2, max_size=6))
    tapped, ending = draw(st.integers(1, 14)), draw(st.sampled_from(ENDINGS))

    def function(x):
        tensors, random = [x], np.random.default_rng(seed)
        for layer in layers:
            tensors.append(layer(tensors[-1], random))
        return [ending(tensors[-1]), *tensors[tapped : tapped + 1]]

    return function, [random_array(np.random.default_rng(seed), shape, dtype)]


@contextlib.contextmanager
def eager_streams():
    """Whatever saves a byte is streamed. Yields the record of them."""
    with (
        mock.patch.multiple(streams, LEAST_SAVING=0, TOLERANCE=0),
        mock.patch.object(schedule, "StreamWriter", wraps=schedule.StreamWriter) as written,
    ):
        yield written


def test_a_streamed_chain_equals_its_reference():
    @seeded(60)
    @given(chains())
    def each(chain):
        check(*chain, HOST, tolerance=1e-4)

    with eager_streams() as written:
        each()
    assert written.call_count > 20


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "rv32imc"])
def test_on_a_board_too(target, tmp_path):
    @seeded(6)
    @given(chains())
    def each(chain):
        assert_matches(*outputs_and_reference(*chain, target, tmp_path), 1e-4)

    with eager_streams() as written:
        each()
    assert written.called


@pytest.mark.parametrize("rounding", ["single", "double"])
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "rv32-zve32x"])
def test_the_short_rescale_is_exact_on_ties_and_dead_channels(target, rounding, tmp_path):
    random = np.random.default_rng(0)
    multiplier = np.array([2**30, 2**30, 2**31 - 1, 0, *random.integers(2**30, 2**31, 12)])
    shift = np.array([32, 35, 33, 40, 62, *random.integers(32, 42, 11)])
    sums = np.repeat(np.arange(-(2**15), 2**15, 7, dtype=np.int16)[:, None], 16, 1)

    def function(x):
        rescales = (ops.Rescale(rounding, 5, low, 127) for low in (-128, 5))
        wide = build.cast(x, i32)
        return [build.cast(build.rescale(wide, multiplier, shift, op), i8) for op in rescales]

    lowered = optimise(network(function, [sums]).graph, DEVICES[target])
    rescales = {type(node.op) for node in lowered.nodes} & {ops.Rescale, ops.HighRescale}
    assert not rescales and any(isinstance(node.op, ops.ShortRescale) for node in lowered.nodes)
    assert_matches(*outputs_and_reference(function, [sums], target, tmp_path), 0)


def test_fewer_instructions_and_less_memory_than_cmsis_nn():
    """The counts never vary, so this is no test of time."""
    shared("models/mlperf_tiny")
    path = ROOT / "benchmarks/microcontrollers.py"
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(benchmark := importlib.util.module_from_spec(spec))
    rows = {name: benchmark.against_cmsis_nn(name) for name in benchmark.CMSIS_NN}
    for column, mean, most in [("M4", 0.75, 0.9), ("M55", 0.8, 1.0), ("flash", 1.0, 1.0)]:
        ratios = [row[column][1] for row in rows.values()]
        assert statistics.geometric_mean(ratios) <= mean and max(ratios) <= most, (column, ratios)
    del rows["ad01_int8"]  # it has no pictures
    assert max(row["RAM"][1] for row in rows.values()) <= 0.6
