"""Plain queues, their descriptors, and the scheduler."""

import gc
import select
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from runtime.models import PATIENCE, loaded, x_of

import nnkiln
from nnkiln import Busy, InvalidInput, InvalidState


@pytest.fixture
def scheduler():
    scheduler = nnkiln.Scheduler()
    yield scheduler
    scheduler.release()


def _fill(model, queue, users):
    for user in users:
        model.submit(x_of(1), queue=queue, user=user).result(PATIENCE)


def _is_readable(queue, timeout=0):
    return bool(select.select([queue], [], [], timeout)[0])


def test_a_plain_queue_gives_jobs_as_they_ended(linear):
    queue = nnkiln.Queue()
    assert queue.get(0) is queue.get(timeout=0.01) is None
    _fill(linear, queue, "abc")
    assert [job.user for job in iter(lambda: queue.get(0), None)] == ["a", "b", "c"]


def test_get_waits_for_a_job_that_is_yet_to_be_submitted(linear):
    queue = nnkiln.Queue()
    with ThreadPoolExecutor(3) as threads:
        waiting = [threads.submit(queue.get, PATIENCE) for _ in range(3)]
        _fill(linear, queue, "abc")
        assert sorted(future.result().user for future in waiting) == ["a", "b", "c"]


def test_a_full_queue_starts_nothing_until_it_is_read(linear):
    queue, pool = nnkiln.Queue(2), nnkiln.CompletionPool(1)
    _fill(linear, queue, "ab")
    with pytest.raises(Busy, match="queue is full"):
        linear.submit(x_of(1), queue=queue, pool=pool)
    assert linear.stats().jobs == 2
    assert queue.get().user == "a"
    linear.submit(x_of(1), queue=queue, pool=pool)


def test_the_descriptor_is_readable_exactly_while_jobs_wait(linear, gated, gate):
    queue = nnkiln.Queue()
    _fill(linear, queue, "ab")
    for _ in "ab":
        assert _is_readable(queue)
        queue.get()
    job = gate.occupy(gated, queue=queue)
    assert not _is_readable(queue)
    gate.open()
    assert _is_readable(queue, PATIENCE)
    assert queue.get(0) is job
    assert not _is_readable(queue)


def test_a_dropped_queue_frees_its_descriptor_and_unread_jobs(linear):
    queue = nnkiln.Queue()
    descriptor, job = queue.fileno(), linear.submit(x_of(1), queue=queue)
    job.result()
    held = weakref.ref(job)
    del queue, job
    gc.collect()
    assert held() is None
    with pytest.raises(OSError):
        select.select([descriptor], [], [], 0)


def test_higher_priorities_come_first_and_equals_take_turns(linear, scheduler):
    for priority, users in ((0, "z"), (3, "ab"), (3, "AB"), (7, "12")):
        _fill(linear, scheduler.queue(priority=priority), users)
    assert "".join(job.user for job in iter(lambda: scheduler.schedule(0), None)) == "12aAbBz"
    assert scheduler.schedule(timeout=0.01) is None


def test_a_parallel_queue_serves_threads_at_once(linear, scheduler):
    _fill(linear, scheduler.queue(), "ab")
    assert scheduler.schedule(0).user == "a"
    with ThreadPoolExecutor(1) as other:
        assert other.submit(scheduler.schedule, 0).result().user == "b"


def test_an_atomic_queue_serves_one_thread_at_a_time(linear, scheduler):
    _fill(linear, scheduler.queue(sync="atomic", priority=7), "abcd")
    _fill(linear, scheduler.queue(priority=0), "z")
    assert scheduler.schedule(0).user == "a"
    with ThreadPoolExecutor(1) as other:
        assert other.submit(scheduler.schedule, 0).result().user == "z"
        assert other.submit(scheduler.schedule, 0.01).result() is None
        assert scheduler.schedule(0).user == "b"
        waiting = other.submit(scheduler.schedule, PATIENCE)
        scheduler.release()
        assert waiting.result().user == "c"
        assert scheduler.schedule(0) is None
    assert scheduler.schedule(PATIENCE).user == "d"  # its holder has ended


def test_an_ordered_queue_delivers_in_the_order_of_submission(scheduler, gate):
    runtime = nnkiln.Runtime(workers=2)
    queue = scheduler.queue(sync="ordered")
    gate.occupy(loaded(runtime, "gate"), queue=queue, user="slow")
    _fill(loaded(runtime, "simple_linear"), queue, ["quick"])
    assert scheduler.schedule(0) is None
    gate.open()
    assert [scheduler.schedule(PATIENCE).user for _ in range(2)] == ["slow", "quick"]


def test_what_an_ordered_queues_handlers_submit_keeps_its_order(linear, scheduler):
    destination = nnkiln.Queue()
    _fill(linear, scheduler.queue(sync="ordered"), "ab")
    assert scheduler.schedule(0).user == "a"

    def overtake():
        assert scheduler.schedule(0).user == "b"
        _fill(linear, destination, ["b1"])
        request = nnkiln.Request(x_of(1), queue=destination, user="b2")
        linear.submit_many([request])[0].result()
        scheduler.release()

    with ThreadPoolExecutor(1) as other:
        other.submit(overtake).result()
    assert destination.get(0) is None
    _fill(linear, destination, ["a1"])
    assert destination.get(0).user == "a1"
    assert destination.get(0) is None
    scheduler.release()
    assert [destination.get(0).user for _ in range(2)] == ["b1", "b2"]


def test_a_pipeline_of_many_threads_keeps_the_order(scheduler):
    model = loaded(nnkiln.Runtime(workers=2), "simple_linear")
    first, second = scheduler.queue(sync="ordered"), scheduler.queue(sync="atomic")
    seen, finished = [], threading.Event()

    def handle():
        while not finished.is_set():
            if job := scheduler.schedule(0.01):
                if job.queue is first:
                    model.submit({"x": job.result()["y"]}, queue=second)
                else:
                    seen.append(job.result()["y"][0])
                    if len(seen) == 2000:
                        finished.set()

    with ThreadPoolExecutor(4) as threads:
        handlers = [threads.submit(handle) for _ in range(4)]
        for number in range(2000):
            model.submit(x_of(number), queue=first)
        finished.wait(PATIENCE)
        finished.set()
    assert [handler.result() for handler in handlers] == [None] * 4
    assert seen == [9 * number + 16 for number in range(2000)]


def test_misuse(scheduler):
    for options in ({"priority": 8}, {"priority": -1}, {"sync": "serial"}, {"size": 0}):
        with pytest.raises(InvalidInput, match=next(iter(options))):
            scheduler.queue(**options)
    for bounded in (nnkiln.Queue, nnkiln.CompletionPool):
        with pytest.raises(InvalidInput, match="size"):
            bounded(0)
    with pytest.raises(InvalidInput, match="timeout"):
        scheduler.schedule("soon")
    with pytest.raises(InvalidState, match="schedule"):
        scheduler.queue().get(0)
