"""Choosing a register tile for a sum of products, by a small model of the CPU."""

from __future__ import annotations

from functools import lru_cache

from nnkiln import dims
from nnkiln.dims import Call, Expected, Expr, Size
from nnkiln.kernels.kernel import TYPICAL_LENGTH
from nnkiln.kernels.product.multiplier import Multiplier
from nnkiln.records import record
from nnkiln.targets import Target
from nnkiln.targets.cores import Core

# What a tile costs besides: its loops, and the bias and the epilogue's constants for each vector.
TILE_CYCLES = 6
COLUMN_CYCLES = 3
MAX_ROWS = 14
# Each row is a stream of its own. Beyond this many they crowd an eight-way cache, and on Zen 4
# such tiles were this much slower.
EASY_ROWS, CROWDING = 7, 1.1
MAX_VECTORS = 8
LONG_INPUT, SHRUNK_LENGTH = 1 << 16, 20
# A last tile overlaps the one before it, unless code of its own would save this share of the time.
WORTH_A_TAIL = 0.02
# What a narrower last panel counts for, since it doubles the code. Over open rows, where the model
# knows less, it must save more.
RAGGED_PANEL, OPEN_RAGGED_PANEL = 0.01, 0.05
# On a microcontroller: what a result's rescale and store take, and what padded weights count for.
STORE_INSTRUCTIONS = 8
PADDED_PANEL = 0.25


@record
class Tile:
    """`rows` × `vectors` sums. With `tail`, the rows left over get a smaller tile of their own."""

    rows: int
    vectors: int
    tail: bool


def _tile_cycles(core: Core, width: int, rows: int, vectors: int, steps: int) -> float:
    """Weights come from further away than activations do, so a wide tile costs more."""
    if not rows or not vectors:
        return 0
    multiplies, load = rows * vectors * core.cycles_per_multiply(width), core.cycles_per_load(width)
    step = max(multiplies, (rows + vectors) * load, core.latency) + load * (
        0.133 * rows + 0.467 * vectors
    )
    step *= CROWDING if rows > EASY_ROWS else 1
    return steps * step + vectors * COLUMN_CYCLES + TILE_CYCLES


def _tile_instructions(multiplier: Multiplier, rows: int, vectors: int, steps: int) -> float:
    """A microcontroller overlaps nothing. Scalar sums are stored a vector at a time, if it can."""
    if not rows or not vectors:
        return 0
    load, multiply = (3, 2) if multiplier.dot and multiplier.dot.unpack else (1, 1)
    stores = -(-vectors * multiplier.lanes // multiplier.isa.lanes(multiplier.sum_type))
    step = (rows + vectors) * load + rows * vectors * multiply
    return steps * step + stores * (COLUMN_CYCLES + rows * STORE_INSTRUCTIONS) + 2 * TILE_CYCLES


def expected_rows(rows: Size) -> int:
    """A batch of pictures is tuned for one; any other open size for a typical length."""
    rows = dims.substitute(
        rows, {d.name: d.typical for d in dims.dims_in([rows]) if isinstance(d, Expected)}
    )
    factor, _ = dims.split_factor(rows)
    if factor > 2 and _is_polynomial(rows):
        return max(dims.estimate(rows), 1)
    # What is left of a length after long strides and windows is still a length.
    shrunk = min(dims.estimate(rows, LONG_INPUT), SHRUNK_LENGTH)
    typical = dims.estimate(rows, TYPICAL_LENGTH)
    return max(typical if typical >= 2 * EASY_ROWS else shrunk, 1)


def _is_polynomial(size: Size) -> bool:
    """A multiple of a batch is one; a side that strides have shrunk is not."""
    terms = size.terms if isinstance(size, Expr) else ()
    return not any(isinstance(atom, Call) for atoms, _ in terms for atom in atoms)


def can_be_shorter(rows: Size, tile: int) -> bool:
    """Whether a run may have some rows, but too few for one tile."""
    return dims.split_factor(rows)[0] < tile and not dims.at_most(tile, rows)


def _registers(height: int, width: int, multiplier: Multiplier) -> int:
    if multiplier.rows > 1:  # every pair of rows is held, and the weights pass by
        pairs = -(-height // multiplier.rows)
        return pairs * multiplier.rows * width + pairs + multiplier.operand_registers
    if multiplier.lanes < multiplier.isa.lanes(multiplier.sum_type):  # operands have their own
        return height * width - 1
    if multiplier.isa.loads_first:
        return height * width + (height + width) * multiplier.operand_registers
    return height * width + (min(height, width) + 1) * multiplier.operand_registers


@lru_cache(256)
def choose_tile(
    target: Target,
    rows: Size,
    vectors: int,
    steps: int,
    multiplier: Multiplier,
    fixed_width: int | None = None,
) -> Tile:
    """The fastest tile for `rows` rows of `vectors` vectors, each a sum of `steps` steps."""
    expected = expected_rows(rows)
    steps_apart = {
        d.name: d.typical + d.step for d in dims.dims_in([rows]) if isinstance(d, Expected)
    }
    samples = (expected, expected_rows(dims.substitute(rows, steps_apart)))

    is_small = target.policy.stays_narrow
    is_open = not isinstance(rows, int)
    ragged = PADDED_PANEL if is_small else OPEN_RAGGED_PANEL if is_open else RAGGED_PANEL

    def block(height: int, width: int) -> float:
        if is_small:
            return _tile_instructions(multiplier, height, width, steps)
        return _tile_cycles(target.core, multiplier.isa.vector_bytes, height, width, steps)

    def cycles(tile: Tile) -> float:
        def strip(height: int) -> float:
            height += -height % multiplier.rows
            whole, rest = divmod(vectors, tile.vectors)
            code_size = 1 + ragged * bool(rest)
            return (whole * block(height, tile.vectors) + block(height, rest)) * code_size

        if is_open:  # a region's tiles are not all of one size
            return sum(-(-count // tile.rows) for count in samples) * strip(tile.rows)
        whole, rest = divmod(expected, tile.rows)
        if tile.tail:
            return (whole * strip(tile.rows) + strip(rest)) * (1 + WORTH_A_TAIL)
        return (whole + bool(rest)) * strip(tile.rows)

    candidates = [
        Tile(height, width, tail)
        for height in range(1, min(MAX_ROWS, expected) + 1)
        for width in ([fixed_width] if fixed_width else range(1, min(MAX_VECTORS, vectors) + 1))
        for tail in ([False] if is_open else [False, True])
        if _registers(height, width, multiplier) <= multiplier.spare_registers
    ]
    return min(candidates, key=cycles)
