"""Runs Android's NNAPI conformance cases as native code, and prints a table by operation.

python tests/nnapi/conformance.py [--jobs N] [--operation ADD] [--name TEXT] [--no-matrix]
"""

import multiprocessing
import os
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import click
from rich.console import Console
from rich.progress import track
from rich.table import Table

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from nnapi import corpus


def failure_of(case, matrix):
    """Why the case fails, or None."""
    try:
        corpus.check(case, matrix=matrix, cache=False)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def report(console, outcomes):
    totals, failed = Counter(), Counter()
    for case, failure in outcomes:
        totals.update(corpus.operations(case))
        failed.update(corpus.operations(case) if failure else ())
    table = Table("operation", "cases", "passed", "failed")
    for name, total in sorted(totals.items()):
        table.add_row(name, str(total), str(total - failed[name]), str(failed[name] or ""))
    console.print(table)
    passed = sum(failure is None for _, failure in outcomes)
    console.print(f"{passed} of {len(outcomes)} cases pass, over {len(totals)} operations")


@click.command(help=__doc__.partition("\n")[0])
@click.option("--jobs", type=click.IntRange(1), default=len(os.sched_getaffinity(0)))
@click.option("--operation", help="Only the cases that contain this operation.")
@click.option("--name", default="", help="Only the cases whose name contains this.")
@click.option("--matrix/--no-matrix", default=True, help="Every way to run, or one plain run.")
def main(jobs, operation, name, matrix):
    cases = [case for case in corpus.read() if name in case["name"]]
    cases = [case for case in cases if operation in (None, *corpus.operations(case))]
    if not cases:
        raise click.UsageError("no case matches")
    random.Random(0).shuffle(cases)  # so that an interrupted run is a fair sample
    console, outcomes = Console(markup=False, highlight=False), []
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(jobs, spawn) if jobs > 1 else nullcontext() as pool:
        failures = (pool.map if pool else map)(partial(failure_of, matrix=matrix), cases)
        try:
            for case, failure in zip(track(cases, "cases", console=console), failures, strict=True):
                outcomes.append((case, failure))
                if failure:
                    console.print(f"{case['name']}: {failure}")
        except KeyboardInterrupt:
            console.print(f"interrupted, with {len(cases) - len(outcomes)} cases not run")
            if pool:
                pool.shutdown(cancel_futures=True)
    report(console, outcomes)
    surprises = [c["name"] for c, why in outcomes if bool(why) != (c["name"] in corpus.FAILURES)]
    if surprises:
        console.print(f"{len(surprises)} cases disagree with the list of known failures")
    sys.exit(bool(surprises) or len(outcomes) < len(cases))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="nnkiln-cache-") as folder:
        os.environ["NNKILN_CACHE_DIR"] = folder
        main()
