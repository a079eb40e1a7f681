"""Real models, exported for every named target, against the JIT."""

import functools
import hashlib
import json
import re

import numpy as np
import pytest
from exporting.boards import BOARDS, RUNNING, SMALL
from graphs import assert_matches, random_array
from support import FULL, shared
from tflite_micro.python.tflite_micro import runtime as micro

import nnkiln
from nnkiln import targets

TINY = ["kws_int8", "ad01_int8", "ic_resnet8_int8", "sww_int8", "vww_int8"]


def tiny(name):
    return shared(f"models/mlperf_tiny/{name}.tflite")


@functools.cache
def answers(path, **options):
    """Two calls' inputs, and the JIT's outputs for them."""
    model, random = nnkiln.load(path, **options), np.random.default_rng(0)
    shapes = [[n if isinstance(n, int) else 1 for n in info.shape] for info in model.inputs]
    calls = [
        {
            i.name: random_array(random, s, i.dtype)
            for i, s in zip(model.inputs, shapes, strict=True)
        }
        for _ in range(2)
    ]
    return [list(call.values()) for call in calls], [list(model.run(c).values()) for c in calls]


def assert_as_the_jit(path, target, folder, **options):
    calls, expected = answers(path, **options)
    exported = nnkiln.export(path, folder, target=target, **options)
    results = BOARDS[target].run(exported, calls, expected[0])
    for (code, actual), wanted in zip(results, expected, strict=True):
        assert code == 0
        assert_matches(actual, wanted, 1e-5)  # float32 sums in another order
    return exported


def test_every_named_target_has_a_board():
    assert set(BOARDS) == {"host", *targets.TARGETS, *targets.DEVICES}


@pytest.mark.parametrize("target", RUNNING)
def test_the_tosa_convolution(target, tmp_path):
    facts = json.loads(shared("models/tosa/conv1x1.json").read_text())
    mixed = np.arange(112 * 112 * 8, dtype=np.uint32) * np.uint32(2654435761)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(2246822519)
    pattern = ((mixed >> 24).astype(int) - 128).astype(np.int8)
    exported = nnkiln.export(shared("models/tosa/conv1x1_tosa.mlir"), tmp_path, target=target)
    pattern = pattern.reshape(1, 112, 112, 8)
    calls, like = [[np.full_like(pattern, -128)], [pattern]], [np.empty((1, 112, 112, 16), np.int8)]
    (_, (flat,)), (_, (varied,)) = BOARDS[target].run(exported, calls, like)
    assert (flat == facts["expected_pixel_for_input_minus_128"]).all()
    digest = hashlib.sha256(varied).hexdigest()
    assert digest == facts["pattern_test"]["output_sha256"]["double_round"]


def _sampled(name, target):
    """Every device runs one model, and some a second. Cortex-M4 runs them all further down."""
    second = {"cortex-m55": "ic_resnet8_int8", "rv32imc": "sww_int8", "x86-64": "ad01_int8"}
    is_device = target in ("host", *targets.DEVICES) and target != "cortex-m4"
    return (name == "kws_int8" and is_device) or name == second.get(target)


@pytest.mark.parametrize(
    ("name", "target"), [(n, t) for n in TINY for t in RUNNING if FULL or _sampled(n, t)]
)
def test_mlperf_tiny_is_exact(name, target, tmp_path):
    assert assert_as_the_jit(tiny(name), target, tmp_path).imports == ()


@pytest.mark.parametrize("target", [name for name in BOARDS if name not in RUNNING])
def test_a_target_that_nothing_here_runs_links(target, tmp_path):
    nnkiln.export(tiny("kws_int8"), tmp_path, target=target, self_test=True)
    BOARDS[target].link(tmp_path, "main.c", "libmodel.a")


@pytest.mark.parametrize("target", ["host", *SMALL] if FULL else ["cortex-m55", "rv32imc"])
@pytest.mark.parametrize("name", ["hello_world_float", "mnist_lstm_int8"])
def test_floats_and_state(name, target, tmp_path):
    exported = assert_as_the_jit(shared(f"models/tflm/{name}.tflite"), target, tmp_path)
    assert (exported.state_bytes > 0) == ("lstm" in name)


def test_micro_rounding_reaches_the_device(tmp_path):
    assert_as_the_jit(tiny("ad01_int8"), "cortex-m4", tmp_path, rounding="micro")


@pytest.mark.parametrize("name", TINY)
def test_a_microcontroller_needs_no_more_than_tflite_micro(name, tmp_path, capfd):
    micro.Interpreter.from_file(str(tiny(name))).print_allocations()
    arena = int(re.search(r"Arena allocation total (\d+)", "".join(capfd.readouterr()))[1])
    exported = assert_as_the_jit(tiny(name), "cortex-m4", tmp_path)
    assert exported.workspace_bytes <= arena
    assert exported.weight_bytes <= tiny(name).stat().st_size * 1.1  # 20 bytes for each channel
    assert name != "kws_int8" or exported.code_bytes < 24 * 1024


@pytest.mark.parametrize("target", SMALL[: 4 if FULL else 1])
def test_weights_with_a_zero_point_are_not_widened(target, tmp_path):
    path = shared("models/coral/mobilenet_v1_0.25_128_quant.tflite")
    exported = assert_as_the_jit(path, target, tmp_path)
    assert exported.weight_bytes <= path.stat().st_size * 1.1


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("cortex-a53", "smlal"),
        ("cortex-a76", "sdot"),
        ("cortex-m4", "smlad"),
        ("cortex-m55", "vmlava.s8"),
        ("rv32-zve32x", "vw?macc"),
        ("rv64gcv", "vw?macc"),
    ],
)
def test_products_use_the_targets_instructions(target, instruction, tmp_path):
    model = shared("models/tflm/hello_world_int8.tflite")
    _, library = nnkiln.export(model, tmp_path, target=target).files
    assert re.search(instruction, BOARDS[target].disassemble(library))
