"""`model(...)` and `model.run`: every kind of argument, every option and every message."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runtime.models import loaded, python_frames, resident_bytes, source
from support import needs_proc, shared

import nnkiln
from nnkiln import Dim, InvalidInput, targets

X = np.arange(-6, 6, dtype=np.float32).reshape(4, 3)
HUGE_ROWS = (32 << 20) // X[0].nbytes


@pytest.fixture(scope="module")
def pair():
    return nnkiln.load(source("pair"))


class Foreign:
    """A tensor of another library."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def _unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def _read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


LAYOUTS = {
    "clean": np.copy,
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "unaligned": _unaligned,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "subclass": lambda x: x.copy().view(np.recarray),
}
OTHERS = {
    "read-only": _read_only,
    "list": np.ndarray.tolist,
    "dlpack": Foreign,
    "strided dlpack": lambda x: Foreign(np.asfortranarray(x)),
}


@pytest.mark.parametrize("kind", [*LAYOUTS, *OTHERS])
def test_any_array_gives_the_clean_answer(pair, kind):
    x = {**LAYOUTS, **OTHERS}[kind](X)
    for results in (pair(x), pair.run({"x": x}).values(), pair.submit({"x": x}).result().values()):
        for result, expected in zip(results, (-X, abs(X)), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("kind", LAYOUTS)
def test_any_array_can_take_a_result(pair, kind):
    first, second, third = (LAYOUTS[kind](np.zeros_like(X)) for _ in range(3))
    results = pair(X, out=(first, None))
    pair.run({"x": X}, out={"abs": second})
    pair.submit({"x": X}, out={"abs": third}).result()
    np.testing.assert_array_equal(
        [first, second, third, *results], [-X, abs(X), abs(X), -X, abs(X)]
    )
    assert np.shares_memory(results[0], first)


def test_unaligned_arrays_in_a_real_network():
    model = nnkiln.load(source("mnist-12"))
    x = np.random.default_rng(0).random((1, 1, 28, 28), np.float32)
    y = _unaligned(np.zeros((1, 10), np.float32))
    assert model(_unaligned(x), out=y) is y
    assert y.tobytes() == model(x).tobytes()


def test_results_are_ordered_fresh_and_owned(pair):
    first, second = pair.run({"x": X}), pair.run({"x": X + 100})
    assert list(first) == [tensor.name for tensor in pair.outputs] == ["neg", "abs"]
    np.testing.assert_array_equal(first["neg"], -X)
    assert all(array.flags.owndata and array.flags.writeable for array in second.values())
    x = X.ravel()
    assert not np.shares_memory(nnkiln.load(source("identity"))(x), x)


def test_a_large_result_that_the_data_sizes_outlives_later_runs_and_its_model():
    model, x = nnkiln.load(source("nonzero")), np.ones(300_000, np.int32)
    first = model(x)[0]
    x[:100] = 0
    second = model(x)[0]
    assert not first.flags.owndata, "it was copied"
    second[0, 0] = -1
    model.unload()
    del model
    gc.collect()
    np.testing.assert_array_equal(first, [np.arange(300_000)])
    np.testing.assert_array_equal(second, [[-1, *range(101, 300_000)]])


def test_huge_results_reuse_only_the_memory_that_was_dropped(pair):
    x = np.resize(X, (HUGE_ROWS, 3))
    first = pair(x)
    row = first[0][-1:]
    del first
    for scale in (2, 3, 4):
        negative, positive = pair(x * scale)
        assert not np.shares_memory(negative, row) and not np.shares_memory(negative, positive)
        assert np.array_equal(negative, -scale * x) and np.array_equal(positive, scale * abs(x))
    np.testing.assert_array_equal(row, -x[-1:])
    del row, negative, positive
    place = weakref.ref(pair(x)[0].base)
    assert pair(x)[0].base is place()


def test_a_small_call_lets_go_of_huge_results_memory(pair):
    x = np.resize(X, (HUGE_ROWS, 3))
    kept, dropped = pair(x)[0], weakref.ref(pair(x)[0].base)
    assert dropped() is not None
    assert pair(X)[0].flags.owndata
    assert dropped() is None
    assert np.array_equal(kept, -x) and kept.flags.writeable


@needs_proc
def test_results_that_the_data_sizes_are_freed():
    model, x = nnkiln.load(source("nonzero")), np.ones(1_000_000, np.int32)
    model(x)
    before = resident_bytes()
    for _ in range(30):
        model(x)
    assert resident_bytes() - before < 10 * 8 * x.size


def test_inputs_are_matched_by_name(runtime):
    model = loaded(runtime, "pick")
    assert model.run({"at": np.array([2], np.longlong), "x": (5, 6, 7, 8)})["y"] == 7


def test_an_empty_batch(pair):
    for out in (None, (np.zeros((0, 3), np.float32), bytearray())):
        assert [result.shape for result in pair(X[:0], out=out)] == [(0, 3)] * 2


def test_a_larger_buffer_takes_the_result_at_its_start(pair):
    room = np.full(20, 99, np.float32)
    result, _ = pair(X, out=[room, None])
    assert result.shape == (4, 3)
    assert room.tolist() == [*-X.ravel(), *[99] * 8]


def test_a_call_enters_no_python_frame(pair, runtime):
    assert python_frames(pair, X) == python_frames(pair, X, out=None) == []
    assert python_frames(pair, X, out=pair(X)) == []
    varied, x = loaded(runtime, "sum_over"), X[:2]
    for axis in np.array([[0], [1]]):
        varied(x, axis)
        assert python_frames(varied, x, axis) == []


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X.astype(float), r"'x' is float64\[4, 3\], but the model expects float32\[n, 3\]"),
        (X.view(np.uint8), r"'x' is uint8\[4, 12\]"),
        (X.T, r"'x' has shape \[3, 4\], but the model expects float32\[n, 3\]"),
        (X[0], r"'x' has shape \[3\]"),
        (np.array([["a"] * 3]), "'x' is an array of <U1"),
        (None, "'x' is NoneType"),
        ("text", "'x' is str"),
        ([[1, 2, 3], [4]], r"'x' must be float32\[n, 3\]"),
        ([["a"] * 3], "'x' holds things other than numbers"),
    ],
    ids=range(9),
)
def test_a_wrong_input_says_what_came_and_what_was_expected(pair, x, message):
    for call in (lambda: pair(x), lambda: pair.submit({"x": x})):
        with pytest.raises(InvalidInput, match=message):
            call()


def test_numbers_must_fit_an_integer_input(linear):
    with pytest.raises(InvalidInput, match="holds float64 values"):
        linear([1.5])
    with pytest.raises(InvalidInput, match="values from 2147483648 to 2147483648"):
        linear([2**31])


def test_wrong_names_and_counts(pair, runtime):
    for call, message in [
        (lambda: pair(), r"takes the inputs \['x'\], but got 0"),
        (lambda: pair(X, X), "but got 2"),
        (lambda: pair.run({}), "input 'x' is missing"),
        (lambda: pair.run({"x": X, "z": X}), r"no input 'z'; its inputs are \['x'\]"),
        (lambda: pair.run([X]), "takes a dict"),
        (lambda: pair.run({"x": X}, out={"y": X}), "no output 'y'"),
        (lambda: pair.run({"x": X}, out=X), "out must be a dict"),
        (lambda: pair(X, out=X.copy()), r"a buffer for each of \['neg', 'abs'\], but has 1"),
        (lambda: pair(X, out=(X.astype(int), None)), r"'neg' is int64\[4, 3\], but the result is"),
        (lambda: pair(X, out=(_read_only(X), None)), "'neg' is read-only"),
        (lambda: pair(X, out=(3, None)), "must be an array or a buffer, not int"),
        (lambda: pair(X, out=(np.zeros(30, "f")[::2], None)), "must be contiguous"),
        (lambda: loaded(runtime, "times")([1, 2, 3], [1, 2]), "cannot broadcast"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            call()
    with pytest.raises(InvalidInput, match="no input 'into'"):
        pair(X, into=None)


@pytest.mark.parametrize(
    "options",
    [
        {"threads": 0},
        {"threads": 65},
        {"threads": "many"},
        {"denormals": "zero"},
        {"loop_timeout": 0},
        {"loop_timeout": float("nan")},
        {"rounding": "nearest"},
        {"target": "pentium"},
        {"cache": 3},
        {"shapes": {"x": (2, 4)}},
        {"shapes": {"x": (2,)}},
        {"shapes": {"x": (-1, 3)}},
        {"shapes": [(2, 3)]},
        {"constants": [1]},
        {"name": 3},
    ],
    ids=str,
)
def test_a_bad_option_is_named(runtime, options):
    with pytest.raises(InvalidInput, match=next(iter(options))):
        runtime.create(source("pair"), **options)


def test_shapes_pins_or_bounds_a_dimension(runtime):
    pinned = loaded(runtime, "pair", shapes={"x": (4, None)})
    assert [tensor.shape for tensor in (*pinned.inputs, *pinned.outputs)] == [(4, 3)] * 3
    with pytest.raises(InvalidInput, match=r"expects float32\[4, 3\]"):
        pinned(X[:2])
    bounded = loaded(runtime, "pair", shapes={"x": (Dim("batch", min=2, max=3), 3)})
    assert bounded(X[:3])[0].shape == (3, 3)
    for x in (X, X[:1], X.tobytes()):
        with pytest.raises(InvalidInput, match="batch from 2 to 3"):
            bounded(x)


def test_constants_remove_an_input(runtime):
    model = loaded(runtime, "sum_over", constants={"axis": [1]})
    assert [tensor.name for tensor in model.inputs] == ["x"]
    assert model(X[:2]).tolist() == [-15, -6]


def test_targets_and_threads_agree(runtime):
    x = np.arange(128 * 128, dtype=np.float32).reshape(128, 128) % 7
    settings = [{"target": target.name} for target in targets.runnable_targets()]
    for options in (*settings, {"threads": 2}, {"threads": "auto"}):
        np.testing.assert_array_equal(loaded(runtime, "square", **options)(x), x @ x)


def test_the_oldest_variant_makes_room(runtime, monkeypatch):
    monkeypatch.setattr("nnkiln.runtime.core.variants.MAX_VARIANTS", 1)
    model, x = loaded(runtime, "sum_over"), X[:2]
    burst = model.burst(inputs={"x": x, "axis": np.array([0])})
    for axis in (1, 0, 1):
        assert model(x, [axis]).tolist() == x.sum(axis).tolist()
    burst.run()
    assert burst.outputs["y"].tolist() == x.sum(0).tolist()


@pytest.mark.parametrize("threads", [1, 2])
def test_denormals_are_flushed_only_within_a_run(runtime, threads):
    small = np.full(1 << 17, 1e-20, np.float32)
    expected = small * small
    assert 0 < expected[0] < np.finfo(np.float32).tiny
    flushing = loaded(runtime, "times", threads=threads)
    keeping = loaded(runtime, "times", threads=threads, denormals="keep")
    for model, result in ((flushing, 0), (keeping, expected), (flushing, 0)):
        assert np.all(model(small, small) == result)
        assert np.all(model.submit({"a": small, "b": small}).result()["y"] == result)
        assert (small * small).tobytes() == expected.tobytes()


def test_the_callers_flags_survive_a_failed_run(runtime):
    with pytest.raises(InvalidInput):
        loaded(runtime, "pick")([0] * 4, [9])
    assert (np.float32(1e-20) * np.float32(1e-20)).tobytes() != bytes(4)


@pytest.mark.parametrize("threads", [1, 2])
def test_many_python_threads(runtime, threads):
    model = loaded(runtime, "square", threads=threads)

    def work(seed):
        for size in np.random.default_rng(seed).integers(0, 100, 50):
            assert np.all(model(np.full((size, size), seed, np.float32)) == seed * seed * size)

    with ThreadPoolExecutor(20) as pool:
        list(pool.map(work, range(20)))
    assert model.stats().runs == 1000


def test_threads_take_turns_on_a_model_with_state():
    model = nnkiln.load(shared("models/tflm/mnist_lstm_float.tflite"))
    x = np.random.default_rng(0).random((1, 28, 28), np.float32)
    expected = sorted(model(x).tobytes() for _ in range(64))
    model.reset()
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: model(x).tobytes(), range(64))) == expected


def test_reference_counts_are_flat(runtime):
    model, late = loaded(runtime, "pick"), loaded(runtime, "nonzero")
    x, good, bad = np.ones(4, np.float32), np.array([0]), np.array([9])
    y, flags = np.zeros(1, np.float32), np.ones(2, np.int32)
    burst, failing = (model.burst(inputs={"x": x, "at": at}) for at in (good, bad))

    def exercise():
        for _ in range(300):
            model(x, good), model(x, good, out=y), model(x[::-1], good, out=(y,))
            model.submit({"x": x, "at": good}, out={"y": y}).result()
            late(flags), late.submit({"x": flags}).result(), burst.run()
            for call in (lambda: model(x, bad, out=y), lambda: model(x, x), failing.run):
                with pytest.raises(InvalidInput):
                    call()
        gc.collect()
        return [sys.getrefcount(o) for o in (x, good, bad, y, flags, x.dtype, good.dtype, None)]

    exercise()
    *before, none_before = exercise()
    *after, none_after = exercise()
    assert before == after
    assert abs(none_after - none_before) < 100  # the interpreter's own caches hold None
