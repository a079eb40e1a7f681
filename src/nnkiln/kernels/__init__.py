"""Kernels, each written once for every target."""

from __future__ import annotations

from collections.abc import Callable

from nnkiln.ir import ops
from nnkiln.ir.graph import Node
from nnkiln.ir.op import Op
from nnkiln.kernels import indexing, ordering, winograd
from nnkiln.kernels.contraction import contraction
from nnkiln.kernels.depthwise import depthwise, is_depthwise
from nnkiln.kernels.elementwise import elementwise
from nnkiln.kernels.kernel import Kernel
from nnkiln.kernels.reduction import reduction
from nnkiln.passes.fuse import Group

_UNFUSED: dict[type[Op], Callable[[Kernel, Node], None]] = {
    ops.Iota: indexing.iota,
    ops.Sizes: indexing.sizes,
    ops.Gather: indexing.gather,
    ops.Scatter: indexing.scatter,
    ops.Scan: ordering.scan,
    ops.ArgReduce: ordering.arg_reduce,
    ops.ArgSort: ordering.arg_sort,
    ops.WinogradInput: winograd.input_transform,
}


def write_kernel(k: Kernel, group: Group) -> None:
    anchor = group.anchor
    if anchor is None:
        elementwise(k, group)
    elif is_depthwise(anchor):
        depthwise(k, group)
    elif isinstance(anchor.op, ops.Product):
        contraction(k, group)
    elif isinstance(anchor.op, ops.Reduce):
        reduction(k, group)
    elif isinstance(anchor.op, ops.WinogradOutput):
        winograd.output_transform(k, group)
    else:
        kernel = _UNFUSED[type(anchor.op)]
        k.name = kernel.__name__
        kernel(k, anchor)
