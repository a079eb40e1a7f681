"""No kernel touches a byte outside its buffers: each lies against a guard page, at either end."""

import signal
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from graphs import assert_matches, network, random_array, seeded
from hypothesis import given
from hypothesis import strategies as st
from kernels.driving import build_driver, compile_apart, drive
from kernels.problems import FAMILIES, chains
from kernels.test_kernels import HOST, TOLERANCES, each, each_family_on
from tiling import tiny_tiles

from nnkiln import targets
from nnkiln.frontends.common.indexing import true_positions
from nnkiln.ir import build, flow
from nnkiln.ir.interpreter import interpret
from nnkiln.ir.types import DTYPES, f32

ARCHITECTURES = [HOST, *(t for t in targets.TARGETS.values() if not t.isa.is_x86 and t != HOST)]
every_architecture = each(ARCHITECTURES)


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    made = {}

    def driver(architecture):
        if architecture not in made:
            made[architecture] = build_driver(architecture, tmp_path_factory.mktemp("driver"))
        return made[architecture]

    return driver


def check(drivers, model, arrays, target, tolerance=1e-5):
    program, buffers = compile_apart(model, target)
    expected = interpret(model.graph, [*arrays, *model.state])
    for guard_after in (True, False):
        command = drivers(target.isa.architecture)
        actual = drive(command, program, buffers, arrays, expected, guard_after=guard_after)
        assert_matches(actual, expected, tolerance)
    return program, buffers


@each_family_on(ARCHITECTURES)
def test_kernel_stays_inside_its_buffers(family, target, drivers):
    @seeded(3 if family == "winograd" else 5)
    @given(FAMILIES[family])
    def run(problem):
        model = network(problem.function, problem.arrays, problem.symbolic)
        check(drivers, model, problem.arrays, target, TOLERANCES.get(family, 1e-5))

    run()


@every_architecture
def test_a_region_stays_inside_its_buffers(target, drivers):
    @seeded(8)
    @given(chains(), st.integers(0, 1000))
    def run(problem, seed):
        model = network(problem.function, problem.arrays, problem.symbolic)
        with tiny_tiles(seed):
            check(drivers, model, problem.arrays, target, 1e-4)

    run()


@every_architecture
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_elementwise_tails_of_every_type(target, is_symbolic, drivers):
    random = np.random.default_rng(0)
    arrays = [random_array(random, (3, 37), dtype) for dtype in DTYPES]

    def function(*inputs):
        rows = [random_array(random, (3, 1), x.dtype) for x in inputs]
        picked = [build.where(inputs[0], x, row) for x, row in zip(inputs, rows, strict=True)]
        return [*picked, *(build.cast(x, f32) for x in inputs)]

    symbolic = {(index, 1): "n" for index in range(len(arrays) * is_symbolic)}
    check(drivers, network(function, arrays, symbolic), arrays, target)


@every_architecture
def test_state_and_blocks_that_grow(target, drivers):
    x, total = (random_array(np.random.default_rng(seed), (37,), f32) for seed in (0, 1))

    def function(x, total):
        def grow(count, carried):
            return count < 3, [build.concat([carried[0] * 2, total], 0)], [x + total]

        grown, stacked = flow.repeat_while(build.constant(True), [x], grow)
        return [grown, stacked, build.gather(x, true_positions(x > 0)), total + x]

    model = network(function, [x, total])
    model = replace(model, inputs=model.inputs[:1], outputs=model.outputs[:3], state=(total,))
    program, buffers = check(drivers, model, [x], target)
    assert program.blocks > 0
    assert {"state", "workspace"} <= {buffer.kind for buffer in buffers}


@pytest.mark.parametrize("kind", ["weights", "workspace"])
def test_the_guards_catch_one_element_too_many(kind, drivers):
    x, row = np.ones((3, 5), f32), np.arange(5, dtype=f32)
    model = network(lambda x: build.scan("add", build.scan("add", x + row, 0), 1), [x])
    program, buffers = compile_apart(model, HOST)
    victim = max((b for b in buffers if b.kind == kind), key=lambda buffer: buffer.bytes)
    victim.bytes -= 4
    victim.content = None if victim.content is None else victim.content.ravel()[:-1]
    with pytest.raises(subprocess.CalledProcessError) as caught:
        drive(drivers(HOST.isa.architecture), program, buffers, [x], [x], guard_after=True)
    assert caught.value.returncode == -signal.SIGSEGV
