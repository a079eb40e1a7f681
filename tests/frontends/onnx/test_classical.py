"""ai.onnx.ml against scikit-learn's stored answers and against ONNX Runtime."""

import itertools
import json

import numpy as np
import onnx
import pytest
from frontends.onnx.domains import foreign_node
from frontends.onnx.graphs import assert_close, assert_matches_peer, floats, run_compiled
from support import shared

import nnkiln
from nnkiln.frontends.formats import open_reader

NAN, INF = float("nan"), float("inf")


def ml(op_type, *inputs, version=4, outputs=1, **attributes):
    outputs = 2 if op_type.endswith("Classifier") else outputs
    return foreign_node(
        "ai.onnx.ml", version, op_type, inputs, outputs=outputs, attributes=attributes
    )


def reals(count, seed=0):
    return floats(count, seed=seed).tolist()


@pytest.mark.parametrize("name", ["mlp", "mlp_default_zipmap", "rf", "rf_default_zipmap", "gbr"])
def test_exported_models_give_scikit_learns_answers(name):
    digits = np.load(shared("models/sklearn/digits_test.npz"))
    model = nnkiln.load(shared(f"models/sklearn/digits_{name}.onnx"))
    for count in (450, 1, 0):
        expected = digits[name.split("_")[0]][:count].astype(np.float32)
        wanted = [expected[:, None]] if name == "gbr" else [expected.argmax(1), expected]
        assert_close(list(model.run({"X": digits["X"][:count]}).values()), wanted)


def test_the_keys_of_a_zipmap_are_in_the_metadata():
    data = shared("models/sklearn/digits_rf_default_zipmap.onnx").read_bytes()
    metadata = open_reader(data).description.metadata
    assert json.loads(metadata["zipmap.output_probability"]) == list(range(10))
    data, _ = ml("ZipMap", floats(3, 2), classlabels_strings=["no", "yes"])
    assert json.loads(open_reader(data).description.metadata["zipmap.y0"]) == ["no", "yes"]


X = floats(9, 4)
HOLES = np.array([[1, NAN, 0], [NAN, 2, 3]], np.float32)
CODES = np.array([[7, -3, 2**40], [0, 5, 7]])
KEYS = [7, 2**40, -3, 1, 6]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Scaler", [X], {"offset": reals(4), "scale": reals(4, 1)}),
        ("Scaler", [CODES % 9], {"offset": [1.5], "scale": [2.0]}),
        *(("Normalizer", [X * (X[:, :1] > 0)], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("Binarizer", [X], {"threshold": 0.25}),
        ("Imputer", [HOLES], {"imputed_value_floats": reals(3), "replaced_value_float": NAN}),
        ("Imputer", [CODES], {"imputed_value_int64s": [4], "replaced_value_int64": 7}),
        ("ArrayFeatureExtractor", [X, np.array([3, 0, 3])], {}),
        ("ArrayFeatureExtractor", [X[0], np.array([[3], [1]])], {}),
        ("FeatureVectorizer", [X, floats(9, 3)], {"inputdimensions": [2, 5]}),
        ("LabelEncoder", [CODES], {"keys_int64s": KEYS, "values_floats": reals(5)}),
        ("LabelEncoder", [HOLES], {"keys_floats": [3.0, NAN, 1.0], "values_int64s": [4, 5, 6]}),
        ("OneHotEncoder", [CODES], {"cats_int64s": KEYS}),
        ("OneHotEncoder", [CODES[0]], {"cats_int64s": KEYS, "zeros": 0}),
        ("LinearRegressor", [X], {"coefficients": reals(8), "intercepts": reals(2), "targets": 2}),
        ("LinearRegressor", [X[0]], {"coefficients": reals(4)}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_operator(op_type, inputs, attributes):
    assert_matches_peer(*ml(op_type, *inputs, **attributes), run_compiled)


def test_an_unknown_category_fails_the_run():
    with pytest.raises(nnkiln.InvalidInput, match="OneHotEncoder"):
        run_compiled(*ml("OneHotEncoder", CODES, cats_int64s=KEYS, zeros=0))


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_linear_classifier(transform):
    weights = [*(floats(8) / 20).tolist(), 0.0, 0.0, 0.0, 0.0]
    last = 0.3 if transform == "PROBIT" else 0.0
    attributes = {"coefficients": weights, "intercepts": [0.7, 0.71, last]}
    model = ml(
        "LinearClassifier", X, classlabels_ints=[5, 3, 9], post_transform=transform, **attributes
    )
    assert_matches_peer(*model, run_compiled)


def support_vectors(kernel):
    return {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": reals(32)}


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("one_class", [0, 1])
def test_svm_regressor(kernel, one_class):
    attributes = {"n_supports": 8, "coefficients": reals(8), "rho": [0.1], "one_class": one_class}
    assert_matches_peer(
        *ml("SVMRegressor", X, **support_vectors(kernel), **attributes), run_compiled
    )


@pytest.mark.parametrize("counts", [[5, 3], [2, 1, 3, 2]])
@pytest.mark.parametrize("calibrated", [False, True])
def test_svm_classifier(counts, calibrated):
    classes = len(counts)
    pairs = classes * (classes - 1) // 2
    attributes = {
        "vectors_per_class": counts,
        "classlabels_ints": list(range(10, 10 + classes)),
        "coefficients": reals(8 * (classes - 1)),
        "rho": (floats(pairs) / 9).tolist(),
        **support_vectors("RBF"),
    }
    attributes |= {"prob_a": reals(pairs, 1), "prob_b": reals(pairs, 2)} if calibrated else {}
    assert_matches_peer(*ml("SVMClassifier", floats(40, 4), **attributes), run_compiled)


MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
# Few distinct values, so that features often equal thresholds.
LEVELS = [-INF, -1.0, 0.0, 0.5, 2.0, INF]
SAMPLES = np.random.default_rng(0).choice([*LEVELS, NAN, -0.0, 0.7], (200, 5)).astype(np.float32)


def forest(seed, prefix, targets, modes=MODES, positive=False):
    """Random trees of uneven depth, of which the first is a single leaf."""
    rng, nodes, votes = np.random.default_rng(seed), [], []

    def grow(tree, number, depth):
        if depth == 0 or rng.random() < 0.15:
            nodes.append((tree, number, "LEAF", 0, 0.0, 0, 0, 0))
            for target in rng.permutation(targets)[: rng.integers(len(targets)) + 1]:
                weight = rng.random() / 7 if positive else rng.normal()
                votes.append((tree, number, int(target), weight))
            return
        test = (str(rng.choice(modes)), int(rng.integers(5)), float(rng.choice(LEVELS)))
        children = next(numbers), next(numbers)
        nodes.append((tree, number, *test, int(rng.integers(2)), *children))
        for child in children:
            grow(tree, child, depth - 1)

    for tree in range(7):
        numbers = itertools.count(1)
        grow(tree, 0, tree)
    names = ["treeids", "nodeids", "modes", "featureids", "values", "missing_value_tracks_true"]
    names = [f"nodes_{name}" for name in (*names, "truenodeids", "falsenodeids")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(names, map(list, columns), strict=True))


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [1, 3])
def test_tree_regressor(aggregate, targets):
    attributes = forest(targets + len(aggregate), "target", range(targets))
    attributes |= {"n_targets": targets, "aggregate_function": aggregate}
    model = ml("TreeEnsembleRegressor", SAMPLES, base_values=reals(targets), **attributes)
    assert_matches_peer(*model, run_compiled)


@pytest.mark.parametrize("mode", MODES)
def test_each_comparison_in_float64(mode):
    attributes = forest(1, "target", [0], [mode])
    values = np.array(attributes.pop("nodes_values")) + 1e-12
    samples = SAMPLES + np.where(np.arange(200) % 2, 1e-12, 0)[:, None]
    attributes["nodes_values_as_tensor"] = onnx.numpy_helper.from_array(values)
    assert_matches_peer(
        *ml("TreeEnsembleRegressor", samples, n_targets=1, **attributes), run_compiled
    )


@pytest.mark.parametrize(
    ("labels", "targets", "positive", "attributes"),
    [
        ([4, 2, 7], [0, 1, 2], True, {}),
        ([4, 2, 7], [0, 1, 2], False, {"post_transform": "SOFTMAX", "base_values": reals(3)}),
        ([3, 8], [0], True, {}),
        ([3, 8], [0], False, {}),
        ([3, 8], [0], False, {"post_transform": "LOGISTIC", "base_values": [0.4]}),
    ],
)
def test_tree_classifier(labels, targets, positive, attributes):
    trees = forest(2, "class", targets, positive=positive)
    model = ml("TreeEnsembleClassifier", SAMPLES, classlabels_int64s=labels, **trees, **attributes)
    assert_matches_peer(*model, run_compiled)


def test_a_very_deep_tree():
    """A chain, in which each node sends the next whole number to a leaf of that weight."""
    depth = 60
    leaves, inner = list(range(depth, 2 * depth + 1)), list(range(depth))
    attributes = {
        "nodes_treeids": [0] * (2 * depth + 1),
        "nodes_nodeids": inner + leaves,
        "nodes_featureids": [0] * (2 * depth + 1),
        "nodes_modes": ["BRANCH_LEQ"] * depth + ["LEAF"] * (depth + 1),
        "nodes_values": [*map(float, inner + leaves)],
        "nodes_truenodeids": leaves + [0] * depth,
        "nodes_falsenodeids": [*inner[1:], leaves[-1], *[0] * (depth + 1)],
        "target_treeids": [0] * (depth + 1),
        "target_nodeids": leaves,
        "target_ids": [0] * (depth + 1),
        "target_weights": [*map(float, range(depth + 1))],
    }
    x = np.linspace(0, depth, 2500, dtype=np.float32)[:, None]
    (y,) = run_compiled(*ml("TreeEnsembleRegressor", x, n_targets=1, **attributes))
    np.testing.assert_array_equal(y, np.ceil(x))


@pytest.mark.parametrize("nan_is_member", [0, 1])
def test_set_membership(nan_is_member):
    def tensor(values, dtype=np.float32):
        return onnx.numpy_helper.from_array(np.array(values, dtype))

    members = [9, 2, 4, 5, 17, -3, 11]
    x = np.array([*np.arange(-5, 20, 0.5), NAN], np.float32)[:, None]
    attributes = {
        "nodes_modes": tensor([6], np.uint8),
        "nodes_splits": tensor([0]),
        "nodes_missing_value_tracks_true": [nan_is_member],
        "membership_values": tensor([*members, NAN]),
        "leaf_weights": tensor([0, 1]),
        "leaf_targetids": [0, 0],
        "n_targets": 1,
    }
    attributes |= {name: [0] for name in ("tree_roots", "nodes_featureids", "nodes_falsenodeids")}
    attributes |= {f"nodes_{name}": [1] for name in ("trueleafs", "falseleafs", "truenodeids")}
    (y,) = run_compiled(*ml("TreeEnsemble", x, version=5, **attributes))
    np.testing.assert_array_equal(y, np.isin(x, members) | (np.isnan(x) & nan_is_member))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("nodes_truenodeids", lambda ids: [0] * len(ids), "has a cycle"),
        ("nodes_truenodeids", lambda ids: [999] * len(ids), "has no node 999"),
        ("nodes_featureids", lambda ids: [5] * len(ids), "read 6 features"),
        ("nodes_featureids", lambda ids: [-1] * len(ids), "cannot be -1"),
        ("nodes_featureids", lambda ids: ids[1:], "differ in length"),
        ("target_ids", lambda ids: [1] * len(ids), "a target is 1"),
    ],
)
def test_damaged_trees(name, change, message):
    attributes = forest(1, "target", [0])
    attributes[name] = change(attributes[name])
    with pytest.raises(nnkiln.InvalidModel, match=message):
        run_compiled(*ml("TreeEnsembleRegressor", SAMPLES, n_targets=1, **attributes))
