"""Memory for large outputs, other than a new array's own. It all needs Python's lock.

A decoder's caller drops the outputs that lengthen an input at every step, and fresh pages took five
times as long as copying the cache into them. So these outputs are views of one block, and a block
whose views have all gone serves a later call. An output that the run sized keeps its own block.
"""

from __future__ import annotations

from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Value
from nnkiln.native.library import Library, aligned, call_with_status
from nnkiln.program.abi import BLOCK_WORDS, SPARE_BLOCKS, ArrayObject, Binding, Instance, Workspace

library = Library()

# The C library reuses smaller amounts by itself.
LEAST_BYTES = 1 << 20
# A smaller result is copied sooner than a new block is made.
LEAST_HANDED_OVER = 1 << 17


@library.function
def take_block(f: Function, bound: Value, size: Value) -> None:
    """A borrowed array of at least `size` bytes that nothing else uses, or 0."""
    binding = f.record(bound, Binding)
    with f.when((size < LEAST_BYTES) | binding["spares"].equals(0)):
        f.give(0)
    vacant = f.variable(0)
    with f.loop(SPARE_BLOCKS) as index:
        held = f.call("PyList_GetItem", binding["spares"], index)
        block = f.record(held, ArrayObject)
        with f.when(held.equals(binding["none"])):
            vacant.value = index
        with f.when(held.differs(binding["none"]) & block["references"].equals(1)):
            room = f.pointer(block["shape"])[0]
            with f.when((room >= size) & (room <= 2 * size)):
                f.give(held)
            vacant.value = index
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
