"""Fourier transforms over the last two axes, as matrix products."""

from __future__ import annotations

import math

from nnkiln.dims import Size
from nnkiln.frontends.tosa.lowerings.node import TosaNode, lowering, require_rank
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import f32


def _waves(length: Size, count: Size, sign: int) -> tuple[Value, Value]:
    """[length, count]: the real and imaginary parts of the transform's matrix."""
    angles = build.cast(build.iota(length), build.widest_float()) * (sign * 2 * math.pi) / length
    phases = build.expand_dims(build.iota(length), 1) * build.iota(count) % length
    cosines, sines = (build.cast(build.apply(wave, angles), f32) for wave in ("cos", "sin"))
    return build.gather(cosines, phases), build.gather(sines, phases)


def _along_columns(real: Value, imaginary: Value, sign: int) -> tuple[Value, Value]:
    cosines, sines = _waves(real.shape[1], real.shape[1], sign)
    return (
        build.matmul(cosines, real) - build.matmul(sines, imaginary),
        build.matmul(sines, real) + build.matmul(cosines, imaginary),
    )


@lowering("FFT2D")
def fft2d(
    node: TosaNode, real: Value, imaginary: Value, *, inverse: bool, local_bound: bool = False
) -> tuple[Value, Value]:
    """Neither direction is normalised. `local_bound` only chooses an error bound for testing."""
    require_rank(real, 3)
    require(real.rank == imaginary.rank, f"{real.type} and {imaginary.type} must be alike")
    sign = 1 if inverse else -1
    cosines, sines = _waves(real.shape[2], real.shape[2], sign)
    return _along_columns(
        build.matmul(real, cosines) - build.matmul(imaginary, sines),
        build.matmul(real, sines) + build.matmul(imaginary, cosines),
        sign,
    )


@lowering("RFFT2D")
def rfft2d(node: TosaNode, x: Value, *, local_bound: bool = False) -> tuple[Value, Value]:
    require_rank(x, 3)
    cosines, sines = _waves(x.shape[2], x.shape[2] // 2 + 1, -1)
    return _along_columns(build.matmul(x, cosines), build.matmul(x, sines), -1)
