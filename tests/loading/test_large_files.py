"""Files that are large enough to be mapped, with that size lowered."""

import hashlib
import os
from unittest import mock

import numpy as np
import onnx
import pytest
from frontends.onnx.graphs import Fixed, floats, one_node
from hypothesis import given, settings
from hypothesis import strategies as st

import nnkiln
from nnkiln.frontends.onnx import tensors, wire
from nnkiln.loading import recipe, sources
from nnkiln.program import weights
from nnkiln.program.cache import Cache
from nnkiln.system import host, mappings

X, WEIGHTS = floats(2, 100), floats(100, 300)


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    for module in (tensors, mappings, recipe, sources):
        monkeypatch.setattr(module, "LEAST_MAPPED_BYTES", 1000)


def saved(folder, is_external):
    model = onnx.load_from_string(one_node("MatMul", 17, [X, Fixed(WEIGHTS)])[0])
    onnx.save(model, folder / "m.onnx", save_as_external_data=is_external, location="weights")
    return folder / "m.onnx"


def overwrite_a_weight(path):
    """As a careless tool might: the size and the date stay."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(WEIGHTS.tobytes()[:16]))
        file.write(np.float32(1000).tobytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("is_external", [False, True])
def test_a_mapped_model_runs_and_keeps_no_mapping(is_external, tmp_path):
    model = nnkiln.load(saved(tmp_path, is_external), cache=False)
    overwrite_a_weight(tmp_path / ("weights" if is_external else "m.onnx"))
    np.testing.assert_allclose(model(X), X @ WEIGHTS, atol=1e-4)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_change_while_compiling_is_noticed(is_external, tmp_path):
    path, compile_it = saved(tmp_path, is_external), recipe.Hardware.compile

    def meddle(*arguments):
        overwrite_a_weight(tmp_path / "weights" if is_external else path)
        return compile_it(*arguments)

    with mock.patch.object(recipe.Hardware, "compile", meddle):
        with pytest.raises(nnkiln.InvalidState, match="changed"):
            nnkiln.load(path, cache=tmp_path / "cache")


@pytest.mark.parametrize("is_external", [False, True])
def test_a_change_while_the_entry_is_written_keeps_it_out(is_external, tmp_path):
    path, blocks = saved(tmp_path, is_external), weights.ScatteredWeights.blocks

    def meddle(scattered):
        overwrite_a_weight(tmp_path / "weights" if is_external else path)
        return blocks(scattered)

    with mock.patch.object(weights.ScatteredWeights, "blocks", meddle):
        with pytest.raises(nnkiln.InvalidState, match="changed"):
            nnkiln.load(path, cache=tmp_path / "cache")
    assert max(file.stat().st_size for file in (tmp_path / "cache").iterdir()) < WEIGHTS.nbytes


def test_an_entry_that_vanishes_once_written_is_compiled_again(tmp_path):
    with mock.patch.object(Cache, "get", return_value=None):
        model = nnkiln.load(saved(tmp_path, False), cache=tmp_path / "cache")
    np.testing.assert_allclose(model(X), X @ WEIGHTS, atol=1e-4)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 9), max_size=4), max_size=4), st.integers(8, 200))
def test_weights_are_the_same_in_blocks_and_joined(shapes, block_bytes):
    scattered, expected = weights.ScatteredWeights(), b""
    for seed, shape in enumerate(shapes):
        random = np.random.default_rng(seed)
        array = random.integers(0, 256, shape).astype(["u1", "f2", "?", "i8"][seed])
        array = array.transpose(random.permutation(len(shape)))
        assert scattered.append(array, 16) == len(expected)
        expected += array.tobytes() + bytes(-array.nbytes % 16)
    with mock.patch.object(weights, "BLOCK_BYTES", block_bytes):
        blocks = list(scattered.blocks())
    assert all(block.nbytes <= block_bytes for block in blocks)
    assert b"".join(blocks) == scattered.joined().tobytes() == expected


@pytest.mark.parametrize("is_settled", [False, True])
def test_external_data_is_hashed_again_unless_it_is_known_to_be_unchanged(
    is_settled, tmp_path, monkeypatch
):
    monkeypatch.setattr(mappings, "SETTLED_SECONDS", -1 if is_settled else 3600)
    path = saved(tmp_path, True)
    nnkiln.load(path, cache=tmp_path / "cache")
    with mock.patch.object(hashlib, "file_digest", wraps=hashlib.file_digest) as hashed:
        assert nnkiln.load(path, cache=tmp_path / "cache").stats().compiles == 0
    names = [os.path.basename(call.args[0].name) for call in hashed.call_args_list]
    assert ("weights" in names) != (is_settled and not host.IS_WINDOWS)
    overwrite_a_weight(tmp_path / "weights")
    assert abs(nnkiln.load(path, cache=tmp_path / "cache")(X)[0, 0]) > 50 * abs(X[0, 0])


def test_only_the_large_weights_leave_the_bytes():
    data = one_node("Gemm", 17, [X, Fixed(WEIGHTS), Fixed(floats(300))])[0]
    small, weights = wire.without_weights(data)
    model = onnx.load_from_string(small)
    tensor = model.graph.initializer[0]
    tensor.raw_data = bytes(weights.pop(tensor.raw_data))
    assert len(small) < 2000 and not weights and model.SerializeToString() == data


@pytest.mark.parametrize("length", [1, 20, 70_000, -1])
def test_a_file_that_is_cut_short(length):
    with pytest.raises(nnkiln.InvalidModel):
        nnkiln.load(one_node("MatMul", 17, [X, Fixed(WEIGHTS)])[0][:length])
