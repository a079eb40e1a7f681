"""CSV files: telling the rows of data from titles, headers and remarks."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

from nnkiln.tools.data import numerals
from nnkiln.tools.data.files import File
from nnkiln.tools.data.tables import headers
from nnkiln.tools.data.tables.cells import Row

_TOTALS = ("grand total", "sum", "total", "totals")
_UNIT = re.compile(r"|[-%]|\(.*\)|\[.*\]")


class Sheet(NamedTuple):
    """`skipped` has all other rows above the last of the data, but those of --skip-rows."""

    header: Row | None
    rows: list[Row]
    skipped: list[Row]
    model: Row  # one of the data that lacks nothing


def read_rows(
    file: File, every: list[Row], sample_size: int | None, count_later: Callable[[], int]
) -> Sheet:
    """`every` row of the file or of its head. `count_later` counts the later lines of data."""
    rows = [row for row in every if row.cells]
    given = file.hints.skip_rows
    numeric = (row for row in rows if not _is_text(row))
    model = max(reversed(list(numeric)), key=lambda row: len(row.cells), default=Row(0, [], 0))
    if given is None:
        start = next((i for i, row in enumerate(rows) if not _is_heading(row, model)), len(rows))
    else:
        start = sum(row.line <= given for row in rows)
    header = _header(rows[:start], len(model.cells))
    data = _data(rows[start:], header, model)
    is_named = header is not None and len(header.cells) == len(model.cells)
    may_be_headed = given is None and not is_named and len(data) > 1
    if may_be_headed and _heads(file, data, model, sample_size, count_later):
        header, *data = data
        data = _data(
            list(itertools.dropwhile(lambda r: _is_heading(r, model), data)), header, model
        )
    if not data:
        raise file.error("it holds no row of numbers")
    used = {row.line for row in data}
    say_skipped(file, [row.line for row in every if row.fields and row.line not in used])
    above = [row for row in every if (given or 0) < row.line < data[-1].line]
    return Sheet(header, data, [row for row in above if row.line not in used], model)


def say_skipped(file: File, lines: list[int]) -> None:
    if lines:
        listed = ", ".join(map(str, lines[:8])) + (", ..." if lines[8:] else "")
        file.did(f"skipped what is not data: line{'s' if lines[1:] else ''} {listed}")


def is_total(first_cell: str) -> bool:
    return first_cell.lower().rstrip(":") in _TOTALS


def _data(rows: list[Row], header: Row | None, model: Row) -> list[Row]:
    data = [row for row in rows if not is_remark(row, model)]
    if header is not None:
        others = [row for row in data if row.cells != header.cells]
        # A row that equals a header of numbers may well be data.
        if not all(map(numerals.is_number, header.cells)) or headers.stands_out(header, others):
            data = others
    if len(data) > 1 and is_total(data[-1][0]):
        data.pop()
    return data


def _heads(
    file: File, data: list[Row], model: Row, sample_size: int | None, count_later: Callable[[], int]
) -> bool:
    """Whether the first row with numbers is a header."""
    first = data[0]
    below = [row for row in data if row.cells != first.cells and not _is_text(row)]
    lacks_a_value = not first[0] and len(first.cells) == sample_size  # no room for an index
    if below and not lacks_a_value and headers.is_header(first, below):
        return True
    if not headers.may_be_header(first, below or data[1:]):
        return False
    # Where several rows make a sample, their count shows whether there is one too many.
    lines = lines_per_sample(sample_size, len(model.cells))
    if lines > 2 and (spare := (len(data) + count_later()) % lines) < 2:
        return spare == 1
    shown = ", ".join(first.cells[:4]) + ", ..." * (len(first.cells) > 4)
    raise file.error(
        f"line {first.line} ({shown:.60}) could be a header of numbers; give "
        f"--skip-rows {first.line} if it is one, or else --skip-rows {first.line - 1}"
    )


def lines_per_sample(sample_size: int | None, width: int) -> int:
    return sample_size // width if sample_size and width and not sample_size % width else 1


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


def is_remark(row: Row, model: Row) -> bool:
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
    if _is_text(row) or is_remark(row, model):
        return True
    return bool(row[0]) and not numerals.is_number(row[0]) and len(row.cells) < len(model.cells)


def _is_cut_short(row: Row, model: Row) -> bool:
    """Whether this is a labelled row of data whose last cells are empty, and not a title."""
    length, width = len(row.cells), len(model.cells)
    if length >= width or row[0].startswith("#") or _is_text(model):
        return False
    pairs = zip(row.cells, model.cells, strict=False)
    alike = all(numerals.is_number(own) == numerals.is_number(other) for own, other in pairs)
    return alike and (2 * length > width or (length == width - 1 and row.ends_empty))
