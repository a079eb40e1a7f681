"""The operators of ai.onnx.ml that prepare features, and the ZipMap that ends a classifier."""

from __future__ import annotations

import json
from functools import partial

import numpy as np
from onnx import GraphProto

from nnkiln import dims
from nnkiln.frontends.common.indexing import flatten
from nnkiln.frontends.common.keys import looked_up
from nnkiln.frontends.common.padding import pad_constant
from nnkiln.frontends.onnx.items import Item, Text
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.frontends.onnx.operands import require_equal
from nnkiln.frontends.onnx.vocabulary import UNUSED
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import Message, require
from nnkiln.ir.types import Array, DType, f32, f64, i64

DOMAIN = "ai.onnx.ml"
ml = partial(lowering, domain=DOMAIN)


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
    lists = {
        "floats": np.array(node.reals(f"{name}_floats", ()), f32),
        "int64s": np.array(node.integers(f"{name}_int64s", ()), i64),
        "strings": np.array(node.texts(f"{name}_strings", ()), object),
    }
    filled = [array for array in lists.values() if array.size]
    require(len(filled) < 2, f"it has {name} of two types")
    given = [array for kind, array in lists.items() if node.has(f"{name}_{kind}")]
    if filled or (len(given) == 1 and not node.has(f"{name}_tensor")):
        return (filled or given)[0]
    return node.tensor(f"{name}_tensor").ravel()


def _default(node: OnnxNode, dtype: DType) -> Array:
    node.ignore("default_float", "default_int64", "default_string")  # only the values' kind applies
    if node.has("default_tensor"):
        default = node.tensor("default_tensor").ravel()
        suits = default.size == 1 and (default.dtype.kind == "O") == (dtype.kind == "O")
        require(suits, "the default must be one of the values' type")
        return default.astype(dtype)
    if dtype.kind == "O":
        return np.array([node.text("default_string", UNUSED)], object)
    if dtype.kind == "f":
        return np.array([node.real("default_float", -0.0)], dtype)
    return np.array([node.integer("default_int64", -1)]).astype(dtype)


def _encoded(node: OnnxNode, keys: Array, values: Array) -> Item:
    """The input, with each of the `keys` turned into its value. Either may be strings."""
    require(keys.size == values.size, f"it has {keys.size} keys and {values.size} values")
    vocabulary = node.scope.vocabulary
    if text := vocabulary.as_text(node.items[0]):
        require(keys.dtype.kind == "O", f"its keys are {keys.dtype}, but its input is strings")
        x, keys = text.ids, vocabulary.ids(keys)
    else:
        x = node.input(0)
        require(keys.dtype == x.dtype, f"its keys are {keys.dtype}, but its input is {x.dtype}")
    table = np.concatenate([values, _default(node, values.dtype)])
    if values.dtype.kind == "O":
        return Text(looked_up(x, keys, vocabulary.ids(table)))
    return looked_up(x, keys, table)


@ml("LabelEncoder", since=2)
def label_encoder(node: OnnxNode) -> Item:
    return _encoded(node, _listed(node, "keys"), _listed(node, "values"))


@ml("CategoryMapper", "LabelEncoder")
def category_mapper(node: OnnxNode) -> Item:
    """From strings to integers, or back."""
    is_mapper = node.op_type == "CategoryMapper"
    strings = np.array(node.texts("cats_strings" if is_mapper else "classes_strings"), object)
    numbers = np.array(node.integers("cats_int64s") if is_mapper else range(strings.size), i64)
    if node.scope.vocabulary.as_text(node.items[0]):
        return _encoded(node, strings, numbers)
    return _encoded(node, numbers, strings)


@ml("OneHotEncoder")
def one_hot_encoder(node: OnnxNode) -> Value:
    strings, numbers = node.texts("cats_strings", ()), node.integers("cats_int64s", ())
    if text := node.scope.vocabulary.as_text(node.items[0]):
        x, categories = text.ids, node.scope.vocabulary.ids(strings)
    else:
        x, categories = build.cast(node.input(0), i64), np.array(numbers, i64)
    suits = categories.size == len(strings) + len(numbers) > 0
    require(suits, "it needs categories of its input's type, and no others")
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
