"""A run's outputs, as text or as JSON."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nnkiln import TensorInfo
from nnkiln.cli.console import print_table, say
from nnkiln.cli.quantised import describe, real_values
from nnkiln.runtime.arguments import Array

_SHOWN_VALUES = 16
_SHOWN_ROWS = 20


@dataclass(frozen=True)
class Result:
    """One output. `labels` name its classes, if it has as many."""

    info: TensorInfo
    array: Array
    labels: Sequence[str] = ()

    @cached_property
    def real(self) -> Array:
        return real_values(self.array, self.info.quantization)

    @property
    def classes(self) -> int:
        """The length of a row, if this can be one row of scores for each sample; else 0."""
        shape = self.array.shape[1:] if self.array.ndim > 1 else self.array.shape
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
            "dtype": str(self.array.dtype),
            "shape": self.array.shape,
            "values": self.array.tolist(),
        }
        if self.info.quantization is not None:
            content["quantization"] = vars(self.info.quantization)
        if top := self.top(count):
            content["top"] = top
        return content

    def show(self, count: int) -> None:
        quantization = self.info.quantization
        detail = "" if quantization is None else f", {describe(quantization)}"
        say(f"{self.info.name}: {self.array.dtype}{list(self.array.shape)}{detail}")
        top = self.top(count)
        if not top or len(self.labels) != self.classes:
            say(f"  {self._summary()}")
        if len(top) == 1:
            _print_entries(top[0])
        elif top:
            _print_entries([{"row": i, **row[0]} for i, row in enumerate(top[:_SHOWN_ROWS])])
            if len(top) > _SHOWN_ROWS:
                say(f"and {len(top) - _SHOWN_ROWS} more rows; --json and -o give them all")

    def _summary(self) -> str:
        if self.array.size <= _SHOWN_VALUES:
            return f"[{', '.join(map(_brief, self.real.ravel().tolist()))}]"
        finite = self.real[np.isfinite(self.real)]
        parts = []
        if finite.size:
            mean = finite.mean(dtype=np.float64)
            parts += [f"min {_brief(finite.min().item())}", f"mean {_brief(mean)}"]
            parts += [f"max {_brief(finite.max().item())}"]
        if finite.size < self.array.size:
            parts += [f"{self.array.size - finite.size} NaN or infinite"]
        return ", ".join(parts)


def _print_entries(entries: list[dict[str, Any]]) -> None:
    headings = [key if key == "label" else f">{key}" for key in entries[0]]
    print_table(headings, (list(map(_brief, entry.values())) for entry in entries))


def _brief(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def finite_only(content: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(content, dict):
        return {key: finite_only(value) for key, value in content.items()}
    if isinstance(content, list):
        return [finite_only(value) for value in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content
