"""Pictures in every mode and orientation reach the model as the plain one does."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from nnkiln import InvalidInput, Quantization

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = PIXELS[..., 0]
NHWC = (1, 6, 8, 3)


@pytest.fixture
def photo(tmp_path):
    def photo(picture=PIXELS, name="PHOTO.PNG", **settings):
        picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
        picture.save(tmp_path / name, **settings)
        return tmp_path / name

    return photo


@pytest.mark.parametrize(
    "shape, expected",
    [
        (NHWC, PIXELS[None]),
        (("n", 3, 6, 8), PIXELS.transpose(2, 0, 1)[None]),
        (("n", 3, "h", "w"), PIXELS.transpose(2, 0, 1)[None]),
        ((6, 8, 3), PIXELS),
    ],
)
def test_layouts(photo, read, shape, expected):
    np.testing.assert_array_equal(read(photo(), shape, "uint8"), expected, strict=True)


@pytest.mark.parametrize("shape", [(6, 8), (1, 6, 8), ("n", 6, 8), (1, 1, 6, 8), (1, 6, 8, 1)])
def test_grey_inputs(photo, read, shape):
    array = read(photo(np.dstack([GREY] * 3)), shape, "uint8")
    assert array.ndim == len(shape)
    np.testing.assert_array_equal(array.squeeze(), GREY)


def test_a_doubtful_layout_needs_a_flag(photo, read):
    with pytest.raises(InvalidInput, match="--layout"):
        read(photo(), (1, 3, 8, 3))
    assert read(photo(), (1, "c", "h", "w"), layout="nchw").shape == (1, 3, 6, 8)
    with pytest.raises(InvalidInput, match="not the shape of an image"):
        read(photo(), (1, 640))


@pytest.mark.parametrize(
    "picture, expected",
    [
        (Image.fromarray(GREY), np.dstack([GREY] * 3)),
        (Image.fromarray(GREY).convert("LA"), np.dstack([GREY] * 3)),
        (Image.fromarray(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
        (Image.fromarray(PIXELS).quantize(), PIXELS),
        (Image.fromarray(PIXELS).convert("RGBA"), PIXELS),
        (Image.new("RGBA", (8, 6), (1, 2, 3, 0)), np.full_like(PIXELS, 255)),
    ],
    ids=["grey", "grey with alpha", "16-bit", "palette", "opaque", "transparent"],
)
def test_modes(photo, read, picture, expected):
    np.testing.assert_array_equal(read(photo(picture), NHWC, "uint8")[0], expected)


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
def test_exif_rotation(photo, read, capsys, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = photo(np.rot90(PIXELS), name, exif=exif)
    np.testing.assert_array_equal(read(path, NHWC, "uint8")[0], PIXELS)
    assert "turned upright" in capsys.readouterr().err


def test_crop_stretch_and_channel_order(photo, read):
    square = (1, 6, 6, 3)
    np.testing.assert_array_equal(read(photo(), square, "uint8")[0], PIXELS[:, 1:7])
    stretched = read(photo(), square, "uint8", resize="stretch", channels="bgr")[0]
    np.testing.assert_array_equal(stretched[..., ::-1], Image.fromarray(PIXELS).resize((6, 6)))


@pytest.mark.parametrize(
    "hints, expected",
    [
        ({}, PIXELS / 255),
        ({"std": (1,)}, PIXELS),
        ({"mean": (127.5,), "std": (127.5,)}, PIXELS / 127.5 - 1),
        ({"mean": (0.5,), "std": (0.5,)}, PIXELS / 127.5 - 1),
        ({"mean": (0.1, 0.2, 0.3)}, PIXELS / 255 - [0.1, 0.2, 0.3]),
    ],
)
def test_scales(photo, read, hints, expected):
    np.testing.assert_allclose(read(photo(), NHWC, "float64", **hints)[0], expected, atol=1e-12)


@pytest.mark.parametrize(
    "hints, expected",
    [
        ({}, PIXELS.astype(int) - 128),
        ({"values": "stored"}, PIXELS.view(np.int8)),
        ({"values": "real"}, np.rint(PIXELS / 255 * 64) + 3),
        ({"mean": (128,), "std": (128,)}, np.rint((PIXELS - 128.0) / 2) + 3),
    ],
)
def test_quantised_inputs(photo, read, hints, expected):
    array = read(photo(), NHWC, "int8", Quantization(1 / 64, 3), **hints)
    np.testing.assert_array_equal(array[0], expected)


def test_mistakes(photo, read):
    path = photo()
    for hints, message in [({"std": (0,)}, "zero"), ({"mean": (1, 2)}, "2 values for 3")]:
        with pytest.raises(InvalidInput, match=message):
            read(path, NHWC, **hints)
    for content, message in [(path.read_bytes()[:90], "truncated"), (b"<html>", "not an image")]:
        path.write_bytes(content)
        with pytest.raises(InvalidInput, match=message):
            read(path, NHWC)
