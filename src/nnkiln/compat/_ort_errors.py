"""ONNX Runtime's exceptions. Each that is raised is also the nnkiln error of the same meaning."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

import nnkiln
from nnkiln.errors import NotAModel

__all__ = [
    "EPFail", "EngineError", "Fail", "InvalidArgument", "InvalidGraph", "InvalidProtobuf",
    "ModelLoaded", "NoModel", "NoSuchFile", "NotFound", "NotImplemented", "RuntimeException",
]  # fmt: skip


class InvalidArgument(nnkiln.InvalidInput, ValueError):
    """A run's arguments are wrong. ONNX Runtime raises a ValueError for some such mistakes."""


class Fail(nnkiln.Error):
    pass


class InvalidGraph(nnkiln.InvalidModel, Fail):
    """ONNX Runtime calls some such faults a Fail."""


class InvalidProtobuf(nnkiln.InvalidModel):
    pass


class NoSuchFile(nnkiln.InvalidModel):
    pass


class NotImplemented(nnkiln.Unsupported, Fail):
    """For an operator that it does not know at all, ONNX Runtime raises a Fail."""


class RuntimeException(nnkiln.Error):
    """Never raised, like those below; programs name them in their handlers."""


class EPFail(nnkiln.Error):
    pass


class EngineError(nnkiln.Error):
    pass


class ModelLoaded(nnkiln.Error):
    pass


class NoModel(nnkiln.Error):
    pass


class NotFound(nnkiln.Error):
    pass


@contextmanager
def loading(source: object) -> Iterator[None]:
    try:
        yield
    except nnkiln.Unsupported as error:
        raise NotImplemented(*error.reasons) from None  # noqa: F901
    except nnkiln.InvalidModel as error:
        if isinstance(source, str | os.PathLike) and not os.path.exists(source):
            raise NoSuchFile(*error.args) from None
        kind = InvalidProtobuf if isinstance(error, NotAModel) else InvalidGraph
        raise kind(*error.args) from None
