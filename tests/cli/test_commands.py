"""What `run`, `inspect` and `bench` print and write."""

import errno

import numpy as np
import pytest
from support import ROOT, shared

from nnkiln.tools.console import grouped

DIGITS = ROOT / "examples" / "digits"
MODEL, SEVEN = DIGITS / "digits.onnx", DIGITS / "seven.csv"
MULTIPLY_ADDS = 64 * 9 * 16 + 64 * 9 * 16 * 32 + 512 * 10


@pytest.fixture
def pair(onnx_file, tmp_path, monkeypatch):
    """Two inputs and two outputs, with files for them in the current folder."""
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.float32([6, 0]))
    np.savez("both.npz", b=np.float32([2, 0]), a=np.float32([6, 0]))
    (tmp_path / "b=2.json").write_text("[2, 0]")
    (tmp_path / "a.csv").write_text("6,0")
    return onnx_file(
        "(float[n] a, float[n] b) => (float[n] file, float[n] ratio)"
        "{ file = Sub(a, b) ratio = Div(a, b) }"
    )


@pytest.mark.parametrize(
    "files",
    [
        ["a.npy", "b=b=2.json"],
        ["./b=2.json", "a=a.npy"],
        ["both.npz"],
        ["a.npy", "b=both.npz"],
        ["a.npy", "--constant", "b=[2, 0]", "--threads", "2", "--denormals", "keep"],
    ],
)
def test_files_find_their_inputs(cli, pair, files):
    outputs = cli.json("run", pair, *files, "-o", "OUT.NPZ")["outputs"]
    assert (outputs["file"]["values"], outputs["ratio"]["values"]) == ([4, 0], [3, None])
    with np.load("OUT.NPZ") as written:
        assert list(written) == ["file", "ratio"]
        np.testing.assert_array_equal(written["ratio"], np.float32([3, np.nan]), strict=True)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["a.npy"], "also needs b=FILE (float32[n])"),
        (["a.npy"] * 3, "more files than"),
        (["a=a.npy", "a=a.npy"], "given twice"),
        (["c=a.npy"], "no input 'c'"),
        (["gone.npy"], "gone.npy: No such file"),
        (["."], "is a folder"),
        (["both.npz", "-o", "out.npy"], "needs a .npz"),
        (["both.npz", "-o", "out.txt"], "writes .npz or .npy"),
        (["both.npz", "-o", "nowhere/out.npz"], "cannot write nowhere/out.npz"),
        (["both.npz", "--mean", "3"], "apply to images"),
        (["both.npz", "--shape", "a=3"], "input 'a' is float32[3]"),
        (["both.npz", "--target", "z80"], "unknown target"),
        (["both.npz", "--target", "cortex-m4"], "only for export"),
        (["a=a.csv", "b=a.csv", "-o", "./a.csv"], "would replace the input"),
        (["both.npz", "--engine", "gpu"], "the engine must be"),
        (["both.npz", "--threads", "many"], "threads must be"),
        (["both.npz", "--rounding", "micro"], "is for TFLite"),
        (["both.npz", "--signature", "main"], "is for TFLite"),
    ],
)
def test_a_mistake_gets_one_line(cli, pair, arguments, message):
    assert message in cli.error("run", pair, *arguments)


@pytest.mark.parametrize(
    "flag, value",
    [("--shape", "1,2"), ("--constant", "b=x"), ("--std", "wide"), ("--encoding", "runes")],
)
def test_a_malformed_flag_is_named(cli, pair, flag, value):
    assert flag in cli.error("run", pair, flag, value, status=2)


@pytest.mark.parametrize("command", ["run", "inspect", "bench"])
def test_a_file_that_is_no_model(cli, command, tmp_path):
    (tmp_path / "empty.onnx").touch()
    assert "empty" in cli.error(command, tmp_path / "empty.onnx")


def test_the_cache_can_be_moved_or_refused(cli, pair, tmp_path, monkeypatch):
    monkeypatch.setenv("NNKILN_CACHE_DIR", str(tmp_path / "usual"))
    cli("run", pair, "both.npz", "--no-cache")
    cli("run", pair, "both.npz", "--cache-dir", "other")
    assert any((tmp_path / "other").iterdir()) and not (tmp_path / "usual").exists()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(cli, tmp_path, monkeypatch):
    output = tmp_path / "results" / "out.npy"
    output.parent.mkdir()
    cli("run", MODEL, SEVEN, "-o", output)

    def fill_the_disk(stream, array):
        stream.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "save", fill_the_disk)
    assert "No space left" in cli.error("run", MODEL, SEVEN, "-o", output)
    assert list(output.parent.iterdir()) == [output]
    assert np.load(output).argmax() == 7


def test_a_batch_shows_each_row_and_labels_stay_text(cli, tmp_path):
    np.save(tmp_path / "many.npy", np.tile(np.loadtxt(SEVEN, delimiter=","), (21, 1, 1)))
    (tmp_path / "labels.txt").write_text("[/bold] :cat: \x1b[2J\n" * 10)
    text = cli("run", MODEL, tmp_path / "many.npy", "--labels", tmp_path / "labels.txt").stdout
    assert text.count(r"[/bold] :cat: \x1b[2J") == 20 and "1 more rows" in text


def test_a_large_output_is_summarised(cli, onnx_file, tmp_path):
    model = onnx_file("(float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Neg(x) }")
    np.save(tmp_path / "x.npy", np.append(np.arange(23), np.inf))
    text = cli("run", model, tmp_path / "x.npy", "--top", 0).stdout
    assert text == "y: float32[2, 3, 4]\n  min -22, mean -11, max -0, 1 NaN or infinite\n"


def test_inspect_gives_costs(cli):
    report = cli.json("inspect", MODEL)
    assert report["inputs"][0]["shape"] == ["batch", 1, 8, 8]
    assert report["operators"]["Conv"] == 2 and report["unsupported"] == []
    costs = report["costs"]
    assert (costs["multiply_adds"], costs["dims"]) == (MULTIPLY_ADDS, {"batch": 1})
    assert costs["weight_bytes"] > 39_000 and costs["workspace_bytes"] > 0
    assert f"{4 * MULTIPLY_ADDS:,}" in cli("inspect", MODEL, "--shape", "pixels=4,?,8,8").stdout


def test_inspect_lists_every_unsupported_node(cli, onnx_file):
    model = onnx_file(
        "(float[2] x) => (float[2] y) "
        "{ [first] a = acme.Foo(x) b = Relu(a) [last] y = acme.Bar(b) }"
    )
    report = cli.json("inspect", model, status=1)
    assert [port["name"] for port in report["inputs"] + report["outputs"]] == ["x", "y"]
    assert report["operators"] == {"Foo": 1, "Relu": 1, "Bar": 1}
    first, last = report["unsupported"]
    assert "first" in first and "last" in last
    text = cli("inspect", model, status=1).stdout
    assert all(part in text for part in ("float32[2]", "Relu", first, last))


@pytest.mark.parametrize("command", ["inspect", "run"])
def test_equal_refusals_share_a_line(cli, onnx_file, command):
    nodes = " ".join(f"[n{i}] v{i + 1} = acme.Foo(v{i})" for i in range(40))
    model = onnx_file(f"(float[2] v0) => (float[2] y) {{ {nodes} [last] y = acme.Bar(v40) }}")
    many, one = (
        line for line in cli(command, model, status=1).output.split("\n") if "node '" in line
    )
    assert many.startswith("  Foo, 40 times: ")
    assert many.endswith("at node 'n0', node 'n1', node 'n2' and 37 more")
    assert one.startswith("  Bar node 'last': ")
    assert len(cli.json("inspect", model, status=1)["unsupported"]) == 41


def test_refusals_are_grouped_by_operator_and_cause_whatever_the_names():
    reasons = [
        "ADD 'a: b' (node 0): not for: int4",
        "MUL (node 1): not for: int4",
        """ADD "it's: c" (node 2): not for: int4""",
        "ADD (node 3): not for bool",
        "opset 99 is too new",
    ]
    merged = """ADD, 2 times: not for: int4; at 'a: b' (node 0), "it's: c" (node 2)"""
    assert grouped(reasons) == [merged, reasons[1], *reasons[3:]]


def test_inspect_names_an_operator_on_strings(cli, onnx_file):
    model = onnx_file("(string[2] text) => (string[2] y) { [tidy] y = StringNormalizer(text) }")
    assert "'tidy': the operator ai.onnx.StringNormalizer" in cli("inspect", model, status=1).stdout


def test_inspect_shows_quantisation_and_signatures(cli):
    model = shared("models/tflm/hello_world_int8.tflite")
    [port] = cli.json("inspect", model, "--signature", "serving_default")["inputs"]
    assert (port["name"], port["quantization"]["zero_point"]) == ("dense_input", -128)


def test_a_model_whose_code_depends_on_an_input(cli, onnx_file):
    model = onnx_file("(float[2, 3] x, int64[1] axes) => (float[] y) { y = Unsqueeze(x, axes) }")
    assert "--constant" in cli("inspect", model).stdout
    assert cli.json("inspect", model, "--constant", "axes=[0]")["costs"] is not None
    assert cli.json("bench", model, "--runs", 2, "--profile")["runs"] == 2


def test_bench_and_its_profile(cli):
    report = cli.json("bench", MODEL, "--runs", 7, "--profile", "--shape", "pixels=3,1,8,8")
    assert (report["runs"], report["inputs"]) == (7, {"pixels": [3, 1, 8, 8]})
    assert 0 < report["p50_seconds"] <= report["p99_seconds"] <= report["max_seconds"]
    [dense] = [k for k in report["kernels"] if k["gflops"] and "logits" in " ".join(k["nodes"])]
    assert dense["multiply_adds"] == 3 * 512 * 10
    assert dense["gflops"] == pytest.approx(2e-9 * dense["multiply_adds"] / dense["seconds"])
    assert dense["bytes"] >= (3 + 10) * 512 * 4
    assert dense["least_seconds"] > 0
    assert dense["bound"] in ("arithmetic", "memory")
    text = cli("bench", MODEL, SEVEN, "--seconds", 0, "--profile").stdout
    assert all(word in text for word in ("5 runs", "p50", "p99", "max", "GFLOP/s", "sums2"))


def test_bench_sizes_missing_inputs_like_the_given_ones(cli, pair):
    assert cli.json("bench", pair, "a.npy", "--runs", 1)["inputs"] == {"a": [2], "b": [2]}
