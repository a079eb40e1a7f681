"""Damages models and runs them, in child processes with limits on time and memory.

    PYTHONPATH=tests python -m fuzzing --cases 100000

A case is named SEED-NUMBER, and `--seed SEED --first NUMBER --cases 1` repeats it.
"""

import argparse
import json
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from fuzzing import seeds, trials
from fuzzing.children import supervise

import nnkiln

MEMORY_BYTES = 1 << 30


def prepare(corpus, name):
    reader, way, seed, data = trials.draw_case(corpus, name)
    return (name, reader, way, seed.name), partial(trials.attempt, reader, seed, data)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--reader", action="append", choices=seeds.MAKERS)
    parser.add_argument("--gathered", type=Path, help="more seeds, from fuzzing.gathering")
    parser.add_argument("--keep", type=Path, help="a folder for the files that find faults")
    options = parser.parse_args()

    corpus = {r: seeds.groups_of(r, options.gathered) for r in options.reader or seeds.MAKERS}
    nnkiln.load(next(seeds.nnapi_seeds()).data, cache=False)  # children inherit the native runtime
    trials.reuse_object_code()
    names = [f"{options.seed}-{options.first + number}" for number in range(options.cases)]
    counts = {}
    for (name, reader, way, seed), outcome in supervise(
        names, partial(prepare, corpus), MEMORY_BYTES
    ):
        if outcome.startswith("FAULT"):
            print(f"{name} {reader} {seed}: {outcome}", file=sys.stderr, flush=True)
            if options.keep:
                options.keep.mkdir(exist_ok=True)
                (options.keep / f"{name}.{reader}").write_bytes(trials.draw_case(corpus, name)[3])
            outcome = "FAULT"
        counts.setdefault(f"{reader} {way}", Counter())[outcome] += 1
    print(json.dumps(counts, indent=1, sort_keys=True))
    sys.exit(any("FAULT" in outcomes for outcomes in counts.values()))


if __name__ == "__main__":
    main()
