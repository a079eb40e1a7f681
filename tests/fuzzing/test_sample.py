"""A seeded sample of damaged models. Each ends in a run or in one of nnkiln's errors."""

import json
import os
import subprocess
import sys

from fuzzing.trials import DAMAGE
from support import FULL, ROOT

CASES = 10_000 if FULL else 700


def python(*arguments):
    """In a process of its own, since it forks."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_damaged_models():
    done = python("-m", "fuzzing", f"--cases={CASES}")
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout)
    assert sum(sum(outcomes.values()) for outcomes in counts.values()) == CASES
    for reader, ways in DAMAGE.items():
        seen = {outcome for way in ways for outcome in counts[f"{reader} {way.__name__}"]}
        if reader in ("blob", "descriptor"):
            assert seen == {"InvalidBlob"}
        else:
            assert {"ran", "InvalidModel"} <= seen


def test_each_kind_of_fault_is_seen():
    script = """
import ctypes, itertools
from fuzzing import children
children.CPU_SECONDS = 0.1
cases = {
    "signal": lambda: ctypes.string_at(0),
    "hang": lambda: [None for _ in itertools.count() if False],
    "exception": lambda: {}[0],
    "memory": lambda: bytearray(1 << 30),
    "healthy": lambda: "ran",
}
for _, outcome in children.supervise(list(cases), lambda name: (name, cases[name]), 1 << 26):
    print(*outcome.split()[:2])
"""
    assert python("-c", script).stdout.splitlines() == [
        "FAULT Segmentation",
        "FAULT out",
        "FAULT KeyError",
        "FAULT MemoryError",
        "ran",
    ]
