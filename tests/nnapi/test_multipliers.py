"""The fixed-point multipliers, on the values that Android's own tests fix."""

import math

import numpy as np
import pytest

from nnkiln import quant
from nnkiln.frontends.common import fixed_point
from nnkiln.ir import build
from nnkiln.ir.builder import Builder

HALF, TOP = 2**30, 2**31 - 1


@pytest.mark.parametrize("power", range(-3, 3))
@pytest.mark.parametrize("sign", [1, -1])
def test_powers_of_two_are_exact(sign, power):
    assert quant.quantize_multiplier(sign * 2.0**power) == (sign * HALF, power + 1)


def test_tiny_multipliers_vanish():
    values = [2.0**-31, 2.0**-32, math.ldexp(np.float32(0.99), -32), 2.0**-33, 0]
    expected = [(HALF, -30), (HALF, -31), (0, 0), (0, 0), (0, 0)]
    assert [quant.quantize_multiplier(value) for value in values] == expected


def test_multipliers_below_one():
    expected = {
        0.25: (HALF, -1),
        0.5 - 5e-9: (2147483627, -1),
        0.5 - 1e-10: (HALF, 0),
        0.5: (HALF, 0),
        0.75: (1610612736, 0),
        1 - 1e-9: (2147483646, 0),
    }
    assert {v: quant.quantize_multiplier_smaller_than_one(v) for v in expected} == expected


@pytest.mark.parametrize("value", [-0.1, 0.0, 1 - 1e-15, 1 - 1e-17, 1.0, math.nan])
def test_what_is_not_below_one_is_refused(value):
    with pytest.raises(ValueError, match="between 0 and 1"):
        quant.quantize_multiplier_smaller_than_one(value)


def test_multipliers_above_one():
    expected = {
        1 + 1e-11: (HALF, 1),
        1.25: (1342177280, 1),
        1.5: (1610612736, 1),
        1.75: (1879048192, 1),
        2 - 1e-9: (TOP, 1),
        2 - 1e-11: (HALF, 2),
        2: (HALF, 2),
    }
    assert {v: quant.quantize_multiplier_greater_than_one(v) for v in expected} == expected


@pytest.mark.parametrize("value", [1 + 1e-16, 0.5, -2.0, math.nan, math.inf])
def test_what_is_not_above_one_is_refused(value):
    with pytest.raises(ValueError, match="must be"):
        quant.quantize_multiplier_greater_than_one(value)


def test_inverse_square_roots():
    expected = {
        0: (TOP, 0),
        1: (TOP, 0),
        2: (1518498372, 0),
        3: (1239850284, 0),
        4: (1073741828, 0),
        100: (214748363, 0),
        10**4: (343597361, 4),
        10**6: (274877901, 7),
        10**8: (219902323, 10),
        2**30: (268435457, 12),
        TOP: (189812531, 12),
    }
    assert {v: quant.inverse_sqrt_multiplier(v) for v in expected} == expected
    assert quant.inverse_sqrt_multiplier(10**4, reverse_shift=-1) == (343597361, -4)


@pytest.mark.parametrize("arguments", [(-1,), (2**31,), (4, 0)])
def test_an_inverse_square_root_checks_its_arguments(arguments):
    with pytest.raises(ValueError, match="must be"):
        quant.inverse_sqrt_multiplier(*arguments)


def test_the_inverse_square_root_is_the_one_that_models_compute():
    values = np.unique(np.geomspace(1, TOP, 2000).astype(np.int32))
    with Builder():
        multipliers, shifts = (x.constant for x in fixed_point.inverse_sqrt(build.constant(values)))
    expected = list(zip(multipliers.tolist(), shifts.tolist(), strict=True))
    assert [quant.inverse_sqrt_multiplier(value) for value in values] == expected
