"""CSV files as numbers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import numpy as np

from nnkiln import TensorInfo
from nnkiln.program.signature import TEXT_ID, Port, TextInfo
from nnkiln.runtime.core.buffers import Array
from nnkiln.tools.data import fitting
from nnkiln.tools.data.arrays import Decoded, OnDisk
from nnkiln.tools.data.files import File
from nnkiln.tools.data.tables.bulk import Bulk, whole_rows
from nnkiln.tools.data.tables.cells import find_separator, split_rows
from nnkiln.tools.data.tables.columns import data_columns, headed
from nnkiln.tools.data.tables.gaps import Gaps
from nnkiln.tools.data.tables.numbers import NumberReader
from nnkiln.tools.data.tables.rows import Sheet, read_rows
from nnkiln.tools.data.tables.words import with_ids

# The layout is judged from a head of so many characters and lines, or fewer lines if they are long.
HEAD_CHARACTERS, HEAD_LINES, LONG_HEAD_LINES = 100_000, 60, 5


def read_table(file: File, info: TensorInfo, inputs: Sequence[TensorInfo]) -> Any:
    """The numbers for `info`; or a column for each of several `inputs`, if headings name them."""
    sample = fitting.sample_shape(info)
    sample_size = None if sample is None else math.prod(sample)
    # Where only numbers matter, no encoding that can pass for UTF-8 spells them differently.
    errors = "strict" if any(isinstance(each, TextInfo) for each in inputs) else "replace"
    with (
        file.open_text(errors=errors) as written,
        with_ids(file, written, info, inputs) as (stream, separator),
    ):
        head = _head(stream, file.hints.skip_rows or 0)
        later, text = stream.readlines(1), "".join(head)
        separator = separator or file.hints.separator or find_separator(text, file.hints.decimal)
        every = split_rows(file, text, separator)
        table = read_rows(
            file, every, sample_size, lambda: len(later) and _count_after(file, len(head))
        )
        named = _named_columns(file, table, inputs)
        columns = named or data_columns(file, table.header, table.rows, info)
        gaps, reader = Gaps(table, columns), NumberReader(file, columns)
        gaps.refuse(file, None if later else len(table.rows), sample_size)
        numbers = reader.read(table.rows)
        if not later:
            by_name = {
                each.name: _spelled([[row[i]] for row in numbers], each)
                for i, each in enumerate(inputs)
                if named
            }
            return by_name or _spelled(numbers, info)
        takers, end = inputs if named else [info], table.rows[-1].line
        is_long = all(each.dtype.name in ("int64", "uint64") for each in takers)
        bulk = Bulk(
            file, table, separator, head[:end], reader, gaps, info.dtype if is_long else None
        )
        blocks = itertools.chain([np.array(numbers)], bulk.blocks(head[end:] + later, stream))
        arrays = _stored(file, blocks, takers)
    gaps.refuse(file, arrays[takers[0].name].shape[0], sample_size)
    return arrays if named else arrays[info.name]


def _spelled(numbers: Any, info: TensorInfo) -> Any:
    """Strings again, for an input that takes them."""
    if not isinstance(info, TextInfo):
        return numbers
    return Port(info.name, TEXT_ID, None, texts=info.texts).strings.take(
        np.asarray(numbers).astype(int), mode="clip"
    )


def _head(stream: TextIO, skipped: int) -> list[str]:
    lines = [*itertools.islice(stream, skipped), *stream.readlines(HEAD_CHARACTERS)]
    is_long = any(len(line) * HEAD_LINES > 3 * HEAD_CHARACTERS for line in lines)
    wanted = skipped + (LONG_HEAD_LINES if is_long else HEAD_LINES)
    return whole_rows([*lines, *itertools.islice(stream, max(wanted - len(lines), 0))], stream)


def _count_after(file: File, lines: int) -> int:
    with file.open_text(errors="replace") as stream:
        return sum(any(map(str.isdigit, line)) for line in itertools.islice(stream, lines, None))


def _named_columns(file: File, table: Sheet, inputs: Sequence[TensorInfo]) -> list[int]:
    are_columns = all(
        i.shape and set(i.shape[1:]) <= {1} and not fitting.sample_shape(i) for i in inputs
    )
    if table.header is None or len(inputs) < 2 or not are_columns:
        return []
    found = (headed(file, table.header, each.name) for each in inputs)
    columns = [column for column in found if column is not None]
    if len(columns) < len(inputs):
        return []
    file.did("gave each input the column with its name")
    return columns


def _stored(file: File, blocks: Iterable[Array], inputs: Sequence[TensorInfo]) -> dict[str, OnDisk]:
    """All the columns for one input, or one for each of several. Real values wait as float64."""
    decoded = {info.name: Decoded(file) for info in inputs}
    doubtful = {i.name for i in inputs if i.quantization is not None and i.dtype.kind in "iu"}
    quantised = set(doubtful)
    for block in blocks:
        for info, part in zip(inputs, np.hsplit(block, len(inputs)), strict=True):
            if info.name not in quantised:
                decoded[info.name].append(fitting.converted(file, _spelled(part, info), info))
                continue
            decoded[info.name].append(part.astype(float))
            doubtful -= set() if fitting.can_be_stored(part, info) else {info.name}
    for info in inputs:
        if info.name in doubtful and file.hints.values is None:
            raise fitting.real_or_stored(file, info)
    return {name: rows.array() for name, rows in decoded.items()}
