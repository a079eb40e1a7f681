"""The behaviour that OpenDataPlane validates of its ML interface, with the same numbers."""

import dataclasses

import numpy as np
import pytest
from runtime.models import PATIENCE, eventually, source, x_of
from support import shared

import nnkiln
from nnkiln import Request, Segments

X1 = np.array([97, 47, 62, 19, 93, 59, 67, 42, 28, 55, 46, 31], np.float64)
X2 = np.array([81, 56, 27, 4, 69, 12, 91, 98, 23, 90, 52, 64], np.float64)


@pytest.fixture
def runtime():
    return nnkiln.Runtime(max_models=4, max_models_loaded=4, max_model_bytes=500)


@pytest.fixture
def model(runtime):
    return runtime.create(source("simple_linear"), name="Test")


@pytest.fixture
def scheduler():
    return nnkiln.Scheduler()


@pytest.fixture
def queue(scheduler):
    return scheduler.queue(priority=3, sync="parallel")


def test_a_model_prints_and_has_an_identity(runtime, model):
    assert "Test" in repr(model)
    assert "Test" in repr(runtime)
    assert "input x: int32[1]" in str(model.info)
    assert len({model, runtime.create(source("simple_linear"), name="Test")}) == 2


@pytest.mark.usefixtures("model")
def test_models_can_be_created_up_to_the_limit(runtime):
    spare = runtime.capability.max_models - 1
    for _ in range(2):
        others = [runtime.create(source("simple_linear")) for _ in range(spare)]
        assert [other.name for other in others] == [None] * 3
        for other in others:
            other.destroy()


def test_lookup(runtime, model):
    assert runtime.lookup("Test") is model
    assert runtime.lookup("diff") is None
    namesake = runtime.create(source("simple_linear"), name="Test")
    assert namesake is not model
    assert runtime.lookup("Test") is model
    model.destroy()
    assert runtime.lookup("Test") is namesake


@pytest.mark.parametrize("length", [63, 1000])
def test_a_long_name_is_found_again(runtime, length):
    model = runtime.create(source("simple_linear"), name="a" * length)
    assert runtime.lookup("a" * length) is model
    assert runtime.lookup("a" * (length - 1)) is None


def test_info_needs_no_load(model):
    info = model.info
    assert (info.name, info.version, info.format, info.state) == ("Test", 1, "onnx", "unloaded")
    assert info.inputs == model.inputs == (nnkiln.TensorInfo("x", np.dtype("int32"), (1,)),)
    assert info.outputs == model.outputs == (nnkiln.TensorInfo("y", np.dtype("int32"), (1,)),)


def test_load_and_unload(runtime):
    model = runtime.create(source("simple_linear"))
    model.load()
    assert model.info.state == "loaded"
    model.unload()
    model.destroy()


def test_load_and_unload_by_polling(model):
    user = [6]
    for start, state in ((model.load_start, "loaded"), (model.unload_start, "unloaded")):
        job = start(user=user)
        eventually(job.done)
        assert (job.error, job.result(), model.info.state) == (None, None, state)
        assert job.user is user
    assert user == [6]


def test_load_and_unload_by_events(model, scheduler, queue):
    user = [6]
    for start, state in ((model.load_start, "loaded"), (model.unload_start, "unloaded")):
        job = start(queue=queue, user=user)
        assert scheduler.schedule(PATIENCE) is job
        assert (job.queue, job.error, model.info.state) == (queue, None, state)
        assert job.user is user


def test_run(model):
    model.load()
    y = np.zeros(1, np.int32)
    model.run(x_of(5), out={"y": y})
    assert y == 19


@pytest.fixture
def batch_add(runtime):
    shape = (nnkiln.Dim("batch", max=4), 3)
    model = runtime.create(source("batch_add"), name="batch_add", shapes={"x1": shape, "x2": shape})
    model.load()
    return model


def test_a_shrinking_batch_keeps_one_output_buffer(batch_add):
    assert batch_add.info.dims == (nnkiln.Dim("batch", max=4),)
    for batch in (4, 3, 2, 1):
        used, y = 3 * batch, np.full(12, -1.0)
        inputs = {"x1": Segments([X1[:used]]), "x2": Segments([X2[:used]])}
        batch_add.run(inputs, out={"y": Segments([y])}, dims={"batch": batch})
        assert y.tolist() == [*(X1 + X2)[:used], *[-1] * (12 - used)]
    with pytest.raises(nnkiln.InvalidInput, match="batch from 0 to 4"):
        batch_add(np.zeros((5, 3)), np.zeros((5, 3)))


def _run_in_burst(model, inputs, **options):
    model.burst(inputs=inputs, **options).run()


@pytest.mark.parametrize(
    "run",
    [nnkiln.Model.run, lambda *a, **k: nnkiln.Model.submit(*a, **k).result(), _run_in_burst],
    ids=["sync", "job", "burst"],
)
def test_every_segment_size(batch_add, run):
    def cut(array, size):
        raw = array.view(np.uint8)
        return [raw[start : start + size].copy() for start in range(0, 96, size)]

    for size in range(96, 0, -1):
        y = cut(np.zeros(12), size)
        inputs = {"x1": Segments(cut(X1, size)), "x2": Segments(cut(X2, size))}
        run(batch_add, inputs, out={"y": Segments(y)}, dims={"batch": 4})
        assert np.concatenate(y).tobytes() == (X1 + X2).tobytes(), size


def test_run_many(model):
    model.load()
    y = np.zeros((2, 1), np.int32)
    done = model.run_many([Request(x_of(5), out={"y": y[0]}), Request(x_of(8), out={"y": y[1]})])
    assert [result["y"] for result in done] == y.tolist() == [[19], [28]]


def test_run_by_event(model, scheduler, queue):
    model.load()
    out = {"y": np.zeros(1, np.int32)}
    model.submit(x_of(5), out=out, queue=queue, pool=nnkiln.CompletionPool(10), user=out)
    job = scheduler.schedule(PATIENCE)
    assert (job.queue, job.error) == (queue, None)
    assert job.user is out
    assert out["y"] == 19


def test_run_by_polling(model):
    model.load()
    out = {"y": np.zeros(1, np.int32)}
    job = model.submit(x_of(5), out=out, user=out)
    eventually(job.done)
    assert job.error is None
    assert job.user is out
    assert out["y"] == 19


def test_submit_many_mixes_events_and_polling(model, scheduler, queue):
    model.load()
    first, second = ({"y": np.zeros(1, np.int32)} for _ in range(2))
    by_event, by_poll = model.submit_many(
        [
            Request(x_of(5), out=first, queue=queue, pool=nnkiln.CompletionPool(10), user=first),
            Request(x_of(5), out=second, user=second),
        ]
    )
    assert scheduler.schedule(PATIENCE) is by_event
    eventually(by_poll.done)
    assert scheduler.schedule(0) is None
    assert by_event.user is first
    assert by_poll.user is second
    assert first["y"] == second["y"] == 19


def test_counters_have_names(model):
    names = [field.name for field in dataclasses.fields(model.stats())]
    assert {"runs", "failed_runs", "jobs", "loads", "unloads", "compiles"} <= set(names)


def test_counters_have_values(model):
    assert set(dataclasses.astuple(model.stats())) == {0}
    model.load()
    model.run(x_of(1))
    model.run_many([x_of(1)] * 2)
    model.submit(x_of(1)).result()
    model.burst().run()
    model.unload()
    stats = model.stats()
    assert (stats.runs, stats.failed_runs, stats.jobs) == (5, 0, 1)
    assert (stats.loads, stats.unloads, stats.compiles + stats.cache_hits) == (1, 1, 1)


def test_the_convolution_example_on_raw_files():
    raw = shared("models/odp/conv-input.bin").read_bytes()
    expected = shared("models/odp/conv-output.bin").read_bytes()
    assert nnkiln.load(source("conv"))(raw).tobytes() == expected
