"""Whatever loads, exports: ONNX's node cases, with open sizes, through both loaders.

A seeded sample runs; with NNKILN_FULL=1, all do.
"""

import copy
import functools
import random
import re
import tempfile
from pathlib import Path

import pytest
from exporting.boards import BOARDS
from exporting.test_systems import loader
from frontends.onnx.node_cases import FAILING, check, measured_cases
from support import FULL

import nnkiln

SHARDS, SAMPLE = (8, None) if FULL else (1, 20)


def in_python(model, feed, folder, **options):
    return list(loader(model, folder, **options).run(feed).values())


def in_node(model, feed, folder, **options):
    exported = nnkiln.export(model, folder, target="wasm32", **options)
    like = nnkiln.load(model, cache=False, **options).outputs
    ((code, outputs),) = BOARDS["wasm32"].run(exported, [list(feed.values())], like)
    assert code == 0
    return outputs


def with_open_sizes(model):
    """Those of its first input that are above 1."""
    if any(node.op_type == "Scan" for node in model.graph.node):  # its body states the sizes too
        return model
    model = copy.deepcopy(model)
    for port in model.graph.input[:1]:
        for axis, dim in enumerate(port.type.tensor_type.shape.dim):
            if dim.dim_value > 1:
                dim.dim_param = f"n{axis}"
    return model


def exported(run, model, feed, folder):
    """A model that has variants is fixed at one, by doing what each refusal says."""
    opened, constants = with_open_sizes(model), {}
    while True:
        try:
            return run(opened, feed, folder, constants=constants)
        except nnkiln.Unsupported as error:
            needs = re.search(r"anew for each input, .* depends on (.*);", str(error), re.DOTALL)
            if needs is None:
                raise
        if values := feed.keys() & needs[1].split(", "):
            constants |= {name: feed.pop(name) for name in values}
        else:
            assert opened is not model
            opened = model


def test_an_empty_tensor_among_open_sizes(tmp_path):
    case = measured_cases()["test_groupedmatmul_zero_selections"]
    check(case, functools.partial(exported, in_python, folder=tmp_path))


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("run", [in_python, in_node])
def test_node_cases(run, shard, tmp_path):
    names = sorted(measured_cases().keys() - FAILING)
    names = random.Random(run.__name__).sample(names, SAMPLE or len(names))
    failed = {}
    for name in names[shard::SHARDS]:
        try:
            with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
                check(measured_cases()[name], functools.partial(exported, run, folder=Path(folder)))
        except Exception as error:
            failed[name] = repr(error)[:300]
    assert not failed, "\n".join(f"{name}: {why}" for name, why in failed.items())
