"""CSV files: finding the block of numbers among titles, headers and labels."""

from __future__ import annotations

import csv
import io
import math
from dataclasses import dataclass

from nnkiln import TensorInfo
from nnkiln.cli.inputs import numerals
from nnkiln.cli.inputs.files import File
from nnkiln.cli.inputs.fitting import sample_shape

_SEPARATORS = "\t;|,"  # a comma comes last, for beside any of the others it is part of a number
_TOTALS = ("grand total", "sum", "total", "totals")
_LABEL_HEADINGS = ("", "#", "class", "id", "index", "label", "row", "target", "unnamed: 0", "y")


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]
    ends_empty: bool

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_table(file: File, info: TensorInfo) -> list[list[int | float]]:
    header, rows = _split_header(file, _rows(file))
    columns = _data_columns(file, header, rows, info)
    if header is not None:
        names = ", ".join(header[column] for column in columns[:6]) + ", ..." * (len(columns) > 6)
        file.did(f"took the columns in the file's order: {names}")
    cells = [row[column] for row in rows for column in columns]
    decimal = file.hints.decimal or numerals.decimal_mark(cells)
    if decimal is None:
        line, cell = next((r.line, r[c]) for r in rows for c in columns if "," in r[c])
        raise file.error(
            f"the comma in {cell!r} on line {line} could mark decimals or thousands; "
            "say which with --decimal comma or --decimal point"
        )
    if decimal == "comma":
        file.did("read commas as decimal marks")
    return [[_number(file, row, column, decimal) for column in columns] for row in rows]


def _number(file: File, row: _Row, column: int, decimal: str) -> int | float:
    value = numerals.parse(row[column], decimal)
    if value is None:
        came = f"holds {row[column]!r:.40}, not a number" if row[column] else "is empty"
        raise file.error(
            f"line {row.line}, column {column + 1} {came}; "
            "correct it, or leave it out with --drop-column or --skip-rows"
        )
    return value


def _rows(file: File) -> list[_Row]:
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
                rows.append(_Row(reader.line_num, cells, len(cells) < len(record)))
    except csv.Error as error:
        raise file.error(f"line {reader.line_num} is not CSV: {error}") from None
    return rows


def _separator(text: str, decimal: str | None) -> str:
    """Judged by the line that is most like data, since a title may hold any punctuation."""
    line = max(text.split("\n"), key=lambda s: sum(map(str.isdigit, s)) - sum(map(str.isalpha, s)))
    candidates = _SEPARATORS.rstrip(",") if decimal == "comma" and '"' not in line else _SEPARATORS
    sniffer = csv.Sniffer()
    sniffer.preferred = list(candidates)
    try:
        return sniffer.sniff(line.strip().replace('"', ""), candidates).delimiter
    except csv.Error:
        return " "


def _split_header(file: File, rows: list[_Row]) -> tuple[_Row | None, list[_Row]]:
    given = file.hints.skip_rows
    width = max((len(row.cells) for row in rows if not _is_text(row)), default=0)
    if given is None:
        start = next((i for i, row in enumerate(rows) if not _is_heading(row, width)), len(rows))
    else:
        start = sum(row.line <= given for row in rows)
    header = next((row for row in reversed(rows[:start]) if len(row.cells) >= width), None)
    data = [
        row
        for row in rows[start:]
        if not _is_remark(row, width) and not (header and row.cells == header.cells)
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


def _is_text(row: _Row) -> bool:
    return not any(map(numerals.is_number, row.cells))


def _is_remark(row: _Row, width: int) -> bool:
    """A comment or a footer, as opposed to a row of data with something wrong."""
    short = len(row.cells) < width
    return (row[0].startswith("#") and (short or width == 1)) or (short and _is_text(row))


def _is_heading(row: _Row, width: int) -> bool:
    if _is_text(row) or _is_remark(row, width):
        return True
    if numerals.is_number(row[0]):
        return False
    return (bool(row[0]) and len(row.cells) < width) or _counts_columns(row.cells[1:])


def _counts_columns(cells: list[str]) -> bool:
    """Whether this is the header that pandas gives to unnamed columns."""
    return len(cells) > 1 and cells == [str(number) for number in range(len(cells))]


def _data_columns(file: File, header: _Row | None, rows: list[_Row], info: TensorInfo) -> list[int]:
    width = max(len(row.cells) for row in rows)
    dropped = {_named_column(file, name, header, width) for name in file.hints.drop_column}
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows)
    columns = [column for column in range(margin, width) if column not in dropped]
    if margin or any(row.ends_empty and len(row.cells) == width for row in rows):
        file.did(f"ignored the empty cells beside columns {margin + 1} to {width}")
    sample = sample_shape(info)
    # A row is a whole sample, or one line of it.
    widths = () if sample is None else (math.prod(sample), *sample[-1:])
    while len(columns) > 1 and len(columns) not in widths:
        label = next((c for c in (columns[0], columns[-1]) if _is_label(c, header, rows)), None)
        if label is None and sample is not None and len(columns) == widths[0] + 1:
            label = _label_among_numbers(file, columns, rows, sample)
        if label is None:
            break
        file.did(f"left out column {label + 1} ({rows[0][label]!r:.30}), taking it for a label")
        columns.remove(label)
    return columns


def _named_column(file: File, name: str, header: _Row | None, width: int) -> int:
    if name.removeprefix("-").isdecimal() and 1 <= abs(int(name)) <= width:
        return int(name) - 1 if int(name) > 0 else width + int(name)
    if header is not None and name in header.cells:
        return header.cells.index(name)
    raise file.error(f"--drop-column {name} is no heading, and no number from 1 to {width}")


def _is_label(column: int, header: _Row | None, rows: list[_Row]) -> bool:
    if header is not None and header[column].lower() in _LABEL_HEADINGS:
        return True
    return all(row[column] and not numerals.is_number(row[column]) for row in rows)


def _label_among_numbers(
    file: File, columns: list[int], rows: list[_Row], sample: tuple[int, ...]
) -> int:
    """Data sets put labels at either end. In pictures, a plain corner shows where they are not."""
    first, second, *_ = columns
    *_, before_last, last = columns
    plain_start = all(row[first] == row[second] for row in rows)
    plain_end = all(row[last] == row[before_last] for row in rows)
    if len(sample) > 1 and plain_start != plain_end:
        return first if plain_end else last
    raise file.error(
        f"it has {len(columns)} columns, one more than the model takes; name the label with "
        f"--drop-column {first + 1} (the first) or --drop-column {last + 1} (the last)"
        + (", or give --decimal comma if they are one number" if len(columns) == 2 else "")
    )
