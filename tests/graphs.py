"""Building small graphs of primitives, and comparing their compiled code with the references."""

import copy
from dataclasses import replace

import numpy as np
from hypothesis import HealthCheck, settings
from support import FULL, opencl_device

from nnkiln import dims, targets
from nnkiln.compiler.pipeline import compile_network
from nnkiln.ir.builder import Builder
from nnkiln.ir.interpreter import interpret
from nnkiln.ir.network import Network
from nnkiln.ir.types import TensorType
from nnkiln.loading.images import native_runtime
from nnkiln.program.signature import Port
from nnkiln.runtime.core.executable import Executable, RunOptions


def _emulated(target):
    """The target's tiles, packing and operand forms, in instructions that this machine has."""
    isa = replace(
        targets.find_runnable("host").isa,
        name=f"emulated {target.name}",
        vector_bytes=target.isa.vector_bytes,
        registers=target.isa.registers,
        wide_dot=target.isa.wide_dot._replace(intrinsic=None),
        narrow_dot=target.isa.narrow_dot and target.isa.narrow_dot._replace(intrinsic=None),
        budgeted_dot=None,
        pack_intrinsic=None,
        byte_shuffle=None,
        vector_register_class="",  # no register may be as wide
    )
    return target._replace(isa=isa)


RUNNABLE = targets.runnable_targets()
EMULATED = [_emulated(t) for t in targets.TARGETS.values() if t.isa.is_x86 and t not in RUNNABLE]
TARGETS = [*RUNNABLE, *EMULATED]


def seeded(examples):
    """Hypothesis settings: the same cases on every run, and ten times as many in a full run."""
    return settings(
        max_examples=examples * (10 if FULL else 1),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def random_array(random, shape, dtype):
    """Integers cover their type, with its two extremes more often than chance would have them."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(random.standard_normal(shape), dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = random.integers(low, high, shape, dtype, endpoint=True)
    extremes = random.choice(np.array([low, high], dtype), shape)
    return np.where(random.random(shape) < 0.1, extremes, values)


def network(function, arrays, symbolic=()):
    """`function` of inputs like `arrays`. `symbolic` names the dimension at (input, axis)."""
    names = dict(symbolic)
    with Builder() as builder:
        inputs = []
        for index, array in enumerate(arrays):
            shape = tuple(
                dims.size_of(dims.Dim(names[index, axis])) if (index, axis) in names else size
                for axis, size in enumerate(array.shape)
            )
            inputs.append(builder.input(TensorType(array.dtype, shape)))
        results = function(*inputs)
        graph = builder.finish(results if isinstance(results, tuple | list) else [results])

    def ports(prefix, values):
        return tuple(Port(f"{prefix}{i}", v.dtype, v.shape) for i, v in enumerate(values))

    return Network(graph, ports("x", graph.inputs), ports("y", graph.outputs), (), {})


def compile_for(model, target):
    """A device's target may differ from the device's own, in what its kernels may assume."""
    if not target.policy.is_device:
        return compile_network(model, target)
    from nnkiln.compiler.opencl import compile_for_device

    device = copy.copy(opencl_device())
    device.target = target
    return compile_for_device(model, RUNNABLE[-1], device, flush_denormals=False).finished()


def run_program(program, arrays, threads=1):
    engine = "opencl" if program.target == "opencl" else "cpu"
    options = RunOptions(threads, flush_denormals=False, loop_timeout=10, engine=engine)
    clean = [np.require(a, requirements="CA").view(np.dtype(a.dtype.name)) for a in arrays]
    result = Executable(program, native_runtime(), options, None).builtin()(*clean)
    assert result is not None, "the inputs were declined"
    return list(result) if isinstance(result, tuple) else [result]


def assert_matches(actual, expected, tolerance):
    """Integers are equal. Floats are within `tolerance` of the largest finite magnitude."""
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, strict=True)
            continue
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest, strict=True)


def check(function, arrays, target, symbolic=(), tolerance=1e-5):
    """The default tolerance is the rounding of a float32 sum of some thousand terms."""
    model = network(function, arrays, symbolic)
    program = compile_for(model, target)
    assert_matches(run_program(program, arrays), interpret(model.graph, arrays), tolerance)
    return program
