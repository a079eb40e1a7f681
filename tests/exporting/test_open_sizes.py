"""Sizes that the caller gives, that the data decides, and that grow from run to run."""

import re
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from exporting.boards import BOARDS
from exporting.test_interface import HOST, kws, onnx_model, passes_its_self_test, run_c, unary
from exporting.test_kernels import built
from graphs import assert_matches, network, seeded
from hypothesis import given
from hypothesis import strategies as st
from kernels.problems import FAMILIES, chains
from onnx import TensorProto, helper, save
from support import half_of
from tiling import tiny_tiles

import nnkiln
from nnkiln import Dim
from nnkiln.cli import main
from nnkiln.exporting.files import write
from nnkiln.exporting.interface import Result
from nnkiln.ir import build, flow
from nnkiln.ir.interpreter import interpret
from nnkiln.ir.types import i32, i64

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
NON_ZERO = onnx_model([("NonZero", ["x"], ["y"])], [("x", FLOAT, ["n", 3])], [("y", INT64, None)])


def run(model, target, folder, calls, **options):
    library = built(model, target, 10_000)
    return BOARDS[target].run_sized(write(library, folder), library.interface, calls, **options)


def assert_as_the_reference(problem, target, folder):
    model = network(problem.function, problem.arrays, problem.symbolic or {(0, 0): "n"})
    ((code, actual, _),) = run(model, target, folder, [problem.arrays])
    assert code == 0
    assert_matches(actual, interpret(model.graph, problem.arrays), 1e-4)


@pytest.mark.parametrize(("family", "target"), half_of(FAMILIES, ["armv7", "cortex-m55", "wasm32"]))
def test_a_kernel_with_open_sizes_on_32_bits(family, target, tmp_path):
    @seeded(2)
    @given(FAMILIES[family].filter(lambda problem: problem.symbolic))
    def check(problem):
        assert_as_the_reference(problem, target, tmp_path)

    check()


@pytest.mark.parametrize("target", ["host", "wasm32"])
def test_a_chain_in_tiny_tiles(target, tmp_path):
    @seeded(4)
    @given(chains(), st.integers(0, 1000))
    def check(problem, seed):
        with tiny_tiles(seed):
            assert_as_the_reference(problem, target, tmp_path)

    check()


def grown(count, total):
    """A list that a loop appends to, the loop's own stack, a slice of it, and the next state."""

    def step(index, carried):
        item = build.reshape(build.cast(index, i32) + total, (1,))
        return index + 1 < count, [build.concat([carried[0], item], 0)], [item * 2]

    items, stack = flow.repeat_while(count > 0, [build.constant(np.int32([7]))], step)[:2]
    return items, stack, build.slice_axis(items, 0, 0, build.measure(count >> 1)), total + 1


def with_state(model):
    """Its last input and output become the state."""
    state = (np.array(100, i32),)
    return replace(model, inputs=model.inputs[:-1], outputs=model.outputs[:-1], state=state)


@pytest.mark.parametrize(
    ("target", "options"),
    [("host", {}), ("host", {"mean": True}), ("cortex-m4", {"mean": True}), ("wasm32", {})],
)
def test_what_the_data_sizes_and_a_state_that_no_retry_moves(target, options, tmp_path):
    counts = [np.array(count, i64) for count in (3, 0, 5000, 1)]
    model = network(grown, [counts[0], np.array(0, i32)])
    results = run(with_state(model), target, tmp_path, [[count] for count in counts], **options)
    for call, (count, (code, actual, retries)) in enumerate(zip(counts, results, strict=True)):
        assert code == 0
        assert_matches(actual, interpret(model.graph, [count, np.array(100 + call, i32)])[:-1], 0)
        if retries is not None:
            assert (retries > 0) == bool(options or count > 256) and retries < 16


def test_a_size_out_of_range_is_a_named_error(tmp_path):
    def function(x):
        build.require_at_most(3, x.shape[0], "three rows are needed")
        return build.broadcast_to(build.reduce("add", x, [0, 1], keep=True), (x.shape[0],) * 2)

    calls = [[np.ones((rows, columns), i32)] for rows, columns in ((2, 1), (30_000, 0), (3, 2))]
    model = network(function, calls[0], {(0, 0): "rows", (0, 1): "columns"})
    for target in ("host", "cortex-m4"):
        results = run(model, target, tmp_path, calls)
        assert [code for code, *_ in results] == [Result.ERROR_SIZE] * 2 + [Result.OK]
        assert_matches(results[-1][1], [np.full((3, 3), 6, i32)], 0)


@pytest.mark.parametrize("compiler", [("gcc", "-std=c99", "-xc"), ("g++", "-std=c++11", "-xc++")])
def test_a_bounded_model_runs_in_static_buffers(compiler, tmp_path):
    nodes = [("MatMul", ["x", "w"], ["a"]), ("MatMul", ["a", "w"], ["y"])]
    inputs = [("x", FLOAT, ["a */ b", 2]), ("w", FLOAT, [2, 2])]
    model = onnx_model(nodes, inputs, [("y", FLOAT, None)])
    exported = nnkiln.export(model, tmp_path, shapes={"x": (Dim("a */ b", 1, 50), 2)})
    program = r"""
        #include <stdio.h>
        #include "model.h"
        static char room[MODEL_WORKSPACE_BYTES + MODEL_WORKSPACE_ALIGN];
        static float x[MODEL_INPUT_0_BYTES / 4], y[MODEL_OUTPUT_0_BYTES / 4], w[] = {2, 0, 0, 3};
        static model_sizes sizes;
        int main(void) {
            const void *in[] = {x, w};
            void *out[] = {y}, *workspace = room + (0 - (uintptr_t)room) % MODEL_WORKSPACE_ALIGN;
            x[99] = 1;
            if (model_measure(&sizes) != MODEL_ERROR_SIZE) return 1;
            sizes.dims[MODEL_DIM_A_B] = 51;
            if (model_run_sized(&sizes, in, out, 0, workspace) != MODEL_ERROR_SIZE) return 2;
            sizes.dims[MODEL_DIM_A_B] = 49;
            if (model_measure(&sizes) || model_measure(0) != MODEL_ERROR_ARGUMENT) return 3;
            sizes.dims[MODEL_DIM_A_B] = 50;
            if (model_run_sized(&sizes, in, out, 0, workspace) != MODEL_ERROR_CAPACITY) return 4;
            if (model_run_sized(&sizes, in, out, 0, 0) != MODEL_ERROR_ARGUMENT) return 5;
            if (model_run_sized(&sizes, in, 0, 0, workspace) != MODEL_ERROR_ARGUMENT) return 6;
            if (model_run_sized(&sizes, in, out, 0, workspace)) return 7;
            printf("%g %u %u %u %d", y[99], sizes.shapes[2][0], sizes.bytes[2],
                   sizes.workspace_bytes, model_query()->tensors[2].shape[0] == MODEL_OPEN);
            return 0;
        }"""
    said = run_c(tmp_path, program, "libmodel.a", compiler=compiler)
    assert said == f"9 50 400 {exported.workspace_bytes} 1"


def test_a_cache_grows_in_place(tmp_path):
    ports = [("past", FLOAT, [2, "past", 1]), ("new", FLOAT, [2, 1, 1])]
    model = onnx_model([], ports, [("present", FLOAT, None), ("sum", FLOAT, None)])
    joined = helper.make_node("Concat", ["past", "new"], ["present"], axis=1)
    model.graph.node.extend([joined, helper.make_node("ReduceSum", ["present"], ["sum"])])
    assert nnkiln.export(model, tmp_path).workspace_bytes in (0, None)
    program = r"""
        #include <stdio.h>
        #include "model.h"
        static char room[4096] __attribute__((aligned(64)));
        static model_sizes sizes;
        int main(void) {
            const int caches[MODEL_CACHES][3] = MODEL_CACHE_LIST;
            float cache[2][3] = {{0}}, next[2] = {1, 10}, sum;
            const void *in[] = {cache, next};
            void *out[] = {cache, &sum};
            sizes.cache_capacity = 3;
            for (; model_measure(&sizes) == MODEL_OK; sizes.dims[MODEL_DIM_PAST]++) {
                if (model_run_sized(&sizes, in, out, 0, room) || sizes.bytes[0] != 24) return 1;
                printf("%g ", sum);
                next[0]++;
            }
            printf("%g %g %d", cache[0][2], cache[1][2], caches[0][2]);
            return 0;
        }"""
    assert run_c(tmp_path, program, "libmodel.a") == "11 23 36 3 10 1"


@pytest.mark.parametrize("target", ["host", "rv32imc"])
def test_the_self_test_of_an_open_model(target, tmp_path):
    assert nnkiln.export(NON_ZERO, tmp_path, target=target, self_test=True).workspace_bytes is None
    assert passes_its_self_test(BOARDS[target], tmp_path)


def test_a_named_dimension_of_a_tflite_model_is_open(tmp_path):
    arguments = ["export", str(kws()), "-o", str(tmp_path), "--self-test"]
    assert CliRunner().invoke(main, [*arguments, "--shape", "input_1=max:4,?,?,?"]).exit_code == 0
    assert "MODEL_OUTPUT_0_BYTES 48 " in (tmp_path / "model.h").read_text()
    assert passes_its_self_test(HOST, tmp_path)


def test_dimensions_get_distinct_macros(tmp_path):
    save(unary("Neg", ("a b", "A_B", "é")), tmp_path / "m.onnx")
    said = (
        CliRunner().invoke(main, ["export", str(tmp_path / "m.onnx"), "-o", str(tmp_path)]).output
    )
    macros = re.findall(r"define MODEL_(DIM_\w+)", (tmp_path / "model.h").read_text())
    assert len(set(macros)) == 3 and "workspace bytes" in said
