"""What earlier releases stored still opens. Their machine code is never run, but compiled anew."""

import json
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from released.write import OPTIONS, WEIGHTS, relu

import nnkiln
from nnkiln import primitives
from nnkiln.cli import main

X = np.float32([[1, 2]])


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def kept(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "cache").chmod(0o700)
    return tmp_path


def assert_compiled_anew(model):
    assert model(X, X).tolist() == [[4, 8]]
    assert (model.stats().compiles, model.stats().cache_hits) == (1, 0)


def test_a_pickled_model_and_a_snapshot(kept):
    model = pickle.loads((kept / "model.pickle").read_bytes())
    assert_compiled_anew(model)
    assert (model.name, model.info.dims) == ("sum", (nnkiln.Dim("n", max=4),))
    assert pickle.loads(pickle.dumps(model))(X, X).tolist() == [[4, 8]]
    with model.burst(state={"y": "total"}) as burst:
        burst.restore(pickle.loads((kept / "snapshot.pickle").read_bytes()))
        burst.inputs["x"][...] = X
        burst.run()
        assert burst.outputs["y"].tolist() == [[6, 12]]


def test_a_blob(kept):
    blob = (kept / "model.blob").read_bytes()
    assert_compiled_anew(nnkiln.load(kept / "model.onnx", cache=False, cache_blob=blob, **OPTIONS))
    with pytest.raises(nnkiln.InvalidBlob):
        nnkiln.load(kept / "model.nnapi", cache=False, cache_blob=blob)


def test_a_cache_folder(kept):
    folder = kept / "cache"
    old = set(folder.glob("*.kiln"))
    assert_compiled_anew(nnkiln.load(kept / "model.onnx", cache=folder, **OPTIONS))
    for verb in ("list", "prune"):
        result = CliRunner().invoke(main, ["cache", verb, "--dir", str(folder), "--json"])
        assert result.exit_code == 0 and json.loads(result.stdout)
    assert old and old.isdisjoint(folder.iterdir())
    assert nnkiln.load(kept / "model.onnx", cache=folder, **OPTIONS).stats().cache_hits == 1


def test_an_nnapi_model(kept):
    copy = pickle.loads((kept / "quantised.pickle").read_bytes())
    for model in (nnkiln.load(kept / "model.nnapi"), copy):
        assert model(np.uint8([5, 7])).tolist() == [6, 17]
        assert model.outputs[0].quantization == nnkiln.Quantization(0.5, 3)


def test_primitives(kept):
    assert primitives.MemoryDesc.from_bytes((kept / "memory.desc").read_bytes()) == WEIGHTS
    desc = relu(cache_blob=(kept / "engine.blob").read_bytes())
    primitive = primitives.Primitive(desc, cache_blob=(kept / "primitive.blob").read_bytes())
    assert primitive.origin != "blob" and primitive(src=np.float32([-1, 2])).tolist() == [0, 2]
