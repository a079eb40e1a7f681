"""Attributes and optional inputs that are spelled out at their neutral values."""

import numpy as np
import onnx
import pytest
from frontends.onnx.domains import foreign_node
from frontends.onnx.graphs import Fixed, assert_close, assert_matches_peer, fixed, floats, run_peer
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from support import run_unoptimised

import nnkiln
from nnkiln.frontends.onnx.node import lowering

MICROSOFT = "com.microsoft"


def octets(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).view(dtype)


GRID = [fixed(0.13, np.float32), fixed(100, np.uint8)]
SIGNED_GRID = [fixed(0.01, np.float32), fixed(0, np.int8)]
X, GAIN, IMAGE = floats(2, 3, 8), Fixed(floats(8)), [octets(1, 2, 5, 5), *GRID]
NARROW = [floats(3, 40), Fixed(octets(6, 3, 8)), Fixed(floats(6, 3))]
NARROW_SIZES = {"K": 40, "N": 6, "block_size": 16}
TABLE = Fixed(floats(4, 8))
STACKED = [Fixed(octets(1, 8, 32, dtype=np.int8) // 2)] * 2
STACKED_GRID = [fixed([0.01], np.float32), fixed([0], np.int8)]

# The inputs and the required attributes of each operator that has a default.
LEAST = {
    "BiasSoftmax": ([X, X], {"is_inner_broadcast": 0}),
    "CDist": ([floats(3, 4), floats(5, 4)], {}),
    "Attention": ([X, Fixed(floats(8, 24)), Fixed(floats(24))], {"num_heads": 2}),
    "DynamicQuantizeLSTM": ([X, *STACKED, *[None] * 5, *STACKED_GRID * 2], {"hidden_size": 8}),
    "EmbedLayerNormalization": ([np.int32([[1, 3]]), None, TABLE, TABLE, None, GAIN, GAIN], {}),
    "FusedConv": ([floats(1, 2, 4, 4), Fixed(floats(3, 2, 3, 3))], {"activation": "Relu"}),
    "FusedGemm": ([floats(3, 4), TABLE], {"activation": "Relu"}),
    "FusedMatMul": ([floats(3, 4), TABLE], {}),
    "GatherBlockQuantized": ([Fixed(octets(6, 64)), np.int64([4]), Fixed(floats(6, 1))], {}),
    "GroupQueryAttention": (
        [X, X, X, None, None, np.int32([2, 2]), np.int32(3)],
        {"num_heads": 1, "kv_num_heads": 1},
    ),
    "MatMulBnb4": (
        [NARROW[0], Fixed(octets(120)), Fixed(floats(15))],
        {**NARROW_SIZES, "quant_type": 1},
    ),
    "MultiHeadAttention": ([X, X, X], {"num_heads": 2}),
    "QAttention": (
        [octets(2, 3, 8), Fixed(octets(8, 24)), Fixed(floats(24)), GRID[0], SIGNED_GRID[0]],
        {"num_heads": 2},
    ),
    "QEmbedLayerNormalization": (
        [np.int32([[1, 3]]), None, *[Fixed(octets(4, 8))] * 2, None, *[Fixed(octets(8))] * 2, None]
        + [GRID[0]] * 5,
        {},
    ),
    "MatMulNBits": (NARROW, NARROW_SIZES),
    "NhwcMaxPool": (IMAGE[:1], {"kernel_shape": [2, 2]}),
    "QGemm": ([octets(3, 4), *GRID, Fixed(octets(4, 5, dtype=np.int8)), *SIGNED_GRID], {}),
    "QLinearAveragePool": ([*IMAGE, *GRID], {"kernel_shape": [3, 3]}),
    "QLinearConv": ([*IMAGE, Fixed(octets(3, 2, 1, 1, dtype=np.int8)), *SIGNED_GRID, *GRID], {}),
    "QLinearGlobalAveragePool": ([*IMAGE, *GRID], {}),
    "QLinearLeakyRelu": ([*IMAGE, *GRID], {}),
    "QLinearSoftmax": ([*IMAGE, *GRID], {"opset": 13}),
    "QuickGelu": ([X], {}),
    "SkipLayerNormalization": ([X * 1e-6, X * 1e-6, GAIN], {}),
    "SkipSimplifiedLayerNormalization": ([X * 1e-6, X * 1e-6, GAIN], {}),
    "TransposeMatMul": ([floats(3, 4), TABLE], {}),
}


def defaults_in_onnx_runtime():
    found = {}
    for schema in get_all_operator_schema():
        if schema.domain == MICROSOFT and lowering.find(schema.name, MICROSOFT):
            for name, attribute in schema.attributes.items():
                default = onnx.AttributeProto.FromString(attribute._default_value)
                if default.type:
                    value = onnx.helper.get_attribute_value(default)
                    found.setdefault(schema.name, {})[name] = value
    return found


@pytest.mark.parametrize(("name", "defaults"), sorted(defaults_in_onnx_runtime().items()))
def test_onnx_runtimes_defaults_are_ours(name, defaults):
    inputs, required = LEAST[name]
    plain, spelled = (
        run_unoptimised(*foreign_node(MICROSOFT, 1, name, inputs, attributes=attributes))
        for attributes in (required, {**required, **defaults})
    )
    np.testing.assert_array_equal(spelled[0], plain[0], strict=True)


@pytest.mark.parametrize("shuffled", [False, True])
def test_narrow_weights_may_name_their_blocks(shuffled):
    blocks = np.arange(40, dtype=np.int32) // 16
    blocks = np.random.default_rng(0).permutation(blocks) if shuffled else blocks
    inputs = [*NARROW, None, Fixed(blocks)]
    assert_matches_peer(*foreign_node(MICROSOFT, 1, "MatMulNBits", inputs, attributes=NARROW_SIZES))


def test_weights_packed_for_a_gpu_are_refused():
    attributes = {**NARROW_SIZES, "weight_prepacked": 1}
    data, _ = foreign_node(MICROSOFT, 1, "MatMulNBits", NARROW, attributes=attributes)
    with pytest.raises(nnkiln.Unsupported, match="packed for a GPU"):
        nnkiln.load(data, cache=False)


ROWS, CODES = floats(5, 2), np.array([[3, 1], [7, 3]])
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [1, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.1, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}


def votes(prefix):
    fields = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 1], "weights": [0.25, 0.75]}
    return {f"{prefix}_{name}": values for name, values in fields.items()}


LINEAR = {"coefficients": [1.0, -2.0, 0.5, 3.0], "intercepts": [0.1, 0.2]}
VECTORS = {"support_vectors": [1.0, 0.0, -1.0, 2.0], "coefficients": [0.5, -0.7], "rho": [0.1]}
VECTORS |= {"kernel_params": [0.5, 0.0, 2.0]}
CLASSICAL = [
    ("Imputer", ROWS, {"imputed_value_floats": [2.0], "replaced_value_float": float(ROWS[0, 0])}),
    ("Imputer", CODES, {"imputed_value_int64s": [2], "replaced_value_int64": 3}),
    ("LabelEncoder", CODES, {"keys_int64s": [3, 7], "values_int64s": [5, 6]}),
    ("OneHotEncoder", CODES, {"cats_int64s": [3, 7]}),
    ("LinearClassifier", ROWS, {**LINEAR, "classlabels_ints": [4, 9]}),
    ("LinearRegressor", ROWS, {**LINEAR, "targets": 2}),
    ("SVMClassifier", ROWS, {**VECTORS, "vectors_per_class": [1, 1], "classlabels_ints": [4, 9]}),
    ("SVMRegressor", ROWS, {**VECTORS, "n_supports": 2}),
    ("TreeEnsembleClassifier", ROWS, {**STUMP, **votes("class"), "classlabels_int64s": [4, 9, 2]}),
    ("TreeEnsembleRegressor", ROWS, {**STUMP, **votes("target"), "n_targets": 2}),
]


@pytest.mark.parametrize(("name", "x", "attributes"), CLASSICAL)
def test_classical_operators_with_every_default_and_empty_list(name, x, attributes):
    outputs = 2 if name.endswith("Classifier") else 1
    data, feed = foreign_node("ai.onnx.ml", 3, name, [x], outputs=outputs, attributes=attributes)
    model = onnx.load_from_string(data)
    for key, declared in onnx.defs.get_schema(name, 3, "ai.onnx.ml").attributes.items():
        if key not in attributes and declared.default_value.type:
            model.graph.node[0].attribute.append(declared.default_value)
        elif key not in attributes and declared.type.name in ("FLOATS", "INTS", "STRINGS"):
            model.graph.node[0].attribute.add(name=key, type=declared.type.value)
    assert_close(run_unoptimised(model.SerializeToString(), feed), run_peer(data, feed))
