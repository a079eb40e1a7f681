"""Stores each tensor that feeds a product in the form that the target multiplies fastest.

An 8-bit tensor is widened to int16, or moved by 128 to the signedness of the dot product. Its
producer then writes that form directly, and its other readers use it too.
"""

from __future__ import annotations

import numpy as np

from nnkiln.ir import build, ops
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Graph, Value
from nnkiln.ir.types import DType, extremes, i8, i16, i32
from nnkiln.kernels.depthwise import is_depthwise
from nnkiln.kernels.product.outliers import budgeted_dot
from nnkiln.kernels.product.weights import is_packed
from nnkiln.passes.general.simplify import simplify
from nnkiln.passes.rewrite import Rewriter, Rules
from nnkiln.targets import Target
from nnkiln.targets.products import activation_form

use_stored_form = Rules("use the stored form")


def store_for_products(graph: Graph, target: Target) -> Graph:
    forms = _wanted_forms(graph, target)
    if not forms:
        return graph

    def stored(old: Value, new: Value) -> Value:
        if old not in forms or new.known is not None:
            return new
        offset = _offset(new.dtype, forms[old])
        current().origins = new.node.origins if new.node else ()
        converted = build.cast(new, forms[old]) + offset
        return current().add(ops.Narrowed(new.dtype, offset), converted)

    return simplify(Rewriter(use_stored_form, stored).sweep(graph))


def _offset(source: DType, form: DType) -> int:
    return int(extremes(form)[0] - extremes(source)[0]) if form.itemsize == 1 else 0


def _source_of(x: Value) -> Value:
    """The tensor that is computed, behind any padding and index maps.

    Of an input, only the slice that is read: a region's body would convert it all for every tile.
    """
    part = None
    while x.node is not None and isinstance(x.node.op, ops.Pad | ops.IndexMap):
        part = x if isinstance(x.node.op, ops.Slice) else part
        x = x.node.inputs[0]
    return part if part is not None and x.node is None else x


def _wanted_forms(graph: Graph, target: Target) -> dict[Value, DType]:
    forms: dict[Value, DType] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Nested):
            for inner in node.op.graphs:
                forms |= _wanted_forms(inner, target)
        if not isinstance(node.op, ops.Product) or not is_packed(node.inputs[1]):
            continue
        x, weights, _ = node.inputs
        if x.dtype.itemsize != 1 or weights.dtype not in (i8, i16):
            continue
        x = _source_of(x)
        form = activation_form(target, x.dtype, weights.dtype, known=weights.constant is not None)
        if dot := budgeted_dot(target, node):
            form = np.dtype(dot.activations)
        if form == i16 or (is_depthwise(node) and not target.policy.stays_narrow):
            forms[x] = i16
        else:
            forms.setdefault(x, form)
    return {value: form for value, form in forms.items() if form != value.dtype}


@use_stored_form.rule(ops.Pad, ops.IndexMap)
def move_in_stored_form(op: ops.Pad | ops.IndexMap, x: Value) -> Value | None:
    if (found := x.produced_by(ops.Narrowed)) is None:
        return None
    narrowed, (stored,) = found
    if isinstance(op, ops.Pad):
        op = ops.Pad(op.before, op.after, op.fill + narrowed.offset)
    return current().add(narrowed, current().add(op, stored))


@use_stored_form.rule(ops.Cast)
def widen_from_stored_form(op: ops.Cast, x: Value) -> Value | None:
    if (found := x.produced_by(ops.Narrowed)) is None or op.dtype.itemsize == 1:
        return None
    narrowed, (stored,) = found
    widened = build.cast(stored, op.dtype)
    return widened - narrowed.offset if narrowed.offset else widened


@use_stored_form.rule(ops.Product)
def multiply_in_stored_form(op: ops.Product, x: Value, weights: Value, bias: Value) -> Value | None:
    found = x.produced_by(ops.Narrowed)
    if found is None or not is_packed(weights):
        return None
    narrowed, (stored,) = found
    if narrowed.offset:
        if weights.constant is None or (isinstance(op, ops.MatMul) and weights.rank > 2):
            return None
        sums = weights.constant.sum(tuple(range(weights.rank - 1)), i32)
        bias = bias - sums * narrowed.offset
    return current().add(op, stored, weights, bias)
