"""What the compiler aims for: speed on a CPU, few bytes, or the many work items of a device."""

from __future__ import annotations

from typing import NamedTuple


class Policy(NamedTuple):
    is_device: bool = False  # a loop's iterations are work items, which compute on scalars
    has_tasks: bool = True  # kernels are ranges of tasks that threads can share
    unrolls: bool = True
    prefetches: bool = True
    stays_narrow: bool = False  # weights and activations take no more bytes than they came with
    copies: bool = True  # a tensor may be copied to be read faster
    uses_winograd: bool = True
    streams: bool = False  # layers may run a row at a time, so that no whole tensor lies between


FAST = Policy()
DEVICE = Policy(is_device=True, uses_winograd=False)
COMPACT = Policy(
    has_tasks=False,
    unrolls=False,
    prefetches=False,
    stays_narrow=True,
    copies=False,
    uses_winograd=False,
    streams=True,
)
