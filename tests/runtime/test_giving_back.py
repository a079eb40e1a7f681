"""Memory that one huge call needed does not stay with the model."""

import numpy as np
import onnx
import pytest
from runtime.models import resident_bytes

import nnkiln

HUGE = 200 << 20
MODELS = {
    "planned": "(float[n] x) => (float y) { all = Shape(x) ",
    "sized in mid-run": "(float[n] x) => (float y) { most = ReduceMax(x) all = Cast<to=7>(most) ",
}
REST = """wide = Constant<value=int64[1] {1024}>() shape = Concat<axis=0>(all, wide)
    first = ReduceMin(x) spread = Expand(first, shape) axis = Constant<value=int64 {0}>()
    sums = CumSum(spread, axis) y = ReduceMax<keepdims=0>(sums) }"""


@pytest.mark.parametrize("name", MODELS)
def test_small_calls_give_a_huge_workspace_back(name):
    text = f'<ir_version: 8, opset_import: ["": 17]> g {MODELS[name]}{REST}'
    model = nnkiln.load(onnx.parser.parse_model(text), cache=False)

    def call(rows):
        assert model(np.append(np.ones(rows - 1), rows).astype("float32")) == rows

    call(2)
    before = resident_bytes()
    for small_calls in (2, 3, 5):
        call(HUGE >> 12)
        assert resident_bytes() > before + HUGE * 0.9
        for _ in range(small_calls):
            call(2)
        assert resident_bytes() < before + HUGE * 0.1
