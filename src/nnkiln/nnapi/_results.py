"""What an execution reports."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum


class Status(IntEnum):
    """NNAPI's error statuses. NONE is success."""

    NONE = 0
    DEVICE_UNAVAILABLE = 1
    GENERAL_FAILURE = 2
    OUTPUT_INSUFFICIENT_SIZE = 3
    INVALID_ARGUMENT = 4
    MISSED_DEADLINE_TRANSIENT = 5
    MISSED_DEADLINE_PERSISTENT = 6
    RESOURCE_EXHAUSTED_TRANSIENT = 7
    RESOURCE_EXHAUSTED_PERSISTENT = 8


@dataclass(frozen=True)
class OutputShape:
    """An output's actual shape, and whether the request gave it room enough."""

    dimensions: tuple[int, ...]
    is_sufficient: bool


@dataclass(frozen=True)
class Timing:
    """Seconds: the run `on_device`, and `in_driver`, which adds checking, binding and waiting."""

    on_device: float
    in_driver: float


@dataclass(frozen=True)
class Result:
    """`message` says what went wrong. `timing` is None unless it was asked for and all went well.

    There is a shape for each output if `status` is NONE or OUTPUT_INSUFFICIENT_SIZE, else none.
    """

    status: Status
    output_shapes: tuple[OutputShape, ...] = ()
    timing: Timing | None = None
    message: str = ""
