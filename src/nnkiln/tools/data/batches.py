"""Taking many rows through a model, a batch at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnkiln import Error, InvalidInput, Model
from nnkiln.loading import internals
from nnkiln.runtime.core.buffers import Array
from nnkiln.runtime.rows.scorer import Scorer, joined
from nnkiln.tools.console import note
from nnkiln.tools.data.files import File
from nnkiln.tools.data.samples import Arrays, Failure, Files, Rows

# Arrays within both bounds are one run, if the model can take them.
_WHOLE_ROWS = 1024
_WHOLE_VALUES = 2**22
# A batch's inputs and outputs. The model's own workspace may be some tens of times more.
_BATCH_BYTES = 2**22
_BATCH_ROWS = 4096
_BATCH_FILES = 32
# Of an output's largest value. Summing in another order stays well below it.
_ROUNDING = 1e-4


class Scored(NamedTuple):
    """The outputs for some rows, and their file if files are many."""

    outputs: dict[str, Array]
    file: File | None = None


class Batches:
    """`size` is the user's word on rows in a batch, and so on whether rows may be parted."""

    def __init__(self, model: Model, size: int | None, keep_state: bool) -> None:
        self._model = model
        self._size = size
        self._keep_state = keep_state
        program = internals.only_program(model)
        self._has_state = program is not None and bool(program.variables)
        if keep_state and program is not None and not self._has_state:
            raise InvalidInput("--keep-state needs a model with variables, and this one has none")

    def of_arrays(self, arrays: Arrays, needs_rows: bool) -> Iterator[Scored] | None:
        """None if they are better given to the model whole."""
        self._keep_state |= self._has_state and arrays.recording is not None
        may_be_whole = arrays.suit_one_run and not needs_rows and self._size is None
        is_small = arrays.total <= _WHOLE_ROWS and arrays.values <= _WHOLE_VALUES
        if may_be_whole and (is_small or arrays.total < 2 or self._has_state):
            return None
        if not arrays.total:
            raise InvalidInput("the inputs have no rows")
        shared = arrays.shared()
        trial = Scorer(internals.variants_of(self._model), shared)
        try:
            size = self._rows_at_a_time(trial, next(arrays.read(1, quietly=True)), _BATCH_ROWS)
            probe = next(arrays.read(max(size, 2), quietly=True))
            if may_be_whole and not trial.is_one_batch(probe.columns):
                return None
            are_apart = self._size is not None or _keeps_rows_apart(trial, probe)
        except Error:
            if may_be_whole:  # it may be only a part that the model refuses
                return None
            raise
        if not are_apart:
            if may_be_whole:
                note("ran all rows at once, as they affect one another; --batch-size parts them")
                return None
            if not arrays.suit_one_run:
                raise InvalidInput(
                    "the model cannot take all the rows at once, and those of a run affect one "
                    "another; give --batch-size to score them in batches even so"
                )
            size = arrays.total
        scorer = self._scorer(shared, arrays.total)
        return _score_arrays(scorer, arrays.read(size))

    def in_order(self, arrays: Arrays, state: Mapping[str, str]) -> Iterator[Scored]:
        """One run for each row. `state` has an output for each input that is fed back."""
        feed, number = arrays.shared(), 0
        ranks = {info.name: len(info.shape or ()) for info in self._model.inputs}
        for rows in arrays.read(self._size or _BATCH_FILES):
            results = []
            for row in range(rows.size):
                for name, column in rows.columns.items():
                    feed[name] = column[row, ...] if column.ndim > ranks[name] else column[[row]]
                try:
                    outputs = self._model.run(feed)
                except Error as error:
                    raise InvalidInput(f"{_about_frame(arrays, number)}: {error}") from None
                feed |= {name: outputs[output] for name, output in state.items()}
                kept = {name: x for name, x in outputs.items() if name not in state.values()}
                results.append(
                    {n: x if x.shape[:1] == (1,) else x[None] for n, x in (kept or outputs).items()}
                )
                number += 1
            yield Scored(joined(results))

    def of_files(self, files: Files) -> Iterator[Scored | Failure]:
        """One item for each file, in their order."""
        trial = Scorer(internals.variants_of(self._model), files.shared())
        scorer = self._scorer(files.shared(), files.total)
        waiting: list[Rows] = []
        size, are_apart = 0, None if self._size is None else True
        for item in itertools.chain(files.read(), [None]):
            if isinstance(item, Failure):
                yield item
                continue
            if waiting and (item is None or not _joins(waiting, item, size)):
                if are_apart is None and len(waiting) > 1:
                    are_apart = _files_stay_apart(trial, waiting)
                for group in [waiting] if are_apart else [[each] for each in waiting]:
                    yield from _score_files(scorer, group)
                waiting = []
            if item is not None:
                try:
                    size = size or self._rows_at_a_time(trial, item, _BATCH_FILES)
                except InvalidInput as error:
                    yield _failure(item, error)
                else:
                    waiting.append(item)

    def _scorer(self, shared: Mapping[str, Array], total: int) -> Scorer:
        if self._has_state and not self._keep_state and total > 1:
            note("each row starts from the model's initial state; --keep-state carries it on")
        return Scorer(internals.variants_of(self._model), shared, self._keep_state)

    def _rows_at_a_time(self, trial: Scorer, first: Rows, most: int) -> int:
        """A multiple of the model's own batch, so that only the last run is padded."""
        size = self._size
        if size is None:
            row = {name: column[:1] for name, column in first.columns.items()}
            row_bytes = sum(array.nbytes for array in (*row.values(), *trial.score(row).values()))
            size = min(max(_BATCH_BYTES // max(row_bytes, 1), 1), most)
        return size + -size % trial.fixed_batch(first.columns)


def _about_frame(arrays: Arrays, number: int) -> str:
    if arrays.recording is None:
        return f"in row {number}"
    if arrays.total == 1:
        return "the model refuses the whole recording; --frame N gives it N samples at a time"
    return f"in frame {number}; check the recording's rate, --frame and --context"


def _score_arrays(scorer: Scorer, batches: Iterator[Rows]) -> Iterator[Scored]:
    start = 0
    for rows in batches:
        try:
            outputs = scorer.score(rows.columns)
        except InvalidInput as error:
            raise InvalidInput(f"in rows {start} to {start + rows.size - 1}: {error}") from None
        start += rows.size
        yield Scored(outputs)


def _joins(waiting: Sequence[Rows], rows: Rows, size: int) -> bool:
    """Pictures keep their own sizes where the model's are open."""
    pairs = zip(waiting[0].columns.values(), rows.columns.values(), strict=True)
    alike = all(a.shape[1:] == b.shape[1:] for a, b in pairs)
    return alike and sum(each.size for each in waiting) < size


def _score_files(scorer: Scorer, group: Sequence[Rows]) -> Iterator[Scored | Failure]:
    """If the model refuses a batch, its files go one by one, so that only the guilty are lost."""
    try:
        outputs = scorer.score(joined([rows.columns for rows in group]))
    except InvalidInput as error:
        if len(group) == 1:
            yield _failure(group[0], error)
        else:
            yield from (item for rows in group for item in _score_files(scorer, [rows]))
        return
    start = 0
    for rows in group:
        own = {name: array[start : start + rows.size] for name, array in outputs.items()}
        yield Scored(own, rows.file)
        start += rows.size


def _failure(rows: Rows, error: Error) -> Failure:
    assert rows.file is not None
    return Failure(rows.file, str(error))


def _files_stay_apart(trial: Scorer, group: Sequence[Rows]) -> bool | None:
    """None if the model refuses one of these, which leaves the question to the next batch."""
    try:
        return _keeps_rows_apart(trial, Rows(joined([rows.columns for rows in group])))
    except InvalidInput:
        return None


def _keeps_rows_apart(trial: Scorer, rows: Rows) -> bool:
    """Whether the first and the last row give alone what they give among the others.

    They do not if the first axis is time, or if the model quantises with a whole batch's range.
    """
    together = trial.score(rows.columns)
    for index in (0, rows.size - 1):
        alone = trial.score({name: each[index : index + 1] for name, each in rows.columns.items()})
        if not all(_are_close(together[name][index], alone[name][0]) for name in together):
            return False
    return True


def _are_close(a: Array, b: Array) -> bool:
    if a.shape != b.shape or a.dtype.kind != "f":
        return np.array_equal(a, b)
    slack = _ROUNDING * np.abs(a[np.isfinite(a)]).max(initial=0)
    return np.allclose(a, b, rtol=0, atol=slack, equal_nan=True)
