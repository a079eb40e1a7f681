"""Every exception that nnkiln raises for something a user can correct."""

from collections.abc import Mapping


class Error(Exception):
    """Base class of nnkiln's errors."""


class InvalidModel(Error):
    """The model is damaged, or breaks the rules of its own format."""


class Unsupported(Error):
    """The model is valid, but needs something that nnkiln cannot do.

    `reasons` holds one line for each node or feature at fault.
    """

    def __init__(self, *reasons: str) -> None:
        super().__init__(*reasons)
        self.reasons = reasons

    def __str__(self) -> str:
        if len(self.reasons) == 1:
            return self.reasons[0]
        return "\n  ".join([f"{len(self.reasons)} nodes are not supported:", *self.reasons])


class InvalidInput(Error):
    """An argument has the wrong name, type, shape or value."""


class OutputTooSmall(Error):
    """An output buffer cannot hold its result. `shapes` gives the shape each output needs."""

    def __init__(self, message: str, shapes: Mapping[str, tuple[int, ...]]) -> None:
        super().__init__(message, shapes)
        self.shapes = dict(shapes)

    def __str__(self) -> str:
        return str(self.args[0])


class InvalidState(Error):
    """The call is not allowed at this point of the object's life."""


class LimitExceeded(Error):
    """A stated limit on size, count or time was passed."""


class Busy(Error):
    """A bounded pool or queue is full; no work was started."""


class InvalidBlob(Error):
    """A cache blob is damaged, or belongs to another model."""
