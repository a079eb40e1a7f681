"""States, limits, and what an unload waits for and frees."""

import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from runtime.models import PATIENCE, eventually, loaded, source, x_of

import nnkiln
from nnkiln import InvalidInput, InvalidState, LimitExceeded

RUNS = {
    "call": lambda model: model(*x_of(1).values()),
    "run": lambda model: model.run(x_of(1)),
    "submit": lambda model: model.submit(x_of(1)),
    "run_many": lambda model: model.run_many([x_of(1)]),
    "submit_many": lambda model: model.submit_many([x_of(1)]),
    "burst": lambda model: model.burst(),
    "reset": lambda model: model.reset(),
}


def _assert_refused(model, state, *methods):
    for call in methods:
        with pytest.raises(InvalidState, match=state):
            RUNS[call](model) if call in RUNS else getattr(model, call)()


def test_calls_in_the_wrong_state(runtime):
    model = runtime.create(source("simple_linear"))
    for _ in range(2):
        _assert_refused(model, "unloaded", *RUNS, "unload", "unload_start")
        model.load()
        _assert_refused(model, "is loaded", "load", "load_start", "destroy")
        assert model.run(x_of(5))["y"] == 19
        model.unload()
    model.destroy()
    others = ("load", "unload", "load_start", "unload_start", "destroy", "stats", "cache_blob")
    _assert_refused(model, "destroyed", *RUNS, *others)
    for attribute in ("info", "inputs", "outputs"):
        with pytest.raises(InvalidState, match="destroyed"):
            getattr(model, attribute)
    assert "destroyed" in repr(model)


def test_a_stale_handle_reaches_no_other_model():
    runtime = nnkiln.Runtime(max_models=1)
    old = loaded(runtime, "simple_linear", name="only")
    entry, burst = old.__call__, old.burst()
    old.unload()
    old.load()
    for stale in (lambda: entry(*x_of(1).values()), burst.run, burst.reset):
        with pytest.raises(InvalidState, match="unloaded"):
            stale()
    old.unload()
    old.destroy()
    new = runtime.create(source("simple_linear"), name="only")
    new.load()
    _assert_refused(old, "destroyed", "run", "unload")
    assert runtime.lookup("only") is new


def test_limits_on_models():
    runtime = nnkiln.Runtime(max_models=2, max_models_loaded=1, max_model_bytes=500)
    with pytest.raises(LimitExceeded, match="max_model_bytes=500"):
        runtime.create(source("mnist-12"))
    with pytest.raises(nnkiln.InvalidModel):
        runtime.create(b"")
    first, second = (runtime.create(source("simple_linear")) for _ in range(2))
    with pytest.raises(LimitExceeded, match="max_models=2"):
        runtime.create(source("simple_linear"))
    job = first.load_start()
    for load in (second.load, second.load_start):
        with pytest.raises(LimitExceeded, match="max_models_loaded=1"):
            load()
    job.result()
    first.unload()
    second.load()


def test_the_size_limit_is_inclusive():
    data = source("simple_linear")
    nnkiln.Runtime(max_model_bytes=len(data)).create(data)
    with pytest.raises(LimitExceeded):
        nnkiln.Runtime(max_model_bytes=len(data) - 1).create(data)


@pytest.mark.parametrize(
    "options",
    [
        {"max_models": 0},
        {"max_models_loaded": -1},
        {"max_model_bytes": 1.5},
        {"max_models": 1, "max_models_loaded": 2},
        {"workers": 0},
        {"workers": 65},
        {"run_modes": []},
        {"load_modes": "sync"},
    ],
    ids=str,
)
def test_bad_limits(options):
    with pytest.raises(InvalidInput, match=next(iter(options))):
        nnkiln.Runtime(**options)


def test_completion_modes():
    runtime = nnkiln.Runtime(load_modes=["poll"], run_modes=["event"])
    assert runtime.capability.run_modes == ("event",)
    model, queue = runtime.create(source("simple_linear")), nnkiln.Queue()
    _assert_refused(model, "leaves out 'sync'", "load")
    with pytest.raises(InvalidState, match="leaves out 'event'"):
        model.load_start(queue=queue)
    model.load_start().result()
    _assert_refused(model, "leaves out 'sync'", "call", "run", "run_many", "burst", "unload")
    _assert_refused(model, "leaves out 'poll'", "submit", "submit_many")
    assert model.submit(x_of(5), queue=queue).result()["y"] == 19


def test_create_copies_the_source_and_compiles_nothing(runtime):
    data = bytearray(source("simple_linear"))
    model = runtime.create(data, cache=False)
    data[:] = bytes(len(data))
    assert model.stats().compiles == 0
    model.load()
    assert (model.stats().compiles, model([5])) == (1, 19)


def test_a_failed_load_is_carried_by_its_job():
    runtime, queue = nnkiln.Runtime(max_models_loaded=1), nnkiln.Queue()
    model = runtime.create(source("huge"))
    job = model.load_start(queue=queue)
    assert queue.get(PATIENCE) is job
    assert isinstance(job.error, LimitExceeded)
    assert model.info.state == "unloaded"
    loaded(runtime, "simple_linear")


def test_a_full_queue_leaves_the_state_alone(linear):
    queue = nnkiln.Queue(1)
    linear.submit(x_of(1), queue=queue)
    with pytest.raises(nnkiln.Busy):
        linear.unload_start(queue=queue)
    assert linear([5]) == 19


def test_unload_waits_for_running_and_queued_jobs(gated, gate):
    jobs = [gate.occupy(gated), gated.submit(gate.inputs)]
    unloading = gated.unload_start()
    with pytest.raises(TimeoutError):
        unloading.result(0.02)
    assert not unloading.cancel()
    _assert_refused(gated, "unloading", "submit", "call", "load", "unload", "destroy")
    gate.open()
    unloading.result(PATIENCE)
    assert [job.result(0)["y"] for job in jobs] == [2, 2]


@pytest.mark.parametrize("how", ["run", "run_many", "burst"])
def test_unload_waits_for_another_threads_run(gated, gate, how):
    y = np.zeros(1, np.int64)
    out = {**gate.out, "y": y}
    run = {
        "run": lambda: gated.run(gate.inputs, out=out),
        "run_many": lambda: gated.run_many([nnkiln.Request(gate.inputs, out=out)]),
        "burst": gated.burst(inputs=gate.inputs, out=out).run,
    }[how]
    thread = threading.Thread(target=run)
    thread.start()
    gate.await_begun()
    unloading = gated.unload_start()
    with pytest.raises(TimeoutError):
        unloading.result(0.02)
    gate.open()
    unloading.result(PATIENCE)
    thread.join()
    assert y == 2


def test_unload_frees_memory_that_handles_still_refer_to(runtime):
    model = loaded(runtime, "mnist-12")
    x = np.zeros((1, 1, 28, 28), np.float32)
    handles = [model.__call__, model.burst(), model.submit({"Input3": x}), model(x)]
    executable = model._variants.only.executable
    code, weights = map(weakref.ref, executable._memory)
    program = weakref.ref(executable.program)
    model.unload()
    assert (code(), weights(), program()) == (None, None, None)
    assert not any(executable.instance.idle)
    del handles


def test_unload_closes_every_variant(runtime):
    model = loaded(runtime, "sum_over")
    x = np.ones((2, 3), np.float32)
    bursts = [model.burst(inputs={"x": x, "axis": np.array([axis])}) for axis in (0, 1)]
    model.unload()
    for burst in bursts:
        with pytest.raises(InvalidState):
            burst.run()


def test_only_a_runtime_keeps_a_model_alive(runtime):
    kept = weakref.ref(runtime.create(source("simple_linear")))
    gc.disable()
    try:
        model = nnkiln.load(source("simple_linear"))
        job = model.submit(x_of(5))
        job.result()
        held = [weakref.ref(model), weakref.ref(model._variants.only.executable)]
        del model
        assert [reference() for reference in held] == [None, None]
    finally:
        gc.enable()
    gc.collect()
    assert kept() is not None


def test_a_job_outlives_its_model_and_runtime(gate):
    job = gate.occupy(loaded(nnkiln.Runtime(), "gate"))
    gc.collect()
    gate.open()
    eventually(job.done)
    assert job.result()["y"] == 2


def test_a_pickle_keeps_name_options_and_state(runtime):
    model = runtime.create(source("times"), name="product", denormals="keep", cache=False)
    assert pickle.loads(pickle.dumps(model)).info.state == "unloaded"
    model.load()
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.name, copy.stats().compiles) == ("product", 0)
    assert copy([1e-20], [1e-20]) > 0
