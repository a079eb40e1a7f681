"""Bursts: bound buffers, and state of their own."""

import pickle
import threading
import tracemalloc
import wave

import numpy as np
import pytest
from runtime.models import loaded, python_frames, source
from support import shared

import nnkiln
from nnkiln import Busy, InvalidInput, InvalidState


@pytest.fixture(scope="module")
def summing():
    return nnkiln.load(source("running_sum"))


def _summer(model, **options):
    return model.burst(state={"after": "before"}, **options)


def _step(burst, x):
    burst.inputs["x"][...] = x
    burst.run()
    return (-burst.outputs["y"]).tolist()


def test_a_run_enters_no_python_frame_and_allocates_nothing(summing):
    run = _summer(summing).run
    assert python_frames(run) == []
    tracemalloc.start()
    tracemalloc.clear_traces()
    run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak == 0


def test_a_guessed_size_that_does_not_suit_the_model_can_be_replaced(runtime):
    burst = loaded(runtime, "fold").burst()
    with pytest.raises(InvalidInput, match="Reshape"):
        burst.run()
    burst.bind(dims={"n": 4})
    burst.run()
    assert burst.outputs["y"].shape == (2, 2)


def test_a_thousand_bursts_have_a_state_each(summing):
    bursts = [_summer(summing) for _ in range(1000)]
    for step in (1, 2, 3):
        assert [_step(b, n) for n, b in enumerate(bursts)] == [[n * step] for n in range(1000)]


def test_reset_snapshot_and_restore(summing):
    burst, other = (_summer(summing, dims={"n": 2}) for _ in range(2))
    assert _step(burst, [1, 2]) == [1, 2]
    snapshot = burst.snapshot()
    for _ in range(2):
        assert _step(burst, 10) == [11, 12]
        burst.restore(snapshot)
    other.restore(pickle.loads(pickle.dumps(snapshot)))
    assert _step(other, 20) == [21, 22]
    burst.reset()
    assert _step(burst, 5) == [5, 5]
    for wrong in (summing.burst().snapshot(), b""):
        with pytest.raises(InvalidInput, match="snapshot"):
            burst.restore(wrong)


def test_bind_takes_the_callers_buffers_and_keeps_the_state(summing):
    burst = _summer(summing, dims={"n": 2})
    _step(burst, 1)
    x, y = np.array([3, 4], np.float32), bytearray(8)
    burst.bind(inputs={"x": x}, out={"y": y})
    burst.run()
    x[:] = 10
    burst.run()
    assert np.frombuffer(y, np.float32).tolist() == [-14, -15]
    burst.bind(inputs={"x": None}, out={"y": None})
    assert _step(burst, 1) == [15, 16]
    assert (x.tolist(), np.frombuffer(y, np.float32).tolist()) == ([10, 10], [-14, -15])


def test_bind_takes_new_shapes(summing):
    burst = _summer(summing)
    assert _step(burst, 1) == [1]
    burst.bind(dims={"n": 3})
    assert _step(burst, 2) == [2, 2, 2]
    burst.bind(inputs={"x": np.ones(2, np.float32)})
    assert _step(burst, 3) == [3, 3]
    burst.reset()
    assert _step(burst, 4) == [4, 4]


def test_a_bind_that_fails_changes_nothing(summing):
    burst = _summer(summing, dims={"n": 2})
    _step(burst, 1)
    for error, message, options in [
        (InvalidInput, "C-contiguous", {"inputs": {"x": np.zeros(4, np.float32)[::2]}}),
        (InvalidInput, "byte order", {"inputs": {"x": np.zeros(2, ">f4")}}),
        (InvalidInput, "one writable buffer", {"inputs": {"before": bytes(8)}}),
        (InvalidInput, "float64", {"inputs": {"x": np.zeros(2)}}),
        (InvalidInput, "no output 'z'", {"out": {"z": bytearray(8)}}),
        (nnkiln.OutputTooSmall, "7 bytes", {"out": {"y": bytearray(7)}}),
        (nnkiln.OutputTooSmall, "8 bytes", {"out": {"y": bytearray(8)}, "dims": {"n": 3}}),
    ]:
        with pytest.raises(error, match=message):
            burst.bind(**options)
    assert _step(burst, 1) == [2, 2]


@pytest.mark.parametrize(
    ("graph", "state", "message"),
    [
        ("running_sum", {"before": "after"}, "no output 'before'"),
        ("running_sum", {"after": "y"}, "no input 'y'"),
        ("running_sum", {"after": "x", "y": "x"}, "two outputs to one input"),
        ("running_sum", ["after"], "must be a dict"),
        ("nonzero", {"at": "x"}, "cannot feed input 'x'"),
    ],
)
def test_state_that_cannot_be_fed_back(runtime, graph, state, message):
    with pytest.raises(InvalidInput, match=message):
        loaded(runtime, graph).burst(state=state)


def test_state_may_grow(runtime):
    burst = loaded(runtime, "history").burst(state={"present": "past"}, dims={"n": 0})

    def extend(*values):
        for value in values:
            burst.inputs["x"][0] = value
            burst.run()
        return burst.outputs["present"].tolist()

    assert extend(1, 2) == [1, 2]
    snapshot = burst.snapshot()
    assert extend(3) == [1, 2, 3]
    burst.restore(snapshot)
    burst.bind(inputs={"x": np.zeros(1, np.float32)})
    assert extend(4) == [1, 2, 4]
    burst.reset()
    assert extend(5) == [5]


def test_a_result_may_change_its_size(runtime):
    burst = loaded(runtime, "nonzero").burst(dims={"n": 3})
    for x, expected in (([1, 0, 1], [0, 2]), ([0, 0, 0], []), ([1, 1, 1], [0, 1, 2])):
        burst.inputs["x"][:] = x
        burst.run()
        assert burst.outputs["at"].tolist() == [expected]


def test_a_burst_follows_its_inputs_from_variant_to_variant(runtime):
    burst = loaded(runtime, "sum_over").burst()
    burst.inputs["x"][:] = 1
    for axis, expected in ((1, [3, 3]), (0, [2, 2, 2]), (1, [3, 3])):
        burst.inputs["axis"][0] = axis
        burst.run()
        assert burst.outputs["y"].tolist() == expected
        assert python_frames(burst.run) == []


def test_a_failed_run_feeds_nothing_back(runtime):
    x = np.array([1, 2, 3, 4], np.float32)
    burst = loaded(runtime, "pick").burst(state={"y": "x"}, inputs={"x": x, "at": [3, 2, 1, 9]})
    with pytest.raises(InvalidInput):
        burst.run()
    burst.inputs["at"][3] = 0
    burst.run()
    assert x.tolist() == [4, 3, 2, 1]


def test_variables_belong_to_the_burst():
    model = nnkiln.load(shared("models/tflm/mnist_lstm_float.tflite"))
    x = np.random.default_rng(0).random((1, 28, 28), np.float32)
    first, second = model(x), model(x)
    assert first.tobytes() != second.tobytes()
    one, two = (model.burst(inputs={model.inputs[0].name: x}) for _ in range(2))

    def step(burst):
        burst.run()
        return next(iter(burst.outputs.values())).tobytes()

    fresh = one.snapshot()
    assert step(one) == first.tobytes()
    two.restore(one.snapshot())
    assert step(one) == step(two) == second.tobytes()
    one.reset()
    two.restore(fresh)
    assert step(one) == step(two) == first.tobytes()
    model.reset()
    assert model(x).tobytes() == first.tobytes()
    assert step(one) == second.tobytes()


def test_streaming_voice_detection():
    """0.41153 is ONNX Runtime's mean over these frames, given to five places."""
    model = nnkiln.load(shared("models/silero/silero_vad.onnx"))
    with wave.open(str(shared("inputs/yes_1000ms.wav"))) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    samples = np.concatenate([np.zeros(64), samples])
    frame, chances = np.zeros((1, 576), np.float32), []
    inputs = {"input": frame, "sr": 16000}
    with model.burst(state={"stateN": "state"}, inputs=inputs) as burst:
        for start in range(0, 31 * 512, 512):
            frame[0] = samples[start : start + 576]
            burst.run()
            chances.append(burst.outputs["output"].item())
        assert python_frames(burst.run) == []
    assert np.mean(chances) == pytest.approx(0.41153, abs=1e-5)


def test_one_thread_at_a_time(gated, gate):
    burst = gated.burst(inputs=gate.inputs, out=gate.out)
    thread = threading.Thread(target=burst.run)
    thread.start()
    gate.await_begun()
    for call in (burst.run, burst.bind, burst.reset, burst.snapshot, burst.close):
        with pytest.raises(Busy):
            call()
    gate.open()
    thread.join()
    burst.run()
    assert burst.outputs["y"] == 2


def test_a_closed_burst(summing):
    x = bytearray(4)
    with _summer(summing, inputs={"x": x}) as burst:
        run = burst.run
        with pytest.raises(TypeError):
            burst.inputs["x"] = 1
    x.append(0)  # raises if anything still holds the buffer
    for call in (run, burst.bind, burst.reset, lambda: burst.outputs):
        with pytest.raises(InvalidState, match="closed"):
            call()
    burst.close()
