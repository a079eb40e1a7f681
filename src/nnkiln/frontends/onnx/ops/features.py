"""The operators of ai.onnx.ml that prepare features, and the ZipMap that ends a classifier."""

from __future__ import annotations

import json
from functools import partial

import numpy as np
from onnx import GraphProto

from nnkiln import dims
from nnkiln.errors import Unsupported
from nnkiln.frontends.common.indexing import flatten
from nnkiln.frontends.common.keys import looked_up
from nnkiln.frontends.common.padding import pad_constant
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.frontends.onnx.operands import require_equal
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import Message, require
from nnkiln.ir.types import DTYPES, Array, DType, f32, f64, i64

DOMAIN = "ai.onnx.ml"
ml = partial(lowering, domain=DOMAIN)

NO_STRINGS = "tensors of strings are not supported"


def samples(x: Value, dtype: DType) -> Value:
    """[batch, features]; a vector is a single sample."""
    require(x.rank in (1, 2), f"it takes a vector or a matrix, not {x.type}")
    return build.cast(x if x.rank == 2 else build.expand_dims(x, 0), dtype)


def working_type(x: Value) -> DType:
    return f64 if x.dtype == f64 else f32


@ml("Scaler")
def scaler(node: OnnxNode) -> Value:
    x = build.cast(node.input(0), working_type(node.input(0)))
    y = (x - np.array(node.reals("offset", [0]))) * np.array(node.reals("scale", [1]))
    return build.cast(build.reshape(y, x.shape), f32)


@ml("Normalizer")
def normalizer(node: OnnxNode) -> Value:
    x, norm = build.cast(node.input(0), f32), node.choice("norm", "MAX", "L1", "L2")
    if norm == "MAX":
        size = build.reduce("max", x, [-1], keep=True)
    elif norm == "L1":
        size = build.reduce("add", build.apply("abs", x), [-1], keep=True)
    else:
        size = build.apply("sqrt", build.reduce("add", x * x, [-1], keep=True))
    return x / build.where(build.apply("equal", size, 0), 1, size)


@ml("Binarizer")
def binarizer(node: OnnxNode) -> Value:
    x = node.input(0)
    return build.cast(build.cast(x, working_type(x)) > node.real("threshold", 0.0), x.dtype)


def _matches(x: Value, keys: Array) -> Value:
    """Equality, with NaN equal to itself."""
    equal = build.apply("equal", x, keys)
    return equal | (~build.apply("equal", x, x) & np.isnan(keys)) if np.isnan(keys).any() else equal


@ml("Imputer")
def imputer(node: OnnxNode) -> Value:
    x = node.input(0)
    # Only those of the input's kind apply.
    node.ignore("replaced_value_float", "imputed_value_floats")
    node.ignore("replaced_value_int64", "imputed_value_int64s")
    missing: float
    if x.dtype.kind == "f":
        missing, fills = node.real("replaced_value_float", 0.0), node.reals("imputed_value_floats")
    else:
        missing = node.integer("replaced_value_int64", 0)
        fills = node.integers("imputed_value_int64s")
    is_missing = _matches(x if x.dtype.kind == "f" else build.cast(x, i64), np.array(missing))
    return build.reshape(build.where(is_missing, np.array(fills).astype(x.dtype), x), x.shape)


@ml("ArrayFeatureExtractor")
def array_feature_extractor(node: OnnxNode) -> Value:
    x, indices = node.inputs
    x = x if x.rank > 1 else build.expand_dims(flatten(x), 0)
    return build.gather(x, build.check_index(flatten(indices), x.shape[-1], wrap=False), -1)


@ml("FeatureVectorizer")
def feature_vectorizer(node: OnnxNode) -> Value:
    widths = node.integers("inputdimensions")
    require(len(widths) == len(node.inputs), f"inputdimensions has {len(widths)} elements")
    parts = []
    for x, width in zip(node.inputs, widths, strict=True):
        if x.rank > 2:
            x = build.reshape(x, (x.shape[0], dims.product(x.shape[1:])))
        rows = samples(x, f32)
        parts.append(pad_constant(rows, (0, 0), (0, width - rows.shape[1])))
    return build.concat(parts, 1)


def _listed(node: OnnxNode, name: str) -> Array:
    """The keys or the values. The lists of the other types may be given too, but empty."""
    reals, integers = node.reals(f"{name}_floats", ()), node.integers(f"{name}_int64s", ())
    if node.texts(f"{name}_strings", ()):
        raise Unsupported(NO_STRINGS)
    require(not (reals and integers), f"it has {name} of two types")
    if reals or integers:
        return np.array(reals, f32) if reals else np.array(integers, i64)
    if not node.has(f"{name}_tensor") and node.has(f"{name}_floats") != node.has(f"{name}_int64s"):
        return np.zeros(0, f32 if node.has(f"{name}_floats") else i64)
    if (array := node.tensor(f"{name}_tensor")).dtype not in DTYPES:
        raise Unsupported(NO_STRINGS)
    return array.ravel()


@ml("LabelEncoder", since=2)
def label_encoder(node: OnnxNode) -> Value:
    x, keys, values = node.input(0), _listed(node, "keys"), _listed(node, "values")
    require(keys.size == values.size, f"it has {keys.size} keys and {values.size} values")
    require(keys.dtype == x.dtype, f"its keys are {keys.dtype}, but its input is {x.dtype}")
    node.ignore("default_float", "default_int64", "default_string")  # only the values' kind applies
    if node.has("default_tensor"):
        default = node.tensor("default_tensor").ravel()
        require(default.size == 1 and default.dtype in DTYPES, "the default must be one number")
    elif values.dtype.kind == "f":
        default = np.array([node.real("default_float", -0.0)])
    else:
        default = np.array([node.integer("default_int64", -1)])
    table = np.concatenate([values, default.astype(values.dtype)])
    return looked_up(x, keys, table)


@ml("OneHotEncoder")
def one_hot_encoder(node: OnnxNode) -> Value:
    if node.texts("cats_strings", ()):
        raise Unsupported(NO_STRINGS)
    x, categories = build.cast(node.input(0), i64), np.array(node.integers("cats_int64s"), i64)
    if not node.flag("zeros", True):  # an unknown category fails the run
        places = looked_up(x, categories, np.arange(categories.size + 1))
        x, categories = (
            build.check_index(places, categories.size, wrap=False),
            np.arange(categories.size),
        )
    return build.cast(build.apply("equal", build.expand_dims(x, -1), categories), f32)


@ml("ZipMap")
def zip_map(node: OnnxNode) -> Value:
    """The probabilities stay a tensor; see `zipped_labels`."""
    x = samples(node.input(0), f32)
    count = len(node.integers("classlabels_int64s", ())) + len(
        node.texts("classlabels_strings", ())
    )
    require_equal(count, x.shape[1], Message("{} labels do not suit {}", count, x.type))
    return x


def zipped_labels(graph: GraphProto) -> dict[str, str]:
    """For each output declared as dictionaries, "zipmap.NAME": their keys as a JSON list."""
    labels: dict[str, list[int | str]] = {}
    for node in graph.node:
        if (node.domain, node.op_type) == (DOMAIN, "ZipMap"):
            keys: list[int | str] = []
            for attribute in node.attribute:
                keys += [*attribute.ints, *(s.decode(errors="replace") for s in attribute.strings)]
            labels.update(dict.fromkeys(node.output, keys))
        elif node.op_type == "Identity" and node.input and node.input[0] in labels:
            labels.update(dict.fromkeys(node.output, labels[node.input[0]]))
    names = (output.name for output in graph.output if output.name in labels)
    return {f"zipmap.{name}": json.dumps(labels[name]) for name in names}
