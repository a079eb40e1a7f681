"""ONNX Runtime's settings. Those that only steer its own optimiser or logs are kept, unused."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from nnkiln.compat._finder import is_installed
from nnkiln.errors import Unsupported
from nnkiln.program.abi import MAX_THREADS
from nnkiln.system.quotas import usable_cores


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class _Settings:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no entry {key!r}")
        return self._entries[key]


@dataclass(slots=True)
class RunOptions(_Settings):
    """`terminate` stops a run from starting, but not one that has started."""

    only_execute_path_to_fetches: bool = False
    terminate: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)


@dataclass(slots=True)
class SessionOptions(_Settings):
    """An `intra_op_num_threads` of 0 is one thread; after `install`, one for each core."""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _dimensions: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dimensions[name] = size

    def register_custom_ops_library(self, path: str) -> None:
        raise Unsupported(f"{path} holds operators for ONNX Runtime, which nnkiln cannot call")


_seeds: Iterator[int] = iter(())


def set_seed(seed: int) -> None:
    """Makes the random operators of the sessions that follow repeatable."""
    global _seeds
    _seeds = (each % 2**64 for each in itertools.count(seed))


def data_folder(options: SessionOptions) -> str | None:
    return options._entries.get("session.model_external_initializers_file_folder_path")


def load_options(options: SessionOptions) -> dict[str, Any]:
    flush = options._entries.get("session.set_denormal_as_zero") == "1"
    threads = options.intra_op_num_threads
    if threads < 1:
        threads = usable_cores() if is_installed() else 1
    return {
        "threads": min(threads, MAX_THREADS),
        "seed": next(_seeds, None),
        "denormals": "flush" if flush else "keep",
    }
