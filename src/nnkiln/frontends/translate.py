"""Turning a parsed model into one graph, for given facts about its inputs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nnkiln import dims
from nnkiln.errors import Unsupported
from nnkiln.frontends.reader import NotStatic, OpenRank, Reader
from nnkiln.ir import build
from nnkiln.ir.budget import Budget
from nnkiln.ir.builder import Builder
from nnkiln.ir.graph import Value
from nnkiln.ir.network import Network
from nnkiln.ir.types import Array, TensorType, u64
from nnkiln.program.signature import Facts, NeedsFacts

# A variant is compiled for each content of a guarded input, which suits axes and modes, not data.
MAX_GUARDED_ELEMENTS = 64


def translate(
    reader: Reader,
    facts: Facts,
    constants: Mapping[str, Array],
    strict: bool = False,
    has_doubles: bool = True,
) -> Network:
    """Inputs named in `constants` are removed. Raises NeedsFacts if `facts` are not enough."""
    declared = reader.description
    inputs = [
        replace(port, shape=facts.shapes.get(port.name, port.shape))
        for port in declared.inputs
        if port.name not in constants
    ]
    if unranked := [port.name for port in inputs if port.shape is None]:
        raise NeedsFacts(f"input {unranked[0]!r} declares no rank", (), (), unranked)
    for dim in dims.dims_in(size for port in inputs for size in port.shape or ()):
        if re.match(r"\?\w", dim.name):
            raise Unsupported(f"dimension names like {dim.name!r} are kept for the compiler's own")
    with Builder(budget=Budget(), strict=strict, has_doubles=has_doubles) as builder:
        values = {p.name: builder.input(TensorType(p.dtype, p.shape or ())) for p in inputs}
        state = [builder.input(TensorType.of(array)) for array in reader.state]
        known = {name: build.constant(a) for name, a in {**facts.values, **constants}.items()}
        arguments = [(values | known)[port.name] for port in declared.inputs]
        try:
            results = reader.translate([*arguments, *state])
        except NotStatic as request:
            raise _facts_behind(request, builder, values) from None
        initial = tuple(reader.state)
        if draws := bool(builder.draws):
            results = [*results, builder.generator("")[0] + np.array([1, 0])]
            initial += (np.zeros(2, u64),)
        graph = builder.finish([x.value if isinstance(x, OpenRank) else x for x in results])
    outputs = tuple(
        replace(port, dtype=value.dtype, shape=result.shape, open_rank=result is not value)
        for port, result, value in zip(declared.outputs, results, graph.outputs, strict=False)
    )
    return Network(graph, tuple(inputs), outputs, initial, facts.values, strict, draws)


def _facts_behind(request: NotStatic, builder: Builder, inputs: Mapping[str, Value]) -> Exception:
    """The inputs and input dimensions that decide what was asked for."""
    leaves = set(builder.leaves([*request.values, *request.dims]))
    values = {name: value for name, value in inputs.items() if value in leaves}
    input_dims = dims.dims_in(size for value in inputs.values() for size in value.shape)
    sizes = [dim for dim in input_dims if dim in leaves]
    small = all(dims.estimate(v.type.size) <= MAX_GUARDED_ELEMENTS for v in values.values())
    if not leaves or len(values) + len(sizes) < len(leaves) or not small:
        return Unsupported(f"{request.origin}: a rank, an axis or a mode depends on the data")
    sizes += dims.dims_in(size for value in values.values() for size in value.shape)
    reason = f"{request.origin} depends on {', '.join([*values, *map(str, sizes)])}"
    return NeedsFacts(reason, values, map(str, sizes))
