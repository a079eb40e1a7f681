"""Models whose external data is reached through links."""

import numpy as np
import pytest
from loading.hub_cache import add_file
from loading.models import ONE, counts, with_external_weights
from support import needs_links

import nnkiln

pytestmark = needs_links


def weights(value):
    return np.full(4, value, np.float32).tobytes()


def naming(location):
    return with_external_weights(str(location)).SerializeToString()


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("folder", "location"), [(".", "w"), ("onnx", "w"), ("a/b", "./data/w")])
def test_revisions_that_differ_only_in_their_data(tmp_path, shared, folder, location):
    for commit, value, expected in [("a", 1, (1, 0)), ("b", 2, (1, 0)), ("c", 1, (0, 1))]:
        path = add_file(tmp_path, commit, f"{folder}/m.onnx", naming(location), shared=shared)
        add_file(tmp_path, commit, f"{folder}/{location}", weights(value), shared=shared)
        model = nnkiln.load(path, cache=tmp_path / "compiled")
        assert (model(ONE).tolist(), counts(model)) == ([value] * 4, expected)


def test_links_may_lead_to_where_the_models_own_link_does(tmp_path):
    store, view = tmp_path / "store", tmp_path / "view"
    store.mkdir()
    view.mkdir()
    for name, content in {"m.onnx": naming("w"), "w": weights(5)}.items():
        (store / f"real-{name}").write_bytes(content)
        (view / name).symlink_to(store / f"real-{name}")
    assert nnkiln.load(view / "m.onnx")(ONE).tolist() == [5] * 4
    (view / "copy.onnx").write_bytes(naming("w"))
    with pytest.raises(nnkiln.InvalidModel, match="outside the model's folder"):
        nnkiln.load(view / "copy.onnx")


def test_data_may_not_lie_anywhere_else(tmp_path):
    data = add_file(tmp_path, "a", "onnx/w", weights(1))
    blob, secret = data.resolve(), tmp_path / "secret"
    secret.write_bytes(weights(1))
    (data.parent / "away").symlink_to(secret)
    (blob.parent / "onward").symlink_to(secret)
    (data.parent / "twice").symlink_to(blob.parent / "onward")
    (data.parent / "up").symlink_to(tmp_path)
    for location in ("away", "twice", "up/secret", blob, f"../../../blobs/{blob.name}"):
        with pytest.raises(nnkiln.InvalidModel, match="outside the model's folder"):
            nnkiln.load(add_file(tmp_path, "a", "onnx/m.onnx", naming(location)))


def test_a_store_may_not_be_a_link_to_elsewhere(tmp_path):
    path = add_file(tmp_path, "a", "m.onnx", naming("w"))
    (tmp_path / "private").mkdir()
    (tmp_path / "private/secret").write_bytes(weights(1))
    (tmp_path / "blobs").symlink_to("private")
    (path.parent / "w").symlink_to(tmp_path / "blobs/secret")
    with pytest.raises(nnkiln.InvalidModel, match="outside the model's folder"):
        nnkiln.load(path)
