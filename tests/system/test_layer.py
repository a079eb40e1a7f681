"""The layer for the system, on whichever this is."""

import asyncio
import ctypes
import os
import re
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from graphs import RUNNABLE, network, run_program
from onnx.reference import ReferenceEvaluator
from support import ROOT

import nnkiln
from nnkiln.cli import main
from nnkiln.compiler.pipeline import compile_network
from nnkiln.ir import build
from nnkiln.program.cache import Cache
from nnkiln.runtime.jobs.hub import current_hub
from nnkiln.system import host
from nnkiln.tools import selftest

SOURCE, X = selftest.example(is_float=False)


def test_nothing_else_asks_which_system_this_is():
    asking = re.compile(
        r"sys\.platform|os\.name\b|platform\.system|os\.(uname|fork|pread|sysconf|sched_|eventfd)"
        r"|import (resource|fcntl|msvcrt)\b|pthread_|/proc/"
    )
    package = ROOT / "src" / "nnkiln"
    files = [
        f.relative_to(package) for f in package.rglob("*.py") if asking.search(f.read_text("utf-8"))
    ]
    assert {file.as_posix() for file in files if file.parts[0] != "system"} == {"native/system.py"}


def test_the_known_answer_is_that_of_onnx():
    [result] = ReferenceEvaluator(onnx.load_from_string(SOURCE)).run(None, {"x": X})
    assert selftest.digest(result) == selftest.KNOWN_ANSWER and len(np.unique(result)) > 500


def test_the_selftest_passes():
    result = CliRunner().invoke(main, ["selftest"])
    assert result.exit_code == 0, result.output
    assert [line.split()[0] for line in result.stdout.splitlines()[1:-1]] == list(selftest.CHECKS)


@pytest.mark.parametrize(
    ("change", "line"),
    [
        ("s.KNOWN_ANSWER = 'other'", "integers  FAILED: "),
        ("s._Checks.kernels = lambda _: os._exit(9)", "kernels   FAILED: the process ended with"),
        (
            "host.architecture = lambda: 'mips'; s.host_processor.cache_clear()",
            "machine   FAILED: nnkiln runs on",
        ),
    ],
)
def test_the_selftest_names_what_fails(change, line, monkeypatch):
    start = "import os, nnkiln.tools.selftest as s; from nnkiln.system import host; "
    script, popen = f"{start}s.CHECKS = s.CHECKS[:3]; {change}; s._main()", subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda _, **k: popen([sys.executable, "-c", script], **k)
    )
    monkeypatch.setattr(selftest, "software", str)
    result = CliRunner().invoke(main, ["selftest"])
    assert result.exit_code == 1 and result.stdout.splitlines()[-1].startswith(line)


@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_every_float16_and_its_neighbours_convert_as_in_numpy(wide):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        exact = halves.astype(wide)
        ties = (exact[:-1] + exact[1:]) / 2
        near = [np.nextafter(ties, wide(end)) for end in (-np.inf, np.inf)]
        x = np.concatenate([exact, ties, *near, wide([65519.99, 65520, 1e30, -1e-30])])
        narrow = x.astype(np.float16)
    model = network(lambda h, x: [build.cast(h, wide), build.cast(x, np.float16)], [halves, x])
    program = compile_network(model, RUNNABLE[0])
    assert not [name for name in program.image.imports if name.startswith(("__ext", "__trunc"))]
    for ours, theirs in zip(run_program(program, [halves, x]), (exact, narrow), strict=True):
        np.testing.assert_array_equal(ours, theirs)
        assert np.array_equal(np.signbit(ours[theirs == 0]), np.signbit(theirs[theirs == 0]))


def test_paths_with_spaces_and_other_alphabets(tmp_path):
    folder = tmp_path / "мои модели 模型"
    folder.mkdir()
    (folder / "é 1.onnx").write_bytes(SOURCE)
    np.save(folder / "вход.npy", X)
    files = [folder / "é 1.onnx", folder / "вход.npy", "-o", folder / "出 力.npy"]
    result = CliRunner().invoke(main, ["run", *map(str, files), "--cache-dir", str(folder / "кэш")])
    assert result.exit_code == 0, result.output
    assert selftest.digest(np.load(files[-1])) == selftest.KNOWN_ANSWER
    assert nnkiln.load(files[0], cache=folder / "кэш").stats().compiles == 0


def test_an_entry_that_is_in_use_troubles_no_one(tmp_path):
    cache, key, large = Cache(str(tmp_path / "cache")), bytes(32), np.arange(1 << 18)
    assert cache.put(key, "first", large)
    mapped, [entry] = cache.get(key), cache.entries()
    with open(os.path.join(cache.folder, entry.name), "rb"):  # as a virus scanner would
        cache.put(key, "again", large)
        cache.clear()
        assert not [name for name in os.listdir(cache.folder) if name != entry.name]
    assert np.array_equal(mapped, large)


def let_everyone_write(path):
    if not host.IS_WINDOWS:
        return os.chmod(path, 0o777)
    descriptor, security = ctypes.c_void_p(), ctypes.windll.advapi32
    parse = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse("D:(A;;FA;;;WD)", 1, ctypes.byref(descriptor), None)
    assert security.SetFileSecurityW(str(path), 4, descriptor)
    return None


def test_what_others_may_write_is_not_trusted(tmp_path):
    cache, key = Cache(str(tmp_path / "cache")), bytes(32)
    with warnings.catch_warnings(action="error"):
        assert cache.put(key, "label", 1) and cache.get(key) == 1
    let_everyone_write(os.path.join(cache.folder, cache.entries()[0].name))
    assert cache.get(key) is None
    let_everyone_write(cache.folder)
    with pytest.warns(RuntimeWarning, match="others can write there"):
        assert not cache.put(key, "label", 1)


def test_jobs_where_the_system_lacks_readers_and_cpu_numbers(monkeypatch):
    class Deaf(asyncio.SelectorEventLoop):
        add_reader = asyncio.AbstractEventLoop.add_reader

    async def answers():
        results = await asyncio.gather(*(model.submit({"x": X}) for _ in range(9)))
        return {selftest.digest(result["y"]) for result in results}

    model = nnkiln.load(SOURCE)
    model.submit({"x": X}).result()
    monkeypatch.setattr(current_hub()._record, "cpu_number", 0)
    with asyncio.Runner(loop_factory=Deaf) as runner:
        assert runner.run(answers()) == {selftest.KNOWN_ANSWER}
