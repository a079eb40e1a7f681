"""What a model takes and gives."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nnkiln.dims import Dim, Shape

# No column of numbers has this type by accident, and so none is taken for ids.
TEXT_ID = np.dtype(np.uint32)


def type_name(dtype: np.dtype[Any]) -> str:
    return "str" if dtype.kind == "U" else str(dtype)


@dataclass(frozen=True)
class Quantization:
    """real = scale · (stored − zero_point); with an `axis`, both are tuples along that axis."""

    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...]
    axis: int | None = None


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model.

    A dimension that is known only at run time appears in `shape` as a string: its name, or a
    formula over such names. `shape` is None where not even the rank is known before a run.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    quantization: Quantization | None = None

    def __str__(self) -> str:
        shape = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{type_name(self.dtype)}[{shape}]"


@dataclass(frozen=True, eq=False, repr=False)
class TextInfo(TensorInfo):
    """Of a tensor of strings, with all those that the model knows."""

    texts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Port:
    """An input or output as the compiler sees it, with symbolic sizes.

    An `optional` input may be given as None, which reaches the model as an empty vector. An output
    with an `open_rank` lacks the leading axes whose sizes come out as -1.

    A tensor of strings holds their places in `texts`, or its length for a string that is not there.
    """

    name: str
    dtype: np.dtype[Any]
    shape: Shape | None
    quantization: Quantization | None = None
    optional: bool = False
    open_rank: bool = False
    texts: tuple[str, ...] | None = field(default=None, compare=False)

    @cached_property
    def text_ids(self) -> dict[str, int]:
        return {text: place for place, text in enumerate(self.texts or ())}

    @cached_property
    def strings(self) -> np.ndarray[Any, Any]:
        """By id. The last is longer than the others, so that no string is cut down to one."""
        texts = self.texts or ()
        return np.array([*texts, "?" * (max(map(len, texts), default=0) + 1)])

    @property
    def info(self) -> TensorInfo:
        shape = None
        if self.shape is not None and not self.open_rank:
            shape = tuple(size if isinstance(size, int) else str(size) for size in self.shape)
        if self.texts is not None:
            return TextInfo(self.name, self.strings.dtype, shape, texts=self.texts)
        return TensorInfo(self.name, self.dtype, shape, self.quantization)


@dataclass(frozen=True)
class Description:
    """What a model file declares, read without translating its operators.

    `operators` counts the format's own operators by name. `metadata` holds the file's free text:
    producer, version and the like. The file has values for the `overridable` inputs, which a `Part`
    may replace. `spellings` pair each name that was made up for a dimension with the file's own.
    """

    format: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    operators: dict[str, int] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    overridable: tuple[Port, ...] = ()
    spellings: tuple[tuple[str, str], ...] = ()


class Part(NamedTuple):
    """What a signature is for ONNX: the graph less some outputs, with some initializers `fed`."""

    dropped: tuple[str, ...] = ()
    fed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Facts:
    """What one variant of a model takes as given: inputs' contents, and inputs' shapes."""

    values: dict[str, np.ndarray[Any, Any]] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)


class NeedsFacts(Exception):
    """The model can be compiled only for known `values` of these inputs and sizes of `dims`.

    `ranks` are the inputs whose rank is not declared.
    """

    def __init__(
        self, reason: str, values: Iterable[str], dims: Iterable[str], ranks: Iterable[str] = ()
    ) -> None:
        super().__init__(reason)
        self.values = frozenset(values)
        self.dims = frozenset(dims)
        self.ranks = frozenset(ranks)


class Contents(NamedTuple):
    """What a model's source holds under some options.

    `fixed` are the inputs that `constants` removed. A call may give a `loose` name several sizes.
    """

    description: Description
    external: dict[str, Any]
    fixed: dict[str, np.ndarray[Any, Any]]
    inputs: tuple[Port, ...]
    loose: frozenset[Dim]
