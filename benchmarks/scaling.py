"""Compiles graphs of many shapes at two sizes, each in a fresh process, with no cache.

It reports the CPU time and the peak memory above those of a first, tiny compile of the same shape.
Growth is linear where the ratios are no greater than that of the sizes.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from long_graphs import SHAPES

MEASURE = """
import sys, time
import nnkiln
def cost():
    peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    return time.process_time(), int(peak.split()[1]) * 1024 / 1e6
nnkiln.load(sys.argv[1], cache=False)
before = cost()
nnkiln.load(sys.argv[2], cache=False)
print(*(after - start for start, after in zip(before, cost())))
"""


def measure(shape, nodes):
    """CPU seconds and megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("first", "measured")]
        for path, size in zip(paths, (3, nodes), strict=True):
            path.write_bytes(SHAPES[shape](size))
        output = subprocess.check_output([sys.executable, "-c", MEASURE, *paths], text=True)
    return [float(figure) for figure in output.split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"any of: {', '.join(SHAPES)}")
    parser.add_argument("--nodes", type=int, nargs=2, default=(500, 5000))
    options = parser.parse_args()
    print("| Graph | CPU, s | Ratio | Memory, MB | Ratio |\n|---|--:|--:|--:|--:|")
    for shape in options.shapes or SHAPES:
        small, large = (measure(shape, nodes) for nodes in options.nodes)
        cells = [
            f"{a:.{digits}f} / {b:.{digits}f} | {b / max(a, 10**-digits):.1f}"
            for a, b, digits in zip(small, large, (2, 0), strict=True)
        ]
        print(f"| {shape} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
