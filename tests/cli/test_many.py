"""`run` on folders, lists of files and long arrays."""

import csv
import json
import os
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support import ROOT, shared

import nnkiln

DIGITS = ROOT / "examples" / "digits"
ROWS = np.arange(21, dtype=np.float32).reshape(7, 3)
PICTURES = np.random.default_rng(0).integers(0, 256, (5, 8, 8), np.uint8)
NAMES = ["=1+1.png", "B.PNG", "a.bmp", "sub/c.png", "z\x1b[2J.png"]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def negation(onnx_file):
    return lambda shape: onnx_file(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}")


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    for name in ("sub", ".thumbnails", "empty.png"):
        (folder / name).mkdir(parents=True)
    for name, picture in zip(NAMES, PICTURES, strict=True):
        Image.fromarray(picture).save(folder / name)
    for name in (".hidden.png", ".thumbnails/a.png", "notes.txt"):
        (folder / name).write_text("no picture")
    (folder / "sub" / "up").symlink_to(folder)
    os.mkfifo(folder / "pipe.png")
    return [f"photos/{name}" for name in NAMES]


@pytest.mark.parametrize("shape", ["n, 3", "1, 3", "4, 3", "3"])
@pytest.mark.parametrize("name", ["c.npy", "fortran.npy", "x.bin", "x.csv", "x.json"])
def test_any_batch_takes_any_number_of_rows(cli, negation, tmp_path, shape, name):
    np.save("c.npy", ROWS.astype(">f8"))
    np.save("fortran.npy", np.asfortranarray(ROWS))
    ROWS.tofile("x.bin")
    np.savetxt("x.csv", ROWS, delimiter=",", header="a,b,c", comments="")
    (tmp_path / "x.json").write_text(json.dumps(ROWS.tolist()))
    for flags in ([], ["--batch-size", 3]):
        output = cli.json("run", negation(shape), name, "-o", "y.npy", *flags)["outputs"]["y"]
        assert (output["shape"], output["values"]) == ([7, 3], (-ROWS).tolist())
        np.testing.assert_array_equal(np.load("y.npy"), -ROWS, strict=True)


def test_samples_stored_by_column_are_flattened_by_row(cli, negation):
    array = np.arange(42, dtype=np.float32).reshape(7, 2, 3)
    np.save("x.npy", np.asfortranarray(array))
    cli("run", negation("1, 6"), "x.npy", "--batch-size", 2, "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), -array.reshape(7, 6))


@pytest.mark.parametrize("flags", [[], ["--json"], ["--top", 0]])
def test_batches_print_what_one_run_does(cli, flags):
    np.save("x.npy", np.random.default_rng(0).uniform(0, 16, (23, 64)))
    command = ["run", DIGITS / "digits.onnx", "x.npy", "--labels", DIGITS / "labels.txt", *flags]
    read = json.loads if "--json" in flags else str
    assert read(cli(*command, "--batch-size", 4).stdout) == read(cli(*command).stdout)


def test_inputs_are_read_side_by_side_or_shared(cli, onnx_file):
    model = onnx_file(
        "(float[1, 3] a, float[1, 3] b, float k) => (float[1, 3] y) { d = Sub(a, b) y = Mul(d, k) }"
    )
    np.savez("ab.npz", a=ROWS, b=ROWS[::-1], k=2)
    cli("run", model, "ab.npz", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), (ROWS - ROWS[::-1]) * 2)
    np.savez("ab.npz", a=ROWS, b=ROWS[:5], k=2)
    assert "{'a': 7, 'b': 5}" in cli.error("run", model, "ab.npz")


@pytest.mark.parametrize(
    "output, nodes, compute",
    [
        ("float[n, 3]", "axis = Constant <value_int=0> () y = CumSum(x, axis)", np.cumsum),
        ("float[3]", "y = ReduceMax <axes=[0], keepdims=0> (x)", np.max),
    ],
)
def test_a_long_array_stays_whole_if_its_rows_are_no_batch(cli, onnx_file, output, nodes, compute):
    array = np.tile(ROWS, (1000, 1))
    np.save("x.npy", array)
    cli("run", onnx_file(f"(float[n, 3] x) => ({output} y) {{ {nodes} }}"), "x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), compute(array, axis=0), strict=True)


def test_a_fixed_axis_that_is_no_batch_is_not_padded(cli, onnx_file):
    np.save("x.npy", ROWS)
    model = onnx_file("(float[3, 3] x) => (float[3, 3] y) { y = Transpose(x) }")
    assert "affect one another" in cli.error("run", model, "x.npy")


def test_state_is_reset_for_each_row_unless_it_is_to_be_kept(cli, negation):
    path = shared("models/tflm/mnist_lstm_float.tflite")
    pictures = np.random.default_rng(0).random((3, 1, 28, 28), np.float32)
    np.save("x.npy", pictures)
    model = nnkiln.load(path)
    carried = np.concatenate([model(picture) for picture in pictures])
    fresh = np.concatenate([model.reset() or model(picture) for picture in pictures])
    assert not np.array_equal(carried, fresh)
    for flags, expected in (([], fresh), (["--keep-state"], carried)):
        for size in ([], ["--batch-size", 2]):
            cli("run", path, "x.npy", "-o", "y.npy", *flags, *size)
            np.testing.assert_array_equal(np.load("y.npy"), expected)
    assert "has none" in cli.error("run", negation("1, 3"), "x.npy", "--keep-state")


@pytest.mark.parametrize("flags", [[], ["--batch-size", 2], ["--shape", "pixels=3,1,8,8"]])
def test_a_folder_in_every_form_of_output(cli, photos, flags):
    session = onnxruntime.InferenceSession(DIGITS / "digits.onnx")
    [expected] = session.run(None, {"pixels": PICTURES[:, None] / np.float32(16)})
    words = [(DIGITS / "labels.txt").read_text().split()[best] for best in expected.argmax(1)]
    command = ["run", DIGITS / "digits.onnx", "photos", "--std", 16, *flags]
    command += ["--labels", DIGITS / "labels.txt"]
    report = cli.json(*command, "-o", "y.npz", "-o", "y.csv", "-o", "y.jsonl")
    with np.load("y.npz") as arrays, open("y.csv") as table, open("y.jsonl") as stream:
        saved, rows, lines = dict(arrays), [*csv.DictReader(table)], [*map(json.loads, stream)]
    scores = saved["probabilities"]
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert saved["files"].tolist() == report["files"] == [line["file"] for line in lines] == photos
    assert report["outputs"]["probabilities"]["values"] == scores.tolist()
    assert [line["outputs"]["probabilities"]["values"] for line in lines] == scores.tolist()
    cells = [[row[f"probabilities[{digit}]"] for digit in range(10)] for row in rows]
    np.testing.assert_array_equal(np.float32(cells), scores)
    assert [row["probabilities.label"] for row in rows] == words
    shown = cli(*command)
    for line, name, word in zip(shown.stdout.splitlines(), photos, words, strict=True):
        assert line.startswith(name.replace("\x1b", r"\x1b")) and word in line
    assert shown.stderr.count("laid out") == 1 and "1 file(s) that are not images" in shown.stderr


def test_names_stay_text_in_a_table(cli, photos, negation, tmp_path, monkeypatch):
    monkeypatch.chdir("photos")
    shutil.copy("B.PNG", os.fsdecode(b"\xff,.png"))
    (tmp_path / "labels.txt").write_text("@cmd\n" * 10)
    cli("run", DIGITS / "digits.onnx", ".", "--labels", "../labels.txt", "-o", "../y.csv")
    with open("../y.csv") as table:
        rows = list(csv.DictReader(table))
    assert [rows[i]["file"] for i in (0, 4, 5)] == ["'=1+1.png", r"z\x1b[2J.png", r"\udcff,.png"]
    assert rows[0]["probabilities.label"] == "'@cmd"


def test_bad_files_are_reported_and_the_rest_kept(cli, photos, negation, tmp_path):
    (tmp_path / "photos" / "B.PNG").write_bytes((tmp_path / photos[0]).read_bytes()[:60])
    (tmp_path / "photos" / "gone.jpg").symlink_to("nowhere")
    model = negation("2, 1, 8, 8")
    result = cli("run", model, "photos", "--std", 1, "-o", "y.npz", "--json", status=1)
    failed = json.loads(result.stdout)["failed"]
    assert [each["file"] for each in failed] == ["photos/B.PNG", "photos/gone.jpg"]
    assert "photos/gone.jpg: No such file" in result.stderr and "2 of 6 files" in result.stderr
    with np.load("y.npz") as saved:
        assert saved["files"].tolist() == [photos[0], *photos[2:]]
        np.testing.assert_array_equal(-saved["y"][:, 0], PICTURES[[0, 2, 3, 4]])
    assert "none of the 2" in cli.error("run", model, "no.png", "nor.png", "-o", "y.npz")
    assert np.load("y.npz")["y"].shape == (4, 1, 8, 8)
    assert "--mean has 2" in cli.error("run", model, "photos", "--mean", "1,2")


def test_a_file_that_the_model_refuses_costs_only_itself(cli, onnx_file, tmp_path):
    model = onnx_file(
        "(int64[n] x) => (float[n] y) "
        "{ table = Constant <value_floats=[5.0, 6.0]> () y = Gather(table, x) }"
    )
    for name, text in {"a": "[1, 0]", "b": "[9]", "c": "[0]"}.items():
        (tmp_path / f"{name}.json").write_text(text)
    report = cli.json("run", model, "a.json", "b.json", "c.json", status=1)
    assert report["files"] == ["a.json", "a.json", "c.json"]
    assert report["outputs"]["y"]["values"] == [6, 5, 5]


def test_tables_must_agree_on_the_order_of_their_columns(cli, negation, tmp_path):
    (tmp_path / "a.csv").write_text("width,height\n1,2")
    (tmp_path / "b.csv").write_text("height,width\n4,3")
    command = ["run", negation("n, 2"), "a.csv", "b.csv"]
    assert "another order" in cli.json(*command, status=1)["failed"][0]["error"]
    report = cli.json(*command, "--columns", "width,height")
    assert report["outputs"]["y"]["values"] == [[-1, -2], [-3, -4]]


def test_pictures_of_several_sizes_and_a_shared_input(cli, photos, onnx_file, tmp_path):
    Image.fromarray(PICTURES[1, :2]).save(photos[1])
    (tmp_path / "k.json").write_text("2")
    model = onnx_file("(float k, float[n, 1, h, w] x) => (float[n, 1, h, w] y) { y = Mul(x, k) }")
    command = ["run", model, "k.json", "photos", "--std", 1]
    assert "only -o FILE.jsonl" in cli.error(*command, "-o", "y.npz")
    cli(*command, "-o", "y.jsonl")
    lines = (tmp_path / "y.jsonl").read_text().splitlines()
    expected = [[(2.0 * each).tolist()] for each in (PICTURES[0], PICTURES[1, :2], *PICTURES[2:])]
    assert [json.loads(line)["outputs"]["y"]["values"] for line in lines] == expected


def test_a_late_bad_value_is_located_and_writes_nothing(cli, onnx_file, tmp_path):
    model = onnx_file("(int32[n] x) => (int32[n] y) { y = Neg(x) }")
    np.save("x.npy", [1, 2, 3, 4, 5, 6.5])
    assert "rows 4 to 5" in cli.error("run", model, "x.npy", "--batch-size", 2, "-o", "y.csv")
    (tmp_path / "x.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    assert "cut short" in cli.error("run", model, "x.npy", "-o", "y.npy")
    assert sorted(os.listdir()) == ["model.onnx", "x.npy"]
