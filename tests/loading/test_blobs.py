"""Blobs and pickles of models, and the records inside them."""

import gc
import io
import pickle
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from loading.models import ONE, counts, save, scaling, summing, with_external_weights

import nnkiln
from nnkiln import dims, targets
from nnkiln.loading import progress
from nnkiln.program import blob, codec, key
from nnkiln.program.signature import Port, Quantization

X = np.ones((2, 3), np.float32)


def load(source, **options):
    return nnkiln.load(source, cache=False, **options)


@pytest.fixture(scope="module")
def saved():
    return load(scaling(2)).cache_blob()


def test_a_blob_loads_and_exports_the_same_bytes(saved):
    buffer = bytearray(b"?" + saved)
    model = load(scaling(2), cache_blob=memoryview(buffer)[1:])
    buffer[:] = bytes(len(buffer))
    assert (model(ONE).tolist(), counts(model)) == ([2, 3, 4, 5], (0, 1))
    assert model.cache_blob() == saved == nnkiln.load(scaling(2)).cache_blob()


def test_a_blob_holds_the_variants_met_so_far():
    first = load(summing())
    first(X, [0])
    second = load(summing(), cache_blob=first.cache_blob())
    assert second.cache_blob() == first.cache_blob()
    assert (second(X, [0]).tolist(), second(X, [1]).tolist()) == ([2, 2, 2], [3, 3])
    assert counts(second) == (1, 1)


def test_a_damaged_blob_is_an_error_even_if_the_cache_has_the_model(saved):
    nnkiln.load(scaling(2))
    places = [*range(140), *range(140, len(saved), 97), len(saved) - 1]
    flipped = [saved[:i] + bytes([saved[i] ^ 1]) + saved[i + 1 :] for i in places]
    for bad in [*flipped, *(saved[:i] for i in places), saved + b"\0"]:
        with pytest.raises(nnkiln.InvalidBlob):
            nnkiln.load(scaling(2), cache_blob=bad)


def test_another_models_blob_is_an_error(saved, tmp_path):
    with pytest.raises(nnkiln.InvalidBlob, match="another model"):
        load(scaling(3), cache_blob=saved)
    path = save(with_external_weights("w"), tmp_path / "m.onnx")
    np.ones(4, np.float32).tofile(tmp_path / "w")
    of_ones = load(path).cache_blob()
    np.zeros(4, np.float32).tofile(tmp_path / "w")
    with pytest.raises(nnkiln.InvalidBlob, match="another model"):
        load(path, cache_blob=of_ones)


def test_models_and_blobs_are_never_taken_for_each_other(saved, tmp_path):
    (tmp_path / "m.onnx").write_bytes(saved)
    for source in (saved, tmp_path / "m.onnx"):
        with pytest.raises(nnkiln.InvalidModel, match="cache blob"):
            load(source)
    with pytest.raises(nnkiln.InvalidBlob, match="not a cache blob"):
        load(scaling(2), cache_blob=scaling(2).SerializeToString())
    with pytest.raises(nnkiln.InvalidInput, match="is bytes"):
        load(scaling(2), cache_blob=tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("module", "name", "value"), [(blob, "VERSION", 0), (key, "COMPILER", b"")]
)
def test_another_releases_blob_is_recompiled(saved, monkeypatch, module, name, value):
    with monkeypatch.context() as patch:
        subject = blob.unseal(memoryview(saved)).subject
        patch.setattr(module, name, value)
        patch.setattr(codec, "encode", lambda _: [b"a body that this release cannot read"])
        old = blob.seal(subject, None)
    model = load(scaling(2), cache_blob=old)
    assert (counts(model), model.cache_blob()) == ((1, 0), saved)
    with pytest.raises(nnkiln.InvalidBlob, match="another model"):
        load(scaling(3), cache_blob=old)


def test_a_blob_for_other_options_is_recompiled():
    of_columns = load(summing(), constants={"axes": [0]}).cache_blob()
    model = load(summing(), constants={"axes": [1]}, cache_blob=of_columns)
    assert (model(X).tolist(), counts(model)) == ([3, 3], (1, 0))


def test_a_pickle_recompiles_only_on_an_unlike_processor(tmp_path, monkeypatch):
    path = save(scaling(2), tmp_path / "m.onnx")
    pickled = pickle.dumps(load(path))
    path.unlink()
    like = pickle.loads(pickled)
    slowest, *others = targets.runnable_targets()
    monkeypatch.setattr(targets, "runnable_targets", lambda: [slowest])
    unlike = pickle.loads(pickled)
    assert (counts(like), counts(unlike)) == ((0, 1), (1, 0) if others else (0, 1))
    assert like(ONE)[0] == unlike(ONE)[0] == 2


def test_a_model_pickles_after_its_file_has_gone(tmp_path):
    model = load(save(scaling(2), tmp_path / "m.onnx"))
    (tmp_path / "m.onnx").unlink()
    assert pickle.loads(pickle.dumps(model))(ONE)[0] == 2


def test_a_pickle_keeps_its_variants_and_can_compile_more():
    model = load(summing(), shapes={"x": (nnkiln.Dim("rows", max=2), 3)})
    model(X, [0])
    copy = pickle.loads(pickle.dumps(model))
    assert (copy(X, [0]).tolist(), copy(X, [1]).tolist()) == ([2, 2, 2], [3, 3])
    assert (counts(copy), copy.inputs) == ((1, 1), model.inputs)


def test_a_loaded_file_is_not_kept_in_memory(tmp_path):
    path = save(scaling(2, 1_000_000), tmp_path / "m.onnx")
    nnkiln.load(scaling(2))  # imports all that is needed
    tracemalloc.start()
    try:
        model = nnkiln.load(path, cache=tmp_path / "cache")
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert counts(model) == (1, 0) and held < 1_000_000


def test_records_survive_the_codec():
    n = dims.size_of(nnkiln.Dim("n", 1, 9))
    shape = (n * n + 1, dims.minimum(n // 2, 3), 4)
    port = Port("\N{SNOWMAN}", np.dtype(np.int8), shape, Quantization((0.1, np.inf), (0, -1), 0))
    arrays = (np.array(True), np.zeros((0, 3)), np.arange(6, dtype=np.float16).reshape(2, 3).T)
    value = {b"key": port, "nothing": None, "arrays": arrays}
    decoded = codec.decode(memoryview(b"".join(codec.encode(value))))
    for actual, expected in zip(decoded.pop("arrays"), value.pop("arrays"), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert decoded == value


@pytest.mark.parametrize(
    "text", [b"[", b"[]", b'["eval","1"]', b'["array",0,"object",1]', b'["bytes",0,99]']
)
def test_the_codec_builds_nothing_unknown(text):
    with pytest.raises(ValueError):
        codec.decode(memoryview(len(text).to_bytes(8, "little") + text + bytes(100)))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(monkeypatch, tmp_path, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    load(save(scaling(2), tmp_path / "m\x9b.onnx"))
    shown = stream.getvalue()
    assert ("compiling m.onnx" in shown and shown.endswith(" \r")) if is_terminal else not shown


def test_a_short_compile_shows_nothing(monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", threading.TIMEOUT_MAX / 2)
    load(scaling(2))
    assert not stream.getvalue()
