"""A run's outputs, as text or as JSON."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nnkiln import TensorInfo
from nnkiln.program.signature import type_name
from nnkiln.runtime.core.buffers import Array
from nnkiln.tools.console import print_table, say
from nnkiln.tools.data.files import File
from nnkiln.tools.data.fitting import describe, real_values

_SHOWN_VALUES = 16
_SHOWN_ROWS = 20


@dataclass(frozen=True)
class Result:
    """One output. `labels` name its classes, if it has as many.

    With `has_rows` the first axis is known to count samples, even if it is the only one.
    """

    info: TensorInfo
    array: Array
    labels: Sequence[str] = ()
    has_rows: bool = False

    @cached_property
    def real(self) -> Array:
        return real_values(self.array, self.info.quantization)

    @property
    def classes(self) -> int:
        """The length of a row, if this can be one row of scores for each sample; else 0."""
        shape = self.array.shape[1:] if self.has_rows or self.array.ndim > 1 else self.array.shape
        sizes = [size for size in shape if size != 1]
        scores = self.real.dtype.kind == "f" or self.array.dtype.itemsize == 1
        return sizes[0] if scores and self.array.dtype != bool and len(sizes) == 1 else 0

    def top(self, count: int) -> list[list[dict[str, Any]]]:
        """Each row's best classes. The lower index wins a tie, and NaN loses to everything."""
        if not self.classes or not count:
            return []
        real = self.real.reshape(-1, self.classes).astype(np.float64)
        stored = self.array.reshape(real.shape)
        best = np.argsort(-real, axis=1, kind="stable")[:, :count].tolist()
        return [
            [self._entry(index, real[row, index], stored[row, index]) for index in indices]
            for row, indices in enumerate(best)
        ]

    def _entry(self, index: int, score: float, stored: Any) -> dict[str, Any]:
        entry: dict[str, Any] = {"class": index, "score": float(score)}
        if self.real is not self.array:
            entry["stored"] = int(stored)
        if len(self.labels) == self.classes:
            entry["label"] = self.labels[index]
        return entry

    def as_json(self, count: int) -> dict[str, Any]:
        content = {
            "dtype": type_name(self.array.dtype),
            "shape": self.array.shape,
            "values": self.array.tolist(),
        }
        if self.info.quantization is not None:
            content["quantization"] = vars(self.info.quantization)
        if top := self.top(count):
            content["top"] = top
        return content

    def rows(self, start: int, stop: int) -> Result:
        return replace(self, array=self.array[start:stop])

    def headline(self, shape: Sequence[int]) -> str:
        quantization = self.info.quantization
        detail = "" if quantization is None else f", {describe(quantization)}"
        return f"{self.info.name}: {type_name(self.array.dtype)}{list(shape)}{detail}"

    def show(self, count: int) -> None:
        digest = Digest(count)
        digest.add(self)
        digest.show()


class Digest:
    """What is printed of one output, gathered batch by batch in a fixed amount of memory."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._first: Result | None = None
        self._length = self._size = self._finite = self._scored = 0
        self._values: list[Any] = []
        self._extremes: list[Any] = []
        self._sum = 0.0
        self._top: list[list[dict[str, Any]]] = []

    def add(self, result: Result) -> None:
        self._first = self._first or result
        real = result.real
        self._length += len(real) if real.ndim else 0
        self._size += real.size
        self._values += real.ravel()[: _SHOWN_VALUES - len(self._values)].tolist()
        if real.dtype.kind != "U" and (finite := real[np.isfinite(real)]).size:
            extremes = [*self._extremes, finite.min().item(), finite.max().item()]
            self._extremes = [min(extremes), max(extremes)]
            self._sum += finite.sum(dtype=np.float64)
            self._finite += finite.size
        if result.classes:
            self._scored += real.size // result.classes
            head = result.rows(0, _SHOWN_ROWS - len(self._top)) if real.ndim > 1 else result
            self._top += head.top(self._count)

    def show(self) -> None:
        first, top = self._first, self._top
        assert first is not None
        say(first.headline((self._length, *first.array.shape[1:])[: first.array.ndim]))
        if not top or len(first.labels) != first.classes:
            say(f"  {self.summary()}")
        if len(top) == 1:
            _print_entries(top[0])
        elif top:
            _print_entries([{"row": i, **row[0]} for i, row in enumerate(top)])
            if self._scored > len(top):
                say(f"and {self._scored - len(top)} more rows; --json and -o give them all")

    def summary(self) -> str:
        if self._size <= _SHOWN_VALUES:
            return f"[{', '.join(map(brief, self._values))}]"
        if isinstance(self._values[0], str):
            return f"[{', '.join(self._values)}, ...]"
        parts = []
        if self._finite:
            least, most = map(brief, self._extremes)
            parts += [f"min {least}", f"mean {brief(self._sum / self._finite)}", f"max {most}"]
        if self._finite < self._size:
            parts += [f"{self._size - self._finite} NaN or infinite"]
        return ", ".join(parts)


def _print_entries(entries: list[dict[str, Any]]) -> None:
    headings = [key if key == "label" else f">{key}" for key in entries[0]]
    print_table(headings, (list(map(brief, entry.values())) for entry in entries))


def brief(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def finite_only(content: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(content, dict):
        return {key: finite_only(value) for key, value in content.items()}
    if isinstance(content, list):
        return [finite_only(value) for value in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content


_NUMBERED = re.compile(r"(\d+)[\s:,;]+(\S.*)")


def read_labels(file: File, class_counts: Collection[int]) -> list[str]:
    """As many labels as one of `class_counts`."""
    lines = _from_json(file) if file.suffix == ".json" else file.text().rstrip().split("\n")
    lines = [line.strip() for line in lines]
    filled = [line for line in lines if line]
    # An empty line names a class only if the count is wrong without it.
    for candidate in (filled, lines):
        if len(candidate) in class_counts:
            return _without_numbers(candidate)
    if len(filled) - 1 in class_counts:
        file.did(f"left out the first row, {filled[0]!r:.40}: there is one more than classes")
        return _without_numbers(filled[1:])
    if not class_counts:
        raise file.error("no output of the model is a list of scores, so --labels does not apply")
    counts = " or ".join(map(str, sorted(class_counts)))
    advice = "; a background class may need a row at the top" * (len(filled) + 1 in class_counts)
    raise file.error(f"it has {len(filled)} labels, but the model has {counts} classes{advice}")


def _from_json(file: File) -> list[str]:
    content = file.json()
    if isinstance(content, dict):
        content = [content.get(str(index)) for index in range(len(content))]
    if not isinstance(content, list) or not all(isinstance(item, str | int) for item in content):
        raise file.error('labels in JSON are a list of names, or an object like {"0": "cat"}')
    return [str(item) for item in content]


def _without_numbers(lines: list[str]) -> list[str]:
    """Lines such as "2 goldfish", in any order, that between them number every class."""
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    names = {int(match[1]): match[2] for match in matches}
    if len(names) == len(lines) and max(names) - min(names) == len(lines) - 1:
        return [names[number] for number in sorted(names)]
    return lines
