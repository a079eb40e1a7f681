"""macOS cannot run here, so what nnkiln assumes of it is checked against Apple's own files."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from graphs import compile_for, network
from support import absent

from nnkiln import targets
from nnkiln.compiler.pipeline import assemble
from nnkiln.frontends.formats import open_reader
from nnkiln.frontends.translate import translate
from nnkiln.ir import build
from nnkiln.native import compile_image, system
from nnkiln.program.abi import LINE_WORDS
from nnkiln.program.signature import Facts
from nnkiln.system import host
from nnkiln.system.processor import decode_apple
from nnkiln.tools import selftest

ARM = [target for target in targets.TARGETS.values() if not target.isa.is_x86]
# The layer looks for these, and does without them.
OPTIONAL = {"sched_getcpu", "getauxval"}


@pytest.fixture(scope="module")
def zig():
    try:
        import ziglang
    except ImportError:
        absent("ziglang, which carries Apple's headers, is not installed")
    return Path(ziglang.__file__).parent


def imported_functions():
    images = [compile_image(name, ARM[0].isa) for name in ("runtime", "jobs", "tracer")]
    x = np.ones((3, 70), np.float64)
    model = network(lambda x: build.cast(build.apply("sqrt", build.concat([x, x], 0)), "f2"), [x])
    images.append(compile_for(model, ARM[-1]).image)
    names = {name for image in images for name in image.imports} - set(images[0].functions)
    return {name for name in names if not name.startswith("Py")}


def test_the_system_library_has_every_function(zig):
    listed = set(re.findall(r"\b_(\w+)", next(zig.rglob("libSystem.tbd")).read_text()))
    from_python = set(re.findall(r'\b_c(?:\.|, ")(\w+)', Path(host.__file__).read_text("utf-8")))
    assert {"pthread_cond_timedwait", "sys_icache_invalidate"} <= imported_functions() | from_python
    assert (imported_functions() | from_python | OPTIONAL) - listed == OPTIONAL


def test_the_structures_fit(zig, tmp_path):
    claims = [
        f"sizeof(pthread_mutex_t) <= {8 * LINE_WORDS} && _Alignof(pthread_mutex_t) <= 8",
        f"sizeof(pthread_cond_t) <= {8 * LINE_WORDS} && _Alignof(pthread_cond_t) <= 8",
        f"sizeof(sigset_t) <= {8 * system.SIGNAL_SET_WORDS}",
        f"sizeof(struct timespec) == {8 * system.MOMENT_WORDS}",
        "offsetof(struct timespec, tv_nsec) == 8 && sizeof(((struct timespec *)0)->tv_nsec) == 8",
        f"sizeof(pthread_t) == 8 && sizeof(off_t) == {ctypes.sizeof(ctypes.c_int64)}",
    ]

    def holds(conditions):
        lines = [
            f"#include <{name}.h>" for name in ("pthread", "signal", "stddef", "time", "unistd")
        ]
        lines += [f'_Static_assert({condition}, "");' for condition in conditions]
        (tmp_path / "claims.c").write_text("\n".join(lines))
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-macos"]
        return not subprocess.run([*compiler, "-c", "claims.c"], cwd=tmp_path).returncode

    assert holds(claims) and not holds(["sizeof(pthread_mutex_t) <= 40"])  # as on Linux


@pytest.mark.parametrize("target", ARM, ids=lambda target: target.name)
def test_x18_is_left_alone(target):
    model = translate(open_reader(selftest.example(is_float=True)[0]), Facts(), {})
    text = assemble(model, target)[0].module.assembly()
    assert re.search(r"\bx19\b", text) and not re.search(r"\b[xw]18\b", text)


def test_a_processor_is_known_by_its_named_values(monkeypatch):
    values = {
        "machdep.cpu.brand_string": b"Apple M1\0",
        "hw.optional.arm.FEAT_DotProd": b"\1\0\0\0",
        "hw.optional.arm.FEAT_I8MM": bytes(4),
    }
    monkeypatch.setattr(targets, "host_processor", lambda: decode_apple(values.get))
    assert (targets.find_runnable("host").name, decode_apple(values.get).name) == (
        "aarch64-dotprod",
        "Apple M1",
    )
    values["hw.optional.arm.FEAT_I8MM"] = b"\1\0\0\0"
    best = targets.find_runnable("host")
    assert (best.name, best.core.name) == ("aarch64-i8mm", "apple-m1")
