"""Requests: their validation, their pools, and what each way of running reports."""

import mmap
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from nnapi.corpus import EXECUTORS
from nnapi.graphs import FLOATS, adder, end_to_end, single

from nnkiln import InvalidInput, InvalidState, nnapi
from nnkiln.nnapi import Argument, OutputShape, Request, Status


@pytest.fixture(params=EXECUTORS)
def execute(request):
    return lambda prepared, asked: EXECUTORS[request.param](prepared, asked, False)


def test_an_output_of_unknown_rank_is_unspecified_but_a_scalar_is_not():
    request = end_to_end(bytearray(8), [4], [4])
    unranked = single("ABS", [(FLOATS, (1,))], [(FLOATS, ())])
    nnapi.validate_request(request, unranked)
    with pytest.raises(InvalidInput, match="output 0, operand 1: its rank must be known"):
        nnapi.validate_request(request, unranked, allow_unspecified_output=False)
    scalar = single("RANK", [(FLOATS, (1,))], [("INT32", ())])
    nnapi.validate_request(request, scalar, allow_unspecified_output=False)


GOOD = Argument(0, 0, 8, dimensions=(1, 2))


@pytest.mark.parametrize(
    ("inputs", "output", "rule"),
    [
        ([GOOD], GOOD, "it has 1 inputs, not 2"),
        ([GOOD, None], GOOD, "input 1, operand 1: it is omitted"),
        ([GOOD, (0, 0, 8)], GOOD, "tuple is no nnapi.Argument"),
        ([GOOD, Argument(2, 0, 8)], GOOD, "there is no pool 2"),
        ([GOOD, Argument(-1, 0, 8)], GOOD, "there is no pool -1"),
        ([GOOD, Argument(0, 0, 8)], GOOD, "sizes must be known"),
        ([GOOD, Argument(0, 0, 8, dimensions=(2,))], GOOD, "differ in rank"),
        ([GOOD, Argument(0, 0, 8, dimensions=(2, 1))], GOOD, "disagree on axis 1"),
        ([GOOD, Argument(0, 0, 8, dimensions=(2**31, 2))], GOOD, "32 bits"),
        ([GOOD, Argument(0, 0, 4, dimensions=(1, 2))], GOOD, "has 4 bytes, but .* takes 8"),
        ([GOOD, GOOD], Argument(0, 0, 8, dimensions=(1, 0)), "repeat every size"),
        ([GOOD, GOOD], Argument(0, 9, 8), "output 0, operand 3: .* outside a pool of 16"),
        ([GOOD, GOOD], Argument(0, 2**32 - 4, 8), "outside a pool of 16"),
        ([GOOD, GOOD], Argument(0, 8, -4), "outside a pool of 16"),
        ([GOOD, GOOD], Argument(1, 0, 8), "read-only"),
    ],
)
def test_a_bad_request_is_refused(inputs, output, rule, execute):
    request, model = Request(inputs, [output], [bytearray(16), bytes(16)]), adder((0, 2))
    with pytest.raises(InvalidInput, match=rule) as caught:
        nnapi.validate_request(request, model)
    result = execute(nnapi.prepare(model), request)
    assert result == nnapi.Result(Status.INVALID_ARGUMENT, message=str(caught.value))


def test_every_pool_must_be_open_memory():
    closed = mmap.mmap(-1, 8)
    closed.close()
    good = end_to_end(bytearray(24), [8, 8], [8])
    for pool in (None, closed, np.zeros((2, 2))[:, 0]):
        with pytest.raises(InvalidInput, match="pool 1"):
            nnapi.validate_request(Request(good.inputs, good.outputs, [*good.pools, pool]), adder())


FILL = """
import mmap, struct, sys
with open(sys.argv[1], "r+b") as file, mmap.mmap(file.fileno(), 0) as pool:
    struct.pack_into("<4f", pool, 0, 1, 2, 30, 40)
"""


def test_another_process_fills_a_pool(tmp_path, execute):
    path = tmp_path / "pool"
    path.write_bytes(bytes(24))
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as pool:
        request = end_to_end(pool, [8, 8], [8])
        subprocess.run([sys.executable, "-c", FILL, path], check=True)
        assert execute(nnapi.prepare(adder()), request).status == Status.NONE
    assert np.fromfile(path, np.float32)[4:].tolist() == [31, 42]


@pytest.mark.parametrize(("room", "status"), [(8, Status.NONE), (7, 3)])
def test_shared_memory_can_be_closed_after_a_run(execute, room, status):
    pool, prepared = SharedMemory(create=True, size=24), nnapi.prepare(adder())
    try:
        pool.buf[:16] = np.float32([1, 2, 3, 4]).tobytes()
        assert execute(prepared, end_to_end(pool, [8, 8], [room])).status == status
        assert bytes(pool.buf[16:24]) == (bytes(8) if status else np.float32([4, 6]).tobytes())
        pool.close()
    finally:
        pool.unlink()


def test_arguments_may_be_unaligned_and_outputs_roomy(execute):
    pool = bytearray(b"\xff" + np.arange(64, dtype=np.float32).tobytes() + b"\xff" * 300)
    x = Argument(0, 1, 256, dimensions=(64,))
    result = execute(nnapi.prepare(adder((), ())), Request([x, x], [Argument(0, 259, 298)], [pool]))
    assert result.output_shapes == (OutputShape((64,), True),)
    assert pool[257:] == b"\xff" * 2 + np.arange(0, 128, 2, np.float32).tobytes() + b"\xff" * 42


def test_each_output_says_whether_it_had_room(execute):
    prepared = nnapi.prepare(single("SPLIT", [(FLOATS, (6,)), 0, 3], [(FLOATS, (0,))] * 3))
    pool = np.arange(10, dtype=np.float32)
    for length, status in [(7, Status.OUTPUT_INSUFFICIENT_SIZE), (8, Status.NONE)]:
        outputs = [Argument(0, 24, 8), None, Argument(0, 32, length)]
        result = execute(prepared, Request([Argument(0, 0, 24)], outputs, [pool]))
        assert result.status == status
        assert result.output_shapes == tuple(OutputShape((2,), ok) for ok in (1, 1, length == 8))
    assert pool[6:].tolist() == [0, 1, 4, 5]


def test_a_result_must_have_the_shape_that_the_request_states(execute):
    outputs = [Argument(0, 8, 12, dimensions=(3,))]
    request = Request([Argument(0, 0, 8)] * 2, outputs, [bytearray(20)])
    result = execute(nnapi.prepare(adder((2,), (0,))), request)
    assert result.status == Status.INVALID_ARGUMENT
    assert "[2], not the request's [3]" in result.message


def test_a_run_that_fails_gives_a_status(execute):
    model = single("GATHER", [np.zeros(2), 0, ("TENSOR_INT32", (1,))], [(FLOATS, (1,))])
    result = execute(nnapi.prepare(model), end_to_end(np.int32([2, 0]), [4], [4]))
    assert (result.status, result.output_shapes) == (Status.INVALID_ARGUMENT, ())
    assert "GATHER" in result.message


def test_a_burst_follows_new_contents_new_shapes_and_failures():
    pool = np.zeros(8, np.float32)

    def doubling(count, room):
        x = Argument(0, 0, 4 * count, dimensions=(count,))
        return Request([x, x], [Argument(0, 16, room)], [pool])

    two, four, short = doubling(2, 8), doubling(4, 16), doubling(4, 15)
    with nnapi.prepare(adder((0,))).burst() as burst:
        for step, request in enumerate([short, two, two, four, short, short, four, two]):
            pool[:] = step
            result, (count,) = burst.execute(request), request.inputs[0].dimensions
            assert result.output_shapes == (OutputShape((count,), request is not short),)
            assert request is short or pool[4 : 4 + count].tolist() == [2 * step] * count
    with pytest.raises(InvalidState, match="closed"):
        burst.execute(two)


def test_a_burst_follows_inputs_that_decide_the_shape():
    model = single("TRANSPOSE", [(FLOATS, (1, 2)), ("TENSOR_INT32", (2,))], [(FLOATS, (0, 0))])
    pool = np.zeros(6, np.int32)
    given = end_to_end(pool, [8, 8], [8])
    omitted = Request([given.inputs[0], None], given.outputs, [pool])
    with nnapi.prepare(model).burst() as burst:
        for request, perm, shape in [
            (given, (0, 1), (1, 2)),
            (given, (1, 0), (2, 1)),
            (omitted, (0, 1), (2, 1)),
            (given, (0, 1), (1, 2)),
        ]:
            pool[2:4] = perm
            assert burst.execute(request).output_shapes == (OutputShape(shape, True),)


def test_threads_share_a_prepared_model(execute):
    prepared, pools = nnapi.prepare(adder()), [np.full(6, i, np.float32) for i in range(16)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda pool: execute(prepared, end_to_end(pool, [8, 8], [8])), pools))
    assert [pool[5] for pool in pools] == list(range(0, 32, 2))


def test_an_execution_keeps_its_result():
    execution = nnapi.prepare(adder()).submit(end_to_end(bytearray(24), [8, 8], [8]))
    assert execution.result() is execution.result(timeout=0)
    assert execution.done()


def test_prepare_takes_a_blob_and_checks_its_options():
    blob = nnapi.prepare(adder()).cache_blob()
    prepared = nnapi.prepare(adder(), cache=False, cache_blob=blob)
    assert prepared.execute(end_to_end(bytearray(24), [8, 8], [8])).status == Status.NONE
    for options in ({"loop_timeout": 16}, {"loop_timeout": 0}, {"constants": {}}):
        with pytest.raises(InvalidInput, match=next(iter(options))):
            nnapi.prepare(adder(), **options)
