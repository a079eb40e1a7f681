"""Shared libraries and their loader, and each system's static libraries."""

import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from exporting.boards import BOARDS, STRICT, tool
from exporting.test_interface import AWKWARD, kws, unary
from exporting.test_models import answers
from frontends.onnx.graphs import parse, run_peer
from frontends.onnx.test_texts import FEED, classifier
from graphs import assert_matches
from onnx import TensorProto
from runtime.test_decoders import GROUPED, generate_text
from support import ROOT, absent, python_on_x86, shared

import nnkiln
from nnkiln.exporting import objects

ZIG = sys.executable, "-m", "ziglang"
DETECTOR = parse("""g (float[1, n, 4] corners, float[1, 3, n] logits) => (boxes, classes) {
    most = Constant <value_ints = [999]> ()  half = Constant <value_floats = [0.5]> ()
    one = Constant <value_int = 1> ()  two = Constant <value_int = 2> ()
    scores = Sigmoid (logits)
    kept = NonMaxSuppression (corners, scores, most, half, half)
    classes = Gather <axis = 1> (kept, one)  places = Gather <axis = 1> (kept, two)
    boxes = Gather <axis = 1> (corners, places) }""")


def loader(source, folder, **options):
    nnkiln.export(source, folder, format="shared", **options)
    return SimpleNamespace(**runpy.run_path(str(folder / "model.py")))


def detections(count):
    random = np.random.default_rng(count)
    shapes = {"corners": (1, count, 4), "logits": (1, 3, count)}
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def test_a_detector_with_its_suppression(tmp_path):
    net = loader(DETECTOR, tmp_path)
    for count in (40, 1, 3000, 40):
        actual = net.run(feed := detections(count))
        assert_matches(actual.values(), run_peer(DETECTOR, feed), 0)


def test_state_strings_and_threads(tmp_path):
    net = loader(classifier(), tmp_path / "a")
    expected = nnkiln.load(classifier()).run(FEED)
    with ThreadPoolExecutor(2) as pool:
        for outputs in pool.map(net.run, [FEED] * 50):
            assert outputs["label"].tolist() == expected["label"].tolist()

    net = loader(path := shared("models/tflm/mnist_lstm_int8.tflite"), tmp_path / "b")
    calls, expected = answers(path)
    feeds = [{net.MODEL["inputs"][0]["name"]: x} for (x,) in calls]
    for run in (net.run, net.Model().run, net.run):
        assert_matches(
            [y for feed in feeds for y in run(feed).values()], [y for (y,) in expected], 0
        )
        net.reset()


def test_the_loader_checks_its_arguments(tmp_path):
    model = unary("Neg", ("n", "n"), TensorProto.INT8, AWKWARD + "NAME")
    name, square = model.graph.input[0].name, np.arange(4, dtype=np.int8).reshape(2, 2)
    net = loader(model, tmp_path, shapes={name: (nnkiln.Dim("n", 0, 3),) * 2})
    for given in (square.T, square.T.tolist()):
        np.testing.assert_array_equal(net.run({name: given})["y"], -square.T, strict=True)
    assert net.run({name: square[:0, :0]})["y"].shape == (0, 0)
    for inputs, error, message in [
        (square, TypeError, "takes a dict"),
        ({"x": square}, ValueError, r"the inputs are .*, not \['x'\]"),
        ({name: square * 1.0}, TypeError, r"holds float64, not int8\[n, n\]"),
        ({name: [[300]]}, TypeError, "holds int64"),
        ({name: square[0]}, ValueError, r"is \(2,\), not int8"),
        ({name: square[:1]}, ValueError, "n is 1"),
        ({name: np.tile(square, (2, 2))}, ValueError, "'n' is 4, not from 0 to 3"),
    ]:
        with pytest.raises(error, match=message):
            net.run(inputs)


# Imports nothing of nnkiln's, which it makes sure of.
USER = """if True:
    import sys
    sys.modules["nnkiln"] = sys.modules["llvmlite"] = None
    sys.path.insert(0, ".")
    import model, numpy as np
    try:
        outputs = model.run(dict(np.load("feed.npz")))
    except RuntimeError as error:
        print(error)
    else:
        np.savez("outputs.npz", **outputs)
"""


def other_python(kind):
    if not (python := ROOT / ".pythons" / kind / "python").exists():
        absent(f"tools/other_python {kind} has not been run")
    return python


def run_elsewhere(command, source, feed, folder, target, **environment):
    """The outputs, or what the loader says instead."""
    nnkiln.export(source, folder, target=target, format="shared")
    np.savez(folder / "feed.npz", **feed)
    (folder / "outputs.npz").unlink(missing_ok=True)
    (folder / "user.py").write_text(USER)
    said = subprocess.check_output([*command, "user.py"], cwd=folder, env=os.environ | environment)
    outputs = folder / "outputs.npz"
    return list(np.load(outputs).values()) if outputs.exists() else said.decode().strip()


@pytest.mark.parametrize(
    ("system", "target"), [("windows", "host-windows"), ("aarch64", "aarch64-i8mm")]
)
def test_the_loader_on_another_system(system, target, tmp_path):
    python, folder = [other_python(system)], tmp_path / "mój model"
    ((x,), _), (expected, _) = answers(kws())
    actual = run_elsewhere(python, kws(), {"input_1": x}, folder, target, QEMU_CPU="max")
    assert_matches(actual, expected, 0)
    actual = run_elsewhere(python, DETECTOR, detections(50), folder, target, QEMU_CPU="max")
    assert_matches(actual, run_peer(DETECTOR, detections(50)), 0)


def test_the_loader_refuses_another_cpu(tmp_path):
    job = unary("Neg"), {"x": np.ones((2, 3), np.float32)}, tmp_path
    old = python_on_x86("Nehalem")
    assert run_elsewhere(old, *job, "x86-64-v3").endswith(
        "x86-64-v3, but this CPU lacks avx, avx2, fma, f16c, bmi1, bmi2, abm, movbe"
    )
    assert_matches(run_elsewhere(old, *job, "x86-64-v2"), [-job[1]["x"]], 0)
    said = run_elsewhere([other_python("aarch64")], *job, "cortex-a76", QEMU_CPU="cortex-a53")
    assert said.endswith("lacks asimddp")
    assert "which is for armv7: " in run_elsewhere([sys.executable], *job, "armv7")


@pytest.mark.parametrize(
    ("target", "compiler", "board"),
    [
        ("host", "gcc", "host"),
        ("x86_64-linux-musl", "musl-gcc", "host"),
        ("arm-linux-gnueabihf", "arm-linux-gnueabihf-gcc", "armv7"),
    ],
)
def test_a_c_program_uses_the_shared_library(target, compiler, board, tmp_path):
    model = unary("Exp", ("n", 70), TensorProto.FLOAT16)  # it takes the compiler's routines
    nnkiln.export(model, tmp_path, target=target, format="shared", self_test=True)
    assert "NEEDED" not in tool("readelf", "-d", tmp_path / "libmodel.so")
    exports = tool("nm", "-D", "--defined-only", tmp_path / "libmodel.so").split()[2::3]
    assert exports and all(name.startswith("model_") for name in exports)
    link = [compiler, *STRICT, "main.c", "-L.", "-lmodel", "-Wl,-rpath,$ORIGIN", "-o", "program"]
    tool(*link, folder=tmp_path)
    assert BOARDS[board].start(tmp_path) == 0


@pytest.mark.parametrize(
    ("target", "format", "library"),
    [
        ("x86_64-w64-mingw32", "static", "libmodel.a"),
        ("host-windows", "static", "model.lib"),
        ("host-windows", "shared", "model.lib"),
    ],
)
def test_a_windows_program(target, format, library, tmp_path):
    nnkiln.export(DETECTOR, tmp_path, target=target, format=format, self_test=detections(99))
    tool("x86_64-w64-mingw32-gcc", *STRICT, "main.c", library, "-o", "program.exe", folder=tmp_path)
    start = "import subprocess; subprocess.run('program.exe', check=True)"
    assert tool(other_python("windows"), "-c", start, folder=tmp_path).endswith("model: ok\n")


@pytest.mark.parametrize("format", ["static", "shared"])
@pytest.mark.parametrize("cpu", ["aarch64", "x86_64"])
def test_a_macos_program_links(cpu, format, tmp_path):
    model, target = unary("Exp", ("n", 70), TensorProto.FLOAT16), f"{cpu}-apple-darwin"
    exported = nnkiln.export(model, tmp_path, target=target, format=format, self_test=True)
    tool(*ZIG, "cc", "-O2", "-target", f"{cpu}-macos", "main.c", exported.files[1], folder=tmp_path)
    assert ("__extendhfsf2" in exported.imports) == ((cpu, format) == ("x86_64", "static"))


def test_apples_archive_is_the_one_that_llvm_writes(tmp_path):
    ours = nnkiln.export(kws(), tmp_path, target="aarch64-macos").files[1]
    tool(*ZIG, "ar", "x", ours, folder=tmp_path)
    tool(*ZIG, "ar", "--format=darwin", "rcsD", "theirs.a", "model.o", folder=tmp_path)
    assert ours.read_bytes() == (tmp_path / "theirs.a").read_bytes()


@pytest.mark.parametrize("system", ["windows", "macos"])
def test_imports_are_read_from_a_compilers_object(system, tmp_path):
    source = (
        "int f(void), a_rather_long_name(void); int g(void) { return f() + a_rather_long_name(); }"
    )
    (tmp_path / "g.c").write_text(source)
    tool(
        *ZIG, "cc", "-target", f"x86_64-{system}", "-O2", "-c", "g.c", "-o", "g.o", folder=tmp_path
    )
    assert objects.imports_of((tmp_path / "g.o").read_bytes(), system) == (
        "a_rather_long_name",
        "f",
    )


@pytest.mark.parametrize("target", ["host", "host-windows", "aarch64-macos", "wasm32"])
def test_linking_is_deterministic(target, tmp_path):
    first, second = (
        nnkiln.export(unary("Neg"), tmp_path / side, target=target, format="shared")
        for side in "ab"
    )
    assert [f.read_bytes() for f in first.files] == [f.read_bytes() for f in second.files]


def test_without_the_linker_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(nnkiln.Unsupported, match="needs the link extra: pip install ziglang"):
        nnkiln.export(unary("Neg"), tmp_path / "out", format="shared")
    assert not (tmp_path / "out").exists()


def test_the_c_example_generates_what_the_jit_does(tmp_path):
    example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples/export/prepare_decoder.py")))
    example.export(GROUPED, tmp_path)
    words = [f"Ġ{number}" for number in range(50)]
    tokenizer = {"model": {"vocab": {word: number for number, word in enumerate(words)}}}
    (tmp_path / "words").write_bytes(example.vocabulary(tokenizer))
    source = ROOT / "examples/export/generate.c"
    tool("gcc", *STRICT, "-I.", source, "liblm.a", "-o", "go", folder=tmp_path)
    said = tool(tmp_path / "go", "words", " 3 1 41", "99", folder=tmp_path)
    expected = generate_text.generate(nnkiln.load(GROUPED), [3, 1, 41], 99)
    assert list(map(int, said.split())) == [3, 1, 41, *expected]
