"""Passes never change an answer: random graphs against the unoptimised reference and a peer."""

import numpy as np
import onnxruntime
import pytest
from random_graphs import RandomGraph
from support import FULL, run_unoptimised

import nnkiln
from nnkiln.ir import build
from nnkiln.ir.builder import Builder
from nnkiln.ir.types import TensorType, f32
from nnkiln.passes.rewrite import Rewriter
from nnkiln.passes.simplify import simplify


def unoptimised_peer(data):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(data, options)


@pytest.mark.parametrize("seed", range(3000 if FULL else 200))
def test_random_graph(seed):
    graph = RandomGraph(seed)
    data = graph.model().SerializeToString()
    pinned = {"x0": graph.inputs["x0"].shape} if seed % 2 else None
    actual = nnkiln.load(data, shapes=pinned, cache=False).run(graph.inputs).values()
    for expected in (
        run_unoptimised(data, graph.inputs),
        unoptimised_peer(data).run(None, graph.inputs),
    ):
        for ours, theirs in zip(actual, expected, strict=True):
            # Values are of order 1 or more on their way, even where a result is small.
            bound = 1e-4 * np.abs(theirs).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, strict=True)


def test_simplifying_settles_between_producers_of_two_shapes():
    with Builder() as builder:
        a, b = (builder.input(TensorType(f32, shape)) for shape in [(2, 6), (3, 4)])
        graph = builder.finish([build.reshape(a * a, (12,)) + build.reshape(b * b, (12,))])
    rewriter = Rewriter(simplify)
    rewriter.sweep(simplify(graph))
    assert rewriter.applied == 0
