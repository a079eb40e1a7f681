"""Program binaries in the cache and in blobs, primitives on a device, and finding one."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from loading.processes import Installation
from primitives.oracle import assert_close, convolve, draw, run
from primitives.test_reuse import convolution, empty_memory  # noqa: F401
from runtime.models import source

import nnkiln
from nnkiln import primitives
from nnkiln.cli import main
from nnkiln.primitives import Engine, MatMul, MemoryDesc, Primitive
from nnkiln.program import blob
from nnkiln.program.program import Program

X = np.arange(4, dtype=np.float32)


def test_a_primitive_is_rebuilt_from_its_blob():
    primitives.set_cache_capacity(0)
    desc = convolution(engine=Engine("opencl", cache=False))
    blob_id = desc.cache_blob_id
    first = Primitive(desc)
    made = first.cache_blob()
    second = Primitive(desc, cache_blob=made)
    assert blob_id and blob_id == desc.cache_blob_id != convolution().cache_blob_id
    assert (first.origin, second.origin) == ("compiler", "blob")
    assert made and second.cache_blob() == made
    x, w = draw(desc.src), draw(desc.weights)
    for primitive in (first, second):
        assert_close(primitive(src=x, weights=w), convolve(x, w))


def test_an_engine_is_rebuilt_from_its_blob():
    engine = Engine("opencl")
    made, blob_id = engine.cache_blob(), engine.cache_blob_id
    assert made and blob_id and blob_id != Engine("cpu").cache_blob_id
    for again in (engine, Engine("opencl", cache_blob=made), Engine("opencl:0")):
        assert (again.kind, again.cache_blob(), again.cache_blob_id) == ("opencl", made, blob_id)
    with pytest.raises(nnkiln.InvalidBlob, match="another kind of engine"):
        Engine("cpu", cache_blob=made)


def test_any_layout_is_resolved_and_can_be_stored():
    desc = convolution("any", "any", Engine("opencl"), post_ops=["relu"])
    assert desc.weights.layout == "cdba"
    assert MemoryDesc.from_bytes(desc.weights.to_bytes()) == desc.weights
    x, w = draw(desc.src), draw(desc.weights)
    assert_close(run(desc, src=x, weights=w), np.maximum(convolve(x, w), 0))


def test_an_integer_primitive_takes_weights_in_the_cpus_panels():
    src, weights = MemoryDesc((9, 37), "u8"), MemoryDesc((37, 21), "s8", "any")
    weights = MatMul(Engine("cpu"), src=src, weights=weights).weights
    desc = MatMul(Engine("opencl"), src=src, weights=weights, src_zero_point=7)
    x, w = draw(src), draw(weights)
    np.testing.assert_array_equal(run(desc, src=x, weights=w), (x.astype(int) - 7) @ w)


def test_a_fresh_process_builds_nothing_from_source(tmp_path):
    installation = Installation(tmp_path)
    (tmp_path / "model.onnx").write_bytes(source("times"))
    script = """
        from nnkiln.primitives import Elementwise, Engine, MemoryDesc, Primitive
        def stored(name):
            return Path(name).read_bytes() if os.environ["USE"] == "blobs" else None
        cache = os.environ["USE"] != "blobs"
        model = nnkiln.load("model.onnx", engine="opencl", cache=cache, cache_blob=stored("m"))
        desc = Elementwise(Engine("opencl", cache=cache), "relu", src=MemoryDesc((2,)))
        relu = Primitive(desc, cache_blob=stored("p"))
        Path("m").write_bytes(model.cache_blob())
        Path("p").write_bytes(relu.cache_blob())
        x = np.array([-2, 3], "float32")
        answers = [model(x, x).tolist(), relu(src=x).tolist()]
        report(compiles=model.stats().compiles, origin=relu.origin, answers=answers)
    """
    answers = [[4, 9], [0, 3]]
    first = installation.run(script, USE="folder")
    assert (first["compiles"], first["origin"], first["answers"]) == (1, "compiler", answers)
    for use, origin in (("blobs", "blob"), ("folder", "disk")):
        # Without the compiler there is no source, and the driver's own cache is empty.
        later = installation.run(script, USE=use, POCL_CACHE_DIR=str(tmp_path / use))
        assert later == {"heavy": [], "compiles": 0, "origin": origin, "answers": answers}


def compiles(**options):
    model = nnkiln.load(source("times"), **{"engine": "opencl", "cache": False, **options})
    np.testing.assert_array_equal(model(X, X), X * X)
    return model.stats().compiles


def test_a_blob_serves_only_its_own_device_driver_and_platform(device, monkeypatch):
    made = nnkiln.load(source("times"), engine="opencl").cache_blob()
    assert compiles(cache_blob=made) == 0
    assert compiles(cache_blob=made, engine="cpu") == 1
    assert compiles(cache_blob=made, denormals="keep") == 1
    assert {device.name, device.driver, device.platform} < set(device.identity)
    blob_id = Engine("opencl").cache_blob_id
    monkeypatch.setattr(device, "identity", (*device.identity, "another driver"))
    assert compiles(cache_blob=made) == 1
    assert Engine("opencl").cache_blob_id != blob_id


def test_a_binary_that_the_driver_refuses_is_a_miss():
    opened = blob.unseal_copy(nnkiln.load(source("times"), engine="opencl").cache_blob())
    records = {
        key: replace(record, binary=b"not for this driver") if type(record) is Program else record
        for key, record in opened.content.items()
    }
    stale = blob.seal(opened.subject, records)
    model = nnkiln.load(source("times"), engine="opencl", cache=False, cache_blob=stale)
    assert model.stats().compiles == 1
    assert compiles(cache_blob=model.cache_blob()) == 0


def test_a_pickle_stays_on_the_device():
    copy = pickle.loads(pickle.dumps(nnkiln.load(source("times"), engine="opencl", cache=False)))
    np.testing.assert_array_equal(copy(X, X), X * X)
    assert copy._variants.only.executable.program.target == "opencl"


def test_the_engines_are_listed(device):
    engines = json.loads(CliRunner().invoke(main, ["inspect", "--devices", "--json"]).stdout)
    cpu, first, *_ = engines["engines"]
    assert (cpu["engine"], first["engine"], first["name"]) == ("cpu", "opencl:0", device.name)
    assert "opencl:0" in CliRunner().invoke(main, ["inspect", "--devices"]).stdout


def test_a_profile_names_the_device_and_times_its_kernels(device, tmp_path):
    (tmp_path / "model.onnx").write_bytes(source("times"))
    flags = ["--engine", "opencl", "--profile", "--runs", "3", "--json"]
    report = json.loads(
        CliRunner().invoke(main, ["bench", str(tmp_path / "model.onnx"), *flags]).stdout
    )
    assert report["device"] == device.name
    assert [kernel["seconds"] > 0 for kernel in report["kernels"]] == [True]


def test_an_engine_that_does_not_exist():
    with pytest.raises(nnkiln.Unsupported, match="no opencl:99; opencl:0 is"):
        compiles(engine="opencl:99")
    for engine in ("gpu", "opencl:", "opencl:-1", None):
        with pytest.raises(nnkiln.InvalidInput, match='"cpu", "opencl"'):
            compiles(engine=engine)


@pytest.mark.parametrize(
    ("missing", "advice"),
    [("driver", "apt install pocl-opencl-icd"), ("package", "opencl extra: pip install pyopencl")],
)
def test_what_is_missing_is_named(missing, advice, tmp_path):
    script = f"""
        if {missing == "package"}:
            sys.modules["pyopencl"] = None
        from click.testing import CliRunner
        from nnkiln.cli import main
        from nnkiln.primitives import Engine
        try:
            Engine("opencl")
        except nnkiln.Unsupported as error:
            report(error=str(error), listed=CliRunner().invoke(main, "inspect --devices").stdout)
    """
    # An empty list of vendors hides every driver.
    hidden = dict.fromkeys(("OCL_ICD_VENDORS", "PYOPENCL_HOME"), str(tmp_path))
    result = Installation(tmp_path).run(script, **hidden)
    assert advice in result["error"]
    assert "x86-64" in result["listed"] or "aarch64" in result["listed"]
    assert result["error"].split()[-1] in result["listed"]
