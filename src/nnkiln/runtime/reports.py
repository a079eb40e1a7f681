"""What a model tells about itself."""

from __future__ import annotations

from dataclasses import dataclass

from nnkiln.dims import Dim
from nnkiln.program.signature import TensorInfo


@dataclass(frozen=True)
class ModelInfo:
    """`version` is the one that the file declares, or 0.

    `dims` are the inputs' named dimensions, such as a batch, with their bounds. `state` is
    "unloaded", "loading", "loaded" or "unloading".
    """

    name: str | None
    format: str
    version: int
    state: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    dims: tuple[Dim, ...]

    def __str__(self) -> str:
        title = f"{self.name or 'unnamed'}: {self.format}, version {self.version}, {self.state}"
        return "\n  ".join(
            [
                title,
                *(f"input {tensor.name}: {tensor}" for tensor in self.inputs),
                *(f"output {tensor.name}: {tensor}" for tensor in self.outputs),
                *(f"dimension {dim}: {dim.min} to {dim.max}" for dim in self.dims),
            ]
        )


@dataclass(frozen=True)
class Stats:
    """Counts since the model was created.

    `runs` are those that have ended, in any mode; `failed_runs` are among them. `jobs` are the runs
    accepted by `submit` and `submit_many`. `compiles` and `cache_hits` count programs.
    """

    runs: int
    failed_runs: int
    jobs: int
    cancelled_jobs: int
    loads: int
    unloads: int
    compiles: int
    cache_hits: int
