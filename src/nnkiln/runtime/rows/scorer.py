"""Scoring any number of rows with a model whose own batch is open, fixed or absent."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nnkiln import dims
from nnkiln.errors import InvalidInput
from nnkiln.program.program import Program
from nnkiln.program.signature import Port
from nnkiln.runtime.bursts.burst import Burst
from nnkiln.runtime.core.buffers import Array
from nnkiln.runtime.core.variants import Variant, Variants


class Scorer:
    """Gives one result for each row. A model's own variables are neither read nor changed.

    Each run starts from the initial state, or with `keep_state` from that of the run before.
    `shared` inputs go to every run as they are.
    """

    def __init__(
        self,
        variants: Variants,
        shared: Mapping[str, Array] | None = None,
        keep_state: bool = False,
    ) -> None:
        self._variants = variants
        self._shared = shared or {}
        self._keep_state = keep_state
        self._ports = [port for port in variants.inputs if port.name not in self._shared]
        self._burst: Burst | None = None

    def score(self, columns: Mapping[str, Array]) -> dict[str, Array]:
        """The first axis of each column and of each result counts rows, of which there are some.

        A column has its input's rank, or one more if each row is a whole input. Results whose
        shapes differ from row to row come as an array of arrays.
        """
        return joined(list(self._runs([columns[port.name] for port in self._ports])))

    def fixed_batch(self, columns: Mapping[str, Array]) -> int:
        """The fewest such rows that make a run without padding."""
        return self._limits([columns[port.name] for port in self._ports])[0]

    def is_one_batch(self, columns: Mapping[str, Array]) -> bool:
        """Whether these rows go through the model together, and each has a part of every output."""
        ordered = [columns[port.name] for port in self._ports]
        feed = {**self._shared, **columns}
        if len(ordered[0]) > self._limits(ordered)[1]:
            return False
        variant = self._select([feed[name] for name in self._variants.input_names])
        return all(self._batched_outputs(variant.executable.program, ordered))

    def _select(self, arrays: Sequence[Array]) -> Variant:
        return self._variants.select(self._variants.clean(arrays))

    def _runs(self, columns: Sequence[Array]) -> Iterator[dict[str, Array]]:
        least, most = self._limits(columns)
        start, total = 0, len(columns[0])
        while start < total:
            count = min(most, total - start)
            size = max(count, least)
            feed = dict(self._shared)
            for port, column in zip(self._ports, columns, strict=True):
                part = column[start : start + count]
                if count < size:
                    part = part[np.minimum(np.arange(size), count - 1)]
                feed[port.name] = part[0, ...] if _is_whole(port, column) else part
            arrays = [feed[name] for name in self._variants.input_names]
            variant = self._select(arrays)
            program = variant.executable.program
            batched = self._batched_outputs(program, columns)
            if size > least and (program.variables or not all(batched)):
                most = least
                continue
            if size > 1 and not all(batched):
                odd = program.outputs[batched.index(False)]
                raise InvalidInput(
                    f"the model takes {size} rows at a time, but output {odd.name!r} is "
                    f"{odd.info}, which has no part for each of them"
                )
            if program.variables:
                results = self._run_with_state(arrays)
            else:
                results = variant.attempt(*arrays)
                results = self._variants.call(*arrays) if results is None else results
                results = results if isinstance(results, tuple) else (results,)
            yield {
                port.name: result[:count] if has_rows else result[None]
                for port, result, has_rows in zip(program.outputs, results, batched, strict=True)
            }
            start += count

    def _limits(self, columns: Sequence[Array]) -> tuple[int, int]:
        """The fewest and the most rows in one run."""
        least, most = 1, dims.MAX_DIM
        for port, column in zip(self._ports, columns, strict=True):
            if _is_whole(port, column):
                most = 1
            elif port.shape:
                low, high = dims.bounds(port.shape[0])
                least, most = max(least, low), min(most, high)
        if least > most:
            inputs = ", ".join(f"{port.name}: {port.info}" for port in self._ports)
            raise InvalidInput(f"no number of rows at a time suits the inputs {inputs}")
        # The open size of a shared input may be that of the batch.
        if any(dims.dims_in(p.shape or ()) for p in self._variants.inputs if p not in self._ports):
            most = least
        return least, most

    def _batched_outputs(self, program: Program, columns: Sequence[Array]) -> list[bool]:
        """Whether each output's first axis is the batch. Types decide, since sizes can coincide."""
        shapes = {port.name: port.shape for port in program.inputs}
        batches = {
            "1" if _is_whole(port, column) else str((shapes[port.name] or (1,))[0])
            for port, column in zip(self._ports, columns, strict=True)
        }
        return [bool(port.shape and str(port.shape[0]) in batches) for port in program.outputs]

    def _run_with_state(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        burst = self._burst = self._burst or Burst(self._variants, {})
        clean = self._variants.clean(arrays)
        burst.bind(inputs=dict(zip(self._variants.input_names, clean, strict=True)))
        if not self._keep_state:
            burst.reset()
        burst.run()
        return tuple(burst.outputs[name].copy() for name in self._variants.output_names)


def _is_whole(port: Port, column: Array) -> bool:
    return port.shape is not None and column.ndim > len(port.shape)


def joined(parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """The results of several batches, end to end."""
    return {name: _joined([part[name] for part in parts]) for name in parts[0]}


def _joined(arrays: Sequence[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    if len({(array.dtype, array.shape[1:]) for array in arrays}) == 1:
        return np.concatenate(arrays)
    return np.fromiter((row for array in arrays for row in array), object)
