#!/usr/bin/env python3
"""Rewrites the lists in docs/operators.md from the front ends' own tables.

Everything above `MARK` stays as it is.
"""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx.defs

from nnkiln.frontends.nnapi import operations as nnapi
from nnkiln.frontends.onnx import legacy, ops, schemas  # noqa: F401 - importing them registers them
from nnkiln.frontends.onnx.node import lowering
from nnkiln.frontends.tflite import lowerings as tflite
from nnkiln.frontends.tflite.schema import OPERATORS
from nnkiln.frontends.tosa import lowerings as tosa

PAGE = Path(__file__).resolve().parent.parent / "docs" / "operators.md"
MARK = "<!-- tools/write_operator_table.py writes the rest of this page. -->"


def listing(title: str, names: Iterable[str]) -> Iterator[str]:
    ordered = sorted(names, key=str.lower)
    if ordered:
        yield f"### {title} ({len(ordered)})"
        yield textwrap.fill(", ".join(f"`{name}`" for name in ordered), 100)


def onnx_sections() -> Iterator[str]:
    """An operator belongs to the first of three groups that it fits."""
    lowered, inlined, refused = (defaultdict(set) for _ in range(3))
    for domain, name in lowering.entries:
        lowered[domain].add(name)
    for schema in onnx.defs.get_all_schemas():
        if schema.name not in lowered[schema.domain]:
            # The body of an operator that takes a seed calls a random one.
            usable = schemas.has_body(schema) and "seed" not in schema.attributes
            (inlined if usable else refused)[schema.domain].add(schema.name)
    yield "## ONNX operators"
    for domain in sorted({*lowered, *inlined, *refused} - {legacy.HIDDEN}):
        label = domain or "ai.onnx"
        yield from listing(label, lowered[domain])
        yield from listing(f"{label}, through the standard's function body", inlined[domain])
        yield from listing(f"{label}, not supported", refused[domain])


def tflite_sections() -> Iterator[str]:
    builtin, custom = tflite.LOWERINGS.names(), tflite.LOWERINGS.names("custom")
    yield "## TFLite operators"
    yield from listing("Builtin", builtin)
    yield from listing("Custom", custom)
    not_operators = {"CUSTOM", "PLACEHOLDER_FOR_GREATER_OP_CODES"}
    known = set(OPERATORS) - not_operators
    yield from listing("Builtin, not supported", known - builtin)


def updated(page: str) -> str:
    blocks = [
        page.partition(MARK)[0] + MARK,
        *onnx_sections(),
        *tflite_sections(),
        "## Other front ends",
        *listing("TOSA", tosa.LOWERINGS.names()),
        *listing("NNAPI", nnapi.LOWERINGS.names()),
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
