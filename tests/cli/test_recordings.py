"""Recordings at the command line."""

import wave

import numpy as np
import pytest
import soundfile
from support import shared

SAMPLES = np.random.default_rng(0).integers(-(2**15), 2**15, (1000, 2)).astype("<i2")
REAL = SAMPLES / 2**15
RUNNING_SUM = """(float[1,n] x, float[1,1] sum) => (float[1,n] y, float[1,1] sum_after) {
    y = Add(x, sum) own = ReduceSum(x) sum_after = Add(sum, own) }"""


@pytest.fixture
def recording(tmp_path):
    def save(samples=SAMPLES[:, :1], rate=16_000):
        with wave.open(str(tmp_path / "sound.WAV"), "wb") as file:
            file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
            file.writeframes(samples.tobytes())
        return tmp_path / "sound.WAV"

    return save


def echo(onnx_file, type):
    return onnx_file(f"({type} x) => ({type} y) {{ y = Identity(x) }}")


def values(cli, *arguments):
    return np.array(cli.json("run", *arguments)["outputs"]["y"]["values"])


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("format", ["WAV", "WAVEX"])
def test_every_depth_gives_the_same_numbers(subtype, format, cli, onnx_file, tmp_path):
    soundfile.write(tmp_path / "a.wav", REAL[:, 0], 8000, subtype, format=format)
    given = values(cli, echo(onnx_file, "float[b,n]"), tmp_path / "a.wav")
    np.testing.assert_array_equal(given, REAL.T[:1])


@pytest.mark.parametrize(
    ("type", "flags", "expected"),
    [
        ("float[b,2,n]", [], REAL.T[None]),
        ("float[b,c,n]", [], REAL.T[None]),
        ("float[n,2]", [], REAL),
        ("float[n]", ["--channel", 2], REAL[:, 1]),
        ("float[1,n,1]", ["--channel", "mean"], REAL.mean(1)[None, :, None]),
        ("int16[1,1000]", ["--channel", 1], SAMPLES.T[:1]),
        ("float[1,n]", ["--channel", 1, "--values", "stored"], SAMPLES.T[:1]),
        ("float[1,400]", ["--channel", 1], np.pad(REAL[:, 0], (0, 200)).reshape(3, 400)),
    ],
)
def test_layouts(type, flags, expected, cli, onnx_file, recording):
    given = values(cli, echo(onnx_file, type), recording(SAMPLES), *flags)
    np.testing.assert_array_equal(given, expected)


def test_frames_overlap_across_blocks(cli, onnx_file, recording, monkeypatch):
    monkeypatch.setattr("nnkiln.tools.data.sounds._SAMPLES_AT_A_TIME", 500)
    given = values(
        cli, echo(onnx_file, "float[b,n]"), recording(), "--frame", 100, "--context", 130
    )
    padded = np.pad(REAL[:, 0], (130, 0))
    np.testing.assert_array_equal(given, [padded[i : i + 230] for i in range(0, 1000, 100)])


@pytest.mark.parametrize("flags", [[], ["--state", "sum_after=sum"]])
def test_state_is_fed_back(flags, cli, onnx_file, recording):
    given = values(cli, onnx_file(RUNNING_SUM), recording(), "--frame", 10, *flags)
    frames = REAL[:, 0].reshape(100, 10)
    expected = frames + (frames.sum(1).cumsum() - frames.sum(1))[:, None]
    np.testing.assert_allclose(given, expected, atol=1e-4)


def test_state_for_the_rows_of_a_table(cli, onnx_file, tmp_path):
    (tmp_path / "x.csv").write_text("1.5,2\n3,4\n5,6.5\n")
    given = values(cli, onnx_file(RUNNING_SUM), tmp_path / "x.csv", "--state", "sum_after=sum")
    assert given.tolist() == [[1.5, 2], [6.5, 7.5], [15.5, 17]]


def test_mismatches_are_named(cli, onnx_file, recording, tmp_path):
    model = echo(onnx_file, "float[1,400]")
    assert "has 2 channels" in cli.error("run", model, recording(SAMPLES))
    assert "44,100 Hz" in cli.error("run", model, recording(rate=44_100), "--rate", 16_000)
    assert "add up to" in cli.error("run", model, recording(), "--frame", 512)
    assert "no sound" in cli.error("run", model, recording(SAMPLES[:0]))
    assert "--state a=b" in cli.error("run", model, recording(), "--state", "a=b")
    (tmp_path / "text.wav").write_text("RIFF, but no more")
    assert "cannot read it" in cli.error("run", model, tmp_path / "text.wav")


def test_silero_gives_the_known_chances(cli):
    model, sound = shared("models/silero/silero_vad.onnx"), shared("inputs/yes_1000ms.wav")
    outputs = cli.json("run", model, sound, "--frame", 512, "--context", 64)["outputs"]
    assert list(outputs) == ["output"]
    assert np.mean(outputs["output"]["values"][:31]) == pytest.approx(0.41153, abs=1e-5)
    assert "16,000 Hz" in cli.error("run", model, sound, "--constant", "sr=8000")
    assert "--frame" in cli.error("run", model, sound)
