"""The native runtime compiles and links for CPUs other than this one."""

import pytest

from nnkiln import targets
from nnkiln.native import compile_image
from nnkiln.runtime.core.memory import _import_address
from nnkiln.system import host


@pytest.mark.parametrize("name", ["x86-64"] if host.IS_WINDOWS else ["x86-64", "aarch64"])
def test_every_import_can_be_found(name):
    isa = targets.TARGETS[name].isa
    isa = isa.for_windows() if host.IS_WINDOWS else isa
    base, jobs = compile_image("runtime", isa), compile_image("jobs", isa)
    outside = {*base.imports, *jobs.imports} - set(base.functions)
    # Stack frames and atomics need no helper that only one architecture's libraries have.
    assert all(map(_import_address, outside))
