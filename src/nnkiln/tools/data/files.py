"""A user's files, and what is said about them."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO, TypeAlias

from nnkiln.errors import InvalidInput
from nnkiln.tools.console import note


@dataclass(frozen=True)
class Hints:
    """One field for each flag. None leaves the choice to the reader."""

    values: str | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    resize: str = "crop"
    layout: str | None = None
    channels: str = "rgb"
    pixel_range: tuple[float, ...] | None = None
    separator: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    skip_empty_rows: bool = False
    drop_column: tuple[str, ...] = ()
    encoding: str | None = None
    columns: tuple[str, ...] | None = None
    rate: int | None = None
    channel: str | None = None
    frame: int | None = None
    context: int = 0


Remark: TypeAlias = Callable[[str, str], None]


class Misuse(InvalidInput):
    """A fault of the flags or the model, which every other file would meet too."""


def _always(name: str, what: str) -> None:
    note(f"{name}: {what}")


def first_of_each_kind() -> Remark:
    """Leaves out a remark that differs from an earlier one only in its file and its numbers."""
    kinds: set[str] = set()

    def remark(name: str, what: str) -> None:
        if (kind := re.sub(r"\d+", "", what)) not in kinds:
            kinds.add(kind)
            _always(name, what)

    return remark


@dataclass(frozen=True)
class File:
    """`part` follows the name in messages, while only some of the file is in hand.

    Files that are scored together share `headings`, which the first with a header fills.
    """

    path: Path
    hints: Hints = field(default_factory=Hints)
    part: str = ""
    remark: Remark = _always
    headings: list[str] = field(default_factory=list, compare=False)

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def did(self, what: str) -> None:
        self.remark(f"{self.path.name or self.path}{self.part}", what)

    def error(self, cause: str) -> InvalidInput:
        return InvalidInput(f"{self.path}{self.part}: {cause}")

    def misuse(self, cause: str) -> Misuse:
        return Misuse(f"{self.path}: {cause}")

    def open_text(self, errors: str = "strict") -> TextIO:
        """Every line ends in a line feed."""
        stream = self.path.open("rb")
        encoding = self.hints.encoding or json.detect_encoding(stream.peek(4)[:4])
        return io.TextIOWrapper(stream, encoding, errors)

    def text(self) -> str:
        with self.open_text() as stream:
            try:
                return stream.read()
            except UnicodeError:
                raise self.wrong_encoding(stream) from None

    def wrong_encoding(self, stream: TextIO) -> InvalidInput:
        return self.error(
            f"it is not {stream.encoding} text; name its encoding, as in --encoding cp1252"
        )

    def json(self) -> Any:
        try:
            return json.loads(self.text(), object_pairs_hook=self._object)
        except (ValueError, RecursionError) as error:
            raise self.error(f"it is not valid JSON: {error}") from None

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members:
                raise self.error(f"the key {key!r} appears twice")
            members[key] = value
        return members
