"""Trains the digit classifier with NumPy alone, and writes the model and examples beside it.

    pip install scikit-learn pillow    # for its copy of the data, and to write pictures
    python examples/digits/train.py

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, from the UCI
Machine Learning Repository, under CC BY 4.0: 8x8 pictures whose pixels run from 0 to 16.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

Array: TypeAlias = np.ndarray[Any, Any]
Weights: TypeAlias = dict[str, Array]

NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
FULL_INK = 16
# The file is in the order of writing, so its end is a harder test than a random sample.
HELD_OUT = 360
EPOCHS, BATCH, RATE = 30, 32, 4e-3


def windows(x: Array) -> Array:
    """The 3x3 neighbourhood of each pixel of [N, C, H, W], with zeros beyond the edges."""
    return sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), axis=(2, 3))


def convolve(x: Array, filters: Array) -> Array:
    return np.tensordot(windows(x), filters, ([1, 4, 5], [1, 2, 3])).transpose(0, 3, 1, 2)


def forward(weights: Weights, pixels: Array) -> list[Array]:
    """Each layer's result: two convolutions with ReLU, a 2x2 maximum, and a dense softmax."""
    layers = [pixels / FULL_INK]
    for name in ("conv1", "conv2"):
        sums = convolve(layers[-1], weights[name]) + weights[f"{name}_bias"][:, None, None]
        layers.append(np.maximum(sums, 0))
    pooled = layers[-1].reshape(len(pixels), -1, 4, 2, 4, 2).max(axis=(3, 5))
    logits = pooled.reshape(len(pixels), -1) @ weights["dense"] + weights["dense_bias"]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return [*layers, pooled, odds / odds.sum(axis=1, keepdims=True)]


def gradients(weights: Weights, pixels: Array, digits: Array) -> Weights:
    """Of the mean cross-entropy."""
    x, first, second, pooled, probabilities = forward(weights, pixels)
    error = (probabilities - np.eye(10, dtype=np.float32)[digits]) / len(digits)
    result = {"dense": pooled.reshape(len(digits), -1).T @ error, "dense_bias": error.sum(axis=0)}
    error = (error @ weights["dense"].T).reshape(pooled.shape)
    error, maxima = (a.repeat(2, axis=2).repeat(2, axis=3) for a in (error, pooled))
    error = error * (second == maxima)
    for name, before, after in (("conv2", first, second), ("conv1", x, first)):
        error = error * (after > 0)
        result[name] = np.tensordot(error, windows(before), ([0, 2, 3], [0, 2, 3]))
        result[f"{name}_bias"] = error.sum(axis=(0, 2, 3))
        error = convolve(error, weights[name].transpose(1, 0, 2, 3)[:, :, ::-1, ::-1])
    return result


def initial_weights(generator: np.random.Generator) -> Weights:
    weights = {}
    for name, shape, outputs in (
        ("conv1", (16, 1, 3, 3), 16),
        ("conv2", (32, 16, 3, 3), 32),
        ("dense", (512, 10), 10),
    ):
        values = generator.standard_normal(shape, np.float32)
        weights[name] = values * (2 * outputs / values.size) ** 0.5
        weights[f"{name}_bias"] = np.zeros(outputs, np.float32)
    return weights


def shifted(pixels: Array, generator: np.random.Generator) -> Array:
    """Half of the pictures, moved by up to a pixel each way."""
    rows, columns = np.where(
        generator.random(len(pixels)) < 0.5, generator.integers(3, size=(2, len(pixels))), 1
    )
    return windows(pixels)[np.arange(len(pixels)), :, :, :, rows, columns]


def train(pixels: Array, digits: Array) -> Weights:
    """Adam, with a rate that falls linearly to zero."""
    generator = np.random.default_rng(0)
    weights = initial_weights(generator)
    means = {name: np.zeros_like(value) for name, value in weights.items()}
    squares = {name: np.zeros_like(value) for name, value in weights.items()}
    batches = [
        batch
        for _ in range(EPOCHS)
        for batch in np.array_split(generator.permutation(len(digits)), len(digits) // BATCH)
    ]
    for step, batch in enumerate(batches, 1):
        rate = RATE * (1 - step / len(batches)) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        slopes = gradients(weights, shifted(pixels[batch], generator), digits[batch])
        for name, slope in slopes.items():
            means[name] += 0.1 * (slope - means[name])
            squares[name] += 0.001 * (slope**2 - squares[name])
            weights[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-8)
    return weights


def as_onnx(weights: Weights) -> onnx.ModelProto:
    nodes = []
    value = "pixels"
    steps: list[tuple[str, str, list[str], dict[str, Any]]] = [
        ("Div", "ink", ["full_ink"], {}),
        ("Conv", "sums1", ["conv1", "conv1_bias"], {"pads": [1, 1, 1, 1]}),
        ("Relu", "features1", [], {}),
        ("Conv", "sums2", ["conv2", "conv2_bias"], {"pads": [1, 1, 1, 1]}),
        ("Relu", "features2", [], {}),
        ("MaxPool", "pooled", [], {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("Flatten", "flat", [], {}),
        ("Gemm", "logits", ["dense", "dense_bias"], {}),
        ("Softmax", "probabilities", [], {}),
    ]
    for kind, name, operands, attributes in steps:
        nodes.append(helper.make_node(kind, [value, *operands], [name], name, **attributes))
        value = name
    constants = {"full_ink": np.array(FULL_INK, np.float32), **weights}
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("pixels", onnx.TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info(value, onnx.TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
        producer_name="nnkiln",
        doc_string="Trained on UCI's optical digits (Alpaydin and Kaynak, CC BY 4.0).",
    )


def write_pictures(folder: Path, pixels: Array, digits: Array) -> None:
    """White on black, with 15 grey levels for each unit of ink."""
    from PIL import Image

    folder.mkdir(exist_ok=True)
    for digit in (0, 1, 2):
        grey = 15 * pixels[digits == digit][0, 0]
        Image.fromarray(grey.astype(np.uint8)).save(folder / f"{NAMES[digit]}.png")


def main(folder: Path) -> None:
    from sklearn.datasets import load_digits  # type: ignore[import-untyped]

    data = load_digits()
    pixels, digits = data.images[:, None].astype(np.float32), data.target
    weights = train(pixels[:-HELD_OUT], digits[:-HELD_OUT])
    pixels, digits = pixels[-HELD_OUT:], digits[-HELD_OUT:]
    right = np.count_nonzero(forward(weights, pixels)[-1].argmax(axis=1) == digits)
    print(f"{right} of {HELD_OUT} held-out digits are right")
    onnx.save(as_onnx(weights), folder / "digits.onnx")
    (folder / "labels.txt").write_text("".join(f"{name}\n" for name in NAMES))
    np.savetxt(folder / "seven.csv", pixels[digits == 7][0, 0], fmt="%2d", delimiter=",")
    write_pictures(folder / "pictures", pixels, digits)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
