"""Where the results for many rows go as they come, none of which holds them all in memory."""

from __future__ import annotations

import csv
import io
import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import click
import numpy as np

from nnkiln import InvalidInput
from nnkiln.tools.console import printable, say
from nnkiln.tools.data import saving
from nnkiln.tools.data.results import Digest, Result, brief, finite_only
from nnkiln.tools.data.samples import Failure


class Sink(Protocol):
    def add(self, results: Sequence[Result], file: str | None) -> None:
        """Takes the next rows of every output, which all come from `file` if files are many."""


class Text:
    """A line for each file as it is scored; for arrays, what one run would show."""

    def __init__(self, top: int) -> None:
        self._top = top
        self._digests: dict[str, Digest] = {}

    def add(self, results: Sequence[Result], file: str | None) -> None:
        if file is None:
            for result in results:
                self._digests.setdefault(result.info.name, Digest(self._top)).add(result)
            return
        for row in range(len(results[0].array)):
            cells = [self._cell(result.rows(row, row + 1)) for result in results]
            if len(results) > 1:
                cells = [f"{r.info.name}: {cell}" for r, cell in zip(results, cells, strict=True)]
            say("  ".join([file, *cells]))

    def _cell(self, row: Result) -> str:
        if top := row.top(min(self._top, 1)):
            best = top[0][0]
            label = f" {best['label']}" if "label" in best else ""
            return f"class {best['class']}{label} ({brief(best['score'])})"
        digest = Digest(0)
        digest.add(row)
        return digest.summary()

    def show(self) -> None:
        for digest in self._digests.values():
            digest.show()


class Stacks:
    """Each output as one array, for .npz, .npy and --json."""

    def __init__(self, stack: ExitStack, beside: Path | None) -> None:
        self._stack = stack
        self._beside = beside
        self._spools: dict[str, tuple[Result, saving.Spool]] = {}
        self._files: list[str] = []

    def add(self, results: Sequence[Result], file: str | None) -> None:
        for result in results:
            name, rows = result.info.name, result.array
            if name not in self._spools:
                stream = self._stack.enter_context(saving.scratch_file(self._beside))
                self._spools[name] = result, saving.Spool(stream, rows)
            spool = self._spools[name][1]
            if rows.shape[1:] != spool.shape[1:]:
                raise _ragged(name, spool.shape[1:], rows.shape[1:])
            with saving.writing(self._beside):
                spool.append(rows)
        if file is not None:
            self._files += [file] * len(results[0].array)

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {name: spool for name, (_, spool) in self._spools.items()}
        if self._files:
            name = "files"
            while name in arrays:
                name += "_"
            arrays[name] = np.array(self._files)
        saving.save(path, arrays)

    def print_json(self, top: int, failures: Sequence[Failure]) -> None:
        for text in self._json(top, failures):
            click.echo(text, nl=False)
        click.echo()

    def _json(self, top: int, failures: Sequence[Failure]) -> Iterator[str]:
        """What one run prints, in pieces."""
        yield '{"outputs": {'
        for index, (name, (first, spool)) in enumerate(self._spools.items()):
            fixed = {**first.rows(0, 0).as_json(0), "shape": spool.shape}
            del fixed["values"]
            yield f'{", " * bool(index)}{json.dumps(name)}: {json.dumps(fixed)[:-1]}, "values": '
            yield from _json_list(block.tolist() for block in spool.blocks())
            if first.classes and top:
                yield ', "top": '
                yield from _json_list(replace(first, array=b).top(top) for b in spool.blocks())
            yield "}"
        yield "}"
        if self._files:
            failed = [{"file": str(each.file.path), "error": each.cause} for each in failures]
            yield f', "files": {json.dumps(self._files)}, "failed": {json.dumps(failed)}'
        yield "}"


def _json_list(parts: Iterable[list[Any]]) -> Iterator[str]:
    yield "["
    for index, part in enumerate(parts):
        yield ", " * bool(index) + json.dumps(finite_only(part))[1:-1]
    yield "]"


class Lines:
    """A line of CSV or JSON for each row."""

    def __init__(self, stack: ExitStack, path: Path, top: int) -> None:
        self._path = path
        self._top = top
        self._stream = stack.enter_context(saving.scratch_file(path))
        self._rows = 0
        self._shapes: dict[str, tuple[int, ...]] = {}

    def add(self, results: Sequence[Result], file: str | None) -> None:
        numbers = range(self._rows, self._rows + len(results[0].array))
        keys = [{"row": row} if file is None else {"row": row, "file": file} for row in numbers]
        lines = self._csv if self._path.suffix.lower() == ".csv" else self._json_lines
        with saving.writing(self._path):
            self._stream.write(lines(keys, results).encode(errors="backslashreplace"))
        self._rows = numbers.stop

    def _json_lines(self, keys: Sequence[dict[str, Any]], results: Sequence[Result]) -> str:
        lines: list[dict[str, Any]] = [{**key, "outputs": {}} for key in keys]
        for result in results:
            top = result.top(self._top)
            for row, (line, values) in enumerate(zip(lines, result.real.tolist(), strict=True)):
                best = {"top": top[row]} if top else {}
                line["outputs"][result.info.name] = {"values": values, **best}
        return "".join(f"{json.dumps(finite_only(line))}\n" for line in lines)

    def _csv(self, keys: Sequence[dict[str, Any]], results: Sequence[Result]) -> str:
        headings, lines = list(keys[0]), [list(map(_as_cell, key.values())) for key in keys]
        for result in results:
            name, shape = result.info.name, result.array.shape[1:]
            if self._shapes.setdefault(name, shape) != shape:
                raise _ragged(name, self._shapes[name], shape)
            if top := result.top(min(self._top, 1)):
                fields = [field for field in ("class", "label", "score") if field in top[0][0]]
                headings += [f"{name}.{field}" for field in fields]
                for line, [best] in zip(lines, top, strict=True):
                    line += [_as_cell(best[field]) for field in fields]
            values = result.real.reshape(len(lines), -1)
            if not self._rows:
                width = values.shape[1]
                headings += [name] if width == 1 else [f"{name}[{i}]" for i in range(width)]
            for line, row in zip(lines, values, strict=True):
                # `str` gives the fewest digits that give a number back in its own type.
                line += map(_as_cell if row.dtype.kind == "U" else str, row)
        text = io.StringIO()
        csv.writer(text).writerows(lines if self._rows else [map(_as_cell, headings), *lines])
        return text.getvalue()

    def save(self, path: Path) -> None:
        with saving.replacing(path) as stream:
            self._stream.seek(0)
            shutil.copyfileobj(self._stream, stream)


def _as_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _ragged(name: str, earlier: Sequence[int], later: Sequence[int]) -> InvalidInput:
    return InvalidInput(
        f"output {name!r} is {list(earlier)} for one row and {list(later)} for another; "
        "only -o FILE.jsonl can hold both"
    )
