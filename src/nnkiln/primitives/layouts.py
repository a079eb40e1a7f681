"""Layout tags, such as "nhwc" or "OIhw16i16o", and what they say.

Letters name the logical axes, outermost in memory first. A capital is an axis that is split into
blocks; the sizes of its blocks follow at the end, innermost last.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from nnkiln.errors import InvalidInput

MAX_RANK = 8
MAX_BLOCKS = 4

_GENERIC = "abcdefgh"
_ALPHABETS = (_GENERIC, "ncdhw", "oidhw")  # each in logical order
_TAG = re.compile(r"([A-Za-z]+)((?:[1-9][0-9]{0,5}[a-z])*)")


class Layout(NamedTuple):
    """`order` lists the logical axes; each block is an axis and a size."""

    order: tuple[int, ...]
    blocks: tuple[tuple[int, int], ...] = ()

    def __str__(self) -> str:
        blocked = {axis for axis, _ in self.blocks}
        outer = (
            _GENERIC[axis].upper() if axis in blocked else _GENERIC[axis] for axis in self.order
        )
        return "".join([*outer, *(f"{size}{_GENERIC[axis]}" for axis, size in self.blocks)])


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1) if rank > 1 else (0,)


def parse(tag: object, rank: int) -> Layout:
    if tag == "plain":
        return Layout(tuple(range(rank)))
    if tag == "channels_last":
        return Layout(channels_last(rank))
    problem = f"{tag!r} is not a layout of {rank} axes"
    found = _TAG.fullmatch(tag) if isinstance(tag, str) else None
    if found is None:
        raise InvalidInput(f'{problem}; give "plain", "channels_last", "any" or a tag like "nhwc"')
    outer, inner = found[1], re.findall(r"([0-9]+)([a-z])", found[2])
    letters = _logical_letters(outer.lower())
    if len(outer) != rank or len(letters) != rank:
        raise InvalidInput(f"{problem}: name each axis once, from abcdefgh, ncdhw or oidhw")
    if {letter for _, letter in inner} != {letter.lower() for letter in outer if letter.isupper()}:
        raise InvalidInput(f"{problem}: the capitals must be just the axes that have blocks")
    if len(inner) > MAX_BLOCKS:
        raise InvalidInput(f"{problem}: it has more than {MAX_BLOCKS} blocks")
    blocks = tuple((letters.index(letter), int(size)) for size, letter in inner if size != "1")
    return Layout(tuple(map(letters.index, outer.lower())), blocks)


def _logical_letters(used: str) -> list[str]:
    for alphabet in _ALPHABETS:
        known = alphabet[: len(used)] if alphabet == _GENERIC else alphabet
        if set(used) <= set(known):
            return [letter for letter in known if letter in used]
    return []
