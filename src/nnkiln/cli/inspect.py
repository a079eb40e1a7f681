"""`nnkiln inspect`: what a model takes, gives, contains and costs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

import nnkiln
from nnkiln import TensorInfo, dims, limits, targets
from nnkiln.cli.options import json_option, load_and_cache_flags
from nnkiln.errors import Unsupported
from nnkiln.loading import internals
from nnkiln.program.abi import THREADS
from nnkiln.program.program import Program
from nnkiln.program.signature import type_name
from nnkiln.system.processor import host_processor
from nnkiln.tools.console import grouped, print_json, print_table, say
from nnkiln.tools.data.fitting import describe


@click.command()
@click.argument("source", metavar="MODEL", required=False)
@click.option("--devices", is_flag=True, help="List this machine's engines, instead of a model.")
@json_option
@load_and_cache_flags
def inspect(source: str | None, devices: bool, as_json: bool, options: dict[str, Any]) -> None:
    """Show a model's inputs, outputs, operators and costs.

    A model that cannot be compiled is shown too, with every node at fault; the exit status is 1.
    """
    if devices == (source is not None):
        raise click.UsageError("give either a MODEL or --devices")
    if source is None:
        show_engines(as_json)
        return
    unsupported: Sequence[str] = ()
    costs = None
    try:
        model = nnkiln.load(source, **options)
    except nnkiln.Unsupported as error:
        unsupported = error.reasons
        description = internals.describe(source, options.get("signature"))
        inputs = tuple(port.info for port in description.inputs)
        outputs = tuple(port.info for port in description.outputs)
    else:
        description, inputs, outputs = internals.description_of(model), model.inputs, model.outputs
        if (program := internals.only_program(model)) is not None:
            costs = _costs(model, program)
    operators = dict(Counter(description.operators).most_common())
    if as_json:
        print_json(
            {
                "format": description.format,
                "metadata": description.metadata,
                "inputs": [_as_json(info) for info in inputs],
                "outputs": [_as_json(info) for info in outputs],
                "operators": operators,
                "costs": costs,
                "unsupported": unsupported,
            }
        )
    else:
        rows = [("input", info) for info in inputs] + [("output", info) for info in outputs]
        _show_structure(rows, operators)
        _show_verdict(costs, unsupported)
    if unsupported:
        raise click.ClickException("the model cannot be compiled")


def _costs(model: nnkiln.Model, program: Program) -> dict[str, Any]:
    """Sizes that vary are given for the smallest input that is not empty."""
    from nnkiln.tools.bench import arithmetic

    multiply_adds = arithmetic.multiply_adds(internals.network_of(model, program).graph)
    varying = dims.dims_in([multiply_adds, program.workspace_bytes])
    return {
        "target": program.target,
        "dims": {
            dim.name: dims.estimate(dims.size_of(dim)) for dim in varying if dim.name != THREADS
        },
        "kernels": len(program.kernels),
        "multiply_adds": dims.estimate(multiply_adds),
        "weight_bytes": program.weights.nbytes,
        "workspace_bytes": dims.estimate(program.workspace_bytes),
        "state_bytes": len(program.state),
        "code_bytes": len(program.image.code) + len(program.binary),
    }


def _as_json(info: TensorInfo) -> dict[str, Any]:
    return asdict(info) | {"dtype": type_name(info.dtype)}


def _show_structure(rows: Sequence[tuple[str, TensorInfo]], operators: dict[str, int]) -> None:
    print_table(
        ["", "name", "type", "quantisation" if any(t.quantization for _, t in rows) else ""],
        ([side, t.name, t, describe(t.quantization) if t.quantization else ""] for side, t in rows),
    )
    say()
    print_table(["operator", ">count"], operators.items())
    say()


def _show_verdict(costs: dict[str, Any] | None, unsupported: Sequence[str]) -> None:
    if unsupported:
        say(f"Not supported ({len(unsupported)}):")
        for reason in grouped(unsupported):
            say(f"  {reason}")
    elif costs is None:
        say("The code depends on the inputs' values or sizes, and is compiled when they come.")
        say("Give them with --constant and --shape to see its costs.")
    else:
        sizes = "".join(f", {name}={size}" for name, size in costs["dims"].items())
        say(f"Compiled for {costs['target']}{sizes}:")
        for key, value in costs.items():
            if isinstance(value, int):
                say(f"  {key.replace('y_a', 'y-a').replace('_', ' '):<16}{value:>15,}")


def show_engines(as_json: bool) -> None:
    runnable = [target.name for target in targets.runnable_targets()]
    name = host_processor().name
    cpu = {"engine": "cpu", "name": name, "type": "cpu", "memory_bytes": limits.MEMORY.most}
    engines: list[dict[str, Any]] = [cpu | {"targets": runnable}]
    why_none = None
    try:
        engines += _opencl_engines()
    except Unsupported as error:
        why_none = str(error)
    if as_json:
        print_json({"engines": engines, "opencl_unavailable": why_none})
        return
    print_table(
        ["engine", "name", "type", ">memory", "runs"],
        (
            [e["engine"], e["name"], e["type"], f"{e['memory_bytes'] / 2**30:.1f} GiB", _runs(e)]
            for e in engines
        ),
    )
    if why_none:
        say(f"\nopencl: {why_none}")


def _runs(engine: dict[str, Any]) -> str:
    return ", ".join(engine.get("targets", ())) or f"{engine['platform']} {engine['driver']}"


def _opencl_engines() -> list[dict[str, Any]]:
    from nnkiln.runtime.opencl.devices import all_devices

    return [
        {
            "engine": f"opencl:{number}",
            "name": device.name,
            "type": "gpu" if device.is_gpu else "cpu",
            "memory_bytes": device.memory_bytes,
            "platform": device.platform,
            "driver": device.driver,
            "float64": device.target.isa.has_doubles,
        }
        for number, device in enumerate(all_devices())
    ]
