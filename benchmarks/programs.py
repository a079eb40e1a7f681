"""Times a whole call of other people's libraries, on their own runtimes and on nnkiln.

Run it with the Python that `NNKILN_FULL=1 .ci/programs` sets up. Each side is a process with the
library's default threads, and they take turns. The tests in tests/programs compare the results.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nnkiln.system.processor import host_processor
from nnkiln.tools.bench.timing import SETTLE_SECONDS

SCRIPT = Path(__file__).resolve().parent.parent / "tests" / "programs" / "programs.py"


def timed(process, calls):
    time.sleep(SETTLE_SECONDS)
    process.stdin.write("\n" * calls)
    process.stdin.flush()
    return statistics.median(float(process.stdout.readline()) for _ in range(calls))


def race(name, folder, turns):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    sides, calls = [], 3
    for launcher in ([], ["-m", "nnkiln.compat"]):
        command = [sys.executable, *launcher, SCRIPT, name, folder]
        sides.append(subprocess.Popen(command, text=True, **pipes))
        calls = max(calls, min(int(0.2 / timed(sides[-1], 1)), 100))
    times = [[timed(side, calls) for side in sides] for _ in range(turns)]
    for side in sides:
        side.communicate()
    return [statistics.median(column) for column in zip(*times, strict=True)]


def main():
    sys.path.insert(0, str(SCRIPT.parent))
    from programs import PROGRAMS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--folder", help="keeps downloads and exports between runs")
    options = parser.parse_args()
    print(f"{host_processor().name}\n")
    print("| Program | Original, ms | nnkiln, ms | Speed-up |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            theirs, ours = race(name, options.folder or scratch, options.turns)
            print(f"| {name} | {theirs * 1e3:,.1f} | {ours * 1e3:,.1f} | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
