"""Strings become ids before a run, and ids become strings after it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnkiln.errors import InvalidInput
from nnkiln.program.signature import TEXT_ID, Port
from nnkiln.runtime.core.buffers import Array


def to_ids(value: Any, port: Port) -> Array:
    """An array of ids is left as it is."""
    if isinstance(value, np.ndarray) and value.dtype == TEXT_ID:
        return value
    array = np.asarray(value, object)
    strings = array.ravel().tolist()
    if odd := set(map(type, strings)) - {str, np.str_}:
        came = min(kind.__name__ for kind in odd)
        raise InvalidInput(f"input {port.name!r} holds {came}, but the model expects {port.info}")
    ids = map(port.text_ids.get, strings, itertools.repeat(len(port.text_ids)))
    return np.fromiter(ids, TEXT_ID, array.size).reshape(array.shape)


def spelled(array: Array, port: Port) -> Array:
    """Strings, if `array` holds ids; else itself."""
    if port.texts is None or array.dtype != TEXT_ID:
        return array
    return np.asarray(port.strings.take(array, mode="clip"), port.strings.dtype)


def spelling(run: Callable[..., Any], outputs: Sequence[Port]) -> Callable[..., Any]:
    """`run`, giving strings for its ids."""
    if all(port.texts is None for port in outputs):
        return run

    def with_strings(*inputs: object, **options: object) -> Any:
        result = run(*inputs, **options)
        if type(result) is tuple:
            return tuple(map(spelled, result, outputs))
        return spelled(result, outputs[0]) if isinstance(result, np.ndarray) else result

    return with_strings
