"""A position in MLIR text. The grammar says what may come next, so there is no list of tokens."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from nnkiln import limits
from nnkiln.errors import InvalidModel, LimitExceeded

Item = TypeVar("Item")

NAME = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"')
_SPACE = re.compile(r"(?:\s++|//[^\n]*+)*+")
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_PIECE = re.compile(rf'{STRING.pattern}|->|[^-"()<>\[\]{{}}]++|.', re.DOTALL)
_CLOSERS = {"(": ")", "<": ">", "[": "]", "{": "}"}


class SyntaxFault(InvalidModel):
    """Already says where it is."""


class Scanner:
    """`position` is always at the start of something that is neither space nor a comment."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._breaks = [found.start() for found in re.finditer("\n", text)]
        self._depth = 0
        self.move_to(0)

    def move_to(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        assert space is not None
        self.position = space.end()

    @property
    def at_end(self) -> bool:
        return self.position == len(self.text)

    def line(self, position: int) -> int:
        return bisect_left(self._breaks, position) + 1

    def error(self, message: str, position: int | None = None) -> SyntaxFault:
        return SyntaxFault(f"{self._place(position)}: {message}")

    def _place(self, position: int | None = None) -> str:
        position = self.position if position is None else position
        column = position - self.text.rfind("\n", 0, position)
        return f"line {self.line(position)}, column {column}"

    def expected(self, what: str) -> SyntaxFault:
        found = self.text[self.position : self.position + 16].split()
        return self.error(
            f"expected {what}, but {f'found {found[0]!r}' if found else 'the file ends'}"
        )

    @contextmanager
    def blaming(self, position: int) -> Iterator[None]:
        """Gives a position to the errors of code that knows none."""
        try:
            yield
        except SyntaxFault:
            raise
        except LimitExceeded as error:
            if str(error).startswith("line "):
                raise
            raise limits.reworded(error, self._place(position)) from None
        except InvalidModel as error:
            raise self.error(str(error), position) from None

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth == 2 * limits.NESTING.most:  # room for types and attributes in each region
            raise limits.NESTING.refusal(f"{self._place()}: this is nested {self._depth} deep")
        self._depth += 1
        yield
        self._depth -= 1

    def peek(self, literal: str) -> bool:
        """A word matches only as a whole."""
        if not self.text.startswith(literal, self.position):
            return False
        end = self.position + len(literal)
        return not (literal[-1].isalnum() and re.match(r"[\w$.]", self.text[end : end + 1]))

    def accept(self, literal: str) -> bool:
        if found := self.peek(literal):
            self.move_to(self.position + len(literal))
        return found

    def expect(self, literal: str) -> None:
        if not self.accept(literal):
            raise self.expected(repr(literal))

    def sees(self, pattern: re.Pattern[str]) -> bool:
        return pattern.match(self.text, self.position) is not None

    def match(self, pattern: re.Pattern[str]) -> str | None:
        found = pattern.match(self.text, self.position)
        if found is None:
            return None
        self.move_to(found.end())
        return found.group()

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        found = self.match(pattern)
        if found is None:
            raise self.expected(what)
        return found

    def string(self) -> str:
        def unescape(escape: re.Match[bytes]) -> bytes:
            code = escape[1]
            return (
                bytes([int(code, 16)])
                if len(code) == 2
                else {b"n": b"\n", b"t": b"\t"}.get(code, code)
            )

        quoted = self.take(STRING, "a string").encode()
        return _ESCAPE.sub(unescape, quoted[1:-1]).decode(errors="replace")

    def name(self, what: str) -> str:
        """Bare or in quotes."""
        return self.string() if self.peek('"') else self.take(NAME, what)

    def items(self, opener: str, item: Callable[[], Item]) -> list[Item]:
        """A list in brackets, with commas."""
        self.expect(opener)
        items: list[Item] = []
        with self.nested():
            while not self.accept(_CLOSERS[opener]):
                if items and not self.accept(","):
                    raise self.expected(f"',' or {_CLOSERS[opener]!r}")
                items.append(item())
        return items

    def bracketed(self) -> str:
        """Passes the bracket here and its partner, and returns what lies between them."""
        start, closers = self.position, []
        for piece in _PIECE.finditer(self.text, start):
            if piece[0] in _CLOSERS:
                closers.append(_CLOSERS[piece[0]])
            elif not closers:
                raise self.expected("a bracket")
            elif piece[0] == closers[-1]:
                closers.pop()
            elif piece[0] in ')]}"':
                raise self.error(f"expected {closers[-1]!r}, but found {piece[0]!r}", piece.start())
            if not closers:
                self.move_to(piece.end())
                return self.text[start + 1 : piece.start()]
        raise self.error("this bracket is never closed")
