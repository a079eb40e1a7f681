"""Float to and from the stored types. The tables are OpenDataPlane's."""

import struct

import numpy as np
import pytest

from nnkiln import InvalidInput, quant


@pytest.mark.parametrize(
    ("dtype", "scale", "zero", "values", "expected"),
    [
        ("uint8", 0.3746, 43, [-20, -16.4, -14.6, -12.5, 0], [0, 0, 4, 10, 43]),
        ("uint8", 0.3746, 43, [31.4, 80, 96.3], [127, 255, 255]),
        ("int8", 0.0223, 0, [-3.4, -2.5, 0, 1.4, 2.9], [-127, -112, 0, 63, 127]),
        ("int8", 0.0223, -56, [-3.4, -2.5, 0, 1.4, 2.9, 4.1], [-127, -127, -56, 7, 74, 127]),
        ("int16", 1, 0, [-1e9, -32767, 1e9], [-32767, -32767, 32767]),
        ("uint16", 0.5, 100, [-51, 1, 1e9], [0, 102, 65535]),
        ("int8", 1, 1, [0.5, 1.5, 2.5, -0.5], [1, 3, 3, 1]),  # ties go to even before the offset
        ("int8", 1e-30, 0, [np.nan, -np.inf, np.inf, 1e30], [-127, -127, 127, 127]),
    ],
)
def test_quantize(dtype, scale, zero, values, expected):
    result = quant.quantize(values, dtype, scale, zero)
    np.testing.assert_array_equal(result, np.array(expected, dtype), strict=True)


def test_the_full_range_reaches_the_least_integer():
    assert quant.quantize(-1e9, np.int8, 1, full_range=True) == -128
    assert quant.quantize(-1e9, np.int16, 1, full_range=True) == -32768


@pytest.mark.parametrize(
    ("dtype", "scale", "zero", "values", "expected"),
    [
        ("uint8", 0.4, 43, [0, 43, 145, 255], [-17.2, 0, 40.8, 84.8]),
        ("int8", 0.05, 56, [-128, 46, 0, 56, 85, 127], [-9.2, -0.5, -2.8, 0, 1.45, 3.55]),
    ],
)
def test_dequantize(dtype, scale, zero, values, expected):
    """The table is decimal; the scale and the product are each rounded to float32."""
    result = quant.dequantize(np.array(values, dtype), scale, zero)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, expected, rtol=2**-23)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_every_integer_survives_a_round_trip_by_channel(dtype):
    limits = np.iinfo(dtype)
    stored = np.arange(limits.min, limits.max + 1).astype(dtype)[:, None].repeat(2, 1)
    scale, zero = [0.37, 1e-3], [limits.min, limits.max]
    back = quant.quantize(
        quant.dequantize(stored, scale, zero), dtype, scale, zero, full_range=True
    )
    np.testing.assert_array_equal(back, stored, strict=True)


def test_float16():
    bits = np.arange(0x7C01, dtype=np.uint16)  # zero to infinity
    exact = quant.from_float16(bits)
    assert exact.tolist() == list(struct.unpack(f"={bits.size}e", bits.tobytes()))
    assert quant.to_float16(-exact).tobytes() == (bits | 0x8000).tobytes()
    halfway = (exact[:-2] + exact[1:-1]) / 2
    assert quant.to_float16(halfway).tobytes() == ((bits[:-2] + 1) & 0xFFFE).tobytes()
    assert quant.to_float16([65519.9, 65520, 1e38]).tolist() == [65504, np.inf, np.inf]
    signalling = np.array([0x7F800001], np.uint32).view(np.float32)
    assert quant.to_float16(signalling).view(np.uint16) & 0x7E00 == 0x7E00


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quant.quantize(1, "int32", 1), "not int32"),
        (lambda: quant.quantize(1, "int8", 0), "scale"),
        (lambda: quant.quantize(1, "int8", np.inf), "scale"),
        (lambda: quant.quantize(1, "uint8", 1, -1), "zero_point"),
        (lambda: quant.quantize(1, "int8", 1, 0.5), "zero_point"),
        (lambda: quant.dequantize([1.0], 1), "not float64"),
        (lambda: quant.from_float16([1.0]), "not float64"),
    ],
)
def test_bad_parameters(call, message):
    with pytest.raises(InvalidInput, match=message):
        call()
