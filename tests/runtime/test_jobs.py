"""Jobs: polling, waiting, cancelling, awaiting, and many at once."""

import asyncio
import gc
import random
import threading
import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
from runtime.models import PATIENCE, Gate, eventually, loaded, source, x_of
from support import shared

import nnkiln
from nnkiln import Busy, CompletionPool, InvalidInput, InvalidState, Request

X = np.arange(4, dtype=np.float32)


def test_a_job_runs_beside_its_caller(gated, gate):
    job = gate.occupy(gated, measure=True)
    assert (job.done(), job.error, job.timing, job.cancel()) == (False, None, None, False)
    assert "pending" in repr(job)
    for timeout in (0, 0.01):
        with pytest.raises(TimeoutError):
            job.result(timeout)
    gate.open()
    assert job.result(PATIENCE)["y"] == 2
    assert job.result() is job.result()
    assert (job.done(), job.cancel()) == (True, False)


def test_two_workers_run_two_jobs_at_once(gate):
    model, other = loaded(nnkiln.Runtime(workers=2), "gate"), Gate()
    first, second = gate.occupy(model), other.occupy(model)
    other.open()
    second.result(PATIENCE)
    assert not first.done()


def test_a_queued_job_can_be_cancelled(linear, gated, gate):
    gate.occupy(gated)
    queue, pool, y = nnkiln.Queue(), CompletionPool(3), np.zeros((3, 1), np.int32)
    jobs = [linear.submit(x_of(5), out={"y": row}, queue=queue, pool=pool) for row in y]
    assert jobs[1].cancel()
    assert jobs[1].cancel()
    assert queue.get(0) is jobs[1]
    with pytest.raises(CancelledError):
        jobs[1].result()
    last = linear.submit(x_of(1), pool=pool)
    gate.open()
    last.result(PATIENCE)
    assert y.tolist() == [[19], [0], [19]]
    stats = linear.stats()
    assert (stats.jobs, stats.cancelled_jobs, stats.runs) == (4, 1, 3)


def test_an_error_in_the_run_is_carried_by_the_job(runtime):
    model, queue = loaded(runtime, "pick"), nnkiln.Queue()
    job = model.submit({"x": X, "at": [4]}, queue=queue, user="mine")
    assert queue.get(PATIENCE) is job
    assert (type(job.error), job.user) == (InvalidInput, "mine")
    with pytest.raises(InvalidInput, match="Gather"):
        job.result()
    assert model.submit({"x": X, "at": [3]}).result()["y"] == 3
    assert (model.stats().runs, model.stats().failed_runs) == (2, 1)


def test_a_loop_times_out_on_a_worker(runtime, gate):
    job = loaded(runtime, "gate", loop_timeout=0.01).submit(gate.inputs)
    with pytest.raises(nnkiln.LimitExceeded, match="loop_timeout"):
        job.result(PATIENCE)


@pytest.mark.parametrize(
    "options",
    [{"queue": []}, {"pool": 3}, {"out": [0]}, {"dims": {"n": 1}}],
    ids=lambda options: next(iter(options)),
)
def test_bad_arguments_are_refused_at_once(linear, options):
    with pytest.raises(InvalidInput):
        linear.submit(x_of(1), **options)
    assert linear.stats().jobs == 0


def test_timing_is_absent_unless_asked_for(linear):
    plain, measured = linear.submit(x_of(1)), linear.submit(x_of(1), measure=True)
    plain.result(), measured.result()
    assert plain.timing is None
    assert 0 <= measured.timing.running <= measured.timing.total
    assert measured.timing.total > 0


def test_an_exhausted_pool_starts_nothing(linear, gated, gate):
    pool, queue, y = CompletionPool(1), nnkiln.Queue(1), np.zeros(1, np.int32)
    job = gate.occupy(gated, pool=pool)
    with pytest.raises(Busy, match="pool"):
        linear.submit(x_of(5), out={"y": y}, pool=pool, queue=queue)
    gate.open()
    job.result(PATIENCE)
    assert linear.submit(x_of(5), pool=pool, queue=queue).result()["y"] == 19
    assert (y, linear.stats().jobs) == (0, 1)


def test_a_job_keeps_its_buffers_until_it_ends(linear, gated, gate):
    gate.occupy(gated)
    inputs, y = x_of(5), np.zeros(1, np.int32)
    held = weakref.ref(inputs["x"])
    linear.submit(inputs, out={"y": y})
    del inputs
    gc.collect()
    assert held() is not None
    gate.open()
    linear.submit(x_of(1)).result(PATIENCE)
    assert y == 19
    for _ in range(100):  # nobody asks after the first job, so later ones sweep it up
        linear.submit(x_of(1))
    eventually(lambda: linear.submit(x_of(1)) and held() is None)


def test_a_variant_is_compiled_by_the_caller(runtime, gated, gate):
    model = loaded(runtime, "sum_over", cache=False)
    gate.occupy(gated)
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    jobs = [model.submit({"x": x, "axis": np.array([axis])}) for axis in (0, 1, 0)]
    assert model.stats().compiles == 2
    gate.open()
    assert [job.result()["y"].tolist() for job in jobs] == [[3, 5, 7], [3, 12], [3, 5, 7]]


def test_jobs_on_a_model_with_state_keep_their_order():
    runtime = nnkiln.Runtime(workers=3)
    model = runtime.create(shared("models/tflm/mnist_lstm_float.tflite"))
    model.load()
    (port,) = model.inputs
    frames = np.random.default_rng(0).random((40, 1, 28, 28), np.float32)
    jobs = model.submit_many([{port.name: frame} for frame in frames])
    cancelled = [index for index in (39, 20, 1) if jobs[index].cancel()]
    kept = [index for index in range(40) if index not in cancelled]
    results = [next(iter(jobs[index].result().values())) for index in kept]
    model.reset()
    np.testing.assert_array_equal(results, [model(frames[index]) for index in kept])


def test_await(linear, runtime):
    async def main():
        answers = await asyncio.gather(*(linear.submit(x_of(n)) for n in range(200)))
        assert [answer["y"] for answer in answers] == [3 * n + 4 for n in range(200)]
        pick = runtime.create(source("pick"))
        await pick.load_start()
        with pytest.raises(InvalidInput):
            await pick.submit({"x": X, "at": [9]})

    for _ in range(2):
        asyncio.run(main())


def test_await_leaves_the_loop_free_and_can_be_cancelled(linear, gated, gate):
    async def main():
        queue = nnkiln.Queue()
        running, queued = gate.occupy(gated, queue=queue), linear.submit(x_of(1))
        waiters = asyncio.gather(asyncio.ensure_future(running), asyncio.ensure_future(running))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(queued, 0.01)
        assert isinstance(queued.error, CancelledError)
        gate.open()
        assert [result["y"] for result in await waiters] == [2, 2]
        assert queue.get(0) is running

    asyncio.run(main())


def test_submit_many_accepts_up_to_the_first_that_must_wait(linear, gated, gate):
    gate.occupy(gated)
    pool = CompletionPool(2)
    requests = [*(Request(x_of(n), pool=pool) for n in range(3)), x_of(3)]
    jobs = linear.submit_many(requests)
    assert len(jobs) == 2
    assert linear.submit_many(requests[2:]) == []
    gate.open()
    jobs[1].result(PATIENCE)
    jobs += linear.submit_many(requests[2:])
    assert [job.result()["y"] for job in jobs] == [4, 7, 10, 13]
    assert linear.submit_many([]) == linear.run_many([]) == []


@pytest.mark.parametrize("method", ["run_many", "submit_many"])
def test_one_bad_request_stops_them_all(linear, method):
    call, y = getattr(linear, method), np.zeros(1, np.int32)
    first = Request(x_of(1), out={"y": y})
    with pytest.raises(InvalidInput, match="in request 1"):
        call([first, {"x": np.zeros(2, np.int32)}])
    with pytest.raises(InvalidInput, match="'y' of request 0 overlaps output 'y' of request 1"):
        call([first, first])
    with pytest.raises(InvalidInput, match="'y' of request 0 overlaps input 'x' of request 1"):
        call([first, {"x": y}])
    with pytest.raises(InvalidInput, match="must be a list"):
        call(x_of(1))
    assert (y, linear.stats().runs, linear.stats().jobs) == (0, 0, 0)


def test_run_many_stops_at_a_failure(runtime):
    model, y = loaded(runtime, "pick"), np.zeros((3, 1), np.float32)
    requests = [Request({"x": X, "at": [at]}, out={"y": y[n]}) for n, at in enumerate([1, 7, 2])]
    with pytest.raises(InvalidInput, match="in request 1"):
        model.run_many(requests)
    assert (y[0], y[2]) == (1, 0)
    with pytest.raises(InvalidInput, match="only submit_many"):
        model.run_many([Request({"x": X, "at": [0]}, queue=nnkiln.Queue())])


def test_every_mode_gives_the_same_bytes():
    model = nnkiln.load(shared("models/mlperf_tiny/kws_int8.tflite"), threads=2)
    (port,) = model.inputs
    x = np.random.default_rng(0).integers(-128, 128, (1, 49, 10, 1), np.int8)
    inputs = {port.name: x}
    burst = model.burst(inputs=inputs)
    burst.run()
    results = [
        model.run(inputs),
        model.submit(inputs).result(),
        *model.run_many([inputs] * 2),
        *(job.result() for job in model.submit_many([inputs] * 2)),
        burst.outputs,
    ]
    assert {array.tobytes() for r in results for array in r.values()} == {model(x).tobytes()}


def test_eight_threads_mix_submit_cancel_unload_and_load():
    model, queue = loaded(nnkiln.Runtime(workers=2), "simple_linear"), nnkiln.Queue()
    each, batch, start = 12_500, 50, threading.Barrier(8)

    def reload():
        for step in (model.unload, model.load):
            try:
                step()
            except InvalidState:  # another thread came first
                return

    def work(thread):
        dice, cancelled, delivered = random.Random(thread), set(), []
        start.wait()
        for first in range(thread * each, (thread + 1) * each, batch):
            jobs = []
            while len(jobs) < batch:
                number = first + len(jobs)
                try:
                    jobs.append(model.submit(x_of(number), queue=queue, user=number))
                except InvalidState:
                    eventually(lambda: model.info.state == "loaded")
                    continue
                if dice.random() < 0.2 and jobs[-1].cancel():
                    cancelled.add(number)
            if dice.random() < 0.04:
                reload()
            for job in jobs:
                if job.user in cancelled:
                    assert isinstance(job.error, CancelledError)
                else:
                    assert job.result(PATIENCE)["y"][0] == 3 * job.user + 4
            delivered += [job.user for job in iter(lambda: queue.get(0), None)]
        return cancelled, delivered

    with ThreadPoolExecutor(8) as threads:
        outcomes = list(threads.map(work, range(8)))
    assert sorted(n for _, delivered in outcomes for n in delivered) == list(range(100_000))
    stats, cancelled = model.stats(), sum(len(numbers) for numbers, _ in outcomes)
    assert (stats.jobs, stats.cancelled_jobs) == (100_000, cancelled)
    assert (stats.runs, stats.failed_runs) == (100_000 - cancelled, 0)
    assert stats.loads == stats.unloads + 1 > 1
