"""CSV files: telling the rows of data from titles, headers and remarks."""

from __future__ import annotations

import csv
import io
import re
from dataclasses import dataclass

from nnkiln.cli.inputs import numerals
from nnkiln.cli.inputs.files import File

_SEPARATORS = "\t;|,"  # a comma comes last, for beside any of the others it is part of a number
_TOTALS = ("grand total", "sum", "total", "totals")
_UNIT = re.compile(r"|[-%]|\(.*\)|\[.*\]")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]
    ends_empty: bool

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_rows(file: File) -> tuple[Row | None, list[Row]]:
    """The header, if there is one, and the rows of data."""
    return _split_header(file, _rows(file))


def _rows(file: File) -> list[Row]:
    """The rows that hold anything, less their empty cells at the end."""
    # Only the numbers matter, and no encoding that can pass for UTF-8 spells them differently.
    text = file.text(errors="replace").rstrip("\x1a")
    separator = file.hints.separator or _separator(text, file.hints.decimal)
    if separator == " ":
        text = text.replace("\t", " ")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for record in reader:
            cells = [cell.strip().strip("\ufeff") for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(reader.line_num, cells, len(cells) < len(record)))
    except csv.Error as error:
        raise file.error(f"line {reader.line_num} is not CSV: {error}") from None
    return rows


def _separator(text: str, decimal: str | None) -> str:
    """Judged by the line that is most like data, since a title may hold any punctuation."""
    line = max(text.split("\n"), key=_likeness_to_data)
    candidates = _SEPARATORS.rstrip(",") if decimal == "comma" and '"' not in line else _SEPARATORS
    sniffer = csv.Sniffer()
    sniffer.preferred = list(candidates)
    try:
        return sniffer.sniff(line.strip().replace('"', ""), candidates).delimiter
    except csv.Error:
        return " "


def _likeness_to_data(line: str) -> tuple[bool, int]:
    """Text beside the numbers counts against a line by the word, however long the words are."""
    words = re.findall(r"[^\W_]+", line)
    numbers = sum(word[0].isdigit() for word in words)
    return numbers > 0, 2 * numbers - len(words)


def _split_header(file: File, rows: list[Row]) -> tuple[Row | None, list[Row]]:
    given = file.hints.skip_rows
    numeric = (row for row in rows if not _is_text(row))
    model = max(reversed(list(numeric)), key=lambda row: len(row.cells), default=Row(0, [], False))
    if given is None:
        start = next((i for i, row in enumerate(rows) if not _is_heading(row, model)), len(rows))
    else:
        start = sum(row.line <= given for row in rows)
    header = _header(rows[:start], len(model.cells))
    data = [
        row
        for row in rows[start:]
        if not _is_remark(row, model) and not (header and row.cells == header.cells)
    ]
    if len(data) > 1 and data[-1][0].lower().rstrip(":") in _TOTALS:
        data.pop()
    if not data:
        raise file.error("it holds no row of numbers")
    if given is None and len(data) > 1 and _counts_columns(data[0].cells):
        raise file.error(
            f"line {data[0].line} counts from 0, as a header of column numbers does; give "
            f"--skip-rows {data[0].line} if it is one, or else --skip-rows {data[0].line - 1}"
        )
    if skipped := sorted({row.line for row in rows} - {row.line for row in data}):
        lines = ", ".join(map(str, skipped[:8])) + (", ..." if skipped[8:] else "")
        file.did(f"skipped what is not data: line{'s' if skipped[1:] else ''} {lines}")
    return header, data


def _header(above: list[Row], width: int) -> Row | None:
    """The last full row above the data that is not one of units."""
    full = [row for row in above if len(row.cells) >= width]
    named = [row for row in full if not all(map(_UNIT.fullmatch, row.cells))]
    if len(named) > 1 and named[-2].line == named[-1].line - 1 and _is_patchy(named[-1], named[-2]):
        named.pop()
    return next(reversed(named or full), None)


def _is_patchy(lower: Row, upper: Row) -> bool:
    """Units repeat or leave gaps, where names are all different."""
    distinct = [len(set(row.cells)) for row in (lower, upper)]
    return distinct[0] < distinct[1] == len(upper.cells) == len(lower.cells)


def _is_text(row: Row) -> bool:
    return not any(map(numerals.is_number, row.cells))


def _is_remark(row: Row, model: Row) -> bool:
    """A comment or a footer, as opposed to a row of data with something wrong.

    `model` is a row of data that lacks nothing.
    """
    width = len(model.cells)
    short = len(row.cells) < width
    if row[0].startswith("#") and (short or width == 1):
        return True
    return short and _is_text(row) and not _is_cut_short(row, model)


def _is_heading(row: Row, model: Row) -> bool:
    if _is_cut_short(row, model):
        return False
    if _is_text(row) or _is_remark(row, model):
        return True
    if numerals.is_number(row[0]):
        return False
    return (bool(row[0]) and len(row.cells) < len(model.cells)) or _counts_columns(row.cells[1:])


def _is_cut_short(row: Row, model: Row) -> bool:
    """Whether this is a labelled row of data whose last cells are empty, and not a title."""
    length, width = len(row.cells), len(model.cells)
    if length >= width or row[0].startswith("#") or _is_text(model):
        return False
    pairs = zip(row.cells, model.cells, strict=False)
    alike = all(numerals.is_number(own) == numerals.is_number(other) for own, other in pairs)
    return alike and (2 * length > width or (length == width - 1 and row.ends_empty))


def _counts_columns(cells: list[str]) -> bool:
    """Whether this is the header that pandas gives to unnamed columns."""
    return len(cells) > 1 and cells == [str(number) for number in range(len(cells))]
