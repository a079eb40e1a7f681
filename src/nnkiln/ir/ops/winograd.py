"""The two transforms of Winograd's convolution, which trades multiplications for additions.

Along one axis, `outputs` results of a filter with `taps` weights need only
`outputs + taps − 1` multiplications: y = Aᵀ·((G·w) ⊙ (Bᵀ·x)). The matrices come from evaluating
and interpolating polynomials at a few small points and at infinity.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from nnkiln import dims
from nnkiln.dims import Shape
from nnkiln.ir.op import Op
from nnkiln.ir.ops.views import Windows
from nnkiln.ir.types import Array, TensorType, f64, i64
from nnkiln.records import record

Matrix: TypeAlias = list[list[Fraction]]

# Opposite points are neighbours, so that kernels can share their even and odd parts.
POINTS = tuple(map(Fraction, (0, 1, -1, 2, -2, 0.5, -0.5)))
# A larger product wakes NumPy's threads, each of which then spins for a tenth of a second.
COLUMNS_AT_ONCE = 4096


def _with_roots(roots: list[Fraction]) -> list[Fraction]:
    """A monic polynomial's coefficients, lowest degree first."""
    result = [Fraction(1)]
    for root in roots:
        shifted, plain = [Fraction(0), *result], [*result, Fraction(0)]
        result = [a - root * b for a, b in zip(shifted, plain, strict=True)]
    return result


@record
class Winograd:
    """The algorithm for one axis. If `whole`, all matrices are integers, and y is `scale` times."""

    outputs: int
    taps: int
    whole: bool

    @property
    def size(self) -> int:
        return self.outputs + self.taps - 1

    @cached_property
    def _points(self) -> list[Fraction]:
        return list(POINTS[: self.size - 1])

    def _others(self, point: Fraction) -> list[Fraction]:
        return [other for other in self._points if other != point]

    @cached_property
    def _norms(self) -> list[Fraction]:
        one = Fraction(1)
        return [math.prod((p - q for q in self._others(p)), start=one) for p in self._points]

    @cached_property
    def scale(self) -> int:
        return math.lcm(*(norm.numerator for norm in self._norms)) if self.whole else 1

    @cached_property
    def _deferred(self) -> int:
        """The part of infinity's scale that is applied afterwards, to keep the weights small."""
        return 4 if self.scale > 4 else 1

    @cached_property
    def input(self) -> Matrix:
        """Bᵀ"""
        finite = [[*_with_roots(self._others(point)), Fraction(0)] for point in self._points]
        return [*finite, _with_roots(self._points)]

    @cached_property
    def weights(self) -> Matrix:
        """G"""
        scaled = zip(self._points, self._norms, strict=True)
        finite = [[self.scale * p**i / norm for i in range(self.taps)] for p, norm in scaled]
        return [*finite, [Fraction(0)] * (self.taps - 1) + [Fraction(self.scale, self._deferred)]]

    @cached_property
    def output(self) -> Matrix:
        """Aᵀ"""
        return [
            [*(p**i for p in self._points), Fraction(self._deferred * (i == self.outputs - 1))]
            for i in range(self.outputs)
        ]


def transform(x: Array, matrices: list[Matrix], first_axis: int, dtype: Any = None) -> Array:
    """Multiplies consecutive axes by `matrices`, in 64 bits unless told otherwise."""
    dtype = dtype or (f64 if x.dtype.kind == "f" else i64)
    x = x.astype(dtype, copy=False)
    for axis, matrix in enumerate(matrices, first_axis):
        folded = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
        factors = np.array(matrix, f64).astype(dtype)
        product = np.empty((len(folded), len(matrix), folded.shape[-1]), dtype)
        for start in range(0, folded.shape[-1], COLUMNS_AT_ONCE):
            columns = np.s_[..., start : start + COLUMNS_AT_ONCE]
            np.matmul(factors, folded[columns], out=product[columns])
        x = product.reshape(*x.shape[:axis], len(matrix), *x.shape[axis + 1 :])
    return x


@record
class WinogradInput(Op):
    """[batch, *space, channels], which whole tiles cover, to [points, tiles, channels]."""

    axes: tuple[Winograd, ...]

    @property
    def windows(self) -> Windows:
        sizes, steps = zip(*((axis.size, axis.outputs) for axis in self.axes), strict=True)
        return Windows(sizes, steps, (1,) * len(sizes))

    def infer(self, x: TensorType) -> TensorType:
        tiles = dims.product(self.windows.infer(x).shape[: x.rank - 1])
        return x.with_shape((dims.product(self.windows.window), tiles, x.shape[-1]))

    def reference(self, x: Array) -> Array:
        points, tiles, channels = map(dims.estimate, self.infer(TensorType.of(x)).shape)
        result = transform(self.windows.reference(x), [a.input for a in self.axes], x.ndim - 1)
        return result.reshape(tiles, points, channels).transpose(1, 0, 2)


@record
class WinogradOutput(Op):
    """[points, tiles, channels] and a bias, to the convolution's result of `shape`.

    `tiles` is the shape of their grid, which begins with the batch.
    Integer sums may have wrapped around. The scale is divided out exactly as long as the result,
    less its bias, fits in the bits that the scale's factors of two leave. `reach` bounds it.
    """

    axes: tuple[Winograd, ...]
    shape: Shape
    tiles: Shape
    reach: float

    @property
    def unscale(self) -> tuple[int, int]:
        """Multiplying by the first, with wrapping, and shifting right by the second, divides."""
        scale = math.prod(axis.scale for axis in self.axes)
        twos = (scale & -scale).bit_length() - 1
        return pow(scale >> twos, -1, 2**32), twos

    def infer(self, sums: TensorType, bias: TensorType) -> TensorType:
        return sums.with_shape(self.shape)

    def reference(self, sums: Array, bias: Array) -> Any:
        tiles: Any = self.tiles
        rank = len(self.axes)
        points = sums.transpose(1, 0, 2).reshape(*tiles, *(a.size for a in self.axes), len(bias))
        blocks = transform(points, [axis.output for axis in self.axes], 1 + rank)
        if sums.dtype.kind != "f":
            blocks = (blocks * self.unscale[0]).astype(sums.dtype) >> self.unscale[1]
        order = [0, *(i for axis in range(1, rank + 1) for i in (axis, axis + rank)), 2 * rank + 1]
        space = (count * axis.outputs for count, axis in zip(tiles[1:], self.axes, strict=True))
        whole = blocks.transpose(order).reshape(tiles[0], *space, len(bias))
        return whole[tuple(map(slice, self.shape))] + bias
