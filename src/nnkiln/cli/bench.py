"""`nnkiln bench`: how long a run takes, and where the time goes."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import click
import numpy as np

import nnkiln
from nnkiln import TensorInfo, dims
from nnkiln.cli.console import json_option, note, print_json, print_table, say
from nnkiln.cli.inputs import read_inputs
from nnkiln.cli.inputs.hints import Hints, hint_flags
from nnkiln.cli.options import load_and_cache_flags
from nnkiln.loading import internals
from nnkiln.loading.ceilings import Ceilings
from nnkiln.loading.options import thread_count
from nnkiln.runtime.arguments import Array, bind_dims
from nnkiln.runtime.executable import Executable

_WARM_UP_SHARE = 0.1
_MIN_RUNS = 5
_PROFILED_RUNS = 200
_SHOWN_NODES = 4


@click.command()
@click.argument("source", metavar="MODEL")
@click.argument("files", nargs=-1, metavar="[[NAME=]FILE]...")
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, max=86400),
    default=1.0,
    show_default=True,
    help="How long to measure.",
)
@click.option("--runs", type=click.IntRange(min=1), metavar="N", help="Measure N runs instead.")
@click.option("--profile", is_flag=True, help="Add each kernel's time, speed and source nodes.")
@json_option
@hint_flags
@load_and_cache_flags
def bench(
    source: str,
    files: tuple[str, ...],
    seconds: float,
    runs: int | None,
    profile: bool,
    as_json: bool,
    hints: Hints,
    options: dict[str, Any],
) -> None:
    """Time a model's runs, as called from Python.

    Inputs without a file get seeded values, and their open dimensions a size of 1.
    """
    start = time.perf_counter()
    model = nnkiln.load(source, **options)
    load_seconds = time.perf_counter() - start
    arrays = _completed(read_inputs(files, model.inputs, hints), model.inputs)
    call = partial(model, *arrays)
    call()  # may compile a variant
    executable = internals.executable_for(model, arrays)
    _time(call, seconds * _WARM_UP_SHARE, runs and int(runs * _WARM_UP_SHARE) + 1)
    times = _time(call, seconds, runs)
    p50, p99, longest = np.percentile(times, [50, 99, 100], method="inverted_cdf").tolist()
    report: dict[str, Any] = {
        "target": executable.program.target,
        "threads": options["threads"],
        "inputs": {info.name: x.shape for info, x in zip(model.inputs, arrays, strict=True)},
        "load_seconds": load_seconds,
        "runs": len(times),
        "p50_seconds": p50,
        "p99_seconds": p99,
        "max_seconds": longest,
    }
    if profile:
        threads = thread_count(options["threads"])
        runs = min(len(times), _PROFILED_RUNS)
        report["kernels"] = profile_kernels(executable, call, arrays, runs, threads)
    if as_json:
        print_json(report)
    else:
        _show(report)


def _completed(given: Mapping[str, Array], inputs: Sequence[TensorInfo]) -> list[Array]:
    """Every input. A dimension that a file has set keeps its size in the others."""
    sizes: dict[int | str, int] = {}
    for info in inputs:
        if info.name in given:
            sizes.update(zip(info.shape or (), given[info.name].shape, strict=False))
    generator = np.random.default_rng(0)
    return [
        given[info.name] if info.name in given else _invented(info, sizes, generator)
        for info in inputs
    ]


def _invented(
    info: TensorInfo, sizes: Mapping[int | str, int], generator: np.random.Generator
) -> Array:
    if info.shape is None:
        raise nnkiln.InvalidInput(f"input {info.name!r} declares no shape; give a file or --shape")
    shape = [size if isinstance(size, int) else sizes.get(size, 1) for size in info.shape]
    array: Array
    if info.dtype.kind == "f":
        what, array = "random values", generator.standard_normal(shape)
    elif info.dtype.kind in "iu" and info.dtype.itemsize <= 2:
        limits = np.iinfo(info.dtype)
        what, array = "random values", generator.integers(limits.min, limits.max + 1, shape)
    else:
        # Wide integers are indices, masks or sizes; one is the value most often valid for all.
        what, array = "ones", np.ones(shape)
    varies = any(isinstance(size, str) and size not in sizes for size in info.shape)
    note(f"{info.name}: {what}, {info.dtype}{shape}{'; --shape sets other sizes' * varies}")
    return array.astype(info.dtype)


def _time(call: Callable[[], object], seconds: float, runs: int | None) -> list[float]:
    """The collector is held off, so that its pauses are not charged to the model."""
    clock = time.perf_counter
    times: list[float] = []
    least, deadline = (runs, 0.0) if runs else (_MIN_RUNS, clock() + seconds)
    collecting = gc.isenabled()
    gc.disable()
    try:
        while (start := clock()) < deadline or len(times) < least:
            call()
            times.append(clock() - start)
    finally:
        if collecting:
            gc.enable()
    return times


def profile_kernels(
    executable: Executable,
    call: Callable[[], object],
    arrays: Sequence[Array],
    runs: int,
    threads: int,
) -> list[dict[str, Any]]:
    """Each kernel's median time. Timing slows a run a little, so these runs are separate."""
    program = executable.program
    medians = np.median([executable.time_kernels(call) for _ in range(runs)], axis=0).tolist()
    sizes = bind_dims(program.inputs, [array.shape for array in arrays])
    ceilings = Ceilings(program.target)
    kernels = []
    for kernel, seconds in zip(program.kernels, medians, strict=True):
        count, size = (_known(amount, sizes) for amount in (kernel.multiply_adds, kernel.bytes))
        least, bound = ceilings.least_seconds(count or 0, kernel.factors, size or 0)
        kernels.append(
            {
                "name": kernel.name,
                "seconds": seconds,
                "multiply_adds": count,
                "gflops": 2e-9 * count / seconds if count and seconds else None,
                "bytes": size,
                "least_seconds": least / threads,
                "bound": bound,
                "nodes": kernel.origins,
            }
        )
    return kernels


def _known(amount: dims.Size, sizes: Mapping[str, int]) -> int | None:
    """None for an amount that is decided in mid-run."""
    size = dims.substitute(amount, sizes)
    return size if isinstance(size, int) else None


def _show(report: dict[str, Any]) -> None:
    say(
        f"{report['runs']:,} runs on {report['target']}, threads={report['threads']}, "
        f"loaded in {_duration(report['load_seconds'])}"
    )
    say("   ".join(f"{k} {_duration(report[f'{k}_seconds'])}" for k in ("p50", "p99", "max")))
    if "kernels" not in report:
        return
    total = sum(kernel["seconds"] for kernel in report["kernels"])
    rows = [
        [
            step,
            kernel["name"],
            f"{kernel['seconds'] * 1e6:,.1f}",
            f"{kernel['seconds'] / (total or 1):.1%}",
            f"{kernel['gflops']:.1f}" if kernel["gflops"] else "",
            f"{kernel['least_seconds'] / (kernel['seconds'] or 1):.0%}",
            kernel["bound"],
            _listed(kernel["nodes"]),
        ]
        for step, kernel in enumerate(report["kernels"])
    ]
    least = sum(kernel["least_seconds"] for kernel in report["kernels"])
    rows.append(["", "total", f"{total * 1e6:,.1f}", "", "", f"{least / (total or 1):.0%}"])
    say()
    print_table([">step", "kernel", ">us", ">share", ">GFLOP/s", ">of ceiling", "", "nodes"], rows)


def _listed(nodes: Sequence[str]) -> str:
    more = len(nodes) - _SHOWN_NODES
    return ", ".join(nodes[:_SHOWN_NODES]) + (f" and {more} more" if more > 0 else "")


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.2f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
