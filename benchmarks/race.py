"""Races nnkiln against its peers: from Python, interleaved in one process, outputs checked.

Each runtime gets many short turns. A turn's time is its median call, and the figure is the median
turn. Run it on an idle machine.
"""

import argparse
import json
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from chart import bar_chart
from models import CASES, SHARED
from peers import PEERS, versions

import nnkiln
from nnkiln import targets
from nnkiln.cli.bench import profile_kernels
from nnkiln.loading import internals

TURN_SECONDS = 0.02
# Long enough for the last runtime's threads to stop spinning.
SETTLE_SECONDS = 0.25
PROFILED_RUNS = 1
FLOAT_TOLERANCE = 1e-4
# The peers' fast int8 kernels round differently from the reference kernels that nnkiln equals, so
# this only shows that the same network ran. The tests hold the exact answers.
QUANTISED_TOLERANCE = 0.25


def turn(run):
    run()
    times = []
    end = time.perf_counter() + TURN_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def difference(ours, theirs):
    """The largest error, as a share of a float output's largest value or an 8-bit one's range."""
    worst = 0.0
    for a, b in zip(ours, theirs, strict=True):
        scale = 255 if a.dtype.itemsize == 1 else max(np.abs(a).max(), 1e-30)
        worst = max(worst, np.abs(a.astype(float) - np.reshape(b, a.shape)).max() / scale)
    return worst


def race(case, options):
    start = time.perf_counter()
    model = nnkiln.load(case.path, threads=options.threads, target=options.target, cache=False)
    inputs = case.inputs(model)
    ours = list(model.run(inputs).values())
    compile_seconds = time.perf_counter() - start
    arrays = list(inputs.values())
    runners, notes = {"nnkiln": lambda: model(*arrays)}, []
    for name, _, formats, start_peer in PEERS:
        if case.path.suffix not in formats:
            continue
        try:
            run = start_peer(case.path, inputs, options.threads)
            error = difference(ours, run())
        except RuntimeError:
            notes.append(f"{name} cannot run it")
            continue
        runners[name] = run
        if error > (QUANTISED_TOLERANCE if case.quantised else FLOAT_TOLERANCE):
            notes.append(f"{name} differs by {error:.1e}")
    turns = {name: [] for name in runners}
    for _ in range(options.turns):
        for name, run in runners.items():
            time.sleep(SETTLE_SECONDS if options.threads > 1 else 0)
            turns[name].append(turn(run))
    seconds = {name: statistics.median(times) for name, times in turns.items()}
    best_peer = min(value for name, value in seconds.items() if name != "nnkiln")
    call, executable = runners["nnkiln"], internals.executable_for(model, arrays)
    kernels = profile_kernels(executable, call, arrays, PROFILED_RUNS, options.threads)
    return {
        "ceiling_share": sum(kernel["least_seconds"] for kernel in kernels) / seconds["nnkiln"],
        "group": case.group,
        "model": case.name,
        "seconds": seconds,
        "speedup": best_peer / seconds["nnkiln"],
        "compile_seconds": compile_seconds,
        "notes": notes,
    }


def row(result):
    seconds = result["seconds"]
    names = ["nnkiln", *(name for name, *_ in PEERS)]
    times = [f"{seconds[name] * 1e6:,.1f}" if name in seconds else "" for name in names]
    figures = [
        f"{result['speedup']:.2f}x",
        f"{result['ceiling_share']:.0%}",
        f"{result['compile_seconds']:.1f}",
    ]
    return "| " + " | ".join([result["model"], *times, *figures, "; ".join(result["notes"])]) + " |"


def warm_up_imports():
    """Importing the front ends and LLVM is paid once in a process, and is no part of a compile."""
    for name in ("odp/simple_linear.onnx", "tflm/hello_world_float.tflite"):
        nnkiln.load(SHARED / name, cache=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the models whose name has one of these")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch", type=int, help="for models whose batch is open")
    parser.add_argument("--target", default="host")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--chart", type=Path, help="also draw the speed-ups in this SVG file")
    parser.add_argument("--json", type=argparse.FileType("w"), help="also write the results here")
    options = parser.parse_args()

    cpu = targets.host_facts().get("model name", "unknown CPU")
    target = targets.find_runnable(options.target).name
    peers = ", ".join(f"{name} {version}" for name, version in versions().items())
    print(f"{cpu}, target {target}, {options.threads} thread(s); {peers}. Microseconds a call.\n")
    names = " | ".join(["nnkiln", *versions()])
    print(f"| Model | {names} | Speed-up | Of ceiling | Compile, s | Notes |")
    print("|---|" + "--:|" * (len(PEERS) + 4) + "---|")
    warm_up_imports()
    results = []
    for case in CASES:
        if any(name.lower() in case.name.lower() for name in options.names or [""]):
            results.append(race(replace(case, batch=options.batch or case.batch), options))
            print(row(results[-1]), flush=True)
    print()
    for group in dict.fromkeys(result["group"] for result in results):
        ratios = [result["speedup"] for result in results if result["group"] == group]
        mean = statistics.geometric_mean(ratios)
        print(f"{group}: geometric mean {mean:.2f}x, least {min(ratios):.2f}x")
    if options.chart:
        options.chart.write_text(bar_chart(results, f"Speed-up over the fastest peer, {cpu}"))
    if options.json:
        json.dump({"cpu": cpu, "target": target, "results": results}, options.json, indent=1)
    return any("differs" in note for result in results for note in result["notes"])


if __name__ == "__main__":
    sys.exit(main())
