"""ONNX Runtime's Python interface: `from nnkiln.compat import onnxruntime as ort`."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import nnkiln
from nnkiln.compat._finder import VERSIONS
from nnkiln.compat._ort_errors import InvalidArgument, loading
from nnkiln.compat._ort_metadata import ModelMetadata, NodeArg, model_metadata, node_args
from nnkiln.compat._ort_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    data_folder,
    load_options,
    set_seed,
)
from nnkiln.compat._ort_parts import Parts
from nnkiln.compat._ort_values import IOBinding, OrtValue
from nnkiln.loading import internals
from nnkiln.runtime.core.buffers import Array

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

__version__ = VERSIONS["onnxruntime"]

_CPU = "CPUExecutionProvider"
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]


class InferenceSession:
    """`model` is the `nnkiln.Model` behind it. Many threads may run a session at once."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **tuning: object,
    ) -> None:
        self._options = options = sess_options or SessionOptions()
        _warn_of_other_providers(providers)
        if options.enable_profiling:
            warnings.warn("no profile is written; use `nnkiln bench --profile`", stacklevel=2)
        if options.optimized_model_filepath:
            warnings.warn("no optimised model is written; nnkiln caches its own", stacklevel=2)
        # Optimum and others read these three.
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        with loading(path_or_bytes):
            folder = data_folder(options)
            source = internals.with_data_folder(path_or_bytes, folder) if folder else path_or_bytes
            shapes = _overridden_shapes(source, options._dimensions)
            self._parts = Parts(source, {"shapes": shapes, **load_options(options)})
        self.model = self._parts.whole
        self._zipmaps = internals.zipmap_keys(self.model)
        self._texts = [info.name for info in self.model.outputs if info.dtype.kind == "U"]
        self._node_args = node_args(self.model)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """With no `output_names`, every output."""
        outputs = self._run(output_names, input_feed, run_options)
        for name, keys in self._zipmaps.items():
            if not output_names or name in output_names:
                outputs[name] = [dict(zip(keys, r, strict=True)) for r in outputs[name].tolist()]
        for name in self._texts:
            if name in outputs:
                outputs[name] = outputs[name].astype(object)
        return [outputs[name] for name in output_names] if output_names else [*outputs.values()]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(results, user_data, error)` on another thread. No error is ""."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except nnkiln.Error as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        outputs = self._run(output_names, input_dict_ort_values, run_options)
        return [OrtValue(outputs[name]) for name in output_names or outputs]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        names = list(iobinding._buffers)
        if not names:
            raise InvalidArgument(f"no output is bound; the outputs are {self._parts.output_names}")
        outputs = self._run(names, iobinding._inputs, run_options, iobinding._buffers)
        iobinding._results = [outputs[name] for name in names]

    def _run(
        self,
        output_names: Sequence[str] | None,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        out: Mapping[str, Array | None] | None = None,
    ) -> dict[str, Any]:
        if options is not None and options.terminate:
            raise nnkiln.InvalidState("the run was not started, because terminate is set")
        try:
            return self._parts.model_for(output_names, feed).run(feed, out=out)
        except nnkiln.InvalidInput as error:
            raise InvalidArgument(*error.args) from None

    def get_inputs(self) -> list[NodeArg]:
        return list(self._node_args[0])

    def get_outputs(self) -> list[NodeArg]:
        return list(self._node_args[1])

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The first run that feeds some of these compiles a model that takes them."""
        return list(self._node_args[2])

    def get_modelmeta(self) -> ModelMetadata:
        return model_metadata(internals.description_of(self.model).metadata)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        _warn_of_other_providers(providers)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def enable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def end_profiling(self) -> str:
        """No file's name, as when profiling is off."""
        return ""


def _warn_of_other_providers(providers: Providers | None) -> None:
    for provider in providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name != _CPU:
            warnings.warn(f"provider {name!r} is not available; using {_CPU}", stacklevel=3)


def _overridden_shapes(source: object, sizes: Mapping[Any, int]) -> dict[str, list[int | None]]:
    if not sizes:
        return {}
    inputs = [port.info for port in internals.describe(source).inputs]
    return {info.name: [sizes.get(size) for size in info.shape] for info in inputs if info.shape}


def get_available_providers() -> list[str]:
    return [_CPU]


def get_all_providers() -> list[str]:
    return [_CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """A session logs nothing."""


def set_default_logger_verbosity(level: int) -> None:
    """A session logs nothing."""


def disable_telemetry_events() -> None:
    """nnkiln has no telemetry."""


def enable_telemetry_events() -> None:
    """nnkiln has no telemetry."""
