"""Kernels, each written once for every target."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from nnkiln.ir import ops
from nnkiln.ir.graph import Group, Node
from nnkiln.ir.op import Op
from nnkiln.kernels import indexing, ordering, placing, winograd
from nnkiln.kernels.depthwise import is_depthwise, prepare_depthwise
from nnkiln.kernels.elementwise import prepare_elementwise
from nnkiln.kernels.forest import prepare_forest
from nnkiln.kernels.kernel import Kernel
from nnkiln.kernels.product.blocks import prepare_block_product
from nnkiln.kernels.product.emit import prepare_product
from nnkiln.kernels.reduction import reduction
from nnkiln.kernels.sorting import arg_sort
from nnkiln.kernels.suppression import suppress

_PREPARED: dict[type[Op], Callable[[Kernel, Group], Callable[[], None]]] = {
    ops.BlockProduct: prepare_block_product,
    ops.Forest: prepare_forest,
    ops.Border: placing.prepare_border,
    ops.WinogradInput: winograd.prepare_input_transform,
    ops.WinogradOutput: winograd.prepare_output_transform,
}
_FUSED: dict[type[Op], Callable[[Kernel, Group], None]] = {
    ops.Iota: indexing.iota,
    ops.Gather: indexing.gather,
    ops.Blend: indexing.gather,
    ops.Reduce: reduction,
}
_UNFUSED: dict[type[Op], Callable[[Kernel, Node], None]] = {
    ops.Sizes: indexing.sizes,
    ops.Scatter: indexing.scatter,
    ops.Extend: placing.extend,
    ops.Pack: placing.pack,
    ops.Scan: ordering.scan,
    ops.ArgReduce: ordering.arg_reduce,
    ops.ArgSort: arg_sort,
    ops.Suppress: suppress,
}


def prepare_kernel(k: Kernel, group: Group) -> Callable[[], None]:
    """Packs the group's weights. Returns what emits the code, which an equal layer can skip."""
    anchor = group.anchor
    if anchor is None:
        return prepare_elementwise(k, group)
    if is_depthwise(anchor):
        return prepare_depthwise(k, group)
    if isinstance(anchor.op, ops.Product):
        return prepare_product(k, group)
    if type(anchor.op) in _PREPARED:
        return _PREPARED[type(anchor.op)](k, group)
    if type(anchor.op) in _FUSED:
        return partial(_FUSED[type(anchor.op)], k, group)
    kernel = _UNFUSED[type(anchor.op)]
    k.name = kernel.__name__
    return partial(kernel, k, anchor)
