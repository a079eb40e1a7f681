"""The caller's memory: raw buffers, segments, sizes, and results that do not fit."""

import array
import mmap
import tracemalloc
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from runtime.models import PATIENCE, loaded, run_script, source

import nnkiln
from nnkiln import InvalidInput, OutputTooSmall, Segments

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


def _in_burst(model, inputs, **options):
    with model.burst(inputs=inputs, **options) as burst:
        burst.run()
        return dict(burst.outputs)


MODES = {
    "sync": nnkiln.Model.run,
    "job": lambda model, *a, **options: model.submit(*a, **options).result(PATIENCE),
    "many": lambda model, *a, **options: model.run_many([nnkiln.Request(*a, **options)])[0],
    "burst": _in_burst,
}


@pytest.fixture(params=MODES)
def run(request):
    return MODES[request.param]


@pytest.fixture(scope="module")
def pair():
    return nnkiln.load(source("pair"))


@pytest.fixture(scope="module")
def nonzero():
    return nnkiln.load(source("nonzero"))


def _mapped(content):
    pages = mmap.mmap(-1, len(content))
    pages[:] = content
    return pages


@pytest.mark.parametrize(
    "make",
    [
        bytearray,
        _mapped,
        lambda content: memoryview(bytearray(b"." + content))[1:],
        lambda content: memoryview(bytearray(content)).cast("f", (2, 3)),
        lambda content: array.array("f", content),
    ],
    ids=["bytearray", "mmap", "unaligned", "shaped", "array"],
)
def test_any_buffer_is_used_in_place(pair, run, make):
    y = make(bytes(24))
    result = run(pair, {"x": make(X.tobytes())}, out={"neg": y})
    assert bytes(y) == (-X).tobytes()
    assert np.shares_memory(result["neg"], np.frombuffer(y, np.uint8))
    np.testing.assert_array_equal(result["abs"], abs(X), strict=True)


def test_a_raw_input_is_not_copied(runtime, run):
    model, inputs = loaded(runtime, "largest"), {"x": bytes(8 << 20) + b"\7"}
    assert run(model, inputs)["y"] == 7
    tracemalloc.start()
    run(model, inputs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20


def test_shared_memory_that_another_process_filled(pair, run):
    x, y = (SharedMemory(create=True, size=24) for _ in range(2))
    try:
        run_script(f"""
            from multiprocessing import resource_tracker, shared_memory
            resource_tracker.register = lambda *_: None  # or the memory would end with this process
            memory = shared_memory.SharedMemory({x.name!r})
            memory.buf[:24] = {X.tobytes()!r}
        """)
        run(pair, {"x": x}, out={"abs": y.buf})
        assert bytes(y.buf[:24]) == abs(X).tobytes()
    finally:
        for memory in (x, y):
            memory.unlink()
            memory.close()  # raises if anything still holds the buffer


def test_a_mapping_cannot_be_closed_under_a_job(runtime, gated, gate):
    gate.occupy(gated)
    pages = _mapped(X.tobytes())
    job = loaded(runtime, "pair").submit({"x": pages})
    with pytest.raises(BufferError):
        pages.close()
    gate.open()
    job.result(PATIENCE)
    pages.close()


def test_segments_may_be_empty_uneven_and_too_long(pair, run):
    raw = X.tobytes()
    parts = [bytearray(b"\xff" * size) for size in (0, 5, 0, 30, 4)]
    inputs = {"x": Segments([b"", raw[:1], np.frombuffer(raw[1:9], np.uint16), raw[9:], b""])}
    result = run(pair, inputs, out={"neg": Segments(parts)})
    assert b"".join(parts) == (-X).tobytes() + b"\xff" * 15
    np.testing.assert_array_equal(result["neg"], -X, strict=True)


@pytest.mark.parametrize("bad", [3, "text", [1.0], np.zeros(4)[::2], np.array([None])], ids=repr)
def test_a_segment_must_be_a_contiguous_buffer(bad):
    with pytest.raises(InvalidInput, match="segment 1"):
        Segments([b"fine", bad])


def test_segments_can_choose_a_variant(runtime, run):
    model = loaded(runtime, "sum_over")
    for axis in (1, 0):
        raw = np.int64(axis).tobytes()
        result = run(model, {"x": X, "axis": Segments([raw[:3], raw[3:]])})
        np.testing.assert_array_equal(result["y"], X.sum(axis))


def test_sizes_come_from_lengths_other_inputs_or_dims(runtime, run):
    grid, square, add = (loaded(runtime, name) for name in ("grid", "square", "batch_add"))
    for dims in ({"rows": 2}, {"columns": 3}, {"rows": 2, "columns": 3}):
        assert run(grid, {"x": bytes(12)}, dims=dims)["y"].shape == (2, 3)
    assert run(square, {"x": bytes(16)}, dims={"n": 2})["y"].shape == (2, 2)
    assert run(add, {"x1": bytes(48), "x2": np.ones((2, 3))})["y"].shape == (2, 3)
    assert run(add, {"x1": b"", "x2": Segments([])})["y"].shape == (0, 3)


@pytest.mark.parametrize(
    ("graph", "inputs", "dims", "message"),
    [
        ("grid", {"x": bytes(12)}, None, r"does not tell \['columns', 'rows'\]; pass dims="),
        ("square", {"x": bytes(16)}, None, r"does not tell \['n'\]"),
        ("grid", {"x": bytes(12)}, {"rows": 4}, "needs a multiple of 8"),
        ("pair", {"x": Segments([bytes(20), bytes(3)])}, None, "23 bytes.* multiple of 12"),
        ("pair", {"x": bytes(25)}, {"n": 2}, r"float32\[2, 3\] needs exactly 24"),
        ("pair", {"x": X}, {"n": 3}, "dims makes n 3, but the inputs make it 2"),
        ("pair", {"x": X}, {"m": 3}, "no dimension 'm'"),
        ("pair", {"x": X}, {"n": -1}, "dims needs n from 0"),
        ("pair", {"x": X}, [2], "dims must be a dict"),
        ("batch_add", {"x1": bytes(48), "x2": bytes(24)}, None, "needs exactly 48"),
    ],
)
def test_sizes_that_do_not_add_up(runtime, run, graph, inputs, dims, message):
    with pytest.raises(InvalidInput, match=message):
        run(loaded(runtime, graph), inputs, dims=dims)


@pytest.mark.parametrize("split", [False, True])
def test_an_output_one_byte_short_is_refused_whole(pair, run, split):
    memory = memoryview(bytearray(b"\xff" * 64))
    short = Segments([memory[30:40], memory[40:53]]) if split else memory[30:53]
    with pytest.raises(OutputTooSmall, match="'abs' has 23 bytes") as caught:
        run(pair, {"x": X}, out={"neg": memory[:24], "abs": short})
    assert caught.value.shapes == {"neg": (2, 3), "abs": (2, 3)}
    assert bytes(memory) == b"\xff" * 64


def test_a_result_sized_in_mid_run(nonzero, run):
    inputs = {"x": np.array([0, 5, 0, 7], np.int32)}
    expected = np.array([[1, 3]])
    np.testing.assert_array_equal(run(nonzero, inputs)["at"], expected, strict=True)
    assert run(nonzero, {"x": np.zeros(3, np.int32)})["at"].shape == (1, 0)
    memory = memoryview(bytearray(b"\xff" * 40))
    for room in (memory[:24], Segments([memory[:3], memory[3:16]])):
        memory[:] = b"\xff" * 40
        result = run(nonzero, inputs, out={"at": room, "twice": memory[24:]})
        assert bytes(memory) == expected.tobytes() + b"\xff" * 8 + (2 * inputs["x"]).tobytes()
        np.testing.assert_array_equal(result["at"], expected, strict=True)
    memory[:] = b"\xff" * 40
    with pytest.raises(OutputTooSmall) as caught:
        run(nonzero, inputs, out={"at": memory[:15], "twice": memory[24:]})
    assert caught.value.shapes == {"at": (1, 2), "twice": (4,)}
    assert bytes(memory) == b"\xff" * 40


def test_overlapping_outputs_are_refused(pair, run):
    memory, rows = memoryview(bytearray(64)), np.zeros((3, 3), np.float32)
    for out, message in [
        ({"neg": rows[:2], "abs": rows[1:]}, "output 'neg' overlaps output 'abs'"),
        ({"neg": memory[:24], "abs": memory[23:]}, "output 'neg' overlaps output 'abs'"),
        ({"neg": Segments([memory[:12], memory[11:24]])}, "output 'neg' overlaps itself"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            run(pair, {"x": X}, out=out)
    assert not rows.any()
    assert not any(memory)


def test_interleaved_outputs_do_not_overlap(pair, run):
    both = np.zeros((2, 3, 2), np.float32)
    run(pair, {"x": X}, out={"neg": both[..., 0], "abs": both[..., 1]})
    np.testing.assert_array_equal(both, np.stack([-X, abs(X)], -1))


def test_an_output_may_replace_an_input(runtime, run):
    x = np.arange(400, dtype=np.float32).reshape(20, 20) % 5
    expected = x @ x
    result = run(loaded(runtime, "square"), {"x": x}, out={"y": x})
    np.testing.assert_array_equal([x, result["y"]], [expected] * 2)


def test_a_read_only_output_is_refused(pair, run):
    for buffer in (bytes(24), Segments([bytearray(12), bytes(12)])):
        with pytest.raises(InvalidInput, match="'neg' is read-only"):
            run(pair, {"x": X}, out={"neg": buffer})
