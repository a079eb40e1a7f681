"""The header, the archive, the self-test and the command, as a C programmer meets them."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from exporting.boards import BOARDS, SMALL, STRICT, cortex_m, riscv, tool
from onnx import TensorProto, helper
from support import shared

import nnkiln
from nnkiln import nnapi
from nnkiln.cli import main

HOST = BOARDS["host"]
AWKWARD = 'a */ b /* "c" ??/\n#error \\ é{0}%s'


def onnx_model(nodes, inputs, outputs):
    """`inputs` and `outputs` are triples of a name, an element type and a shape."""
    ports = ([helper.make_tensor_value_info(*port) for port in side] for side in (inputs, outputs))
    graph = helper.make_graph([helper.make_node(*node) for node in nodes], "g", *ports)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def unary(operator, shape=(2, 3), element=TensorProto.FLOAT, x="x"):
    return onnx_model([(operator, [x], ["y"])], [(x, element, shape)], [("y", element, shape)])


def kws():
    return shared("models/mlperf_tiny/kws_int8.tflite")


def hello():
    return shared("models/tflm/hello_world_float.tflite")


def passes_its_self_test(board, folder):
    board.link(folder, "-std=gnu99", "main.c", "libmodel.a")
    return board.start(folder) == 0


def run_c(folder, text, *libraries, compiler=("gcc", "-std=c99", "-xc")):
    (folder / "user.txt").write_text(text)
    command = [*compiler, "-pedantic", *STRICT, "user.txt", "-xnone", *libraries, "-o", "user"]
    tool(*command, folder=folder)
    return tool(str(folder / "user"))


@pytest.mark.parametrize("compiler", [("gcc", "-std=c99", "-xc"), ("g++", "-std=c++11", "-xc++")])
def test_two_models_link_into_one_program_whatever_their_names(compiler, tmp_path):
    nnkiln.export(unary("Neg", x=AWKWARD), tmp_path, name="minus")
    nnkiln.export(unary("Abs", x="int"), tmp_path, name="Plus_2")
    program = r"""
        #include <stdio.h>
        #include "minus.h"
        #include "Plus_2.h"
        #include "minus.h"
        int main(void) {
            float x[6] = {1, -2, 3, 4, 5, 6}, y[6], z[6];
            const void *first[1], *second[1];
            void *middle[1], *last[1];
            first[0] = x; middle[0] = y; second[0] = y; last[0] = z;
            minus_reset(NULL);
            if (minus_run(first, middle, NULL, NULL) != MINUS_OK) return 1;
            if (Plus_2_run(second, last, NULL, NULL) != PLUS_2_OK) return 1;
            printf("%g %g %s", y[0], z[0], minus_query()->tensors[0].name);
            return 0;
        }"""
    said = run_c(tmp_path, program, "libminus.a", "libPlus_2.a", compiler=compiler)
    assert said == f"-1 1 {AWKWARD}"


def test_query_and_macros_describe_the_model_and_bad_pointers_are_refused(tmp_path):
    exported = nnkiln.export(kws(), tmp_path, name="kws")
    program = r"""
        #include <stdio.h>
        #include "kws.h"
        static char room[KWS_WORKSPACE_BYTES + 2 * KWS_WORKSPACE_ALIGN];
        static int8_t x[KWS_INPUT_0_BYTES], y[KWS_OUTPUT_0_BYTES];
        int main(void) {
            const kws_info *info = kws_query();
            const void *in[] = {x}, *missing[] = {NULL};
            void *out[] = {y};
            char *workspace = room + (0 - (uintptr_t)room) % KWS_WORKSPACE_ALIGN;
            int i;
            printf("%u %u %u\n", info->abi_version, info->workspace_bytes, info->state_bytes);
            for (i = 0; i < KWS_INPUTS + KWS_OUTPUTS; i++) {
                const kws_tensor *t = &info->tensors[i];
                printf("%s %d %u %u %u %.9g %d\n", t->name, t->type == KWS_TYPE_INT8, t->bytes,
                       t->rank, t->shape[1], t->scale, t->zero_point);
            }
            return kws_run(in, out, NULL, workspace) != KWS_OK
                || kws_run(in, out, NULL, NULL) != KWS_ERROR_ARGUMENT
                || kws_run(in, out, NULL, workspace + 1) != KWS_ERROR_ARGUMENT
                || kws_run(missing, out, NULL, workspace) != KWS_ERROR_ARGUMENT
                || kws_run(in, NULL, NULL, workspace) != KWS_ERROR_ARGUMENT;
        }"""
    model = nnkiln.load(kws())
    tensors = [
        f"{t.name} 1 {np.prod(t.shape[1:])} {len(t.shape)} {t.shape[1]} "
        f"{t.quantization.scale:.9g} {t.quantization.zero_point}"
        for t in (*model.inputs, *model.outputs)
    ]
    said = run_c(tmp_path, program, "libkws.a").splitlines()
    assert said == [f"1 {exported.workspace_bytes} 0", *tensors]


@pytest.mark.parametrize("target", ["host", "cortex-a53", *SMALL])
def test_the_archive_has_three_symbols_and_nothing_writable(target, tmp_path):
    exported = nnkiln.export(hello(), tmp_path, target=target)
    tools, library = BOARDS[target].tools, exported.files[1]
    symbols = re.findall(r" ([A-Z]) (\S+)$", tool(f"{tools}nm", library), re.M)
    defined = {name: kind for kind, name in symbols if kind != "U"}
    assert defined == {"model_run": "T", "model_reset": "T", "model_query": "T"}
    assert tuple(name for kind, name in symbols if kind == "U") == exported.imports
    text, data, bss = map(int, tool(f"{tools}size", library).splitlines()[1].split()[:3])
    assert (text, data, bss) == (exported.code_bytes + exported.weight_bytes, 0, 0)


def test_a_library_links_into_a_shared_object(tmp_path):
    nnkiln.export(unary("Neg"), tmp_path)
    tool("gcc", "-shared", "-Wl,-z,text,-u,model_run", "libmodel.a", "-o", "so", folder=tmp_path)


def test_exporting_is_deterministic_and_needs_no_tools(tmp_path):
    arguments = ["export", hello(), "--target", "cortex-m4", "-o", tmp_path / "b"]
    without_tools = {**os.environ, "PATH": ""}
    subprocess.run([sys.executable, "-m", "nnkiln", *arguments], check=True, env=without_tools)
    for file in nnkiln.export(hello(), tmp_path / "a", target="cortex-m4").files:
        assert file.read_bytes() == (tmp_path / "b" / file.name).read_bytes()


@pytest.mark.parametrize(
    ("name", "target"), [("hello_world_float", "rv32imc"), ("mnist_lstm_int8", "cortex-m4")]
)
def test_the_self_test_passes(name, target, tmp_path):
    nnkiln.export(shared(f"models/tflm/{name}.tflite"), tmp_path, target=target, self_test=True)
    assert passes_its_self_test(BOARDS[target], tmp_path)


@pytest.mark.parametrize("element", ["int8", "float16", "float32", "float64"])
def test_the_self_test_notices_a_wrong_answer(element, tmp_path):
    special = [np.nan, -np.inf] if "float" in element else [0, 0]
    x = np.array([[1, -2, 3], [4, *special]], element)
    code = helper.np_dtype_to_tensor_dtype(x.dtype)
    nnkiln.export(unary("Neg", element=code), tmp_path, self_test={"x": x})
    assert run_c(tmp_path, (tmp_path / "main.c").read_text(), "libmodel.a") == "model: ok\n"
    nnkiln.export(unary("Abs", element=code), tmp_path)
    assert not passes_its_self_test(HOST, tmp_path)
    assert (tmp_path / "output").read_text() == "model: output 0 differs\n"


@pytest.mark.parametrize("floats", ["soft", "softfp"])
def test_a_cortex_m_library_suits_every_float_abi(floats, tmp_path):
    nnkiln.export(hello(), tmp_path, target="cortex-m4", self_test=True)
    assert passes_its_self_test(cortex_m("cortex-m4", "mps2-an386", "0x21000000", floats), tmp_path)


@pytest.mark.parametrize(
    ("options", "board", "instruction"),
    [
        (
            {"target": "thumbv6m-none-eabi", "cpu": "cortex-m0plus"},
            cortex_m("cortex-m0plus", "mps2-an385", "0x21000000", "soft"),
            "muls",
        ),
        (
            {"target": "thumbv7em-none-eabihf", "cpu": "cortex-m7"},
            cortex_m("cortex-m7", "mps2-an500", "0x60000000"),
            "smlad",
        ),
        (
            {"target": "rv32imc", "features": "+a,+f", "abi": "ilp32f"},
            riscv("rv32imafc", "ilp32f", "rv32"),
            "mulh",
        ),
    ],
    ids=["cortex-m0plus", "cortex-m7", "rv32imafc"],
)
def test_any_triple_cpu_and_features(options, board, instruction, tmp_path):
    model = shared("models/tflm/micro_speech_quantized.tflite")
    exported = nnkiln.export(model, tmp_path, self_test=True, **options)
    assert passes_its_self_test(board, tmp_path)
    assert instruction in board.disassemble(exported.files[1])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "cortex-m5"}, nnkiln.InvalidInput, "choose from host.*cortex-m55"),
        ({"target": 'a"-b-c'}, nnkiln.InvalidInput, "unknown target"),
        ({"cpu": "a b"}, nnkiln.InvalidInput, "cpu takes"),
        ({"target": "z80-unknown-elf"}, nnkiln.Unsupported, "LLVM cannot"),
        ({"target": "x86_64-linux-gnu", "cpu": "nope"}, nnkiln.Unsupported, "not a recognized"),
        ({"target": "powerpc64-linux-gnu"}, nnkiln.Unsupported, "little-endian ELF"),
        ({"target": "cortex-m4-windows"}, nnkiln.Unsupported, "windows does not run on"),
        ({"target": "cortex-m4", "format": "shared"}, nnkiln.Unsupported, "choose from x86-64"),
        ({"cpu": "znver3", "format": "shared"}, nnkiln.Unsupported, "cannot be for .* znver3"),
        ({"format": "dll"}, nnkiln.InvalidInput, "format must"),
        ({"target": "wasm32", "cpu": "mvp"}, nnkiln.Unsupported, "takes no cpu"),
        ({"target": "wasm32", "self_test": True}, nnkiln.InvalidInput, "is a C program"),
        *(({"name": name}, nnkiln.InvalidInput, "name must") for name in ("", "1a", "../a", "a_")),
        ({"max_iterations": -1}, nnkiln.InvalidInput, "max_iterations"),
        ({"self_test": {"z": 1}}, nnkiln.InvalidInput, "no input 'z'"),
    ],
)
def test_a_bad_option_writes_nothing(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        nnkiln.export(unary("Neg"), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


FLOATS = ("x", TensorProto.FLOAT, [2, 3])
SUM = onnx_model(
    [("ReduceSum", ["x", "axes"], ["y"])],
    [FLOATS, ("axes", TensorProto.INT64, [1])],
    [("y", TensorProto.FLOAT, [None, None])],
)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (unary("Neg", None), "'x' declares no rank; give it with --shape"),
        (SUM, "depends on axes; fix the value with --constant"),
    ],
    ids=["rank", "guard"],
)
def test_a_model_that_has_variants_is_refused(model, reason, tmp_path):
    with pytest.raises(nnkiln.Unsupported, match=reason):
        nnkiln.export(model, tmp_path)


def test_the_report_names_the_layer_at_the_peak(tmp_path):
    layers = {"small": "xwb", "widens": "bvc", "narrows": "cud", "last": "dty"}
    nodes = [("MatMul", [a, b], [y], name) for name, (a, b, y) in layers.items()]
    shapes = {"x": (2, 3), "w": (3, 5), "v": (5, 900), "u": (900, 90), "t": (90, 2)}
    inputs = [(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    model = onnx_model(nodes, inputs, [("y", TensorProto.FLOAT, (2, 2))])
    assert nnkiln.export(model, tmp_path, target="cortex-m4").peak_layer == "MatMul node 'narrows'"


def test_a_tensor_beyond_the_interface_is_refused(tmp_path):
    with pytest.raises(nnkiln.LimitExceeded, match="tensor 'x' would take"):
        nnkiln.export(unary("Neg", (2**15, 2**15)), tmp_path, target="cortex-m4")


def test_shapes_override_those_in_a_tflite_file(tmp_path):
    nnkiln.export(kws(), tmp_path, shapes={"input_1": (3, None, None, None)}, self_test=True)
    assert "MODEL_OUTPUT_0_BYTES 36 " in (tmp_path / "model.h").read_text()
    assert passes_its_self_test(HOST, tmp_path)


def test_an_nnapi_model(tmp_path):
    graph = nnapi.Model()
    a, b, y = (
        graph.add_operand("TENSOR_QUANT8_ASYMM", (3, 5), scale=scale, zero_point=zero_point)
        for scale, zero_point in ((0.5, 3), (0.3, 200), (0.7, 100))
    )
    activation = graph.add_operand("INT32", ())
    graph.set_operand_value(activation, np.array(0, np.int32))
    graph.add_operation("ADD", [a, b, activation], [y])
    graph.identify_inputs_and_outputs([a, b], [y])
    nnkiln.export(graph, tmp_path, target="cortex-m4", self_test=True)
    assert passes_its_self_test(BOARDS["cortex-m4"], tmp_path)


def test_the_command(tmp_path):
    model = onnx.ModelProto.FromString(SUM.SerializeToString())
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    onnx.save(model, tmp_path / "sum.onnx")
    arguments = ["export", str(tmp_path / "sum.onnx"), "-o", str(tmp_path)]
    refused = CliRunner().invoke(main, arguments)
    assert (refused.exit_code, refused.output.count("\n")) == (1, 1)

    arguments += ["--shape", "x=4,3", "--constant", "axes=[1]", "--self-test"]
    report = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).output)
    assert report["files"] == [str(tmp_path / name) for name in ("model.h", "libmodel.a", "main.c")]
    assert passes_its_self_test(HOST, tmp_path)
    text = CliRunner().invoke(main, arguments).output
    for part in ("code", "weight", "workspace", "stack"):
        assert re.search(f"{part} bytes +{report[f'{part}_bytes']:,}\n", text)
