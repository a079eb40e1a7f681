"""How a program for an OpenCL device meets the Python that loaded it.

Its three functions are those of `abi`, and run on the CPU. In place of the weights, `run` is given
a DeviceRecord. It copies the inputs and the state to the device, queues the kernels, and copies the
results back.
"""

from __future__ import annotations

import ctypes

from nnkiln.program.abi import LINE_WORDS, words

# Kernels index with 32 bits, which GPUs do several times faster than with 64.
MAX_BUFFER_BYTES = 2**31 - 2**16
# Profiling events are read in batches of this many.
EVENTS = 256


class DeviceRecord(ctypes.Structure):
    """One loaded program's OpenCL objects. Runs take turns with `mutex`.

    The `arena` holds all tensors but the weights: `used` of its `capacity` bytes, and no more than
    `limit`. `kernels` points at one for each entry point, and `blocks` at each block's offset and
    capacity. `error` is the run's first OpenCL error, and `last_error` the latest of any run.
    `host` is the run's Workspace. `events` holds `pending` pairs of an event and a step's number.
    Once `forked` is set, the objects belong to another process.
    """

    _fields_ = words(
        "context", "queue", "kernels", "weights", "arena", "capacity", "used", "limit", "blocks",
        "host", "error", "last_error", "pending", "forked", mutex=LINE_WORDS, events=2 * EVENTS,
    )  # fmt: skip
