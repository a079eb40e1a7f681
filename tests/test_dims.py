"""Symbolic sizes against Python's own integers."""

import operator

import pytest
from graphs import seeded
from hypothesis import given
from hypothesis import strategies as st

import nnkiln
from nnkiln import dims

A, B = (dims.size_of(dims.Dim(name, max=20)) for name in "ab")
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (lambda a, b: a // b if b != 0 else 0, lambda a, b: a // b if b else 0),
    (dims.minimum, min),
    (dims.maximum, max),
]
TREES = st.recursive(
    st.sampled_from(["a", "b"]) | st.integers(-6, 12),
    lambda sides: st.tuples(st.sampled_from(OPERATIONS), sides, sides),
    max_leaves=8,
)


def compute(tree, leaves, column):
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    operation, left, right = tree
    return operation[column](compute(left, leaves, column), compute(right, leaves, column))


@seeded(600)
@given(TREES, st.integers(1, 20), st.integers(1, 20))
def test_simplifying_keeps_the_value_and_the_bounds_hold(tree, a, b):
    size = compute(tree, {"a": A, "b": B}, 0)
    value = compute(tree, {"a": a, "b": b}, 1)
    low, high = dims.bounds(size)
    assert low <= dims.evaluate(size, {"a": a, "b": b}) <= high
    # Exact division cancels a factor even where a run would make it zero.
    assert dims.evaluate(size, {"a": a, "b": b}) == value or divides_by_zero(tree, a, b)


def divides_by_zero(tree, a, b):
    if not isinstance(tree, tuple):
        return False
    here = tree[0] is OPERATIONS[3] and compute(tree[2], {"a": a, "b": b}, 1) == 0
    return here or divides_by_zero(tree[1], a, b) or divides_by_zero(tree[2], a, b)


def test_equal_sizes_have_one_form():
    assert (A + 1) * (B + 2) - 2 == B + A * 2 + B * A
    assert (A * B * 384) // (A * 12) == B * 32
    assert (A * 4 + 3) // 2 == A * 2 + 1
    assert (A * B + B) // (A + 1) == B
    assert dims.minimum(A, 2**63 - 1) == A
    assert A - A == 0


def test_a_broadcast_names_each_size_once():
    both = dims.broadcast(A, B - 1)
    assert dims.broadcast(dims.broadcast(both, A), dims.broadcast(B - 1, both)) == both
    for a, b, expected in [(1, 6, 5), (5, 2, 5), (5, 6, 5), (0, 2, 0), (1, 1, 0)]:
        values = {"a": a, "b": b}
        assert dims.evaluate(both, values) == expected
        assert dims.fold(both, lambda d, v=values: v[d.name], {"min": min, "max": max}) == expected


def test_a_dimension_needs_ordered_bounds():
    with pytest.raises(nnkiln.InvalidInput, match="min=5 and max=4"):
        nnkiln.Dim("batch", min=5, max=4)


def test_a_product_of_many_sums_is_refused_quickly():
    sums = [sum(dims.size_of(dims.Dim(f"{n}{axis}")) for n in "abc") for axis in range(20)]
    assert dims.estimate(dims.product(sums[:6])) == 3**6
    with pytest.raises(nnkiln.Unsupported, match="too many sizes"):
        dims.product(sums)
