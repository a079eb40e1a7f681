"""Programs that import the original runtimes by name, and get nnkiln."""

import subprocess
import sys

import pytest
from support import ROOT

from nnkiln.system.quotas import usable_cores

DIGITS = ROOT / "examples" / "digits"
PROGRAM = f"""
import importlib.metadata, multiprocessing, sys
import onnxruntime
import tflite_runtime.interpreter
from ai_edge_litert.interpreter import Interpreter
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile

def maker():
    return onnxruntime.InferenceSession.__module__

if __name__ == "__main__":
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    assert importlib.metadata.version("tflite-runtime")
    assert Interpreter is tflite_runtime.interpreter.Interpreter
    session = onnxruntime.InferenceSession({str(DIGITS / "digits.onnx")!r})
    try:
        onnxruntime.InferenceSession("absent.onnx")
    except NoSuchFile:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            threads = session.model._life.parts.options.threads
            print(maker(), pool.apply(maker), threads, sys.argv[1:])
    sys.exit(3)
"""


def python(*arguments, folder=None):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=folder)


@pytest.mark.parametrize("way", [["app.py"], ["-m", "app"]])
def test_a_program_and_its_workers_get_nnkiln(way, tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    done = python("-m", "nnkiln.compat", *way, "--help", "é", folder=tmp_path)
    ours = "nnkiln.compat.onnxruntime"
    assert done.stdout.startswith(f"{ours} {ours} {usable_cores()} ['--help', "), done.stderr
    assert done.returncode == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("import onnxruntime.quantization", "No module named 'onnxruntime.quantization'"),
        ("import onnxruntime as o; o.SparseTensor", "nnkiln stands in for onnxruntime, and has no"),
    ],
)
def test_nothing_comes_from_the_original(line, message):
    done = python("-c", f"import nnkiln.compat; nnkiln.compat.install(); {line}")
    assert message in done.stderr


def test_a_late_install_warns():
    lines = "import onnxruntime as a, nnkiln.compat as c; c.install(); import onnxruntime as b"
    done = python("-c", f"{lines}; assert a.InferenceSession is not b.InferenceSession")
    assert not done.returncode and "onnxruntime is already imported" in done.stderr


@pytest.mark.parametrize("arguments", [[], ["-m"], ["-c", "1"], ["absent.py"]])
def test_mistakes_get_one_line(arguments):
    done = python("-m", "nnkiln.compat", *arguments)
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1
