"""Fourier transforms against NumPy's in float64, and the rest against ONNX Runtime."""

import numpy as np
import pytest
from frontends.onnx.graphs import Fixed, assert_matches_peer, fixed, floats, one_node, run_compiled

import nnkiln


def as_complex(x):
    x = x.astype(np.float64)
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def assert_rounded_once(y, expected):
    """One float32 rounding of each part, and float64's error in the sums."""
    np.testing.assert_allclose(as_complex(y), expected, rtol=1e-7, atol=1e-10)


# One product; odd steps; odd and even ones; a prime; a factor that is itself too long.
@pytest.mark.parametrize("length", [1, 7, 5 * 11 * 17, 3 * 8 * 2 * 16, 257, 2 * 263])
@pytest.mark.parametrize(
    ("parts", "attributes", "transform"),
    [
        (2, {}, np.fft.fft),
        (1, {"onesided": 1}, np.fft.rfft),
        (2, {"inverse": 1, "onesided": 1}, np.fft.irfft),
    ],
    ids=["complex", "real", "real inverse"],
)
def test_dft(length, parts, attributes, transform):
    x = floats(2, 300, 3, parts)
    (y,) = run_compiled(*one_node("DFT", 20, [x, fixed(length), fixed(1)], **attributes))
    assert_rounded_once(y, transform(as_complex(x), length, axis=1))


@pytest.mark.parametrize("longest", [100, 2**20], ids=["symbolic", "a variant each"])
def test_the_length_may_take_the_run(longest):
    data, _ = one_node("DFT", 17, [floats(1, 1, 2)], symbolic=True, inverse=1)
    shape = (nnkiln.Dim("batch"), nnkiln.Dim("length", max=longest), 2)
    model = nnkiln.load(data, shapes={"x0": shape})
    for x in (floats(2, 12, 2), floats(1, 97, 2)):
        assert_rounded_once(model(x), np.fft.ifft(as_complex(x)))


@pytest.mark.parametrize(
    ("parts", "window", "length", "onesided"),
    [(1, Fixed(floats(512)), None, 1), (1, floats(20), fixed(20), 0), (2, None, fixed(16), 0)],
)
def test_stft(parts, window, length, onesided):
    inputs = [floats(2, 1000, parts), fixed(160), window, length]
    model = one_node("STFT", 17, inputs, onesided=onesided, symbolic=parts == 1)
    assert_matches_peer(*model, run_compiled)


@pytest.mark.parametrize("op_type", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(op_type, periodic):
    assert_matches_peer(*one_node(op_type, 17, [np.array(37)], periodic=periodic), run_compiled)


@pytest.mark.parametrize(("bands", "length"), [(80, 400), (8, 16), (40, 1024)])
def test_mel_weight_matrix(bands, length):
    inputs = [np.array(bands), fixed(length), fixed(16000), np.float32(20), np.float32(7600)]
    assert_matches_peer(*one_node("MelWeightMatrix", 17, inputs), run_compiled)


def test_the_last_axis_is_not_a_signal():
    with pytest.raises(nnkiln.InvalidModel, match="parts of a number"):
        run_compiled(*one_node("DFT", 17, [floats(2, 4, 2)], axis=-1))
