"""Memory for large outputs, other than a new array's own. It all needs Python's lock.

Fresh pages take up to five times as long as filling them. So a run's huge outputs, and those that
lengthen an input, which a decoder's caller drops at every step, are views of one block. A block
whose views have all gone serves a later call. An output that the run sized keeps its own block.
"""

from __future__ import annotations

from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Value
from nnkiln.ir.types import i64
from nnkiln.native.library import Library, aligned, call_with_status
from nnkiln.program.abi import BLOCK_WORDS, SPARE_BLOCKS, ArrayObject, Binding, Instance, Workspace

library = Library()

# The C library reuses smaller amounts by itself.
LEAST_BYTES = 1 << 20
# It maps an array of this size afresh every time, even if the last one was as large.
HUGE_BYTES = 31 << 20
# A smaller result is copied sooner than a new block is made.
LEAST_HANDED_OVER = 1 << 17


@library.function
def take_block(f: Function, bound: Value, size: Value) -> None:
    """A borrowed array of at least `size` bytes that nothing else uses, or 0.

    Blocks that are far larger than that are let go.
    """
    binding, vacant = f.record(bound, Binding), f.variable(0)
    binding["has_spares"] = is_large = (size >= LEAST_BYTES).cast(i64)
    with f.loop(SPARE_BLOCKS) as index:
        held = f.call("PyList_GetItem", binding["spares"], index)
        block = f.record(held, ArrayObject)
        with f.when(held.equals(binding["none"])):
            vacant.value = index
        with f.when(held.differs(binding["none"])):
            room, is_free = f.pointer(block["shape"])[0], block["references"].equals(1)
            is_excess = (room > 2 * size) | is_large.equals(0)
            with f.when(is_free & (room >= size) & ~is_excess):
                f.give(held)
            with f.when(is_excess):
                f.do("Py_IncRef", binding["none"])
                f.do("PyList_SetItem", binding["spares"], index, binding["none"])
            vacant.value = (is_free | is_excess).select(index, vacant.value)
    with f.when(is_large.equals(0)):
        f.give(0)
    length = f.local(1)
    length[0] = size + size // 4
    f.do("Py_IncRef", binding["byte_type"])  # NumPy takes this reference
    kind = (binding["array_type"], binding["byte_type"])
    made = f.call(binding["new_array"], *kind, 1, length, 0, 0, 0, 0)
    with f.when(made.equals(0)):
        f.do("PyErr_Clear")
        f.give(0)
    f.do("PyList_SetItem", binding["spares"], vacant.value, made)
    f.give(made)


@library.function
def hand_over_block(f: Function, bound: Value, address: Value, start: Value, size: Value) -> None:
    """The new owner of the workspace's block that a result mostly fills, or 0."""
    workspace = f.record(address, Workspace)
    with f.loop(f.record(workspace["instance"], Instance)["blocks"]) as number:
        block = f.pointer(workspace["blocks"]) + number * BLOCK_WORDS
        is_filled = (size >= LEAST_HANDED_OVER) & (2 * size >= block[1])
        with f.when(aligned(block[0]).equals(start) & is_filled):
            owner = call_with_status(f, f.record(bound, Binding)["allocation"], block[0])
            with f.when(owner.equals(0)):
                f.do("PyErr_Clear")
                f.give(0)
            workspace["reserved"] -= block[1]
            block[0] = block[1] = 0
            f.give(owner)
