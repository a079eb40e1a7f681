"""Einsum, as matrix products of the operands from left to right."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

from nnkiln import dims
from nnkiln.dims import Shape
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.ir import build
from nnkiln.ir.builder import broadcast_shapes
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.records import record

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@record
class _Term:
    """A tensor with a label for each axis. An ellipsis's axes are numbered from its end."""

    value: Value
    labels: list[str]

    def sizes(self, labels: Sequence[str]) -> Shape:
        return tuple(self.value.shape[self.labels.index(label)] for label in labels)

    def arranged(self, labels: Sequence[str]) -> Value:
        return build.transpose(self.value, map(self.labels.index, labels))

    def summed_except(self, kept: Collection[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        labels = [label for label in self.labels if label in kept]
        return _Term(build.reduce("add", self.value, axes), labels)


@lowering("Einsum")
def einsum(node: OnnxNode) -> Value:
    left, arrow, right = node.text("equation").replace(" ", "").partition("->")
    texts, inputs = left.split(","), node.inputs
    require(
        len(texts) == len(inputs), f"the equation has {len(texts)} terms for {len(inputs)} inputs"
    )
    terms = [_Term(x, _labels(text, x.rank)) for text, x in zip(texts, inputs, strict=True)]
    uses = Counter(label for term in terms for label in term.labels)
    unnamed = sum(not label.isalpha() for label in uses)
    if not arrow:
        right = "..." + "".join(
            sorted(k for k, count in uses.items() if count == 1 and k.isalpha())
        )
    output = _labels(right, len(right.replace("...", "")) + unnamed * ("..." in right))
    valid = len(set(output)) == len(output) and all(label in uses for label in output)
    require(valid, f"the output {right!r} repeats a label, or has one that no input has")
    result, *rest = map(_diagonal, terms)
    while rest:
        other = rest.pop(0)
        result = _contract(result, other, {*output}.union(*(term.labels for term in rest)))
    return result.summed_except(output).arranged(output)


def _labels(text: str, rank: int) -> list[str]:
    match = _TERM.fullmatch(text)
    require(match is not None, f"{text!r} is not a valid term")
    assert match is not None
    head, ellipsis, tail = match.groups()
    spare = rank - len(head) - len(tail)
    require(spare >= 0 if ellipsis else spare == 0, f"the term {text!r} does not suit rank {rank}")
    return [*head, *map(str, range(spare, 0, -1)), *tail]


def _diagonal(term: _Term) -> _Term:
    """Merges the axes that share a label."""
    for label, count in Counter(term.labels).items():
        if count > 1:
            others = [axis for axis, own in enumerate(term.labels) if own != label]
            shared = [axis for axis, own in enumerate(term.labels) if own == label]
            (size,), moved = term.sizes([label]), build.transpose(term.value, others + shared)
            flat = build.reshape(moved, (*moved.shape[:-count], dims.product([size] * count)))
            stride = sum((dims.product([size] * power) for power in range(1, count)), 1)
            diagonal = build.gather(flat, build.iota(size) * stride, -1)
            term = _Term(diagonal, [*(term.labels[axis] for axis in others), label])
    return term


def _contract(a: _Term, b: _Term, needed: set[str]) -> _Term:
    a, b = a.summed_except(needed | {*b.labels}), b.summed_except(needed | {*a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    depth = broadcast_shapes(a.sizes(inner), b.sizes(inner))

    def matrices(term: _Term, labels: list[str], first: Shape, second: Shape) -> Value:
        full = build.broadcast_to(term.arranged(batch + labels), term.sizes(batch) + first + second)
        return build.reshape(full, (*term.sizes(batch), dims.product(first), dims.product(second)))

    product = build.matmul(
        matrices(a, rows + inner, a.sizes(rows), depth),
        matrices(b, inner + columns, depth, b.sizes(columns)),
    )
    shape = (*product.shape[:-2], *a.sizes(rows), *b.sizes(columns))
    return _Term(build.cast(build.reshape(product, shape), a.value.dtype), batch + rows + columns)
