"""Races single operators against their format's own runtime, at a usual size and at ten times it.

Both have one thread and take turns, and outputs are compared first. "Growth" is how many times
longer the large case takes, for us and for the peer. It passes 10 where tensors leave a cache, or
where the work grows faster than the size.
"""

import argparse
import statistics
import sys

import onnx_operators
import tflite_operators

import nnkiln
from nnkiln import targets
from nnkiln.system.processor import host_processor
from nnkiln.tools.bench import timing
from nnkiln.tools.bench.racing import enter
from nnkiln.tools.peers import PEERS

SUITES = {"onnxruntime": onnx_operators, "litert": tflite_operators}
FLOOR = 0.8
# The fast integer kernels of the peers may round the other way.
STEPS_ALLOWED = 2


def race(peer, source, feed, options):
    """Our seconds, theirs, and how the outputs differ if they do."""
    model, arrays = nnkiln.load(source, target=options.target, cache=False), list(feed.values())
    entrant = enter(peer, model, arrays, 1)
    ours, theirs = timing.race({0: lambda: model(*arrays), 1: entrant.run}, options.turns).values()
    difference = entrant.difference
    is_8_bit = all(output.dtype.itemsize == 1 for output in model.outputs[:1])
    agrees = not difference.wrong or (is_8_bit and difference.largest <= STEPS_ALLOWED)
    return ours, theirs, "" if agrees else f"differs by {difference.amount}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the cases whose name has one of these")
    parser.add_argument("--fixed", action="store_true", help="leave no size of an ONNX model open")
    parser.add_argument("--scale", type=int, default=1, help="the smaller size, in usual ones")
    parser.add_argument("--target", default="host")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    print(f"{host_processor().name}, target {targets.find_runnable(options.target).name}.")
    differs = False
    for key, suite in SUITES.items():
        cases = [c for c in suite.CASES if any(name in c for name in options.names or [""])]
        if not cases:
            continue
        print(f"\n| Case | µs | {PEERS[key].label} | Speed-up | At ten times | Growth | |")
        print("|---|--:|--:|--:|--:|--:|---|")
        ratios = []
        for name in cases:
            scales = (options.scale, 10 * options.scale)
            models = (suite.build(suite.CASES[name], scale, options.fixed) for scale in scales)
            small, large = (race(PEERS[key], *model, options) for model in models)
            first, second = (theirs / ours for ours, theirs, _ in (small, large))
            ratios += [first, second]
            differs |= bool(small[2] or large[2])
            note = small[2] or large[2] or "slow" * (min(first, second) < FLOOR)
            times = f"{small[0] * 1e6:,.0f} | {small[1] * 1e6:,.0f}"
            growth = " / ".join(f"{large[side] / small[side]:.1f}" for side in (0, 1))
            figures = f"{first:.2f}x | {second:.2f}x | {growth}"
            print(f"| {name} | {times} | {figures} | {note} |", flush=True)
        slow = sum(ratio < FLOOR for ratio in ratios)
        mean, least = statistics.geometric_mean(ratios), min(ratios)
        print(f"\nMean {mean:.2f}x, least {least:.2f}x; {slow} of {len(ratios)} under {FLOOR}x.")
    return differs


if __name__ == "__main__":
    sys.exit(main())
