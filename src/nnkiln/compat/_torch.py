"""The backend of `torch.compile(net, backend="nnkiln")`, which PyTorch finds by an entry point.

PyTorch hands over a graph whose arguments include the weights. They are compiled in as constants
where that pays for reading them all at each call, to see that they are unchanged. Otherwise, and
once they have changed, the compiled code reads them where they lie.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import xxhash

import nnkiln
from nnkiln import dims
from nnkiln.loading import internals
from nnkiln.loading.pytorch import to_onnx
from nnkiln.program.abi import MAX_THREADS
from nnkiln.runtime.core.buffers import Array

# With fewer multiply-adds for each weight, a call takes little longer than checking the weights.
_LEAST_REUSE = 8
# So many stay in a core's cache, where comparing them is quicker than hashing.
_FEW_WEIGHTS = 1 << 16
_LOOPS = frozenset(("GRU", "LSTM", "Loop", "RNN", "Scan"))


def backend(
    graph: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are those of `nnkiln.load`. The first call compiles, as it has real tensors."""
    nodes = [node for node in graph.graph.nodes if node.op == "placeholder"]
    symbolic = [node.meta["example_value"] for node in nodes]
    tensors = [place for place, value in enumerate(symbolic) if isinstance(value, torch.Tensor)]
    weights = [place for place in tensors if _is_weight(examples[place], symbolic[place])]
    inputs = [place for place in tensors if place not in weights]
    axes = {
        str(size): (place, axis)
        for place in tensors
        for axis, size in enumerate(symbolic[place].shape)
        if not isinstance(size, int)
    }
    sizes = {i: axes[str(x)] for i, x in enumerate(symbolic) if i not in tensors and str(x) in axes}
    numbers = [place for place in range(len(nodes)) if place not in tensors and place not in sizes]
    made: dict[tuple[Any, ...], _Compiled] = {}

    def run(*arguments: Any) -> list[Any]:
        # A number that is no tensor's size has a model for each of its values.
        key = tuple([arguments[place] for place in numbers]) if numbers else ()
        if key not in made:
            _refuse_what_cannot_run([arguments[place] for place in tensors])
            program = _exported(graph, arguments, symbolic, inputs + weights, sizes)
            made[key] = _Compiled(program, arguments, inputs, weights, options or {})
        return made[key].run(arguments)

    return run


def _is_weight(example: Any, symbolic: Any) -> bool:
    """A parameter or a buffer, of one shape."""
    is_held = isinstance(example, torch.nn.Parameter) or hasattr(
        example, "_dynamo_static_input_type"
    )
    return is_held and all(isinstance(size, int) for size in symbolic.shape)


def _refuse_what_cannot_run(tensors: Sequence[Any]) -> None:
    """PyTorch asks for another graph when any of this changes."""
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        raise nnkiln.Unsupported(
            "this call needs gradients, but nnkiln only infers; "
            "make it under torch.no_grad() or torch.inference_mode()"
        )
    for x in tensors:
        if x.device.type != "cpu" or not hasattr(np, str(x.dtype).removeprefix("torch.")):
            raise nnkiln.Unsupported(f"tensors of {x.dtype} on {x.device} are not supported")


def _exported(
    graph: Any,
    arguments: Sequence[Any],
    symbolic: Sequence[Any],
    tensors: Sequence[int],
    sizes: Mapping[int, tuple[int, int]],
) -> Any:
    def forward(_: object, *given: Any) -> Any:
        values = dict(enumerate(arguments)) | dict(zip(tensors, given, strict=True))
        values |= {place: values[owner].shape[axis] for place, (owner, axis) in sizes.items()}
        return graph(*values.values())

    module = type("TensorsOnly", (torch.nn.Module,), {"forward": forward})().eval()
    open_axes = tuple(
        {
            a: torch.export.Dim.AUTO
            for a, n in enumerate(symbolic[i].shape)
            if not isinstance(n, int)
        }
        for i in tensors
    )
    examples = tuple(arguments[place].detach().contiguous() for place in tensors)
    return torch.export.export(module, examples, dynamic_shapes=(open_axes,), strict=False)


class _Weights:
    """Views of some arguments, which are renewed when one of them lies elsewhere."""

    def __init__(self, places: Sequence[int]) -> None:
        self.places = places
        # A view keeps its memory alive, so no other tensor can come to have its address.
        self._known: tuple[list[int], list[Array]] = ([], [])

    def arrays(self, arguments: Sequence[Any]) -> list[Array]:
        addresses, known = [arguments[place].data_ptr() for place in self.places], self._known
        if addresses != known[0]:
            known = self._known = addresses, [arguments[i].detach().numpy() for i in self.places]
        return known[1]


def _digests(arrays: Sequence[Any]) -> list[int]:
    return [xxhash.xxh3_64_intdigest(x.ravel("K")) for x in arrays]


def _test_of_sameness(arrays: Sequence[Array]) -> Callable[[Sequence[Any]], bool]:
    """A tensor's version counter would not do: writes through `.data` or NumPy leave it be."""
    if sum(x.size for x in arrays) <= _FEW_WEIGHTS and all(x.flags.c_contiguous for x in arrays):
        copies = [x.tobytes() for x in arrays]
        return lambda now: all(map(bytes.startswith, copies, now))
    digests = _digests(arrays)
    return lambda now: _digests(now) == digests


class _Compiled:
    def __init__(
        self,
        program: Any,
        arguments: Sequence[Any],
        inputs: Sequence[int],
        weights: Sequence[int],
        options: Mapping[str, Any],
    ) -> None:
        """`program` takes the arguments at `inputs`, and then those at `weights`."""
        source = to_onnx(program).SerializeToString(deterministic=True)
        options = {"threads": min(torch.get_num_threads(), MAX_THREADS), **options}
        self._in_place = functools.cache(lambda: nnkiln.load(source, **options))
        self._kinds = list(map(_converter, program.graph.output_node().args[0]))
        self._inputs, self._weights = inputs, _Weights(weights)
        arrays = self._weights.arrays(arguments)
        names = [port.name for port in internals.describe(source).inputs][len(inputs) :]
        self._are_as_frozen = _test_of_sameness(arrays)
        frozen = nnkiln.load(source, constants=dict(zip(names, arrays, strict=True)), **options)
        self._frozen = frozen if _pays_for_checking(frozen, arrays) else None

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        weights, frozen = self._weights.arrays(arguments), self._frozen
        inputs = [arguments[place].numpy() for place in self._inputs]
        if frozen is not None and self._are_as_frozen(weights):
            results = frozen(*inputs)
        else:
            self._frozen = None
            results = self._in_place()(*inputs, *weights)
        if type(results) is not tuple:
            return [self._kinds[0](results)]
        return [kind(result) for kind, result in zip(self._kinds, results, strict=True)]


def _pays_for_checking(model: nnkiln.Model, weights: Sequence[Array]) -> bool:
    program, count = internals.only_program(model), sum(array.size for array in weights)
    if program is None or count <= _FEW_WEIGHTS:
        return True
    # A loop's kernels are listed once, however often they run.
    is_recurrent = not _LOOPS.isdisjoint(internals.description_of(model).operators)
    products = sum(dims.estimate(kernel.multiply_adds) for kernel in program.kernels)
    return is_recurrent or products >= _LEAST_REUSE * count


def _converter(result: Any) -> Callable[[Array], Any]:
    """A graph may also give sizes, which are Python's numbers."""
    is_tensor = isinstance(getattr(result, "meta", {}).get("val"), torch.Tensor)
    return torch.from_numpy if is_tensor else np.ndarray.item
