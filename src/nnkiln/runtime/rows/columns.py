"""`model(batch)` for a dict of columns, which is how Ray Data calls a function."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkiln.errors import InvalidInput
from nnkiln.program.signature import Port
from nnkiln.runtime.core.arguments import clean_array, from_numbers
from nnkiln.runtime.core.buffers import Array
from nnkiln.runtime.core.variants import Variants
from nnkiln.runtime.rows.scorer import Scorer, joined

# What readers of CSV, JSON and Python's numbers choose, so these say nothing of the user's intent.
_DEFAULT_TYPES = (np.float64, np.int64)


def score_columns(variants: Variants, batch: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that are no input, followed by a column for each output."""
    sources = _sources(variants.input_names, list(batch))
    others = {name: column for name, column in batch.items() if name not in sources}
    if clashes := [name for name in variants.output_names if name in others]:
        raise InvalidInput(f"column {clashes[0]!r} has the name of an output; rename or drop it")
    columns = [_rows_of(name, batch[name]) for name in sources]
    counts = {name: len(column) for name, column in zip(sources, columns, strict=True)}
    if len(set(counts.values())) > 1:
        raise InvalidInput(f"the columns differ in their numbers of rows: {counts}")
    if not len(columns[0]):
        return {**others, **{port.name: _no_rows(port) for port in variants.outputs}}
    scorer, results = Scorer(variants), []
    for part in _regular_parts(columns):
        pairs = zip(variants.inputs, part, strict=True)
        results.append(scorer.score({port.name: _clean(rows, port) for port, rows in pairs}))
    return {**others, **joined(results)}


def _sources(inputs: tuple[str, ...], columns: list[str]) -> list[str]:
    """Each input's column. One that is alone, for a model with one input, may have any name."""
    if len(inputs) == len(columns) == 1:
        return columns
    if not inputs or not set(inputs) <= set(columns):
        raise InvalidInput(
            f"a batch needs a column for each of the inputs {list(inputs)}, but has {columns}"
        )
    return list(inputs)


def _rows_of(name: str, column: Any) -> Array:
    is_list = isinstance(column, list | tuple)
    rows = np.fromiter(column, object) if is_list else np.asarray(column)
    if not rows.ndim:
        raise InvalidInput(
            f"column {name!r} is a single value, not one for each row; "
            "fix such an input with the option constants="
        )
    return rows


def _regular_parts(columns: list[Array]) -> list[list[Any]]:
    """Arrow's lists arrive as arrays of arrays. Neighbours of one length are stacked."""
    ragged = [column for column in columns if column.dtype == object]
    if not ragged:
        return [columns]
    keys = zip(*(map(_outline, column) for column in ragged), strict=True)
    ends = itertools.accumulate(len(list(run)) for _, run in itertools.groupby(keys))
    return [[column[a:b] for column in columns] for a, b in itertools.pairwise([0, *ends])]


def _outline(row: Any) -> tuple[int, ...]:
    if isinstance(row, np.ndarray) and row.dtype != object:
        return tuple(row.shape)
    if isinstance(row, list | tuple | np.ndarray):
        return (len(row), *(_outline(row[0]) if len(row) else ()))
    return ()


def _nested(rows: Any) -> Any:
    is_nest = isinstance(rows, np.ndarray) and rows.dtype == object
    return [_nested(row) for row in rows] if is_nest else rows


def _clean(rows: Array, port: Port) -> Array:
    try:
        rows = np.asarray(_nested(rows), None if port.texts is None else object)
    except ValueError:
        raise InvalidInput(f"a row of input {port.name!r} has lists of unequal length") from None
    if rows.dtype in _DEFAULT_TYPES and rows.dtype != port.dtype:
        rows = from_numbers(rows, port)
    if rows.ndim == 1 and port.shape is not None and port.shape[1:] == (1,):
        rows = rows[:, None]
    return clean_array(rows, port)


def _no_rows(port: Port) -> Array:
    sizes = (size if isinstance(size, int) else 0 for size in (port.shape or ())[1:])
    return np.empty((0, *sizes), port.info.dtype)
