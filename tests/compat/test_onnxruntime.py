"""The same calls, made on ONNX Runtime and on its stand-in."""

import queue

import magika.magika
import numpy as np
import onnx
import onnxruntime
import pytest
from support import ROOT, shared

import nnkiln
from nnkiln.compat import onnxruntime as ours

MODEL = onnx.parser.parse_model(
    """
    <ir_version: 8, opset_import: ["": 17], producer_name: "maker", model_version: 3,
     domain: "org.example", doc_string: "sums", metadata_props: ["names": "a,b"]>
    pair (double[n, 2] a, double[?, 2] b) => (double[n, 2] twice, bool[?, 2] positive) {
        twice = Add(a, a)
        zero = Constant<value = double {0}>()
        positive = Greater(b, zero)
    }
    """
).SerializeToString()
FEED = {"b": [[1, -2]], "a": np.array([[1.0, 2], [3, 4]])}
TWICE = [[2, 4], [6, 8]]


@pytest.fixture(params=[onnxruntime, ours], ids=["real", "ours"])
def ort(request):
    return request.param


def both(source):
    return ours.InferenceSession(source), onnxruntime.InferenceSession(source)


def ports(session):
    return [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]


def test_run(ort):
    session = ort.InferenceSession(MODEL, providers=[("CPUExecutionProvider", {})])
    for names in (None, []):
        results = session.run(names, FEED, ort.RunOptions())
        assert type(results) is list and [x.tolist() for x in results] == [TWICE, [[True, False]]]
    assert [x.dtype for x in session.run(["positive", "twice"], FEED)] == [bool, np.float64]


def test_mistakes(ort):
    session = ort.InferenceSession(MODEL)
    with pytest.raises(ValueError, match="'a'"):
        session.run(None, {"b": FEED["b"]})
    for names, change in [
        (["thrice"], {}),
        (None, {"c": FEED["a"]}),
        (None, {"a": np.float32(FEED["a"])}),
        (None, {"a": np.ones((2, 3))}),
    ]:
        with pytest.raises(Exception) as caught:
            session.run(names, FEED | change)
        assert caught.typename == "InvalidArgument"
    stop = ort.RunOptions()
    stop.terminate = True
    with pytest.raises(Exception, match="terminate"):
        session.run(None, FEED, stop)


def test_descriptions():
    mine, real = both(MODEL)
    assert ports(mine) == ports(real)
    for name, value in vars(mine.get_modelmeta()).items():
        assert value == getattr(real.get_modelmeta(), name)
    for call in ("get_providers", "get_provider_options", "get_overridable_initializers"):
        assert getattr(mine, call)() == getattr(real, call)()


@pytest.mark.parametrize("name", ["odp/batch_add", "silero/silero_vad", "sklearn/digits_gbr"])
def test_real_models_are_described_alike(name):
    mine, real = both(shared(f"models/{name}.onnx"))
    assert ports(mine) == ports(real)


def test_settings_have_the_same_names_and_defaults():
    for kind in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        members = [getattr(module, kind).__members__ for module in (ours, onnxruntime)]
        assert {name: int(value) for name, value in members[1].items()} == members[0]
    for kind in ("SessionOptions", "RunOptions"):
        mine, real = getattr(ours, kind)(), getattr(onnxruntime, kind)()
        for name in dir(real):
            if not name.startswith("_") and not callable(value := getattr(real, name)):
                assert getattr(mine, name) == (value if isinstance(value, str) else int(value))


def test_options(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("n", 2)
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(AttributeError):
        options.intra_op_threads = 2
    session = ort.InferenceSession(MODEL, sess_options=options)
    assert session.get_inputs()[0].shape == [2, 2]
    assert session.get_session_options().intra_op_num_threads == 2
    assert session.run(["twice"], FEED)[0].tolist() == TWICE


def test_an_absent_provider_falls_back_with_a_warning(ort):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(
            MODEL, None, ["CUDAExecutionProvider", "CPUExecutionProvider"]
        )
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert ort.get_device() == "CPU" and "CPUExecutionProvider" in ort.get_available_providers()


def test_bound_buffers_are_used_in_place(ort):
    session = ort.InferenceSession(MODEL)
    a, twice = ort.OrtValue.ortvalue_from_numpy(np.zeros((2, 2))), np.zeros((2, 2))
    binding = session.io_binding()
    binding.bind_ortvalue_input("a", a)
    binding.bind_cpu_input("b", np.ones((1, 2)))
    binding.bind_output("positive")
    binding.bind_ortvalue_output("twice", ort.OrtValue.ortvalue_from_numpy(twice))
    a.update_inplace(FEED["a"])
    session.run_with_iobinding(binding)
    assert twice.tolist() == TWICE
    assert [x.tolist() for x in binding.copy_outputs_to_cpu()] == [[[True, True]], TWICE]
    [value] = session.run_with_ort_values(["twice"], {"a": a, "b": a})
    assert (value.numpy().tolist(), value.shape()) == (TWICE, [2, 2])
    assert value.data_type() == "tensor(double)"


def test_run_async(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session, done = ort.InferenceSession(MODEL, options), queue.Queue()
    session.run_async(["twice"], FEED, lambda r, *rest: done.put((r[0].tolist(), *rest)), "tag")
    assert done.get(timeout=60) == (TWICE, "tag", "")


def test_what_has_no_counterpart_is_refused():
    with pytest.raises(nnkiln.Unsupported):
        ours.SessionOptions().register_custom_ops_library("libops.so")
    with pytest.raises(nnkiln.Unsupported):
        ours.OrtValue.ortvalue_from_numpy(np.ones(1), "cuda")
    with pytest.raises(nnkiln.Unsupported):
        ours.IOBinding().bind_output("twice", "cpu", 0, np.float64, [2, 2], 4096)


@pytest.mark.parametrize("name", ["mlp", "rf"])
def test_zipmap_gives_dictionaries(name):
    mine, real = both(shared(f"models/sklearn/digits_{name}_default_zipmap.onnx"))
    assert ports(mine) == ports(real)
    feed = {"X": np.random.default_rng(0).uniform(0, 16, (20, 64)).astype(np.float32)}
    (labels, rows), (real_labels, real_rows) = mine.run(None, feed), real.run(None, feed)
    np.testing.assert_array_equal(labels, real_labels, strict=True)
    assert rows == [pytest.approx(row, abs=1e-4) for row in real_rows]
    assert type(rows[0][3]) is float


def test_magika_gives_the_same_labels(monkeypatch):
    files = [ROOT / name for name in ("LICENSE", "pyproject.toml", "tests/support.py")]
    files += [ROOT / "examples/digits" / name for name in ("digits.onnx", "seven.csv")]
    files += sorted(shared("inputs").iterdir())
    expected = magika.Magika().identify_paths(files)
    monkeypatch.setattr(magika.magika, "rt", ours)
    detector = magika.Magika()
    assert isinstance(detector._onnx_session, ours.InferenceSession)
    found = detector.identify_paths(files)
    assert [r.output.label for r in found] == [r.output.label for r in expected]
    assert [r.score for r in found] == pytest.approx([r.score for r in expected], abs=1e-4)
    assert {"python", "png", "toml", "wav"} <= {r.output.label for r in found}


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')


def test_what_libraries_read(tmp_path):
    model = parsed("g (float[a, b, ?] x) => (float[a, b, ?] y) { y = Neg(x) }")
    for value in (*model.graph.input, *model.graph.output):
        for dimension, name in zip(value.type.tensor_type.shape.dim, ["?", "None"], strict=False):
            dimension.dim_param = name
    onnx.helper.set_model_props(model, {"empty": ""})
    onnx.save(model, tmp_path / "m.onnx")
    seen = [
        (
            ports(s),
            s._model_path,
            s._providers,
            s._provider_options,
            s.get_modelmeta().custom_metadata_map,
        )
        for s in both(tmp_path / "m.onnx")
    ]
    assert seen[0] == seen[1]


def test_type_codes_and_dlpack(ort):
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    value = ort.OrtValue.from_dlpack(array)
    assert (value.element_type(), value.tensor_size_in_bytes(), value.has_value()) == (6, 24, True)
    assert np.shares_memory(np.from_dlpack(value), array)
    assert ort.OrtValue.ortvalue_from_shape_and_type([2], 10).data_type() == "tensor(float16)"
    assert ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, 12).numpy().dtype == np.uint32


def test_a_folder_for_external_data(ort, tmp_path):
    model = parsed("g (float[4] x) => (float[4] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3, 4]), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    options = ort.SessionOptions()
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(tmp_path)
    )
    session = ort.InferenceSession((tmp_path / "m.onnx").read_bytes(), options)
    assert session.run(None, {"x": np.ones(4, np.float32)})[0].tolist() == [2, 3, 4, 5]


def test_a_feed_overrides_an_initializer(ort):
    text = "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {3, 4}> { y = Mul(x, w) }"
    session, x = ort.InferenceSession(parsed(text).SerializeToString()), np.float32([1, 2])
    assert [(w.name, w.shape) for w in session.get_overridable_initializers()] == [("w", [2])]
    assert [each.name for each in session.get_inputs()] == ["x"]
    for feed, expected in [({}, [3, 8]), ({"w": x}, [1, 4]), ({"w": -x}, [-1, -4]), ({}, [3, 8])]:
        assert session.run(["y"], {"x": x, **feed})[0].tolist() == expected


def test_only_outputs_that_save_work_are_left_out():
    text = "g (float[256, 256] x) => (cheap, dear) { cheap = ReduceMax(x)  dear = MatMul(x, x) }"
    session, x = ours.InferenceSession(parsed(text).SerializeToString()), np.eye(256, dtype="f4")
    assert session.run(["cheap"], {"x": 2 * x})[0].item() == 2
    assert session.model.stats().runs == 0
    assert np.array_equal(session.run(["dear"], {"x": 2 * x})[0], 4 * x)
    assert session.model.stats().runs == 1


@pytest.mark.parametrize("source", ["absent.onnx", b"\xff" * 40, "unknown operator"])
def test_errors_of_loading(source):
    if source == "unknown operator":
        model = parsed("g (float[2] x) => (float[2] y) { y = acme.Twice(x) }")
        model.opset_import.append(onnx.helper.make_opsetid("acme", 1))
        source = model.SerializeToString()
    with pytest.raises(Exception) as theirs:
        onnxruntime.InferenceSession(source)
    with pytest.raises(nnkiln.Error) as caught:
        ours.InferenceSession(source)
    assert theirs.typename in [kind.__name__ for kind in caught.type.__mro__]


def test_set_seed(monkeypatch):
    monkeypatch.setattr("nnkiln.compat._ort_options._seeds", iter(()))
    source = parsed(
        "g () => (float[9] y) { y = RandomUniform <shape = [9]> () }"
    ).SerializeToString()
    draws = []
    for seed in (1, 1, 2):
        ours.set_seed(seed)
        draws.append(ours.InferenceSession(source).run(None, {})[0].tolist())
    assert draws[0] == draws[1] != draws[2]
