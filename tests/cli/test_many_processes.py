"""`run` as a process: its memory, its terminal and its interruption."""

import os
import pty
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

import nnkiln

SPARE_BYTES = 64 * 2**20
# Limits the address space to what the imports took, and a little more.
LIMITED = f"""
import os, resource, nnkiln.cli
size = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (size + {SPARE_BYTES},) * 2)
nnkiln.cli.main()
"""


@pytest.fixture
def model(onnx_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = onnx_file("(float[n, 1024] x) => (float[n, 1024] y) { y = Neg(x) }")
    nnkiln.load(path)  # so that the processes find it in the cache
    return path


def sparse_array(rows):
    array = np.lib.format.open_memmap("x.npy", "w+", np.float32, (rows, 1024))
    array[::997, 5] = np.arange(len(array[::997]))
    array.flush()
    return array


def test_input_and_output_may_be_larger_than_memory(model):
    array = sparse_array(2 * SPARE_BYTES // 4096 + 1)
    subprocess.run([sys.executable, "-c", LIMITED, "run", model, "x.npy", "-oy.npy"], check=True)
    np.testing.assert_array_equal(np.load("y.npy", mmap_mode="r")[:, 5], -array[:, 5], strict=True)
    os.remove("y.npy")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_terminal_shows_progress_and_stopping_keeps_the_old_files(model, tmp_path, stop):
    sparse_array(10**5)
    for name in ("y.npz", "y.csv"):
        (tmp_path / name).write_text("old")
    before = sorted(os.listdir())
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "nnkiln", "run", model, "x.npy", "-oy.npz", "-oy.csv"]
    with (
        open(screen, "rb", buffering=0) as shown,
        subprocess.Popen(
            [*command, "--batch-size", "7"],
            stderr=terminal,
            env={**os.environ, "TERM": "xterm"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
    ):
        os.close(terminal)
        text = b""
        while not re.search(rb"[1-9]\d*/100000", text):
            text += shown.read(4096)
        process.send_signal(stop)
    assert process.returncode == (1 if stop == signal.SIGINT else -stop)
    assert sorted(os.listdir()) == before
    assert (tmp_path / "y.npz").read_text() == (tmp_path / "y.csv").read_text() == "old"
