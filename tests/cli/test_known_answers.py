"""Real models on real files."""

import runpy
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from support import ROOT, large_model, shared

DIGITS = ROOT / "examples" / "digits"
PHOTOS = {"chelsea_cat.png": ("Egyptian cat", 285), "coffee.png": ("espresso", 967)}


def only_output(report):
    [output] = report["outputs"].values()
    return output


def best(report):
    return only_output(report)["top"][0][0]


@pytest.mark.parametrize("photo", PHOTOS)
def test_mobilenet_v2(cli, photo):
    model = shared("models/coral/tf2_mobilenet_v2_1.0_224_ptq.tflite")
    labels = shared("inputs/imagenet_labels_1001.txt")
    found = best(cli.json("run", model, shared(f"inputs/{photo}"), "--labels", labels))
    assert (found["label"], found["class"] - 1) == PHOTOS[photo]


@pytest.mark.parametrize("photo", PHOTOS)
def test_resnet18_with_one_label_too_many(cli, photo):
    report = cli.json(
        *("run", large_model("resnet18.onnx"), shared(f"inputs/{photo}")),
        *("--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"),
        *("--labels", shared("inputs/imagenet_labels_1001.txt")),
    )
    assert (best(report)["label"], best(report)["class"]) == PHOTOS[photo]


def test_keyword_spotting(cli):
    model = shared("models/mlperf_tiny/kws_int8.tflite")
    report = cli.json("run", model, shared("inputs/kws_sample_i8.npy"))
    assert best(report) == {"class": 5, "stored": 127, "score": 255 / 256}


@pytest.mark.parametrize("photo, scores", [("person", [-113, 113]), ("no_person", [57, -57])])
def test_person_detection(cli, photo, scores):
    files = shared("models/tflm/person_detect.tflite"), shared(f"inputs/{photo}.bmp")
    report = cli.json("run", *files, "--values", "stored", "--rounding", "micro")
    assert only_output(report)["values"] == [scores]


def test_mnist_with_a_leading_label(cli):
    files = shared("models/odp/mnist-12.onnx"), shared("models/odp/example_digit.csv")
    assert "left out column 1" in cli("run", *files).stderr
    report = cli.json("run", *files)
    assert best(report)["class"] == 4
    assert best(report)["score"] == pytest.approx(7219.06, rel=1e-4)


def test_the_example_needs_no_extras():
    hide = "import runpy, sys; sys.modules['PIL'] = None; runpy.run_module('nnkiln')"
    command = [sys.executable, "-c", hide, "run", "digits.onnx"]
    files = ["seven.csv", "--labels", "labels.txt"]
    done = subprocess.run(command + files, cwd=DIGITS, capture_output=True, text=True, check=True)
    index, score, label = done.stdout.splitlines()[2].split()
    assert (index, label) == ("7", "seven") and float(score) > 0.99
    done = subprocess.run([*command, "any.png"], cwd=DIGITS, capture_output=True, text=True)
    assert done.returncode == 1 and "images extra: pip install pillow" in done.stderr


def test_the_training_script_has_true_gradients_and_exports_what_it_trains():
    script = runpy.run_path(DIGITS / "train.py")
    generator = np.random.default_rng(1)
    weights = script["initial_weights"](generator)
    pixels, digits = generator.uniform(0, 16, (3, 1, 8, 8)), np.array([1, 5, 7])
    session = onnxruntime.InferenceSession(script["as_onnx"](weights).SerializeToString())
    [exported] = session.run(None, {"pixels": pixels.astype(np.float32)})
    np.testing.assert_allclose(exported, script["forward"](weights, pixels)[-1], rtol=1e-4)

    def loss(name, change):
        changed = {**weights, name: weights[name] + change}
        return -np.log(script["forward"](changed, pixels)[-1][range(3), digits]).mean()

    for name, slope in script["gradients"](weights, pixels, digits).items():
        step = 1e-7 * generator.standard_normal(slope.shape)
        assert loss(name, step) - loss(name, -step) == pytest.approx(2 * np.sum(slope * step), 1e-4)
