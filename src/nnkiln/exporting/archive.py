"""Writes a static library in the System V format, with the index that linkers search."""

from __future__ import annotations

import struct
from collections.abc import Sequence

_MAGIC = b"!<arch>\n"


def _member(name: str, content: bytes) -> bytes:
    """The date and the owner are zero, so that equal exports are equal files."""
    header = f"{name:<16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n"
    return header.encode() + content + b"\n" * (len(content) % 2)


def archive(object_code: bytes, symbols: Sequence[str]) -> bytes:
    def index(place: int) -> bytes:
        places = struct.pack(f">{1 + len(symbols)}I", len(symbols), *[place] * len(symbols))
        return _member("/", places + b"".join(name.encode() + b"\0" for name in symbols))

    return _MAGIC + index(len(_MAGIC) + len(index(0))) + _member("model.o/", object_code)
