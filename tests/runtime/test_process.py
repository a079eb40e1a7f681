"""Forking, exiting, signals, idleness and memory, each in an interpreter of its own."""

import pytest
from runtime.models import run_script, source
from support import needs_posix, needs_proc

START = """
import os, signal, sys, threading, time
import numpy as np
import nnkiln
from runtime.models import PATIENCE, Gate, eventually, loaded, resident_bytes, x_of

runtime, gate = nnkiln.Runtime(), Gate()
linear, gated = loaded(runtime, "affine"), loaded(runtime, "gate", loop_timeout=1000)

def in_child(check):
    if not (child := os.fork()):
        try:
            signal.alarm(PATIENCE)
            check()
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def threads():
    return set(os.listdir("/proc/self/task"))
"""


def _run(text):
    return run_script(START, text)


@needs_posix
def test_a_child_fails_the_jobs_it_inherits_and_runs_its_own():
    _run("""
        import select
        queue, pool = nnkiln.Queue(4), nnkiln.CompletionPool(2)
        queue.fileno()
        ended = linear.submit(x_of(5), queue=queue)
        ended.result()
        jobs = [gate.occupy(gated, queue=queue, pool=pool), linear.submit(x_of(1), pool=pool)]

        def check():
            assert all(isinstance(job.error, nnkiln.InvalidState) for job in jobs)
            assert not jobs[1].cancel()
            assert [queue.get(0) for _ in range(3)] == [ended, jobs[0], None]
            assert not select.select([queue], [], [], 0)[0]
            gated.unload()
            assert linear.submit(x_of(8), pool=pool, queue=queue) is queue.get()
            assert ended.result()["y"] == 19

        in_child(check)
        assert select.select([queue], [], [], 0)[0]
        gate.open()
        assert [job.result()["y"] for job in jobs] == [2, 7]
    """)


@needs_posix
def test_forking_while_threads_run_models():
    _run("""
        square = loaded(nnkiln.Runtime(workers=2), "square", threads=2)
        x, stop = np.ones((96, 96), np.float32), threading.Event()
        burst = square.burst(inputs={"x": x})
        scheduler = nnkiln.Scheduler()
        queue = scheduler.queue(sync="atomic")

        def by_event():
            job = square.submit({"x": x}, queue=queue)
            while scheduler.schedule() is not job:
                pass
            return job.result()["y"]

        def by_burst():
            burst.run()
            return burst.outputs["y"]

        def repeat(call):
            while not stop.is_set():
                assert np.all(call() == 96)

        def check():
            assert all(np.all(call() == 96) for call in calls)
            square.unload()

        calls = [lambda: square(x), by_event, by_burst]
        by_event()
        scheduler.release()
        others = [threading.Thread(target=repeat, args=[call], daemon=True) for call in calls]
        for thread in others:
            thread.start()
        for _ in range(20):
            in_child(check)
        stop.set()
        for thread in others:
            thread.join()
    """)


def test_the_interpreter_exits_with_work_pending():
    output = _run("""
        queue = nnkiln.Queue()
        gate.occupy(gated)
        jobs = [linear.submit(x_of(n), queue=queue) for n in range(100)]
        threading.Thread(target=jobs[0].result, daemon=True).start()
        busy = loaded(nnkiln.Runtime(workers=2), "square", threads=2)
        for _ in range(200):
            busy.submit({"x": np.ones((300, 300), np.float32)})
        print("leaving")
    """)
    assert output == "leaving\n"


def test_ctrl_c_interrupts_every_wait():
    _run("""
        job = gate.occupy(gated)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for wait in (job.result, nnkiln.Queue().get, nnkiln.Scheduler().schedule, gated.unload):
            main = threading.main_thread().ident

            def interrupt():
                eventually(lambda: sys._current_frames()[main].f_code.co_name == "await_change")
                signal.raise_signal(signal.SIGINT)

            threading.Thread(target=interrupt).start()
            try:
                wait()
                raise AssertionError("the wait ended by itself")
            except KeyboardInterrupt:
                pass
        assert gated.info.state == "loaded"
        gate.open()
        assert job.result()["y"] == gated.run(gate.inputs)["y"] == 2
    """)


def test_a_burst_survives_ctrl_c_during_its_run():
    _run("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        swapped = np.zeros(1, np.dtype(np.int64).newbyteorder())  # so that Python ends the run
        burst = gated.burst(inputs=gate.inputs, out={**gate.out, "y": swapped})

        def interrupt():
            gate.await_begun()
            signal.raise_signal(signal.SIGINT)
            gate.open()

        threading.Thread(target=interrupt).start()
        try:
            burst.run()
            time.sleep(PATIENCE)
        except KeyboardInterrupt:
            burst.run()
        assert swapped == 2
    """)


@needs_proc
def test_workers_start_late_sleep_when_idle_and_end_with_their_runtime():
    _run("""
        import gc
        before = threads()
        model = loaded(nnkiln.Runtime(workers=3), "square", threads=2)
        assert threads() == before
        # Only a long run starts the pool. This one is long even for the widest vectors.
        model.submit({"x": np.ones((512, 512), np.float32)}).result()
        started = threads() - before
        assert len(started) == 3 + 1

        def status():
            texts = [open(f"/proc/self/task/{thread}/status").readlines() for thread in started]
            return [line for text in texts for line in text if "ctxt" in line or "State" in line]

        eventually(lambda: "".join(status()).count("sleeping") == 4)

        def never_wakes():
            earlier = status()
            time.sleep(0.3)
            return status() == earlier and "running" not in "".join(earlier)

        eventually(never_wakes)
        del model
        gc.collect()
        eventually(lambda: len(threads() - before) == 1)  # the pool serves the whole process
    """)


@pytest.mark.parametrize(
    ("count", "call"),
    [
        (1_000_000, "linear(x), burst.run()"),
        (10_000, "linear.submit(inputs), linear.submit(inputs, queue=queue), queue.get()"),
        (2_000, "late.submit({'x': ones}).result(), late(ones)"),
        (200, "square.unload(), square.load(), square(matrix)"),
    ],
    ids=["calls", "jobs", "late outputs", "reloads"],
)
def test_memory_is_flat(count, call):
    """Each case would grow by over a megabyte if it lost one of the objects that a call makes."""
    output = _run(f"""
        inputs, queue, burst = x_of(5), nnkiln.Queue(), linear.burst()
        x, ones, matrix = inputs["x"], np.ones(200, np.int32), np.ones((100, 100), np.float32)
        late, square = loaded(runtime, "nonzero"), loaded(runtime, "square")

        def resident_after(count):
            for _ in range(count):
                {call}
            return resident_bytes()

        before = resident_after({count // 10})
        print(resident_after({count}) - before)
    """)
    assert int(output) < 512 * 1024


def test_jobs_on_a_warm_cache_import_no_compiler(tmp_path):
    script = f"""
        import sys
        import nnkiln
        assert not {{"asyncio", "concurrent.futures"}} & set(sys.modules)
        model = nnkiln.load(sys.argv[1], cache={str(tmp_path)!r})
        model.burst().run()
        assert model.submit({{"x": [5]}}).result()["y"] == 19
        print(sorted({{"onnx", "llvmlite", "nnkiln.compiler"}} & set(sys.modules)))
    """
    path = tmp_path / "linear.onnx"
    path.write_bytes(source("affine"))
    assert run_script(script, arguments=[path]) != "[]\n"
    assert run_script(script, arguments=[path]) == "[]\n"
