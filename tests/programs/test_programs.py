"""Other people's libraries, unchanged, on their own runtimes and on nnkiln. See `.ci/programs`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from programs.programs import PROGRAMS
from support import FULL

SAMPLE = ("fastembed", "magika", "openwakeword_tflite", "piper", "silero")


def results_of(name, folder, *launcher):
    script, saved = Path(__file__).with_name("programs.py"), folder / "results.npz"
    subprocess.run([sys.executable, *launcher, script, name, folder, saved], check=True)
    with np.load(saved) as content:
        arrays = dict(content)
    return set(arrays.pop("origins")), list(arrays.values())


def loudness(sound):
    return np.sqrt(np.mean(sound.reshape(-1, 600) ** 2, 1))


@pytest.mark.parametrize("name", PROGRAMS if FULL else SAMPLE)
def test_a_program_gives_what_it_does_on_the_original(name, tmp_path):
    theirs, expected = results_of(name, tmp_path)
    ours, actual = results_of(name, tmp_path, "-m", "nnkiln.compat")
    assert ours == {"nnkiln.compat"} and "nnkiln.compat" not in theirs
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    for a, b in zip(actual, expected, strict=True):
        if name == "kokoro":  # it takes the angles of rounding errors; see docs/moving.md
            assert np.corrcoef(loudness(a), loudness(b))[0, 1] > 0.98
        elif b.dtype.kind == "f":
            # A waveform's samples come from some fifty layers.
            share = 1e-3 if name == "piper" else 1e-4
            np.testing.assert_allclose(a, b, rtol=0, atol=share * np.abs(b).max())
        else:
            np.testing.assert_array_equal(a, b)
