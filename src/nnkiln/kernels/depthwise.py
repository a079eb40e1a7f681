"""The kernel for depthwise convolution with constant weights.

    out[pixel, c] = bias[c] + Σ x[pixel + tap, c] · weights[tap, c]

It is vectorised across channels. A tile of neighbouring pixels shares its loads. Sixteen-bit
activations take two taps at a time: their lanes are interleaved for the target's pairwise dot
product, and the interleaved vectors are shared too.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nnkiln import dims
from nnkiln.codegen.body import Span
from nnkiln.codegen.values import Value, join, lesser, split
from nnkiln.dims import Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Group, Node
from nnkiln.ir.layout import Axis, axes_of, merged, total
from nnkiln.kernels.expression import Epilogue
from nnkiln.kernels.kernel import Cursor, Kernel
from nnkiln.kernels.product.multiplier import Multiplier, split_in_place
from nnkiln.kernels.product.tiling import can_be_shorter, expected_rows
from nnkiln.targets.products import find_dot

# The taps are unrolled; a larger window goes to the general kernel.
MAX_TAPS = 81
# On a microcontroller, the sums that leave registers for a row of taps.
FEW_PIXELS = 6

X, BIAS, REST = range(3)


def is_depthwise(node: Node) -> bool:
    weights = node.inputs[1].constant if isinstance(node.op, ops.Conv) else None
    if weights is None or not isinstance(node.op, ops.Conv) or node.op.groups == 1:
        return False
    return weights.shape[-2:] == (1, node.op.groups) and weights.size <= MAX_TAPS * node.op.groups


def prepare_depthwise(k: Kernel, group: Group) -> Callable[[], None]:
    return _Depthwise(k, group).emit


def _pair_taps(window: Sequence[int]) -> list[tuple[int, ...]]:
    """Flat tap numbers in twos: down each column where rows are left, else along the last row."""
    grid = np.arange(np.prod(window)).reshape(-1, window[-1])
    paired_rows = len(grid) // 2 * 2
    down = zip(grid[:paired_rows:2].flat, grid[1:paired_rows:2].flat, strict=True)
    last = grid[paired_rows:].ravel().tolist()
    along = (tuple(last[i : i + 2]) for i in range(0, len(last), 2))
    return [*((int(a), int(b)) for a, b in down), *along]


class _Depthwise:
    def __init__(self, k: Kernel, group: Group) -> None:
        assert group.anchor is not None and isinstance(group.anchor.op, ops.Conv)
        x_value, weights_value, bias_value = group.anchor.inputs
        assert weights_value.constant is not None
        x, bias = k.tensor(x_value), k.tensor(bias_value)
        self.k = k
        self.epilogue = Epilogue(k, group)
        self.cursor = (x.pointer, bias.pointer, *self.epilogue.cursor)
        shape = group.anchor.output.shape
        strides = group.anchor.op.windows(weights_value.type).element_strides(x.strides)
        pixel_axes = len(shape) - 1
        along = [(*strides[:pixel_axes], strides[-1]), (*(0,) * pixel_axes, *bias.strides)]
        *pixels, self.channels = axes_of(shape, [*along, *self.epilogue.strides])
        *self.lines, self.line = merged(pixels) or [Axis(1, (0,) * len(self.cursor))]

        weights = weights_value.constant
        window = weights.shape[:-2]
        self.tap_offsets: list[Size] = [
            sum((i * s for i, s in zip(tap, strides[pixel_axes:-1], strict=True)), 0)
            for tap in itertools.product(*map(range, window))
        ]
        dot = find_dot(k.target, x.dtype, weights.dtype)
        self.multiplier = Multiplier(k.isa, bias.dtype, dot if dot and dot.depth <= 2 else None)
        self.paired = self.multiplier.depth == 2
        self.lanes = self.multiplier.lanes * self.multiplier.depth
        self.steps = (
            _pair_taps(window) if self.paired else [(t,) for t in range(weights[..., 0].size)]
        )
        self.halves = split_in_place(self.lanes) if self.paired else [list(range(self.lanes))]
        self.order = tuple(itertools.chain(*self.halves))
        self.bias = bias_value
        if self.paired:
            blocks = range(0, weights.shape[-1], self.lanes)
            for constant in (bias_value, *self.epilogue.operands):
                k.deal(constant, [block + lane for block in blocks for lane in self.order])
        self.weights = k.packed(self._pack(weights.reshape(-1, weights.shape[-1])))

        k.name = "depthwise"
        k.multiply_adds = dims.product(shape) * len(self.tap_offsets)
        per_vector = 2 * len(self.tap_offsets) + self.epilogue.instructions
        k.work = total(pixels) * dims.ceil_div(shape[-1], self.multiplier.lanes) * per_vector // 3

    def _pack(self, taps: np.ndarray) -> np.ndarray:
        """[block of channels][step][half][channel][tap of the step]; a missing tap weighs zero."""
        count, channels = taps.shape
        blocks = -(-channels // self.lanes)
        dtype = taps.dtype if self.k.target.policy.stays_narrow else self.multiplier.weight_type
        padded = np.zeros((count + 1, blocks * self.lanes), dtype)
        padded[:count, :channels] = taps
        steps = [[*step, count][: self.multiplier.depth] for step in self.steps]
        stepped = padded.reshape(count + 1, blocks, self.lanes)[:, :, self.halves][steps]
        return np.ascontiguousarray(stepped.transpose(2, 0, 3, 4, 1))

    def _tile_width(self) -> int:
        """As many pixels as leave registers for the operands, with little overlap at the end."""
        isa, unrolls = self.k.isa, self.k.target.policy.unrolls
        most = (isa.registers - 8) // len(self.halves) if unrolls else FEW_PIXELS
        most = max(min(most, 8, 400 // len(self.tap_offsets)), 1)
        expected = expected_rows(self.line.extent)
        return min(range(1, min(most, expected) + 1), key=lambda w: -(-expected // w) * (w + 1))

    def emit(self) -> None:
        k, line, width = self.k, self.line, self._tile_width()
        tiles = line.without_movement(dims.ceil_div(line.extent, width))
        may_be_short = can_be_shorter(line.extent, width)
        with k.nest([*self.lines, tiles], self.cursor) as (cursor, (*_, tile)):
            length, first = k.size(line.extent), tile * width
            with k.when(not may_be_short or length >= width):
                overlapped = first if line.extent % width == 0 else lesser(first, length - width)
                self._all_channels(k.moved(cursor, line, overlapped), width)
            if may_be_short:
                with k.when(length < width), k.loops([line], cursor) as (pixel, _):
                    self._all_channels(pixel, 1)

    def _all_channels(self, cursor: Cursor, width: int) -> None:
        k = self.k
        for span in k.spans(k.size(self.channels.extent), self.lanes):
            block = k.moved(cursor, self.channels, span.start)
            weights = self.weights + span.start * (len(self.steps) * self.multiplier.depth)
            self._tile((*block, weights), width, Span(0, self.lanes, span.active))

    def _tile(self, cursor: Cursor, width: int, span: Span) -> None:
        k, along, multiplier = self.k, self.channels.strides, self.multiplier
        *pointers, weights = cursor

        @functools.cache
        def activations(offset: Size) -> Value:
            return k.read(cursor[X] + k.size(offset), along[X], span).splat(self.lanes)

        dealt = replace(span, order=self.order)
        bias = k.read_dealt(self.bias, cursor[BIAS], along[BIAS], dealt).splat(self.lanes)
        sums = [split(bias, len(self.halves)) for _ in range(width)]
        for offsets, uses in self._uses(width).items():
            operands = self._operands([activations(offset) for offset in offsets])
            for (pixel, step), (half, operand) in itertools.product(uses, enumerate(operands)):
                factors = (weights + (step * len(operands) + half) * self.lanes).load(self.lanes)
                factors = factors.cast(multiplier.weight_type)
                sums[pixel][half] = multiplier.add_products(k, sums[pixel][half], operand, factors)
        rows = [k.moved(tuple(pointers), self.line, pixel)[REST:] for pixel in range(width)]
        results = [join(halves) for halves in sums]
        self.epilogue.store_tile(rows, along[REST:], self.line.strides[REST:], [(dealt, results)])

    def _uses(self, width: int) -> dict[tuple[Size, ...], list[tuple[int, int]]]:
        """The (pixel, step) pairs of a tile, under the places of the activations that they read."""
        uses: dict[tuple[Size, ...], list[tuple[int, int]]] = defaultdict(list)
        for step, taps in enumerate(self.steps):
            for pixel in range(width):
                shift = pixel * self.line.strides[X]
                offsets = tuple(self.tap_offsets[tap] + shift for tap in taps)
                # A lone tap has any partner, since that weighs zero.
                shared = (key for key in uses if key[: len(offsets)] == offsets)
                uses[next(shared, offsets)].append((pixel, step))
        return uses

    def _operands(self, vectors: list[Value]) -> list[Value]:
        if not self.paired:
            return [vectors[0].cast(self.multiplier.weight_type)]
        pairs = [[lane for c in half for lane in (c, self.lanes + c)] for half in self.halves]
        return [vectors[0].shuffle(lanes, vectors[-1]) for lanes in pairs]
