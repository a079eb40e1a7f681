"""Operators that make a tensor from attributes and sizes."""

from __future__ import annotations

import numpy as np

from nnkiln import dims
from nnkiln.errors import Unsupported
from nnkiln.frontends.common import compensated
from nnkiln.frontends.common.indexing import coordinate
from nnkiln.frontends.onnx.items import Item
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.frontends.onnx.operands import scalar, sizes_in
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import DTYPES, f32, i64


@lowering("Constant")
def constant(node: OnnxNode) -> Item:
    require(len(node.attributes) == 1, f"it must have one attribute, not {len(node.attributes)}")
    (name,) = node.attributes
    match name:
        case "value":
            array = node.tensor(name)
        case "sparse_value":
            array = node.sparse_tensor(name)
        case "value_int":
            array = np.array(node.integer(name), i64)
        case "value_ints":
            array = np.array(node.integers(name), i64)
        case "value_float":
            array = np.array(node.real(name), f32)
        case "value_floats":
            array = np.array(node.reals(name), f32)
        case "value_string":
            array = np.array(node.text(name), object)
        case "value_strings":
            array = np.array(node.texts(name), object)
        case _:
            raise Unsupported(f"attribute {name!r} is not supported")
    return build.constant(array) if array.dtype in DTYPES else array


@lowering("ConstantOfShape")
def constant_of_shape(node: OnnxNode) -> Value:
    fill = node.tensor("value") if node.has("value") else np.zeros((), f32)
    return build.broadcast_to(scalar(build.constant(fill)), sizes_in(node.input(0)))


@lowering("Shape")
def shape(node: OnnxNode) -> Value:
    sizes = node.input(0).shape
    return build.sizes(sizes[node.integer("start", 0) : node.integer("end", len(sizes))])


@lowering("Size")
def size(node: OnnxNode) -> Value:
    return build.constant(node.input(0).type.size, i64)


@lowering("EyeLike")
def eye_like(node: OnnxNode) -> Value:
    x = node.input(0)
    require(x.rank == 2, f"it takes a matrix, not {x.type}")
    diagonal = coordinate(x.shape, 1) - coordinate(x.shape, 0)
    ones = build.apply("equal", diagonal, node.integer("k", 0))
    return build.cast(ones, node.dtype("dtype", x.dtype))


@lowering("Range")
def range_(node: OnnxNode) -> Value:
    node.ignore("stash_type")  # float16 is computed in float32 in any case
    start, limit, step = map(scalar, node.inputs)
    if start.dtype == f32:
        span, span_error = compensated.add(limit, -start)
        steps, error = compensated.divide(span, step)
        whole = build.apply("round_even", steps)
        rest = build.apply("ceil", steps - whole + (error + span_error / step))
        count = build.cast(whole, i64) + build.cast(rest, i64)
    elif start.dtype.kind == "f":
        count = build.cast(build.apply("ceil", (limit - start) / step), i64)
    else:
        count = -((build.cast(start, i64) - build.cast(limit, i64)) // build.cast(step, i64))
    length = build.measure(build.apply("max", count, 0))
    require(dims.bounds(length)[0] <= dims.MAX_DIM, f"a range of {length} elements is too long")
    return build.iota(length, start.dtype) * step + start
