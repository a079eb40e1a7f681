"""Memory descriptors, their byte form, and reordering between them."""

import numpy as np
import pytest
import xxhash
from primitives.oracle import draw, lay_out

import nnkiln
from nnkiln.primitives import MemoryDesc, reorder

DIMS = (2, 19, 3, 5)


@pytest.mark.parametrize(
    ("tags", "array_shape"),
    [
        (["abcd", "plain", "nchw", "oihw", "aBcd1b"], (2, 19, 3, 5)),
        (["acdb", "channels_last", "nhwc", "ohwi"], (2, 3, 5, 19)),
        (["cdba", "hwio"], (3, 5, 19, 2)),
        (["aBcd8b", "nChw8c"], (2, 3, 3, 5, 8)),
        (["ABcd16b16a", "OIhw16i16o"], (1, 2, 3, 5, 16, 16)),
        (["ABcd4b16a4b", "OIhw4i16o4i"], (1, 2, 3, 5, 4, 16, 4)),
    ],
)
def test_spellings_of_a_layout_are_equal(tags, array_shape):
    (desc,) = {MemoryDesc(DIMS, "f32", tag) for tag in tags}
    assert (desc.layout, desc.array_shape) == (tags[0], array_shape)
    assert desc.nbytes == 4 * np.prod(array_shape)
    assert MemoryDesc.from_bytes(desc.to_bytes()) == desc


def test_any_difference_makes_descriptors_unequal():
    descs = [(DIMS, "f32"), (DIMS, "s8"), (DIMS[::-1], "f32"), (DIMS, "f32", "any")]
    assert len({MemoryDesc(*fields) for fields in descs}) == 4


@pytest.mark.parametrize(
    "fields",
    [
        ((),),
        (4,),
        ((0, 3),),
        ((1.5,),),
        ((1,) * 9,),
        ((2**30,) * 3,),
        (DIMS, "f64"),
        (DIMS, ["f32"]),
        *(
            (DIMS, "f32", tag)
            for tag in ("nch", "nchh", "nihw", "nChw", "nchw8c", "nChw0c", "nChw8x", "", None)
        ),
    ],
)
def test_bad_descriptors_are_refused(fields):
    with pytest.raises(nnkiln.InvalidInput):
        MemoryDesc(*fields)


def test_any_describes_no_array():
    undecided = MemoryDesc(DIMS, "f32", "any")
    assert MemoryDesc.from_bytes(undecided.to_bytes()) == undecided
    with pytest.raises(nnkiln.InvalidInput, match="no layout"):
        _ = undecided.array_shape
    with pytest.raises(nnkiln.InvalidInput, match="any"):
        reorder(np.zeros(DIMS, np.float32), MemoryDesc(DIMS), undecided)


def test_the_byte_form_is_fixed():
    content = b"NKMD\1\0\2\0s8\0\0\3\0\0\0\x20\0\0\0aB8b"
    assert MemoryDesc((3, 32), "s8", "nC8c").to_bytes() == content + xxhash.xxh32_digest(content)


def test_damaged_bytes_are_refused():
    data = MemoryDesc(DIMS, "s8", "OIhw4i16o4i").to_bytes()
    flipped = [data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :] for i in range(len(data))]
    for bad in [*flipped, *(data[:i] for i in range(len(data))), data + b"\0"]:
        with pytest.raises(nnkiln.InvalidBlob):
            MemoryDesc.from_bytes(bad)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b"D\1", b"D\2", "version 2"), (b"s8", b"s9", "dtype"), (b"\0\2\0s", b"\0\7\0s", "damaged")],
)
def test_a_right_checksum_does_not_excuse_the_content(old, new, message):
    content = MemoryDesc((3, 32), "s8").to_bytes()[:-4].replace(old, new)
    with pytest.raises(nnkiln.InvalidBlob, match=message):
        MemoryDesc.from_bytes(content + xxhash.xxh32_digest(content))


@pytest.mark.parametrize(
    ("source", "destination", "dtype"),
    [
        ("nchw", "nchw", "f32"),
        ("nchw", "nhwc", "f32"),
        ("nhwc", "nChw16c", "f32"),
        ("nChw8c", "nChw16c", "u8"),
        ("oihw", "OIhw4i16o4i", "s8"),
        ("OIhw4i16o4i", "hwio", "s32"),
    ],
)
def test_reorder_moves_every_element(source, destination, dtype):
    src, dst = MemoryDesc(DIMS, dtype, source), MemoryDesc(DIMS, dtype, destination)
    x = draw(src)
    np.testing.assert_array_equal(reorder(lay_out(x, src), src, dst), lay_out(x, dst), strict=True)


@pytest.mark.parametrize(
    ("source", "values", "scale", "destination", "expected"),
    [
        ("f32", [0.25, 0.75, -1.25, 99, -99, np.nan], 2, "s8", [0, 2, -2, 127, -128, 0]),
        ("s32", [-1, 7, 256, 2**31 - 1], 1, "u8", [0, 7, 255, 255]),
        ("u8", [0, 127, 128, 255], 1, "s8", [0, 127, 127, 127]),
        ("s8", [-128, 3], 0.5, "f32", [-64, 1.5]),
    ],
)
def test_reorder_converts(source, values, scale, destination, expected):
    src, dst = MemoryDesc((len(values),), source), MemoryDesc((len(values),), destination)
    actual = reorder(np.array(values, src.array_dtype), src, dst, scale=scale)
    np.testing.assert_array_equal(actual, np.array(expected, dst.array_dtype), strict=True)
