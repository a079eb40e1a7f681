"""Naming the node at fault, and going on past a refusal to find every other."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from nnkiln.errors import InvalidModel, Unsupported
from nnkiln.frontends.reader import NotStatic
from nnkiln.ir.builder import current
from nnkiln.ir.graph import Value


class _NodeError(InvalidModel):
    """Already names its node."""


class Faults:
    def __init__(self) -> None:
        self._refusals: dict[str, str] = {}

    @contextmanager
    def reported(self) -> Iterator[None]:
        """Around a whole translation; raises for all the nodes that were refused in it."""
        try:
            yield
        except _NodeError as error:
            raise InvalidModel(*error.args) from error.__cause__
        if self._refusals:
            raise Unsupported(*(f"{node}: {reason}" for node, reason in self._refusals.items()))

    def attempt(self, origin: str, lower: Callable[[], Sequence[Value]]) -> Sequence[Value] | None:
        """One node's results, or None where the caller must go on with stand-ins.

        After a refusal, other errors are passed over, since a stand-in may be their cause.
        """
        try:
            with current().at(origin), np.errstate(all="ignore"):
                return lower()
        except Unsupported as error:
            self._refusals[origin] = "; ".join(error.reasons)
        except NotStatic as request:
            request.origin = request.origin or origin
            if not self._refusals:
                raise
        except _NodeError:
            raise
        except (InvalidModel, ArithmeticError, LookupError, ValueError) as error:
            # The last three come from operands that break a rule which no lowering checks.
            if not self._refusals:
                kind = "" if isinstance(error, InvalidModel) else "inconsistent operands: "
                raise _NodeError(f"{origin}: {kind}{error}") from error
        return None
