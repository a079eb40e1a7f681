"""Steps that are played from a table, and code that is compiled in pieces."""

import numpy as np
import pytest
from graphs import check, compile_for, network, run_program, seeded
from hypothesis import given
from hypothesis import strategies as st
from kernels.problems import FAMILIES, chains
from tiling import tiny_tiles

import nnkiln
from nnkiln import targets
from nnkiln.codegen import module
from nnkiln.compiler.emit import hosted, tape
from nnkiln.compiler.pipeline import assemble
from nnkiln.frontends.common.indexing import true_positions
from nnkiln.ir import build, flow
from nnkiln.ir.types import f32

HOST = targets.find_runnable("host")


@pytest.fixture(autouse=True)
def always(monkeypatch):
    monkeypatch.setattr(hosted, "MIN_TAPED_LAUNCHES", 0)
    monkeypatch.setattr(tape, "MANY_REGISTERS", 30)
    monkeypatch.setattr(module, "PIECE_BYTES", 2000)


@pytest.mark.parametrize("family", ["cache", "movement", "pool", "ordering"])
def test_kernels(family):
    @seeded(6)
    @given(FAMILIES[family])
    def run(problem):
        assert (
            "play"
            in check(problem.function, problem.arrays, HOST, problem.symbolic).image.functions
        )

    run()


def test_regions_on_several_threads():
    @seeded(8)
    @given(chains(), st.integers(0, 1000))
    def run(problem, seed):
        with tiny_tiles(seed):
            program = check(
                problem.function, problem.arrays, HOST, problem.symbolic, tolerance=1e-4
            )
        alone, shared = (run_program(program, problem.arrays, threads) for threads in (1, 3))
        np.testing.assert_equal(shared, alone)

    run()


def test_sizes_from_data_and_a_loop_that_appends():
    def function(x):
        kept = build.gather(x, true_positions(x > 0))

        def append(_, carried):
            return None, [build.concat([carried[0], kept * 2], 0), carried[0]], []

        return flow.repeat(5, [x, x], append)

    for x in ([1, -2, 3, -4, 5], [-1] * 5):
        check(function, [np.array(x, f32)], HOST, {(0, 0): "n"})


@pytest.mark.parametrize(
    ("size", "error"), [(-1, nnkiln.InvalidInput), (2**22, nnkiln.LimitExceeded)]
)
def test_failures(size, error):
    def function(count):
        side = build.measure(count)
        return build.iota(side) + build.full((side, side, side), 1, count.dtype)

    program = compile_for(network(function, [np.array(1)]), HOST)
    assert run_program(program, [np.array(2)])[0].shape == (2, 2, 2)
    with pytest.raises(error):
        run_program(program, [np.array(size)])


def scaled_layers(*tensors):
    return [build.apply("tanh", x * (0.1 + index)) for index, x in enumerate(tensors)]


def test_layers_that_differ_in_scales_and_dimensions_share_a_kernel():
    arrays = [np.ones((size, 7), f32) for size in range(1, 9)]
    symbolic = {(index, 0): f"n{index}" for index in range(8)}
    check(scaled_layers, arrays, HOST, symbolic)
    text = assemble(network(scaled_layers, arrays, symbolic), HOST)[0].module.text()
    assert text.count("define hidden void @elementwise") == 1


def test_the_code_does_not_depend_on_the_number_of_cores(monkeypatch):
    arrays = [np.ones((size, 7), f32) for size in range(1, 9)]
    made = []
    for cores in (1, 5):
        monkeypatch.setattr(module, "usable_cpus", lambda cores=cores: cores)
        made.append(assemble(network(scaled_layers, arrays), HOST)[0].module.objects())
    assert len(made[0]) > 3 and made[0] == made[1]
