"""Times whole processes, from their start to their first result, with a warm cache or an empty one.

nnkiln and a peer take turns, one thread each, and the figures are medians. Both read their model
from the page cache and have their bytecode compiled. Run it on an idle machine.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from models import CASES, exported

import nnkiln
from nnkiln.system.processor import host_processor

NAMES = ["kws int8", "ResNet-18", "MiniLM, 16 tokens"]
COLD_NAMES = ["sk_isolation", "yolo", "smol_fp32", "kokoro"]

START = """
import sys, time
import numpy as np
path, folder, *names = sys.argv[1:]
inputs = {name: np.load(f"{folder}/{index}.npy") for index, name in enumerate(names)}
"""
# The peak comes from /proc, since that of getrusage may be the parent's.
END = """
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.process_time(), peak.split()[1], flush=True)
"""
NNKILN = """
import nnkiln
nnkiln.load(path).run(inputs)
"""
ONNX_RUNTIME = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, inputs)
"""
LITERT = """
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(model_path=path, num_threads=1)
interpreter.allocate_tensors()
for detail, array in zip(interpreter.get_input_details(), inputs.values()):
    interpreter.set_tensor(detail["index"], array)
interpreter.invoke()
interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
"""
PEERS = {".onnx": ("ONNX Runtime", ONNX_RUNTIME), ".tflite": ("LiteRT", LITERT)}


def start_up(script, arguments, environment):
    command = [sys.executable, "-c", START + script + END, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        line = process.stdout.readline()
        wall = time.perf_counter() - start
        _, errors = process.communicate()
    if process.returncode:
        sys.exit(errors)
    cpu, kibibytes = map(float, line.split())
    return {"wall_ms": wall * 1e3, "cpu_ms": cpu * 1e3, "peak_mib": kibibytes / 1024}


def race(case, folder, turns, cold):
    inputs = case.inputs(nnkiln.load(case.path, cache=folder / "cache"))
    for index, array in enumerate(inputs.values()):
        np.save(folder / f"{index}.npy", array)
    environment = {
        **os.environ,
        "NNKILN_CACHE_DIR": str(folder / "cache"),
        "ORT_DISABLE_TELEMETRY": "1",
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
    }
    scripts = dict([("nnkiln", NNKILN), PEERS[case.path.suffix]])
    samples = {name: [] for name in scripts}
    for _ in range(1 + turns):  # the first warms up
        if cold:
            shutil.rmtree(folder / "cache")
        for name, script in scripts.items():
            samples[name].append(start_up(script, [case.path, folder, *inputs], environment))
    # A machine's speed drifts, so each turn is compared with the peer's turn beside it.
    pairs = list(zip(*samples.values(), strict=True))[1:]
    ratios = [
        statistics.median(ours[figure] / theirs[figure] for ours, theirs in pairs)
        for figure in ("wall_ms", "cpu_ms")
    ]
    return ratios, {
        name: {figure: statistics.median(run[figure] for run in runs[1:]) for figure in runs[0]}
        for name, runs in samples.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="models, as race.py or the exports name them")
    parser.add_argument("--cold", action="store_true", help="empty the cache before each turn")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--json", type=argparse.FileType("w"), help="also write the results here")
    options = parser.parse_args()
    cases = {case.name: case for case in CASES}

    cpu = host_processor().name
    print(f"{cpu}. Each cell is nnkiln / the peer.\n")
    print("| Model | Peer | First result, ms | Ratio | CPU time, ms | Ratio | Peak memory, MiB |")
    print("|---|---|--:|--:|--:|--:|--:|")
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names or (COLD_NAMES if options.cold else NAMES):
            case = cases.get(name) or exported(name)
            ratios, results[name] = race(case, Path(folder), options.turns, options.cold)
            (_, ours), (peer, theirs) = results[name].items()
            wall, used, peak = (f"{ours[figure]:,.0f} / {theirs[figure]:,.0f}" for figure in ours)
            cells = [name, peer, wall, f"{ratios[0]:.2f}", used, f"{ratios[1]:.2f}", peak]
            print(f"| {' | '.join(cells)} |", flush=True)
    if options.json:
        json.dump({"cpu": cpu, "results": results}, options.json, indent=1)


if __name__ == "__main__":
    main()
