"""Every exception that nnkiln raises."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class Error(Exception):
    """Base class of nnkiln's errors."""


class InvalidModel(Error):
    """The model is damaged, or breaks the rules of its own format."""


class NotAModel(InvalidModel):
    """The file cannot even be parsed."""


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


class InternalError(Error):
    """nnkiln itself is at fault. The exception that showed it is the cause."""


class InvalidBlob(Error):
    """A cache blob is damaged, or belongs to another model."""


def our_fault(activity: str, cause: Exception) -> InternalError:
    return InternalError(
        f"internal error while {activity}: {type(cause).__name__}: {cause}. "
        "This is a fault in nnkiln; please report it, with the model if you can"
    )


@contextmanager
def owning_faults(activity: str) -> Iterator[None]:
    """Around work in which every expected failure is an Error."""
    try:
        yield
    except (Error, Warning, ImportError):
        raise
    except Exception as cause:
        raise our_fault(activity, cause) from cause
