"""CSV files: rows without values, whose leaving out would shift the later results."""

from __future__ import annotations

from nnkiln.tools.data import numerals
from nnkiln.tools.data.files import File
from nnkiln.tools.data.tables.cells import Row
from nnkiln.tools.data.tables.rows import Sheet, lines_per_sample


class Gaps:
    """Starts with those of the `table`. `are_blank_lines` says whether such a line is one."""

    def __init__(self, table: Sheet, columns: list[int]) -> None:
        header, rows, skipped, _ = table
        # In a table of one column, an empty cell is a blank line, unless those space all its rows.
        blank = {row.line for row in skipped if not row.fields}
        is_spaced = len(rows) > 2 and all(row.line + 1 in blank for row in rows[:-1])
        self._is_narrow = all(row.fields == 1 for row in rows)
        self._columns, self.are_blank_lines = columns, self._is_narrow and not is_spaced
        # The data starts under the header. Without one, empty rows under a title only set it off.
        if header is not None:
            start = header.line
        elif any(_has_words(row) for row in skipped if row.line < rows[0].line):
            start = rows[0].line
        else:
            start = min([rows[0].line, *(row.line for row in skipped if row.fields)])
        self._first = self._seen = self._count = 0
        for row in skipped:
            if row.line >= start:
                self.pass_over(row)
        self.meet_data()

    def pass_over(self, row: Row) -> None:
        if self._is_gap(row):
            self._first, self._seen = self._first or row.line, self._seen + 1

    def meet_data(self) -> None:
        """Only those above some data count."""
        self._count = self._seen

    def _is_gap(self, row: Row) -> bool:
        if not row.fields:
            return self.are_blank_lines
        if any(row[c] and not numerals.is_missing_mark(row[c]) for c in self._columns):
            return False
        if numerals.is_missing_mark(row[0]):
            return True
        return (self._is_narrow or row.fields > 1) and not row[0].startswith("#")

    def refuse(self, file: File, rows: int | None, sample_size: int | None) -> None:
        """`rows` is the number of those with data, once it is known."""
        # Too few lines for a sample, among whole samples, are not a sample that is missing.
        lines = lines_per_sample(sample_size, len(self._columns))
        is_shifted = self._count >= lines or (rows or 0) % lines
        if self._count and is_shifted and not file.hints.skip_empty_rows:
            more = f", like {self._count - 1} more" if self._count > 1 else ""
            raise file.error(
                f"line {self._first} is empty of values{more}, and leaving it out would shift the "
                "later results; fill it in, or give --skip-empty-rows if it is no sample"
            )


def _has_words(row: Row) -> bool:
    return any(cell and not numerals.is_missing_mark(cell) for cell in row.cells)
