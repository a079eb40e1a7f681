"""The operations in plain NumPy and float64, on arrays in logical order."""

import itertools
import math
import re

import numpy as np

from nnkiln import primitives

UNARY = {
    "abs": np.abs,
    "clip": np.clip,
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "exp": np.exp,
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x, slope: np.where(x < 0, slope * x, x),
    "linear": lambda x, slope, offset: slope * x + offset,
    "log": np.log,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "sqrt": np.sqrt,
    "swish": lambda x: x / (1 + np.exp(-x)),
    "tanh": np.tanh,
}


def draw(desc, seed=0):
    """Logical content; integers span their whole type, except that an s32 stays a likely bias."""
    rng = np.random.default_rng([seed, *desc.dims])
    if desc.dtype == "f32":
        return rng.standard_normal(desc.dims, np.float32)
    low, high = {"s8": (-128, 128), "u8": (0, 256), "s32": (-9999, 9999)}[desc.dtype]
    return rng.integers(low, high, desc.dims).astype(desc.array_dtype)


def places(desc):
    """For each logical element, its index in the array: from the tag, by division alone."""
    rest = list(np.indices(desc.dims))
    inner = []
    for size, letter in reversed(re.findall(r"(\d+)([a-z])", desc.layout)):
        axis = ord(letter) - ord("a")
        rest[axis], within = divmod(rest[axis], int(size))
        inner.insert(0, within)
    outer = desc.layout[: len(desc.dims)].lower()
    return (*(rest[ord(letter) - ord("a")] for letter in outer), *inner)


def lay_out(logical, desc):
    array = np.zeros(desc.array_shape, logical.dtype)
    array[places(desc)] = logical
    return array


def run(desc, **logical):
    """The primitive's result in logical order, having checked that its padding is zero."""
    arrays = {name: lay_out(x, desc.arguments[name]) for name, x in logical.items()}
    stored = primitives.Primitive(desc)(**arrays)
    result = stored[places(desc.dst)]
    np.testing.assert_array_equal(stored, lay_out(result, desc.dst), strict=True)
    return result


def taps(x, window, strides=1, dilations=1, padding=0, padding_end=None, fill=0.0):
    """Each tap's position in the window, and the elements that it meets."""
    axes = x.ndim - 2
    padding_end = padding if padding_end is None else padding_end
    window, strides, dilations, padding, padding_end = (
        np.broadcast_to(v, axes) for v in (window, strides, dilations, padding, padding_end)
    )
    widths = [(0, 0), (0, 0), *zip(padding, padding_end, strict=True)]
    padded = np.pad(x.astype(np.float64), widths, constant_values=fill)
    room = padded.shape[2:] - (window - 1) * dilations
    for tap in itertools.product(*map(range, window)):
        starts = tap * dilations
        yield tap, padded[..., *map(slice, starts, starts + room, strides)]


def convolve(x, weights, groups=1, **geometry):
    total = 0
    for tap, met in taps(x, weights.shape[2:], **geometry):
        grouped = met.reshape(len(met), groups, -1, *met.shape[2:])
        factors = weights[..., *tap].reshape(groups, -1, weights.shape[1]).astype(np.float64)
        total = total + np.einsum("ngi...,goi->ngo...", grouped, factors)
    return total.reshape(len(x), len(weights), *total.shape[3:])


def assert_close(actual, expected):
    """Float32 sums of a few hundred terms err by a few 1e-7 of the largest result."""
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-6 * np.abs(expected).max())
