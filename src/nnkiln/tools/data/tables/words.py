"""CSV files: the cells of string inputs become their ids, so that the rest reads only numbers."""

from __future__ import annotations

import csv
import io
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from nnkiln import TensorInfo
from nnkiln.program.signature import TextInfo
from nnkiln.tools.data.files import File
from nnkiln.tools.data.saving import writing
from nnkiln.tools.data.tables.rows import is_total

_SEPARATORS = ",;\t|"
_HEAD_LINES = 60


class _Ids:
    """Letter case counts only where it must."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._exact = {text: place for place, text in enumerate(texts)}
        self._loose: dict[str, int | None] = {}
        for text, place in self._exact.items():
            key = text.strip().casefold()
            self._loose[key] = None if key in self._loose else place

    def find(self, cell: str) -> int | None:
        place = self._exact.get(cell, self._exact.get(cell.strip()))
        return self._loose.get(cell.strip().casefold()) if place is None else place


@contextmanager
def with_ids(
    file: File, stream: TextIO, info: TensorInfo, inputs: Sequence[TensorInfo]
) -> Iterator[tuple[TextIO, str | None]]:
    """The lines of `stream`, for `info` or for several `inputs`; and their separator, if found."""
    texts = next((each.texts for each in inputs if isinstance(each, TextInfo)), None)
    if texts is None:
        yield stream, None
        return
    ids, names = _Ids(texts), {each.name.lower(): each for each in inputs}
    try:
        skipped = list(itertools.islice(stream, file.hints.skip_rows or 0))
        head = list(itertools.islice(stream, _HEAD_LINES))
    except UnicodeError:
        raise file.wrong_encoding(stream) from None

    def familiar(separator: str) -> int:
        cells = (cell.strip('" \r\n') for line in head for cell in line.split(separator))
        return sum(cell.lower() in names or ids.find(cell) is not None for cell in cells if cell)

    separator = file.hints.separator or max(_SEPARATORS, key=familiar)
    reader = csv.reader(itertools.chain(head, stream), delimiter=separator, skipinitialspace=True)
    with writing(None):
        scratch = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115
    with scratch:
        try:
            first = list(itertools.islice(reader, _HEAD_LINES))
            start, columns = _layout(first, ids, info, names, has_start=bool(skipped))
            rows = _numbered(file, itertools.chain(first[start:], reader), columns, ids, texts)
            with writing(None):
                scratch.writelines(skipped)
                writer = csv.writer(scratch, delimiter=separator, lineterminator="\n")
                writer.writerows(itertools.chain(first[:start], rows))
        except UnicodeError:
            raise file.wrong_encoding(stream) from None
        except csv.Error as error:
            raise file.error(f"line {len(skipped) + reader.line_num} is not CSV: {error}") from None
        scratch.seek(0)
        assert isinstance(scratch, io.TextIOWrapper)
        yield scratch, separator if columns else None


def _layout(
    rows: list[list[str]],
    ids: _Ids,
    info: TensorInfo,
    names: dict[str, TensorInfo],
    has_start: bool,
) -> tuple[int, list[int]]:
    """The number of rows above the data, and the columns of text."""
    for number, row in enumerate(rows):
        headings = [cell.strip().lower() for cell in row]
        if names.keys() <= set(headings):
            worded = (name for name, each in names.items() if isinstance(each, TextInfo))
            return number + 1, list(map(headings.index, worded))
    if not isinstance(info, TextInfo):
        return 0, []
    known = [
        [c for c, cell in enumerate(row) if cell and ids.find(cell) is not None] for row in rows
    ]
    start = 0 if has_start else next((number for number, found in enumerate(known) if found), 0)
    columns = sorted({column for found in known for column in found})
    width = max(map(len, rows[start:]), default=0)
    is_whole = not columns or (info.shape is not None and info.shape[-1:] == (width,))
    return start, list(range(width)) if is_whole else columns


def _numbered(
    file: File, rows: Iterator[list[str]], columns: list[int], ids: _Ids, texts: Sequence[str]
) -> Iterator[list[str]]:
    strangers, example = 0, ""
    for row in rows:
        is_remark = bool(row) and (row[0].startswith("#") or is_total(row[0].strip()))
        if is_remark and ids.find(row[0]) is not None:
            is_remark = False
        if len(row) > max(columns, default=0) and any(row) and not is_remark:
            for column in columns:
                if (place := ids.find(row[column])) is None:
                    place, strangers, example = len(texts), strangers + 1, example or row[column]
                row[column] = str(place)
        yield row
    if strangers:
        file.did(f"the model does not know the text in {strangers} cells, such as {example!r:.40}")
