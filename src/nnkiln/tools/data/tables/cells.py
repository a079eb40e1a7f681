"""CSV files: from text to rows of cells."""

from __future__ import annotations

import csv
import io
import re
from dataclasses import dataclass

from nnkiln.tools.data.files import File

_SEPARATORS = "\t;|,"  # a comma comes last, for beside any of the others it is part of a number


@dataclass(frozen=True)
class Row:
    """`cells` lacks the empty ones at the end, which `fields` counts. A blank line has no field."""

    line: int
    cells: list[str]
    fields: int

    @property
    def ends_empty(self) -> bool:
        return len(self.cells) < self.fields

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def split_rows(file: File, text: str, separator: str, lines_above: int = 0) -> list[Row]:
    """Every row, even the blank ones."""
    text = text.rstrip("\x1a")
    if separator == " ":
        text = text.replace("\t", " ")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for record in reader:
            cells = [cell.strip().strip("\ufeff") for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            rows.append(Row(lines_above + reader.line_num, cells, len(record)))
    except csv.Error as error:
        raise file.error(f"line {lines_above + reader.line_num} is not CSV: {error}") from None
    return rows


def find_separator(text: str, decimal: str | None) -> str:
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
