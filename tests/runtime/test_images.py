"""The native runtime compiles and links for CPUs other than this one."""

import pytest

from nnkiln import targets
from nnkiln.compiler.native import compile_jobs, compile_runtime
from nnkiln.runtime.memory import _import_address


@pytest.mark.parametrize("name", ["x86-64", "aarch64"])
def test_every_import_can_be_found(name):
    target = targets.TARGETS[name]
    base, jobs = compile_runtime(target), compile_jobs(target)
    outside = {*base.imports, *jobs.imports} - set(base.functions)
    # Stack frames and atomics need no helper that only one architecture's libraries have.
    assert all(map(_import_address, outside))
