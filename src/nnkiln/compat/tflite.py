"""LiteRT's Python interface: `from nnkiln.compat.tflite import Interpreter`.

Mistakes raise the built-in exceptions that LiteRT raises, which are also `nnkiln.Error`s.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import Any, NoReturn

import numpy as np

import nnkiln
from nnkiln.compat._tflite_entries import Entry, ModelFile, allows, details
from nnkiln.loading import internals
from nnkiln.program.abi import MAX_THREADS
from nnkiln.runtime.core.buffers import Array

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]


class _ValueError(nnkiln.Error, ValueError):
    pass


class _RuntimeError(nnkiln.Error, RuntimeError):
    pass


@contextmanager
def _raising(kind: type[nnkiln.Error]) -> Iterator[None]:
    try:
        yield
    except nnkiln.Error as error:
        raise kind(str(error)) from error


class OpResolverType(Enum):
    """Each gives the results of LiteRT's BUILTIN_REF."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: object = None) -> NoReturn:
    """Fails as LiteRT does without the device, which programs take as a cue to use the CPU."""
    raise _ValueError(f"cannot load {library}: nnkiln runs on the CPU, without delegates")


class Interpreter:
    """Further keywords go to `nnkiln.load`, but for LiteRT's `experimental_` tuning switches.

    As in LiteRT, one thread at a time may use an interpreter and its runners.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **options: Any,
    ) -> None:
        if bool(model_path) == bool(model_content):
            raise _ValueError("give either model_path or model_content")
        if experimental_delegates or experimental_preserve_all_tensors:
            raise _ValueError("nnkiln has no delegates, and keeps no intermediate tensors")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise _ValueError(f"num_threads must be an integer from 1 up, not {num_threads!r}")
        options = {k: v for k, v in options.items() if not k.startswith("experimental_")}
        options.setdefault("threads", min(num_threads or 1, MAX_THREADS))
        with _raising(_ValueError):
            self._file = ModelFile(internals.model_bytes(model_path or model_content), options)
        self._main = Entry(self._file, None)
        self._runners: dict[str, SignatureRunner] = {}

    def allocate_tensors(self) -> None:
        """Compiles the model, unless it already is compiled for the inputs' shapes.

        After a resize, it also clears the state of recurrent layers.
        """
        _call(self._main.allocate)

    def invoke(self) -> None:
        if self._main.model is None:
            raise _RuntimeError("call allocate_tensors() before invoke(), and after any resize")
        _call(self._main.invoke)

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int], strict: bool = False
    ) -> None:
        """Unless `strict`, even a size that the file fixes may change; that compiles anew."""
        if input_index not in self._main.outputs:
            self._require_input(input_index)
        shape = tuple(int(size) for size in tensor_size)
        spec = self._main.specs[input_index]
        if min(shape, default=0) < 0 or (strict and not allows(spec, shape)):
            raise _RuntimeError(
                f"cannot resize {spec.name!r}, which is {list(spec.signature)}, to {list(shape)}"
            )
        if input_index in self._main.inputs:  # as in LiteRT, the inputs decide an output's shape
            self._main.resize(input_index, shape)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._require_input(tensor_index)
        _assign(self._array(tensor_index), value, self._main.specs[tensor_index].name)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy of an input, an output or a constant."""
        if subgraph_index != 0:
            raise _ValueError("only the first subgraph's tensors can be read")
        return self._array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's present memory, without a copy."""
        return lambda: self._array(tensor_index)

    def reset_all_variables(self) -> None:
        self._file.reset(0)

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._main.details(index) for index in self._main.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._main.details(index) for index in self._main.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        """Tensors inside a subgraph have the shapes that the file states."""
        subgraphs = self._file.parsed.subgraphs
        if not 0 <= subgraph_index < len(subgraphs):
            raise _ValueError(f"there is no subgraph {subgraph_index}, of {len(subgraphs)}")
        entries = [self._main, *(runner._entry for runner in self._runners.values())]
        shapes = next((entry.shapes for entry in entries if entry.subgraph == subgraph_index), {})
        specs = enumerate(subgraphs[subgraph_index].tensors)
        return [details(spec, index, shapes.get(index, spec.shape)) for index, spec in specs]

    def num_subgraphs(self) -> int:
        return len(self._file.parsed.subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in self._file.parsed.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out for a model with one signature."""
        keys = list(self._file.parsed.signatures)
        key = keys[0] if signature_key is None and len(keys) == 1 else signature_key
        if key is None or key not in keys:
            raise _ValueError(f"signature_key must be one of {keys}, not {signature_key!r}")
        if key not in self._runners:
            self._runners[key] = SignatureRunner(self._file, key)
        return self._runners[key]

    def _require_input(self, index: int) -> None:
        if index not in self._main.inputs:
            raise _ValueError(f"tensor {index} is not an input; those are {self._main.inputs}")

    def _array(self, index: int) -> Array:
        main = self._main
        if index in main.arrays:
            return main.arrays[index]
        if index in main.shapes:
            raise _ValueError(f"tensor {index} has no memory until allocate_tensors() is called")
        if not 0 <= index < len(main.specs):
            raise _ValueError(f"there is no tensor {index}; the model has {len(main.specs)}")
        if (data := main.specs[index].data) is None:
            raise _ValueError(f"tensor {index} is intermediate, and compiled code does not keep it")
        return data


class SignatureRunner:
    """From `Interpreter.get_signature_runner`. It takes arrays of any shape, by keyword."""

    def __init__(self, file: ModelFile, key: str) -> None:
        self._signature = file.parsed.signatures[key]
        self._entry = Entry(file, key)

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        entry, wanted = self._entry, self._signature.inputs
        if inputs.keys() != wanted.keys():
            raise _ValueError(f"the signature takes {sorted(wanted)}, but got {sorted(inputs)}")
        for name, index in wanted.items():
            entry.resize(index, np.shape(inputs[name]))
        _call(entry.allocate)
        for name, index in wanted.items():
            _assign(entry.arrays[index], inputs[name], name)
        _call(entry.invoke)
        outputs = sorted(self._signature.outputs.items())
        return {name: entry.arrays[index].copy() for name, index in outputs}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._entry.details(i) for name, i in sorted(self._signature.inputs.items())}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._entry.details(i) for name, i in sorted(self._signature.outputs.items())}


def _call(step: Callable[[], None]) -> None:
    # Entering `_raising` would cost more than a small model's run.
    try:
        step()
    except nnkiln.Error as error:
        raise _RuntimeError(str(error)) from error


def _assign(buffer: Array, value: Any, name: str) -> None:
    array = np.asarray(value)
    if array.dtype.type is not buffer.dtype.type and array.dtype != buffer.dtype:
        raise _ValueError(f"input {name!r} is {buffer.dtype}, but the value is {array.dtype}")
    if array.shape != buffer.shape:
        raise _ValueError(
            f"input {name!r} has shape {list(buffer.shape)}, but the value has {list(array.shape)}"
        )
    buffer[...] = array
