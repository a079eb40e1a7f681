"""Fourier transforms, and the matrix that turns a spectrum into mel bands.

A short transform is one matrix product, and a long one is a few products by small matrices. All are
computed in float64, so that a weak bin beside a strong one keeps its digits.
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

# The longest transform that is a single product where that is quickest, and where its length is
# open or has no small factor. The second's complex matrix takes 2 MiB.
SHORT_LENGTH, MAX_DIRECT_LENGTH = 48, 256
# The odd ones go first, so that what they leave is whole vectors, of at least so many samples.
RADICES, LEAST_LEFT = (13, 11, 9, 7, 5, 3, 8, 4, 2), 12

# Below, a signal is [..., parts, length]: one part if it is real, two if it is complex.


def _part(z: Value, index: int) -> Value:
    return build.slice_axis(z, -2, index, 1)


def _turns(numerators: Value, period: Size, sign: int) -> Value:
    """The signal exp(sign · 2πi · numerator / period)."""
    angles = build.cast(numerators % period, build.widest_float()) / period * (sign * 2 * math.pi)
    angles = build.expand_dims(angles, -2)
    return build.concat([build.apply("cos", angles), build.apply("sin", angles)], -2)


def _outer(bins: Value, times: Value) -> Value:
    return build.expand_dims(bins, -1) * times


def _times_i(z: Value) -> Value:
    return build.concat([-_part(z, 1), _part(z, 0)], -2)


def _multiply(signal: Value, factors: Value) -> Value:
    product = _part(signal, 0) * factors
    return product if signal.shape[-2] == 1 else product + _part(signal, 1) * _times_i(factors)


def _as_matrix(waves: Value, parts: Size) -> Value:
    """[..., bins · 2, parts · length]: takes a signal to its sums of products with each wave."""
    *stack, bins, _, length = waves.shape
    waves = waves if parts == 1 else build.concat([waves, _times_i(waves)], -1)
    return build.reshape(waves, (*stack, bins * 2, parts * length))


def _resized(signal: Value, length: Size) -> Value:
    after = [*[0] * (signal.rank - 1), length - signal.shape[-1]]
    return pad_constant(signal, [0] * signal.rank, after)


def _transform(signal: Value, bins: Size, sign: int) -> Value:
    """The first `bins` of Σ signal[t] · exp(sign · 2πi · t · bin / length)."""
    length = signal.shape[-1]
    if not isinstance(length, int) and dims.at_most(length, MAX_DIRECT_LENGTH):
        return _by_matrix(signal, bins, sign)
    length = static_size(length)  # its factors decide the method
    require(length <= dims.MAX_DIM, Message("a transform cannot have the length {}", length))
    if length > SHORT_LENGTH and (radices := _radices(length)):
        return _by_factors(signal, radices, bins, sign)
    return (_by_matrix if length <= MAX_DIRECT_LENGTH else _by_chirps)(signal, bins, sign)


def _radices(length: int) -> list[int]:
    radices = []
    for radix in RADICES:
        while length % radix == 0 and length // radix >= LEAST_LEFT:
            radices.append(radix)
            length //= radix
    return radices


def _by_matrix(signal: Value, bins: Size, sign: int) -> Value:
    *batch, parts, length = signal.shape
    waves = _turns(_outer(build.iota(bins), build.iota(length)), length, sign)
    rows = build.reshape(signal, (dims.product(batch), parts * length))
    spectra = build.matmul(rows, build.transpose(_as_matrix(waves, parts), (1, 0)))
    return build.move_axis(build.reshape(spectra, (*batch, bins, 2)), -1, -2)


def _by_factors(signal: Value, radices: list[int], bins: Size, sign: int) -> Value:
    """Cooley and Tukey's method, with the twiddle factors of all steps but the last in matrices.

    A step folds each block of samples into `radix` shorter ones. With n blocks, each stands for
    every n-th bin from its own first one.
    """
    *batch, parts, length = signal.shape
    items, firsts = dims.product(batch), build.iota(1)
    blocks = build.reshape(signal, (items, 1, parts, length))
    for radix in radices:
        _, count, parts, left = blocks.shape
        left //= radix
        firsts = build.expand_dims(firsts, 1) + build.iota(radix) * count
        waves = _turns(_outer(firsts, build.iota(radix) * left), length, sign)
        columns = build.reshape(blocks, (items, count, parts * radix, left))
        folded = build.matmul(_as_matrix(waves, parts), columns)
        blocks = build.reshape(folded, (items, count * radix, 2, left))
        firsts = build.reshape(firsts, (count * radix,))
    _, count, _, left = blocks.shape
    twisted = _multiply(blocks, _turns(_outer(firsts, build.iota(left)), length, sign))
    each = dims.ceil_div(bins, count)
    spectra = build.move_axis(_transform(twisted, each, sign), -2, -1)
    # A bin's digits are the last axis, and then the steps from the last to the first.
    digits = build.reshape(spectra, (items, *radices, each, 2))
    digits = build.transpose(digits, (0, *range(len(radices) + 1, 0, -1), len(radices) + 2))
    ordered = build.slice_axis(build.reshape(digits, (*batch, each * count, 2)), -2, 0, bins)
    return build.move_axis(ordered, -1, -2)


def _by_chirps(signal: Value, bins: Size, sign: int) -> Value:
    """Bluestein's method: a convolution, which may have a length with small factors."""
    length = static_size(signal.shape[-1])
    padded = min(odd << ((2 * length - 2) // odd).bit_length() for odd in (1, 3, 5))
    times, lags = build.iota(length), build.iota(padded)
    lags = build.apply("min", lags, padded - lags)
    chirp = _turns(times * times, 2 * length, sign)
    response = _transform(_turns(lags * lags, 2 * length, -sign), padded, -1) / padded
    spectrum = _transform(_resized(_multiply(signal, chirp), padded), padded, -1)
    return _multiply(_transform(_multiply(spectrum, response), bins, 1), _resized(chirp, bins))


def _signal(x: Value) -> Value:
    """From [..., length, parts]."""
    parts = static_size(x.shape[-1])
    require(parts in (1, 2), f"the last axis must have 1 or 2 elements, but the input is {x.type}")
    return build.move_axis(build.cast(x, build.widest_float()), -1, -2)


def _real_inverse(spectrum: Value, length: Size) -> Value:
    """The missing bins mirror the given ones, so those with a mirror image count twice."""
    bins = build.iota(length // 2 + 1)
    is_mirrored = (bins > 0) & (bins * 2 < length)
    weighted = _resized(spectrum, bins.shape[0]) * (
        build.cast(is_mirrored, build.widest_float()) + 1
    )
    return _part(_transform(_resized(weighted, length), length, 1), 0)


@lowering("DFT", since=17)
def dft(node: OnnxNode) -> Value:
    x, stated, given_axis = node.input(0), node.optional(1), node.optional(2)
    require(x.rank >= 2, f"{x.type} has no axis of samples")
    inverse, onesided = node.flag("inverse"), node.flag("onesided")
    if node.opset < 20:
        axis = node.integer("axis", 1)
    else:
        axis = -2 if given_axis is None else static_integer(given_axis)
    axis = build.normalise_axis(axis, x.rank)
    require(axis < x.rank - 1, "the last axis holds the parts of a number, and not samples")
    x = _signal(build.move_axis(x, axis, -2))
    length = 2 * (x.shape[-1] - 1) if inverse and onesided else x.shape[-1]
    length = length if stated is None else build.measure(stated)
    build.require_at_most(1, length, Message("a transform cannot have the length {}", length))
    if inverse and onesided:
        y = _real_inverse(x, length)
    else:
        bins = length // 2 + 1 if onesided else length
        y = _transform(_resized(x, length), bins, 1 if inverse else -1)
    y = build.cast(y / length if inverse else y, node.input(0).dtype)
    return build.move_axis(build.move_axis(y, -2, -1), -2, axis)


@lowering("STFT", since=17)
def stft(node: OnnxNode) -> Value:
    x, window, stated = node.input(0), node.optional(2), node.optional(3)
    signal = build.expand_dims(x, 2) if x.rank == 2 else x  # as PyTorch exports it
    require(signal.rank == 3, f"the signal must have rank 3, but is {x.type}")
    length = signal.shape[1] if stated is None else build.measure(stated)
    if window is not None:
        rule = f"a window of {window.type} does not suit the frames"
        require(window.rank == 1, rule)
        if stated is not None:
            require_equal(length, window.shape[0], rule)
        length = window.shape[0]
    frames = _signal(build.windows(signal, [length], [static_integer(node.input(1))], [1]))
    if window is not None:
        frames = frames * build.cast(window, build.widest_float())
    bins = length // 2 + 1 if node.flag("onesided", True) else length
    return build.move_axis(build.cast(_transform(frames, bins, -1), x.dtype), -2, -1)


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
