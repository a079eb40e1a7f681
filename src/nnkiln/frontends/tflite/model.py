"""A TFLite model as plain records. Every index in them is in range."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from nnkiln.errors import InvalidModel
from nnkiln.frontends.mobile.tensors import Quant
from nnkiln.ir.types import Array, DType
from nnkiln.records import record


@record
class Blocks:
    """`size` weights of a row share a scale. The others are tensors' indices, or -1 for none."""

    size: int
    scales: int
    zero_points: int


@record
class TensorSpec:
    """`signature` is `shape` with -1 for the sizes that may vary.

    `unsupported` says why no operator can use the tensor.
    """

    name: str
    dtype: DType
    shape: tuple[int, ...]
    signature: tuple[int, ...]
    quant: Quant | None = None
    data: Array | None = None
    is_variable: bool = False
    is_complex: bool = False
    is_resource: bool = False
    blocks: Blocks | None = None
    unsupported: str | None = None


@record
class Operator:
    """An omitted input is None. `stated` names the options that differ from their defaults.

    `unsupported` says why the node cannot be used, whatever its lowering takes.
    """

    name: str
    is_custom: bool
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: Mapping[str, Any]
    stated: frozenset[str]
    unsupported: str | None = None


@record
class Subgraph:
    name: str
    tensors: tuple[TensorSpec, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: tuple[Operator, ...]


@record
class Signature:
    """A way into the model: a subgraph, and names for its input and output tensors."""

    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@record
class TfliteModel:
    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, Signature]
    metadata: Mapping[str, str]


def checked_index(index: int, items: Sequence[object], what: str) -> int:
    if not 0 <= index < len(items):
        raise InvalidModel(f"{what} is number {index}, but there are only {len(items)}")
    return index
