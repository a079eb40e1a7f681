"""NNAPI's partly known shapes: no dimensions is an unknown rank, and 0 an unknown size."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from nnkiln.errors import InvalidModel


def combine_dimensions(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    """All that two descriptions of one shape say. Raises InvalidModel if they disagree."""
    a, b = tuple(map(int, a)), tuple(map(int, b))
    if not a or not b:
        return a or b
    if len(a) != len(b):
        raise InvalidModel(f"the shapes {list(a)} and {list(b)} differ in rank")
    for axis, (left, right) in enumerate(zip(a, b, strict=True)):
        if left and right and left != right:
            raise InvalidModel(f"the shapes {list(a)} and {list(b)} disagree on axis {axis}")
    return tuple(left or right for left, right in zip(a, b, strict=True))


def broadcast_shapes(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    """NumPy's rule, on actual shapes: here 0 is an empty axis. Raises InvalidModel."""
    pairs = list(zip_longest(reversed(a), reversed(b), fillvalue=1))
    if any(left != right and 1 not in (left, right) for left, right in pairs):
        raise InvalidModel(f"cannot broadcast {list(a)} with {list(b)}")
    return tuple(int(right if left == 1 else left) for left, right in reversed(pairs))
