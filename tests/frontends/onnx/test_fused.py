"""The operators that ONNX Runtime's optimiser writes, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from frontends.onnx.domains import foreign_node
from frontends.onnx.graphs import Fixed, assert_matches_peer, floats, one_node, run_compiled

X, SKIP = floats(2, 5, 8), floats(2, 5, 8, seed=1)
GAIN, SHIFT, BIAS = (Fixed(floats(8, seed=seed)) for seed in range(3))
TOKENS = np.int32([[1, 5, 0, 2, 2], [3, 3, 6, 0, 0]])
MASK = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
WORDS, PLACES, SEGMENTS = (Fixed(floats(rows, 8)) for rows in (7, 9, 2))
PROJECTED = [X, Fixed(floats(8, 24) / 3), Fixed(floats(24))]
IMAGE, FILTERS = floats(2, 4, 5, 6), [Fixed(floats(8, 4, 3, 3) / 4), BIAS]
MATRICES = [X[0], Fixed(floats(8, 8)), BIAS]
CONV_ACTIVATIONS = {
    **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "HardSwish")},
    "LeakyRelu": {"activation_params": [0.3]},
    "HardSigmoid": {"activation_params": [0.3, 0.4]},
    "Clip": {"activation_params": [-0.3, 1.5]},
}
ALPHA, BETA = {"activation_alpha": 0.3}, {"activation_beta": 0.4}
GEMM_ACTIVATIONS = {
    **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")},
    **dict.fromkeys(("LeakyRelu", "Elu", "Celu", "ThresholdedRelu"), ALPHA),
    **dict.fromkeys(("HardSigmoid", "ScaledTanh", "ParametricSoftplus"), ALPHA | BETA),
    "Selu": {**ALPHA, "activation_gamma": 1.2},
}

CASES = [
    *(
        ("FusedConv", [IMAGE, *FILTERS, z], 1, {"activation": name, **parameters})
        for name, parameters in CONV_ACTIVATIONS.items()
        for z in (None, floats(2, 8, 3, 4))
    ),
    (
        "FusedConv",
        [IMAGE, FILTERS[0], None, floats(2, 8, 3, 3)],
        1,
        {"strides": [1, 2], "pads": [0, 1] * 2},
    ),
    *(
        ("FusedGemm", MATRICES, 1, {"activation": name, "transB": 1, "beta": 0.5, **parameters})
        for name, parameters in GEMM_ACTIVATIONS.items()
    ),
    ("TransposeMatMul", [X, SKIP], 1, {"transB": 1, "alpha": 0.3}),
    (
        "NhwcMaxPool",
        [np.int8(IMAGE * 30)],
        1,
        {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1},
    ),
    ("Gelu", [X], 1, {}),
    ("BiasGelu", [X, BIAS], 1, {}),
    ("FastGelu", [X], 1, {}),
    ("FastGelu", [X, BIAS], 1, {}),
    ("QuickGelu", [X], 1, {"alpha": 1.5}),
    ("FusedMatMul", [X, SKIP], 1, {"transA": 1, "alpha": 0.3}),
    ("FusedMatMul", [X, SKIP], 1, {"transB": 1, "transBatchA": 1, "transBatchB": 1}),
    ("SkipLayerNormalization", [X, SKIP, GAIN], 1, {}),
    ("SkipLayerNormalization", [X, SKIP[:1], GAIN, SHIFT, BIAS], 4, {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X, SKIP, GAIN, BIAS], 4, {"epsilon": 0.1}),
    ("EmbedLayerNormalization", [TOKENS, MASK, WORDS, PLACES, SEGMENTS, GAIN, SHIFT, MASK], 2, {}),
    (
        "EmbedLayerNormalization",
        [TOKENS, None, WORDS, PLACES, None, GAIN, SHIFT, None, MASK],
        2,
        {},
    ),
    ("Attention", [*PROJECTED, np.int32([5, 3])], 1, {"num_heads": 2}),
    ("Attention", [*PROJECTED, MASK], 1, {"num_heads": 2, "unidirectional": 1}),
    ("Attention", [*PROJECTED, np.int32(floats(2, 5, 5) > -1)], 1, {"num_heads": 4, "scale": 0.2}),
    (
        "Attention",
        [*PROJECTED, None, None, floats(2, 2, 5, 5)],
        1,
        {"num_heads": 2, "qkv_hidden_sizes": [6, 6, 12]},
    ),
]


@pytest.mark.parametrize(("name", "inputs", "outputs", "attributes"), CASES)
def test_against_onnx_runtime(name, inputs, outputs, attributes):
    data, feed = foreign_node(
        "com.microsoft", 1, name, inputs, outputs=outputs, attributes=attributes
    )
    model = onnx.load_from_string(data)
    if outputs == 4:  # the two statistics are for training
        model.graph.node[0].output[1:3] = ["", ""]
        del model.graph.output[1:3]
    assert_matches_peer(model.SerializeToString(), feed, run_compiled)


def test_simplified_layer_normalization():
    model = one_node("SimplifiedLayerNormalization", 17, [X, GAIN], outputs=2, epsilon=0.1)
    assert_matches_peer(*model)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances(metric, dtype):
    inputs, chosen = [dtype(floats(5, 9)), Fixed(dtype(floats(33, 9)))], {"metric": metric}
    assert_matches_peer(*foreign_node("com.microsoft", 1, "CDist", inputs, attributes=chosen))


@pytest.mark.parametrize(("shape", "is_inner"), [((2, 1, 3, 4), 1), ((1, 5, 3, 4), 0)])
def test_bias_softmax(shape, is_inner):
    """ONNX Runtime has this kernel only for GPUs, so the nodes that it fuses are the oracle."""
    x, bias, chosen = (
        floats(2, 5, 3, 4),
        floats(*shape),
        {"axis": 2, "is_inner_broadcast": is_inner},
    )
    data, feed = foreign_node("com.microsoft", 1, "BiasSoftmax", [x, bias], attributes=chosen)
    powers = np.exp(x + bias)
    expected = powers / powers.sum((2, 3), keepdims=True)
    np.testing.assert_allclose(run_compiled(data, feed)[0], expected, rtol=1e-5)
