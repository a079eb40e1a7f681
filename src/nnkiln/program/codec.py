"""Records as JSON text followed by raw buffers. Decoding builds only the classes named here.

Each JSON list is a tag and its arguments, such as ["tuple", 1, 2] or ["Dim", "batch", 0, 8].
A formula that has been written before is ["again", n], where n counts those that were complete.
A buffer is given by its offset from the first one. The layout has `blob.VERSION` as its version.
"""

from __future__ import annotations

import dataclasses
import json
import math
import struct
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias, cast

import numpy as np

from nnkiln import dims
from nnkiln.program import image, program, signature
from nnkiln.program.abi import ALIGNMENT
from nnkiln.program.weights import ScatteredWeights

Chunk: TypeAlias = bytes | memoryview | ScatteredWeights

_LENGTH = struct.Struct("<Q")
_RECORDS: dict[str, Any] = {
    name: found
    for module in (dims, image, program, signature)
    for name, found in vars(module).items()
    if dataclasses.is_dataclass(found)
}


def encode(value: object) -> list[Chunk]:
    """Chunks that give the same bytes for equal values. Contiguous arrays are not copied."""
    encoder = _Encoder()
    text = json.dumps(encoder.tree(value), separators=(",", ":")).encode()
    head = _LENGTH.pack(len(text)) + text
    return [head, bytes(-len(head) % ALIGNMENT), *encoder.buffers]


def blocks(chunks: Iterable[Chunk]) -> Iterator[bytes | memoryview]:
    for chunk in chunks:
        yield from chunk.blocks() if isinstance(chunk, ScatteredWeights) else [chunk]


def decode(data: memoryview) -> Any:
    """Arrays are views of `data`, as aligned as it is. Raises ValueError for anything amiss."""
    try:
        end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
        tree = json.loads(bytes(data[_LENGTH.size : end]))
        return _value(tree, data[end + -end % ALIGNMENT :], [])
    except (LookupError, TypeError, RecursionError, struct.error) as error:
        raise ValueError(f"malformed record: {error}") from None


class _Encoder:
    def __init__(self) -> None:
        self.buffers: list[Chunk] = []
        self._size = 0
        self._formulas: dict[dims.Expr, int] = {}

    def tree(self, value: Any) -> object:
        match value:
            case np.generic():
                return self.tree(value.item())
            case None | int() | float() | str():
                return value
            case program.Draft(unfinished, weights):
                return self.tree(dataclasses.replace(unfinished, weights=cast(Any, weights)))
            case ScatteredWeights():
                return ["array", self._place(value), "uint8", len(value)]
            case tuple():
                return ["tuple", *map(self.tree, value)]
            case dict():
                return ["dict", *(self.tree(part) for item in value.items() for part in item)]
            case bytes():
                return ["bytes", self._place(value), len(value)]
            case np.dtype():
                return ["dtype", value.name]
            case np.ndarray():
                content = np.ascontiguousarray(value, value.dtype.name).reshape(-1).view(np.uint8)
                return ["array", self._place(content.data), value.dtype.name, *value.shape]
            case dims.Expr() if value in self._formulas:
                return ["again", self._formulas[value]]
            case dims.Expr():
                terms = self.tree(value.terms)
                self._formulas[value] = len(self._formulas)
                return ["Expr", terms]
            case signature.NeedsFacts():
                wanted = (value.values, value.dims, value.ranks)
                return ["NeedsFacts", str(value), *(["tuple", *sorted(names)] for names in wanted)]
        name = type(value).__name__
        assert _RECORDS.get(name) is type(value), f"a {name} cannot be stored"
        return [name, *(self.tree(getattr(value, f.name)) for f in dataclasses.fields(value))]

    def _place(self, content: Chunk) -> int:
        padding = bytes(-self._size % ALIGNMENT)
        offset = self._size + len(padding)
        self.buffers += [padding, content]
        self._size = offset + len(content)
        return offset


def _value(tree: Any, buffers: memoryview, formulas: list[dims.Expr]) -> Any:
    if type(tree) is not list:
        return tree
    tag, *rest = tree
    parts = [_value(part, buffers, formulas) for part in rest]
    match tag:
        case "tuple":
            return tuple(parts)
        case "dict":
            return dict(zip(parts[::2], parts[1::2], strict=True))
        case "bytes":
            offset, size = parts
            return np.frombuffer(buffers, np.uint8, size, offset).tobytes()
        case "dtype":
            return np.dtype(*parts)
        case "array":
            offset, dtype, *shape = parts
            return np.frombuffer(buffers, dtype, math.prod(shape), offset).reshape(shape)
        case "Expr":
            formulas.append(dims.Expr(*parts))
            return formulas[-1]
        case "again":
            return formulas[parts[0]]
        case "NeedsFacts":
            return signature.NeedsFacts(*parts)
    return _RECORDS[tag](*parts)
