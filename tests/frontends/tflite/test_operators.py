"""Generated one-operator models, against LiteRT's reference kernels and TFLite Micro."""

import pytest
from frontends.tflite import (  # noqa: F401 - importing them registers their cases
    cases_elementwise,
    cases_layers,
    cases_movement,
    cases_recurrent,
    oracles,
)
from frontends.tflite.drawing import CASES, Draw
from frontends.tflite.writer import alone, write

from nnkiln.frontends.tflite.lowerings import LOWERINGS

SEEDS = range(20 if oracles.FULL else 2)

KNOWN_DIFFERENCES = {
    ("GELU-int16-litert-reference-gelu", 7): (
        "LiteRT's table comes from the C library's erfcf, which is not correctly rounded; "
        "with glibc's, one entry here is one step from ours"
    ),
}


def check(case, seed):
    draw = Draw(case, seed)
    graph = alone(case.make(draw))
    (only,) = graph.nodes
    calls = [[tensor.feed for tensor in graph.inputs]]
    if state := [tensor for tensor in only.inputs if tensor and tensor.variable]:
        # The state is finer than the outputs, so it shows differences sooner.
        graph.outputs = [*graph.outputs, *state]
        calls += [[draw.array(a.shape, a.dtype, 1.0) for a in calls[0]] for _ in range(2)]

    # Sizes that are known only at run time take other paths, in the front end and the kernels.
    rank = len(graph.inputs[0].shape)
    graph.inputs[0].dynamic = draw.choice((), (), (0,), tuple(range(rank)))
    actual = oracles.run_nnkiln(write(graph), calls, case.rounding)
    graph.inputs[0].dynamic = ()

    for tensor, array in zip(graph.outputs, actual[0], strict=True):
        tensor.shape = array.shape  # TFLite Micro takes the outputs' shapes from the file
    if draw.micro:
        expected = oracles.run_micro(write(graph), calls, len(graph.outputs))
    else:
        expected = oracles.run_litert(write(graph), calls, case.optimised)
    oracles.assert_same(actual, expected)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_operator(case, seed, request):
    if reason := KNOWN_DIFFERENCES.get((str(case), seed)):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    check(case, seed)


def test_every_lowering_has_cases():
    """The others take more than one node or special inputs, and have tests of their own."""
    assert {name for _, name in LOWERINGS.entries} - {case.name for case in CASES} == {
        *("IF", "WHILE", "STABLEHLO_COMPOSITE"),
        *("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"),
        *("RFFT2D", "REAL", "IMAG", "COMPLEX_ABS", "DENSIFY", "Convolution2DTransposeBias"),
        *("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "TFLite_Detection_PostProcess"),
        *("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"),
    }
