"""The result of compiling: all that is needed to run a model, with no compiler at hand."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nnkiln.dims import Size
from nnkiln.program.abi import ALIGNMENT
from nnkiln.program.image import Image
from nnkiln.program.signature import Port
from nnkiln.program.weights import ScatteredWeights


@dataclass(frozen=True)
class KernelInfo:
    """One step of a program, for profiles. `origins` are the model's own nodes.

    `factors` names the two types that a product multiplies. `bytes` are those read or written.
    """

    name: str
    origins: tuple[str, ...]
    multiply_adds: Size
    factors: tuple[str, ...]
    bytes: Size


@dataclass(frozen=True)
class Program:
    """See `abi` for the functions in `image`.

    `state` is the initial content of the state. `guards` are the inputs that must have given
    contents. `checks` are the messages of the failure codes from `Status.FIRST_CHECK` on, in
    parts. `slots` are the dimensions' places in the frame. `extensions` are the input, the output
    and the axis of each tensor that can grow in place.

    A program for an OpenCL device has that driver's `binary`, and the `entry_points` in it that
    its `run` launches, by number. Its weights and its workspace are on the device.
    """

    target: str
    image: Image
    weights: np.ndarray[Any, Any]
    state: bytes
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    late_outputs: tuple[bool, ...]
    guards: dict[str, np.ndarray[Any, Any]]
    frame_words: int
    blocks: int
    workspace_bytes: Size
    checks: tuple[tuple[str | Size, ...], ...]
    slots: dict[str, int]
    kernels: tuple[KernelInfo, ...]
    binary: bytes = b""
    entry_points: tuple[str, ...] = ()
    extensions: tuple[tuple[int, int, int], ...] = ()
    draws: bool = False

    @property
    def variables(self) -> bytes:
        """The initial state, less the line at its end that a program which `draws` has."""
        return self.state[:-ALIGNMENT] if self.draws else self.state


class Draft(NamedTuple):
    """A program that has yet to be given its weights. It is stored as the finished one is."""

    program: Program
    weights: ScatteredWeights

    def finished(self) -> Program:
        return replace(self.program, weights=self.weights.joined())
