"""What memory an exported model needs of its caller, as formulas over its open dimensions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nnkiln import dims
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.pipeline import Plan
from nnkiln.compiler.plan.steps import Branch, Repeat, Reserve, Step
from nnkiln.compiler.plan.storage import Buffer, View
from nnkiln.dims import Dim, Size
from nnkiln.errors import LimitExceeded, Unsupported
from nnkiln.ir.network import Network
from nnkiln.loading.options import Shapes
from nnkiln.loading.recipe import Recipe
from nnkiln.passes.general.extensions import Extension
from nnkiln.program.abi import CAPACITY
from nnkiln.program.signature import Facts, NeedsFacts, Port

# Sizes are 32-bit in the interface, and code reaches its data by 32-bit distances.
MAX_BYTES = 2**31 - 1
# What the data sizes gets room for its worst case, if that is no more than this...
MAX_WORST_CASE = 64 << 20
# ...and else for this many along each such axis, until a run asks for more.
FIRST_GUESS = 256


def network_of(recipe: Recipe, shapes: Shapes) -> Network:
    named = {str(x) for shape in shapes.values() for x in shape if isinstance(x, str | Dim)}
    inputs = _with_stored_sizes(recipe.contents.inputs, recipe.stored_shapes(), named)
    try:
        return recipe.network(
            Facts(shapes={p.name: p.shape for p in inputs if p.shape is not None})
        )
    except NeedsFacts as needs:
        remedy = (
            "fix the value with --constant (in Python, constants=)"
            if needs.values
            else "give it with --shape (in Python, shapes=)"
        )
        raise Unsupported(
            f"exported code cannot be compiled anew for each input, but {needs}; {remedy}"
        ) from None


def _with_stored_sizes(
    ports: Sequence[Port], stored: Mapping[str, Sequence[int]], named: set[str]
) -> list[Port]:
    sizes = {
        dim.name: size
        for port in ports
        for declared, size in zip(port.shape or (), stored.get(port.name, ()), strict=False)
        if isinstance(dim := dims.as_atom(declared), Dim) and dim.name not in named
    }
    return [
        replace(port, shape=port.shape and tuple(dims.substitute(s, sizes) for s in port.shape))
        for port in ports
    ]


@dataclass(frozen=True)
class Needs:
    """`dims` are the caller's to give. `tensors` has the bytes of the inputs, then the outputs.

    The data sizes the `late` tensors, so their bytes are only a first capacity. The same holds of
    the part of the `workspace` that lies past `planned`, and holds the blocks.
    """

    dims: tuple[Dim, ...]
    tensors: tuple[Size, ...]
    late: Mapping[int, Buffer]
    planned: Size
    workspace: Size
    blocks: int
    caches: Sequence[Extension]

    @property
    def is_fixed(self) -> bool:
        return not (self.dims or self.blocks)


def needs_of(plan: Plan, assembly: Assembly) -> Needs:
    given = dims.dims_in(size for view in plan.inputs for size in view.shape)
    known = {*given, *dims.dims_in([assembly.capacity])}
    views = [*plan.inputs, *plan.outputs]
    late = {i: view.buffer for i, view in enumerate(views) if view.buffer.kind == "block"}
    tensors = [_generous(view.buffer.bytes, known) for view in views]
    for index, output, axis in plan.extensions:
        for place in (index, len(plan.inputs) + output):
            tensors[place] = _with_room(views[place], axis, assembly.capacity)
    requests: dict[Size, list[Size]] = defaultdict(list)
    for step in _reserves(plan.steps):
        requests[step.buffer.place].append(_generous(step.bytes, known) + assembly.alignment)
    # A block that grows at least doubles, and leaves its old place unused.
    blocks = (dims.sum_of(sizes) * min(len(sizes), 4) for sizes in requests.values())
    workspace = plan.workspace_bytes + dims.sum_of(blocks)
    return Needs(
        given, tuple(tensors), late, plan.workspace_bytes, workspace, plan.blocks, plan.extensions
    )


def _with_room(view: View, axis: int, capacity: Size) -> Size:
    others = dims.product(size for place, size in enumerate(view.shape) if place != axis)
    return others * dims.maximum(view.shape[axis], capacity) * view.dtype.itemsize


def _reserves(steps: Sequence[Step]) -> Iterator[Reserve]:
    """One that is in a loop comes twice."""
    for step in steps:
        if isinstance(step, Reserve):
            yield step
        elif isinstance(step, Branch):
            yield from _reserves([*step.if_true, *step.if_false])
        elif isinstance(step, Repeat):
            yield from [*dict.fromkeys(_reserves(step.body))] * 2


def _generous(size: Size, known: set[Dim]) -> Size:
    if not (late := [dim for dim in dims.dims_in([size]) if dim not in known]):
        return size
    worst = dims.substitute(size, {dim.name: dim.max for dim in late})
    if dims.estimate(worst) <= MAX_WORST_CASE:
        return dims.maximum(worst, 0)
    guess = dims.substitute(size, {d.name: min(max(FIRST_GUESS, d.min), d.max) for d in late})
    return dims.minimum(dims.maximum(guess, 0), MAX_WORST_CASE)


def most(size: Size) -> int | None:
    """With dense caches. None if the dimensions' bounds set no limit that the interface has."""
    size = dims.substitute(size, {CAPACITY: 0})
    is_bounded = all(dim.max < dims.MAX_DIM for dim in dims.dims_in([size]))
    return high if is_bounded and (high := dims.bounds(size)[1]) <= MAX_BYTES else None


def require_fits(what: str, size: Size) -> None:
    if (least := dims.bounds(size)[0]) > MAX_BYTES:
        raise LimitExceeded(f"{what} would take {least:,} bytes; export allows {MAX_BYTES:,}")
