"""Looking keys up, against a dictionary."""

import numpy as np
import pytest
from graphs import compile_for, network, run_program

from nnkiln import targets
from nnkiln.frontends.common.keys import looked_up

RANDOM = np.random.default_rng(0)
ENDS = [-(2**63), 2**63 - 1]
KEYS = {
    "none": np.zeros(0, "int64"),
    "close": RANDOM.integers(-50, 50, 70),
    "close and large": RANDOM.integers(0, 3000, 2000) + 2**40,
    "far apart": np.append(RANDOM.integers(*ENDS, 3000), ENDS),
    "multiples": np.arange(500) << 40,
    "int16": np.array([-30000, 7, 30000, 7], "int16"),
    "whole floats": np.array([0, 3, -2, 200, 3], "float32"),
    "floats": np.array([0.5, -0.0, np.nan, np.inf, 1e-3, 0.5], "float32"),
    "doubles": RANDOM.standard_normal(100),
}


@pytest.mark.parametrize("name", KEYS)
def test_each_element_finds_its_last_key(name):
    keys = KEYS[name]
    odd = [0, -0.0, 2.5, np.nan, -np.inf, 2.0**63] if keys.dtype.kind == "f" else [0, -1, *ENDS]
    x = np.concatenate([keys, keys + 1, np.array(odd).astype(keys.dtype)])
    values = np.arange(keys.size + 1) * 3
    spelled = [[repr(number + 0) for number in array.tolist()] for array in (keys, x)]
    table = dict(zip(spelled[0], values, strict=False))
    model = network(lambda x: looked_up(x, keys, values), [x])
    (found,) = run_program(compile_for(model, targets.find_runnable("host")), [x])
    assert found.tolist() == [table.get(text, values[-1]) for text in spelled[1]]
