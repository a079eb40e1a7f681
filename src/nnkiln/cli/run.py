"""`nnkiln run`: a model on files, in one run or in batches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
import numpy as np

import nnkiln
from nnkiln.cli.destinations import check_destinations
from nnkiln.cli.hint_flags import hint_flags
from nnkiln.cli.options import json_option, load_and_cache_flags
from nnkiln.loading import internals
from nnkiln.runtime.core.buffers import Array
from nnkiln.tools.console import note, print_json, progress_bar
from nnkiln.tools.data import saving, sinks
from nnkiln.tools.data.batches import Batches, Scored
from nnkiln.tools.data.files import File, Hints
from nnkiln.tools.data.results import Result, finite_only, read_labels
from nnkiln.tools.data.samples import Failure, Files, find_samples
from nnkiln.tools.data.streams import fed_back

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("source", metavar="MODEL")
@click.argument("files", nargs=-1, metavar="[NAME=]FILE...")
@click.option(
    "-o",
    "--output",
    "paths",
    type=_FILE,
    multiple=True,
    help="Write an array for each output (.npz, .npy) or a line for each row (.csv, .jsonl).",
)
@click.option("--labels", type=_FILE, help="The classes' names, one a line.")
@click.option(
    "--top", type=click.IntRange(min=0), default=5, metavar="N", help="Show the best N classes."
)
@click.option(
    "--batch-size",
    type=click.IntRange(min=1),
    metavar="N",
    help="Score N rows at a time.  [default: a few megabytes]",
)
@click.option("--keep-state", is_flag=True, help="Carry the model's variables from row to row.")
@click.option(
    "--state",
    "pairs",
    multiple=True,
    metavar="OUTPUT=INPUT",
    help="Feed an output back as an input, from row to row.",
)
@json_option
@hint_flags
@load_and_cache_flags
def run(
    source: str,
    files: tuple[str, ...],
    paths: tuple[Path, ...],
    labels: Path | None,
    top: int,
    batch_size: int | None,
    keep_state: bool,
    pairs: tuple[str, ...],
    as_json: bool,
    hints: Hints,
    options: dict[str, Any],
) -> None:
    """Run a model on arrays, CSV, JSON, recordings, images or a folder of images.

    Each file is fitted to its input; what was done to it is said on standard error.
    """
    read = [*files, *([str(labels)] if labels else [])]
    check_destinations("-o", paths, saving.ARRAYS + saving.TABLES, source, read)
    model = nnkiln.load(source, **options)
    report = _Report(model, paths, File(labels, hints) if labels else None, top, as_json)
    batches = Batches(model, batch_size, keep_state)
    try:
        state = fed_back(model, pairs)
        samples = find_samples(files, model, hints, state)
        count = len(model.outputs) - len(set(state.values())) or len(model.outputs)
        if count != 1 and any(path.suffix.lower() == ".npy" for path in paths):
            raise nnkiln.InvalidInput(f"the model has {count} outputs, so -o needs a .npz file")
        if isinstance(samples, Files):
            report.many(batches.of_files(samples), samples.total, "files")
        elif state:
            report.many(batches.in_order(samples, state), samples.total, "rows")
        elif (scored := batches.of_arrays(samples, bool(report.tables))) is not None:
            report.many(scored, samples.total, "rows")
        else:
            report.one(model.run(samples.whole()))
    except MemoryError:
        raise nnkiln.LimitExceeded(
            "there is not enough memory; a .npy file with --batch-size needs the least"
        ) from None


@dataclass
class _Report:
    """Prints and saves what the flags ask for."""

    model: nnkiln.Model
    paths: Sequence[Path]
    labels_file: File | None
    top: int
    as_json: bool
    _labels: dict[str, list[str]] | None = None

    @property
    def tables(self) -> list[Path]:
        return [path for path in self.paths if path.suffix.lower() in saving.TABLES]

    def one(self, outputs: Mapping[str, Array]) -> None:
        results = self._results(outputs, has_rows=False)
        for path in self.paths:
            saving.save(path, outputs)
            note(f"wrote {path}")
        if self.as_json:
            content = {r.info.name: finite_only(r.as_json(self.top)) for r in results}
            print_json({"outputs": content})
            return
        for result in results:
            result.show(self.top)

    def many(self, items: Iterator[Scored | Failure], total: int, unit: str) -> None:
        arrays = [path for path in self.paths if path not in self.tables]
        failures = []
        with ExitStack() as stack:
            for path in arrays:  # a long job should not find out at its end
                stack.enter_context(saving.scratch_file(path))
            tables = {path: sinks.Lines(stack, path, self.top) for path in self.tables}
            stacks, text = sinks.Stacks(stack, next(iter(arrays), None)), sinks.Text(self.top)
            takers: list[sinks.Sink] = [*tables.values()]
            takers += [stacks] if arrays or self.as_json else []
            takers += [] if self.as_json or (self.paths and unit == "files") else [text]
            with progress_bar(total, unit) as advance:
                for item in items:
                    if isinstance(item, Failure):
                        failures.append(item)
                        note(f"Failed: {item.file.path}: {item.cause}")
                        advance(1)
                    else:
                        self._pass_on(item, takers)
                        advance(1 if item.file else len(next(iter(item.outputs.values()))))
            if len(failures) == total:
                raise nnkiln.InvalidInput(f"none of the {total} file(s) could be scored")
            for path in self.paths:
                tables.get(path, stacks).save(path)
                note(f"wrote {path}")
            if self.as_json:
                stacks.print_json(self.top, failures)
            else:
                text.show()
        if failures:
            raise nnkiln.InvalidInput(
                f"{len(failures)} of {total} files could not be scored; the results leave them out"
            )

    def _pass_on(self, scored: Scored, takers: Sequence[sinks.Sink]) -> None:
        for outputs in _regular(scored.outputs):
            results = self._results(outputs, has_rows=True)
            for taker in takers:
                taker.add(results, str(scored.file.path) if scored.file else None)

    def _results(self, outputs: Mapping[str, Array], has_rows: bool) -> list[Result]:
        shown = (info for info in self.model.outputs if info.name in outputs)
        results = [Result(info, outputs[info.name], (), has_rows) for info in shown]
        if self._labels is None:
            keys = internals.zipmap_keys(self.model)
            self._labels = {name: list(map(str, keys.get(name, ()))) for name in outputs}
            if self.labels_file is not None:
                names = read_labels(self.labels_file, {each.classes for each in results} - {0})
                self._labels = dict.fromkeys(outputs, names)
        return [replace(result, labels=self._labels[result.info.name]) for result in results]


def _regular(outputs: Mapping[str, Array]) -> Iterator[Mapping[str, Array]]:
    """The batch, or else its rows one by one if their shapes differ."""
    if all(array.dtype != object for array in outputs.values()):
        yield outputs
        return
    for row in zip(*outputs.values(), strict=True):
        yield {name: np.asarray(value)[None] for name, value in zip(outputs, row, strict=True)}
