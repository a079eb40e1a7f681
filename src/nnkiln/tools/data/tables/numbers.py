"""CSV files: from cells to numbers."""

from __future__ import annotations

from typing import TypeAlias

from nnkiln.tools.data import numerals
from nnkiln.tools.data.files import File
from nnkiln.tools.data.tables.cells import Row

Numbers: TypeAlias = list[list[int | float]]


class NumberReader:
    """`decimal` is the mark, once a flag or a cell has shown it."""

    def __init__(self, file: File, columns: list[int]) -> None:
        self._file, self.columns, self.decimal = file, columns, file.hints.decimal
        if self.decimal == "comma":
            file.did("read commas as decimal marks")

    def read(self, rows: list[Row]) -> Numbers:
        cells = [row[column] for row in rows for column in self.columns]
        if self.decimal is None and any("." in cell or "," in cell for cell in cells):
            self.decimal = numerals.decimal_mark(cells)
            if self.decimal is None:
                line, cell = next((r.line, r[c]) for r in rows for c in self.columns if "," in r[c])
                raise self._file.error(
                    f"the comma in {cell!r} on line {line} could mark decimals or thousands; "
                    "say which with --decimal comma or --decimal point"
                )
            if self.decimal == "comma":
                self._file.did("read commas as decimal marks")
        return [[self._number(row, column) for column in self.columns] for row in rows]

    def _number(self, row: Row, column: int) -> int | float:
        value = numerals.parse(row[column], self.decimal or "point")
        if value is None:
            came = f"holds {row[column]!r:.40}, not a number" if row[column] else "is empty"
            raise self._file.error(
                f"line {row.line}, column {column + 1} {came}; "
                "correct it, or leave it out with --drop-column or --skip-rows"
            )
        return value
