"""`nnkiln run`: one run of a model on files."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import nnkiln
from nnkiln.cli import saving
from nnkiln.cli.console import json_option, note, print_json
from nnkiln.cli.inputs import read_inputs
from nnkiln.cli.inputs.files import File
from nnkiln.cli.inputs.hints import Hints, hint_flags
from nnkiln.cli.inputs.labels import read_labels
from nnkiln.cli.options import load_and_cache_flags
from nnkiln.cli.results import Result, finite_only
from nnkiln.loading import internals

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("source", metavar="MODEL")
@click.argument("files", nargs=-1, metavar="[NAME=]FILE...")
@click.option("-o", "--output", type=_FILE, help="Write one array for each output: .npz or .npy.")
@click.option("--labels", type=_FILE, help="The classes' names, one a line.")
@click.option(
    "--top", type=click.IntRange(min=0), default=5, metavar="N", help="Show the best N classes."
)
@json_option
@hint_flags
@load_and_cache_flags
def run(
    source: str,
    files: tuple[str, ...],
    output: Path | None,
    labels: Path | None,
    top: int,
    as_json: bool,
    hints: Hints,
    options: dict[str, Any],
) -> None:
    """Run a model on arrays, CSV, JSON or images.

    Each file is fitted to its input; what was done to it is said on standard error.
    """
    model = nnkiln.load(source, **options)
    if output is not None:
        saving.check_destination(output, len(model.outputs))
    feed = read_inputs(files, model.inputs, hints)
    if missing := [f"{info.name}=FILE ({info})" for info in model.inputs if info.name not in feed]:
        raise nnkiln.InvalidInput(f"the model also needs {', '.join(missing)}")
    outputs = model.run(feed)
    own_labels = internals.zipmap_keys(model)
    results = [
        Result(info, outputs[info.name], [str(key) for key in own_labels.get(info.name, ())])
        for info in model.outputs
    ]
    if labels is not None:
        names = read_labels(File(labels, hints), {result.classes for result in results} - {0})
        results = [replace(result, labels=names) for result in results]
    if output is not None:
        saving.save(output, outputs)
        note(f"wrote {output}")
    if as_json:
        print_json({"outputs": {r.info.name: finite_only(r.as_json(top)) for r in results}})
        return
    for result in results:
        result.show(top)
