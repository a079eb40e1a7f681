"""Races exported WebAssembly with onnxruntime-web in Node.js, on one thread. Outputs are checked.

    npm install --prefix FOLDER onnxruntime-web
    python benchmarks/web.py FOLDER [NAME ...]

Dimensions stay as open as the files leave them, but for Silero's, whose length picks a branch.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from models import CASES

import nnkiln
from nnkiln.system.processor import host_processor

NAMES = ("mnist-12", "Silero VAD", "ResNet-18", "MiniLM, 128 tokens")


def race(case, packages, folder):
    """The bytes of code, then our milliseconds and theirs."""
    inputs = case.inputs(nnkiln.load(case.path))
    fixed = {"shapes": case.shapes, "constants": case.values} if "sr" in inputs else {}
    exported = nnkiln.export(case.path, folder, target="wasm32", **fixed)
    feed = {
        name: {"type": x.dtype.name, "shape": x.shape, "numbers": x.ravel().tolist()}
        for name, x in inputs.items()
    }
    Path(folder, "feed.json").write_text(json.dumps(feed))
    command = ["node", Path(__file__).with_suffix(".mjs"), packages, folder, case.path]
    return exported.code_bytes, *json.loads(subprocess.check_output(command))


def main():
    packages, *names = sys.argv[1:]
    print(host_processor().name, "\n")
    print("| Model | Code, bytes | nnkiln, ms | onnxruntime-web, ms | Speed-up |")
    print("|---|--:|--:|--:|--:|")
    ratios = []
    for case in (case for case in CASES if case.name in (names or NAMES)):
        with tempfile.TemporaryDirectory() as folder:
            code, ours, theirs = race(case, packages, folder)
        ratios.append(theirs / ours)
        print(f"| {case.name} | {code:,} | {ours:.3g} | {theirs:.3g} | {ratios[-1]:.2f} |")
    print(f"| geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
