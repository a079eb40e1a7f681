"""The passes that a graph goes through, in their order."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from nnkiln import limits
from nnkiln.ir.graph import Graph
from nnkiln.passes.general.exactness import mark_exact
from nnkiln.passes.general.extensions import concatenations_as_extensions
from nnkiln.passes.general.shared_heads import share_heads
from nnkiln.passes.general.simplify import simplify
from nnkiln.passes.regions.choice import by_items
from nnkiln.passes.rewrite import at_most_rewrites
from nnkiln.passes.target.contiguity import contiguity_rules
from nnkiln.passes.target.depth import depth_rules
from nnkiln.passes.target.few_columns import few_column_rules
from nnkiln.passes.target.lowering import lower_and_pack, lower_and_widen, lower_in_few_bytes
from nnkiln.passes.target.narrowing import narrow_weights
from nnkiln.passes.target.small_sums import shorten_sums
from nnkiln.passes.target.stored_forms import store_for_products
from nnkiln.passes.target.winograd import winograd_rules
from nnkiln.passes.weights.blocks import block_rules, decode_the_rest
from nnkiln.passes.weights.halves import store_halves
from nnkiln.targets import Target


def optimise(graph: Graph, target: Target, strict: bool = False, *, items: bool = False) -> Graph:
    """With `items`, a batch may be taken one item at a time."""
    policy = target.policy
    widens = not (policy.stays_narrow or policy.is_device)
    passes: list[tuple[Callable[[Graph], Graph], bool]] = [
        (partial(mark_exact, everything=strict), True),
        (block_rules(target), not policy.is_device),
        (partial(store_halves, target=target), not policy.is_device),
        (decode_the_rest, True),
        (concatenations_as_extensions, not policy.is_device),
        (by_items, items),
        (simplify, True),
        (share_heads, True),
        (narrow_weights, policy.stays_narrow),
        (simplify, policy.stays_narrow),
        (partial(store_for_products, target=target), not policy.is_device),
        (few_column_rules(target), widens),
        (contiguity_rules(target), policy.copies),
        (winograd_rules(target), policy.uses_winograd),
        (shorten_sums, not policy.stays_narrow),
        (lower_and_widen, widens),
        (lower_and_pack, policy.is_device),
        (lower_in_few_bytes, policy.stays_narrow),
        (depth_rules(target), widens),
    ]
    with at_most_rewrites(limits.rewrites_allowed()):
        for apply, is_wanted in passes:
            graph = apply(graph) if is_wanted else graph
    return graph
