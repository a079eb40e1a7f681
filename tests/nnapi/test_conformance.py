"""Android's cases: a seeded sample that covers every operation, or all with NNKILN_FULL=1."""

import functools

import pytest
import support
from nnapi import corpus

from nnkiln import nnapi

cases = functools.cache(corpus.read)


@functools.cache
def chosen():
    return cases() if support.FULL else corpus.sample(cases(), 1)


def each_passes(found, check):
    assert found
    failures = {}
    for case in found:
        try:
            check(case)
        except Exception as error:
            failures[case["name"]] = f"{type(error).__name__}: {error}"
    known = {case["name"] for case in found} & corpus.FAILURES.keys()
    assert failures.keys() == known, failures


def test_the_sample_covers_every_operation():
    covered = set().union(*map(corpus.operations, chosen()))
    assert covered == set(nnapi.OperationType.__members__)
    assert len(covered) == 106


@pytest.mark.parametrize("part", range(8))
def test_the_matrix_passes_as_native_code(part):
    each_passes(chosen()[part::8], functools.partial(corpus.check, cache=False))


def test_a_case_of_each_specification_passes_on_the_references():
    valid = {case["spec"]: case for case in cases() if not case["expect_failure"]}
    each_passes(valid.values(), corpus.check_unoptimised)


def test_empty_tensors_flow_as_native_code():
    empty = [case for case in cases() if "zero_sized" in case["name"]]
    found = {case["main"]["operations"][-1]["type"]: case for case in empty}
    each_passes([found[name] for name in ("CONV_2D", "CONCATENATION")], corpus.check)


def test_the_invalid_cases_fail():
    invalid = [case for case in cases() if case["expect_failure"]]
    assert len(invalid) == 61
    each_passes(invalid, functools.partial(corpus.check, loop_timeout=0.05))


def test_a_padding_of_high_rank_may_be_an_input():
    name = "mirror_pad_two_reflect_float16_all_tensors_as_inputs"
    each_passes([case for case in cases() if case["name"] == name], corpus.check)
