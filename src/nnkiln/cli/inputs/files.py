"""A user's file, and what is said about it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nnkiln.cli.console import note
from nnkiln.cli.inputs.hints import Hints
from nnkiln.errors import InvalidInput


@dataclass(frozen=True)
class File:
    path: Path
    hints: Hints = field(default_factory=Hints)

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def did(self, what: str) -> None:
        note(f"{self.path.name}: {what}")

    def error(self, cause: str) -> InvalidInput:
        return InvalidInput(f"{self.path}: {cause}")

    def text(self, errors: str = "strict") -> str:
        """With every line ending in a line feed."""
        with self.path.open("rb") as stream:
            encoding = self.hints.encoding or json.detect_encoding(stream.read(4))
        try:
            return self.path.read_text(encoding, errors)
        except UnicodeError:
            raise self.error(
                f"it is not {encoding} text; name its encoding, as in --encoding cp1252"
            ) from None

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
