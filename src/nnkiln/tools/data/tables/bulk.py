"""CSV files: the lines after the head, which has shown the layout.

NumPy parses whole blocks. One that it cannot is halved until its odd lines are nearly alone, and
those are read as the head's were.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np

from nnkiln.runtime.core.buffers import Array
from nnkiln.tools.data import numerals
from nnkiln.tools.data.files import File
from nnkiln.tools.data.tables.cells import Row, split_rows
from nnkiln.tools.data.tables.gaps import Gaps
from nnkiln.tools.data.tables.numbers import NumberReader
from nnkiln.tools.data.tables.rows import Sheet, is_remark, is_total, say_skipped

BLOCK_CHARACTERS = 1 << 20
FEW_LINES = 4
# A quoted cell may run over so many lines. Beyond that, a quote is taken for a stray one.
MAX_CELL_LINES = 100


def whole_rows(lines: list[str], later: Iterator[str]) -> list[str]:
    """`lines`, with as many of the `later` ones as end their last row."""
    quotes = "".join(lines).count('"')
    for _ in range(MAX_CELL_LINES):
        if quotes % 2 == 0 or not (line := next(later, "")):
            break
        lines.append(line)
        quotes += line.count('"')
    return lines


class Bulk:
    """`head` has the lines up to the table's last row. Integers stay exact if they are `long`."""

    def __init__(
        self,
        file: File,
        table: Sheet,
        separator: str,
        head: list[str],
        reader: NumberReader,
        gaps: Gaps,
        long: np.dtype[Any] | None,
    ) -> None:
        self._file, self._table, self._separator = file, table, separator
        self._reader, self._gaps, self._lines_read = reader, gaps, len(head)
        self._header_line = head[table.header.line - 1] if table.header else None
        self._number_type = long or np.dtype(float)
        self._skipped: list[int] = []
        self._total: list[Row] = []  # it is data only if more data follows
        last = table.rows[-1]
        self._width = max(len(table.model.cells), max(reader.columns) + 1)
        fields = self._width if separator == " " else max(last.fields, self._width)
        used = [column in reader.columns for column in range(fields)]
        self._runs: list[tuple[str, Any, tuple[int]]] = []
        for is_used, run in itertools.groupby(range(fields), lambda c: (used[c], c < self._width)):
            columns = list(run)
            kind = self._number_type if is_used[0] else "U1"
            self._runs.append((str(columns[0]), kind, (len(columns),)))
        self._order = np.searchsorted(sorted(set(reader.columns)), reader.columns)

    def blocks(self, lines: list[str], stream: TextIO) -> Iterator[Array]:
        """The numbers in `lines`, and in all that follow."""
        while lines:
            yield from self._block(whole_rows(lines, stream))
            lines = stream.readlines(BLOCK_CHARACTERS)
        say_skipped(self._file, sorted([*self._skipped, *(row.line for row in self._total)]))

    def _block(self, lines: list[str]) -> Iterator[Array]:
        if (numbers := self._plain(lines)) is not None:
            self._lines_read += len(lines)
            yield from self._data([])
            yield numbers
        elif len(lines) > FEW_LINES:
            later = iter(lines[len(lines) // 2 :])
            first, second = whole_rows(lines[: len(lines) // 2], later), list(later)
            yield from self._block(first) if second else self._odd(first)
            yield from self._block(second) if second else ()
        else:
            yield from self._odd(lines)

    def _plain(self, lines: list[str]) -> Array | None:
        """None unless every line is blank, or a row of data just like the head's."""
        text, decimal = "".join(lines), self._reader.decimal
        last = re.match(r'[\s"]*(\w*(?: total)?)', text.rstrip().rpartition("\n")[2], re.IGNORECASE)
        is_odd = self._header_line in lines or not last or is_total(last[1]) or not text.strip()
        if is_odd or (decimal == "comma" and ("." in text or self._separator == ",")):
            return None
        try:
            records = np.loadtxt(
                [line.replace(",", ".") for line in lines] if decimal == "comma" else lines,
                self._runs,
                comments=None,
                delimiter=None if self._separator == " " else self._separator,
                quotechar='"',
                ndmin=1,
            )
        except ValueError:
            return None
        spare = (records[name] for name, _, _ in self._runs if int(name) >= self._width)
        if any(map(np.any, spare)) or (self._gaps.are_blank_lines and len(records) < len(lines)):
            return None
        numbers = np.hstack([records[name] for name, kind, _ in self._runs if kind != "U1"])
        if decimal is None and np.any(numbers % 1):
            self._reader.decimal = "point"
        return numbers.take(self._order, 1)

    def _odd(self, lines: list[str]) -> Iterator[Array]:
        header, model = self._table.header, self._table.model
        for row in split_rows(self._file, "".join(lines), self._separator, self._lines_read):
            is_header = header is not None and row.cells == header.cells
            if not row.cells or is_header or is_remark(row, model):
                self._gaps.pass_over(row)
                self._skipped += [row.line] * (row.fields > 0 and len(self._skipped) < 9)
            elif any(map(numerals.is_number, row.cells[self._width :])):
                raise self._file.error(
                    f"line {row.line} has {len(row.cells)} cells, and those above it {self._width}"
                )
            elif is_total(row[0]):
                yield from self._data([]) if self._total else ()
                self._total = [row]
            else:
                yield from self._data([row])
        self._lines_read += len(lines)

    def _data(self, rows: list[Row]) -> Iterator[Array]:
        self._gaps.meet_data()
        rows, self._total = [*self._total, *rows], []
        if rows:
            yield np.array(self._reader.read(rows))
