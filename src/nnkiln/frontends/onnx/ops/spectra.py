"""Fourier transforms, and the matrix that turns a spectrum into mel bands.

A short transform is one matrix product, and a long one is made of short ones. All are computed in
float64, so that a weak bin beside a strong one keeps its digits.
"""

from __future__ import annotations

import math

from nnkiln import dims
from nnkiln.dims import Size
from nnkiln.frontends.common.padding import pad_constant
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.frontends.onnx.operands import require_equal, scalar, static_integer
from nnkiln.frontends.reader import static_size
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import Message, require
from nnkiln.ir.types import f32

# The longest transform that is a single product: its complex matrix takes 2 MiB.
MAX_DIRECT_LENGTH = 256

# Below, a signal is [..., length, parts]: one part if it is real, two if it is complex.


def _part(z: Value, index: int) -> Value:
    return build.slice_axis(z, -1, index, 1)


def _turns(numerators: Value, period: Size, sign: int) -> Value:
    """[..., 2]: exp(sign · 2πi · numerator / period)."""
    angles = build.cast(numerators % period, build.widest_float()) / period * (sign * 2 * math.pi)
    angles = build.expand_dims(angles, -1)
    return build.concat([build.apply("cos", angles), build.apply("sin", angles)], -1)


def _outer_turns(rows: Size, columns: Size, period: Size, sign: int) -> Value:
    return _turns(build.expand_dims(build.iota(rows), 1) * build.iota(columns), period, sign)


def _times_i(z: Value) -> Value:
    return build.concat([-_part(z, 1), _part(z, 0)], -1)


def _multiply(signal: Value, factors: Value) -> Value:
    product = _part(signal, 0) * factors
    return product if signal.shape[-1] == 1 else product + _part(signal, 1) * _times_i(factors)


def _resized(signal: Value, length: Size) -> Value:
    after = [*[0] * (signal.rank - 2), length - signal.shape[-2], 0]
    return pad_constant(signal, [0] * signal.rank, after)


def _transform(signal: Value, bins: Size, sign: int) -> Value:
    """The first `bins` of Σ signal[t] · exp(sign · 2πi · t · bin / length)."""
    if dims.at_most(signal.shape[-2], MAX_DIRECT_LENGTH):
        return _by_matrix(signal, bins, sign)
    length = static_size(signal.shape[-2])  # its factors decide the method
    require(length <= dims.MAX_DIM, Message("a transform cannot have the length {}", length))
    factor = next(f for f in range(math.isqrt(length), 0, -1) if length % f == 0)
    whole = _by_chirps(signal, length, sign) if factor == 1 else _by_factors(signal, factor, sign)
    return build.slice_axis(whole, -2, 0, bins)


def _by_matrix(signal: Value, bins: Size, sign: int) -> Value:
    *batch, length, parts = signal.shape
    waves = build.expand_dims(_outer_turns(length, bins, length, sign), 1)
    waves = waves if parts == 1 else build.concat([waves, _times_i(waves)], 1)
    rows = build.reshape(signal, (dims.product(batch), length * parts))
    spectra = build.matmul(rows, build.reshape(waves, (length * parts, bins * 2)))
    return build.reshape(spectra, (*batch, bins, 2))


def _by_factors(signal: Value, rows: int, sign: int) -> Value:
    """Cooley and Tukey's step: the signal as a matrix, transformed down and then across."""
    *batch, length, parts = signal.shape
    columns = length // rows
    matrix = build.reshape(signal, (*batch, rows, columns, parts))
    down = _transform(build.move_axis(matrix, -3, -2), rows, sign)
    twisted = _multiply(down, _outer_turns(columns, rows, length, sign))
    across = _transform(build.move_axis(twisted, -3, -2), columns, sign)
    return build.reshape(build.move_axis(across, -3, -2), (*batch, length, 2))


def _by_chirps(signal: Value, length: int, sign: int) -> Value:
    """Bluestein's method for a prime length: a convolution, whose length may be a power of two."""
    padded = 1 << (2 * length - 2).bit_length()
    times, lags = build.iota(length), build.iota(padded)
    lags = build.apply("min", lags, padded - lags)
    chirp = _turns(times * times, 2 * length, sign)
    response = _transform(_turns(lags * lags, 2 * length, -sign), padded, -1) / padded
    spectrum = _transform(_resized(_multiply(signal, chirp), padded), padded, -1)
    return _multiply(_transform(_multiply(spectrum, response), length, 1), chirp)


def _signal(x: Value) -> Value:
    require(x.rank >= 2, f"{x.type} has no axis of samples")
    parts = static_size(x.shape[-1])
    require(parts in (1, 2), f"the last axis must have 1 or 2 elements, but the input is {x.type}")
    return build.cast(x, build.widest_float())


def _real_inverse(spectrum: Value, length: Size) -> Value:
    """The missing bins mirror the given ones, so those with a mirror image count twice."""
    bins = build.expand_dims(build.iota(length // 2 + 1), 1)
    is_mirrored = (bins > 0) & (bins * 2 < length)
    weighted = _resized(spectrum, bins.shape[0]) * (
        build.cast(is_mirrored, build.widest_float()) + 1
    )
    return _part(_transform(_resized(weighted, length), length, 1), 0)


@lowering("DFT", since=17)
def dft(node: OnnxNode) -> Value:
    x, stated, given_axis = _signal(node.input(0)), node.optional(1), node.optional(2)
    inverse, onesided = node.flag("inverse"), node.flag("onesided")
    if node.opset < 20:
        axis = node.integer("axis", 1)
    else:
        axis = -2 if given_axis is None else static_integer(given_axis)
    axis = build.normalise_axis(axis, x.rank)
    require(axis < x.rank - 1, "the last axis holds the parts of a number, and not samples")
    x = build.move_axis(x, axis, -2)
    length = 2 * (x.shape[-2] - 1) if inverse and onesided else x.shape[-2]
    length = length if stated is None else build.measure(stated)
    build.require_at_most(1, length, Message("a transform cannot have the length {}", length))
    if inverse and onesided:
        y = _real_inverse(x, length)
    else:
        bins = length // 2 + 1 if onesided else length
        y = _transform(_resized(x, length), bins, 1 if inverse else -1)
    y = build.cast(y / length if inverse else y, node.input(0).dtype)
    return build.move_axis(y, -2, axis)


@lowering("STFT", since=17)
def stft(node: OnnxNode) -> Value:
    x, window, stated = node.input(0), node.optional(2), node.optional(3)
    signal = _signal(build.expand_dims(x, 2) if x.rank == 2 else x)  # as PyTorch exports it
    require(signal.rank == 3, f"the signal must have rank 3, but is {x.type}")
    length = signal.shape[1] if stated is None else build.measure(stated)
    if window is not None:
        rule = f"a window of {window.type} does not suit the frames"
        require(window.rank == 1, rule)
        if stated is not None:
            require_equal(length, window.shape[0], rule)
        length = window.shape[0]
    frames = build.windows(signal, [length], [static_integer(node.input(1))], [1])
    if window is not None:
        frames = frames * build.expand_dims(build.cast(window, build.widest_float()), 1)
    bins = length // 2 + 1 if node.flag("onesided", True) else length
    return build.cast(_transform(frames, bins, -1), x.dtype)


@lowering("MelWeightMatrix", since=17)
def mel_weight_matrix(node: OnnxNode) -> Value:
    """Triangles whose corners are equally spaced in log(1 + hertz / 700), rounded down to bins."""
    bands, length = build.measure(node.input(0)), build.measure(node.input(1))
    rate, low, high = (build.cast(scalar(x), build.widest_float()) for x in node.inputs[2:])
    low, high = build.apply("log1p", low / 700), build.apply("log1p", high / 700)
    hertz = 700 * build.apply(
        "expm1", build.iota(bands + 2, build.widest_float()) * (high - low) / (bands + 2) + low
    )
    corners = build.apply("floor", hertz * (length + 1) / rate)
    left, peak, right = (build.slice_axis(corners, 0, first, bands) for first in range(3))
    bins = build.expand_dims(build.iota(length // 2 + 1, build.widest_float()), 1)
    rising, falling = (bins - left) / (peak - left), (right - bins) / (right - peak)
    weights = build.where(bins < peak, rising, build.where(bins > peak, falling, 1))
    return build.cast(build.clamp(weights, 0), node.dtype("output_datatype", f32))
