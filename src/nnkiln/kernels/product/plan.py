"""Every choice about one product, made before any of its code is written."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal, TypeAlias

from nnkiln import dims
from nnkiln.codegen.values import MAX_ABREAST
from nnkiln.dims import Expr, Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Node
from nnkiln.ir.layout import Axis, merged, total
from nnkiln.ir.types import i32, u8
from nnkiln.kernels.expression import Epilogue
from nnkiln.kernels.kernel import ENOUGH_TASKS, TYPICAL_LENGTH, Kernel
from nnkiln.kernels.product.multiplier import Multiplier
from nnkiln.kernels.product.outliers import budgeted_dot
from nnkiln.kernels.product.problem import Problem, X
from nnkiln.kernels.product.tiling import EASY_ROWS, MAX_VECTORS, Tile, can_be_shorter, choose_tile
from nnkiln.kernels.product.weights import PanelLayout, is_packed, stored_type
from nnkiln.program.abi import ALIGNMENT
from nnkiln.records import record
from nnkiln.targets import Target
from nnkiln.targets.products import find_dot

# A tile of so many steps hides the cost of sizes that are not in the code.
MIN_LOOSE_STEPS = 32
# A depth that is an argument must be a multiple of this many steps, which can then be unrolled.
LOOSE_UNROLL = 8
# A line that is shorter than the tile has code of its own, or else its last row fills the tile.
FewRows: TypeAlias = Literal["never", "apart", "repeated"]


@record
class ProductPlan:
    """A task is one panel of columns by one `chunk` of the line's pixels.

    With `panels_first`, a panel meets all the pixels before the next one begins. Where weights
    are too large to stay in the cache, each step `prefetches` that many lines of the next panel.
    One that `is_loose` takes its sizes as arguments, so that other layers share its code.
    """

    problem: Problem
    multiplier: Multiplier
    tile: Tile
    layout: PanelLayout
    packed: bool
    prefetches: int
    chunk: Size
    panels_first: bool
    few_rows: FewRows
    panels_for_one_row: int
    is_loose: bool

    @property
    def is_uniform(self) -> bool:
        """Loose convolutions of pictures all have the same loops, though some have one step."""
        return self.is_loose and self.few_rows == "repeated" and total(self.problem.groups) == 1


def plan_product(k: Kernel, node: Node, given: Problem, epilogue: Epilogue) -> ProductPlan:
    x, weights, bias = node.inputs
    problem, target, core = given.simplified(), k.target, k.target.core
    packed = is_packed(weights)
    multiplier = _multiplier(target, node, problem)
    lanes, columns = multiplier.lanes, problem.columns.extent
    vectors = max(dims.estimate(dims.ceil_div(columns, lanes), TYPICAL_LENGTH), 1)
    depth = dims.estimate(problem.depth, TYPICAL_LENGTH)
    width = None
    if (panels := weights.produced_by(ops.Packed)) is not None:
        *_, panel, step = map(dims.estimate, panels[1][0].shape)
        assert step == multiplier.depth, "wrong packing"
        width = panel // lanes
    steps = depth // multiplier.depth
    tile = choose_tile(target, problem.line.extent, vectors, steps, multiplier, width)

    narrows = epilogue.result.dtype.itemsize < bias.dtype.itemsize and target.isa.narrows_in_pairs
    paired = (narrows or epilogue.is_curved) and isinstance(columns, int)
    dealt = paired and bias.dtype == i32 and packed and weights.constant is not None
    together = 2 if paired else target.isa.lanes(bias.dtype) // lanes
    is_even = tile.vectors % MAX_ABREAST == 0 and columns % (MAX_ABREAST * lanes) == 0
    together = MAX_ABREAST if paired and epilogue.is_curved and is_even and not dealt else together
    layout = PanelLayout(lanes, tile.vectors, multiplier.depth, together, dealt)

    weight_bytes = dims.estimate(weights.type.size) * stored_type(weights).itemsize
    is_stored = packed and weights.type.is_static and not (panels and panels[0].is_fresh)
    streamed = is_stored and weight_bytes > 3 * core.first_cache and target.policy.prefetches
    row_bytes = depth * x.dtype.itemsize
    overlap = max(dims.estimate(total(given.steps[:-1])), 1)  # windows that share an activation
    all_bytes = dims.estimate(total(problem.pixels)) * row_bytes // overlap
    # Where the activations outgrow the second cache too, the weights are streamed for each chunk.
    large_chunk = core.second_cache * 5 // 16
    long_lines = dims.estimate(problem.line.extent) >= 4 * tile.rows
    both_large = streamed and all_bytes > 2 * large_chunk and long_lines
    chunk_bytes = large_chunk if both_large else core.first_cache // 2
    chunk = tile.rows * max(4, chunk_bytes // max(row_bytes * tile.rows, 1))
    lines = total([*problem.groups, *problem.pixels[:-1]])
    chunks = dims.estimate(lines * dims.ceil_div(problem.line.extent, chunk))
    panels_first = not both_large and (streamed or chunks < ENOUGH_TASKS // 4)
    step_lines = layout.panel * layout.depth * stored_type(weights).itemsize / ALIGNMENT
    tiles = dims.estimate(dims.ceil_div(total(problem.pixels), tile.rows))
    prefetches = math.ceil(step_lines / max(tiles, 2)) if streamed else 0
    open_sides = _open_sides(node)
    few_rows = _few_rows(problem.line.extent, tile, multiplier, open_sides)
    is_wide = isinstance(columns, int) and few_rows == "apart"
    panels_for_one_row = max(MAX_VECTORS // tile.vectors, 1) if is_wide else 1  # to fill the pipes
    is_loose = open_sides > 0 and k.loosens(x.shape) and packed and steps >= MIN_LOOSE_STEPS
    return ProductPlan(
        problem,
        multiplier,
        tile,
        layout,
        packed,
        prefetches,
        chunk,
        panels_first,
        few_rows,
        panels_for_one_row,
        is_loose,
    )


def loosened(k: Kernel, plan: ProductPlan) -> ProductPlan:
    """With all the sizes as arguments that can be at little cost."""
    problem, layout = plan.problem, plan.layout
    line, run = problem.line, problem.run
    rows = line.extent
    if not isinstance(rows, int):
        rows = k.loose(rows, dims.split_factor(rows)[0] if plan.few_rows == "apart" else 1)
    if plan.tile.rows <= EASY_ROWS:  # a taller one has too few registers for its addresses
        line = k.loose_row(line, 1)
    lines, taps = problem.pixels[:-1], problem.steps[:-1]
    if plan.is_uniform:
        lines = (line.without_movement(1),) * (2 - len(lines)) + lines
        taps = taps or (run.without_movement(1),)
    loose = Problem(
        tuple(k.loose_axes(merged(problem.groups))),
        (*k.loose_axes(lines), Axis(rows, line.strides)),
        k.loose_row(problem.columns, layout.panel * plan.panels_for_one_row),
        (
            *k.loose_axes(taps),
            Axis(k.loose(run.extent, LOOSE_UNROLL * layout.depth), run.strides),
        ),
    )
    return replace(plan, problem=loose, chunk=k.loose(plan.chunk))


def _open_sides(node: Node) -> int:
    """Of what a convolution reads, whether directly or by Winograd's algorithm."""
    points = node.inputs[0].produced_by(ops.WinogradInput)
    if not points and not isinstance(node.op, ops.Conv):
        return 0
    picture = points[1][0] if points else node.inputs[0]
    return sum(isinstance(side, Expr) for side in picture.shape[1:-1])


def _few_rows(rows: Size, tile: Tile, multiplier: Multiplier, open_sides: int) -> FewRows:
    # A signal may come a step at a time, but a picture is seldom only a few pixels wide.
    repeats = open_sides > 1 and tile.rows <= EASY_ROWS and multiplier.rows == 1
    if repeats and isinstance(rows, Expr):  # even if they are never few, so that layers are alike
        return "repeated"
    return "apart" if can_be_shorter(rows, tile.rows) else "never"


def _multiplier(target: Target, node: Node, problem: Problem) -> Multiplier:
    x, weights, bias = node.inputs
    dot = None
    if is_packed(weights) and problem.run.strides[X] == 1:
        dot = find_dot(target, x.dtype, weights.dtype, dims.estimate(problem.run.extent))
        if dot is None and x.dtype == u8:
            dot = budgeted_dot(target, node)
        matrix, run = target.isa.matrix_dot, dims.estimate(problem.run.extent)
        is_ours_to_pack = weights.constant is not None and not weights.produced_by(ops.Packed)
        # It is twice as fast on two rows, unless its longer steps take more padding.
        if matrix and dot == target.isa.narrow_dot and is_ours_to_pack:
            is_worthwhile = run > matrix.depth // 2 and not dims.at_most(problem.line.extent, 1)
            dot = matrix if is_worthwhile else dot
    return Multiplier(target.isa, bias.dtype, dot)
