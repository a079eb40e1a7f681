"""Small ONNX models for tests, and their comparison with ONNX Runtime."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support import absent, run_unoptimised

import nnkiln
from nnkiln.frontends.formats import open_reader
from nnkiln.frontends.translate import translate
from nnkiln.program.signature import Facts

IR_VERSION = 10
try:
    import onnxruntime
except ModuleNotFoundError:  # it has no wheel for the newest Python
    onnxruntime = None
else:
    onnxruntime.set_default_logger_severity(4)


@dataclass
class Fixed:
    """An input that is stored in the model."""

    array: np.ndarray


def fixed(values, dtype=np.int64):
    return Fixed(np.asarray(values, dtype))


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def one_node(op_type, opset, inputs, *, outputs=1, symbolic=False, **attributes):
    """A model of one node, and its feed. With `symbolic`, no size of the first input is fixed."""
    names, declared, stored, feed = [], [], [], {}
    for index, given in enumerate(inputs):
        name = "" if given is None else f"x{index}"
        names.append(name)
        if isinstance(given, Fixed):
            stored.append(numpy_helper.from_array(given.array, name))
        elif given is not None:
            feed[name] = array = np.asarray(given)
            shape = [None] * array.ndim if symbolic and index == 0 else array.shape
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            declared.append(helper.make_tensor_value_info(name, code, shape))
    results = [onnx.ValueInfoProto(name=f"y{index}") for index in range(outputs)]
    node = helper.make_node(op_type, names, [r.name for r in results], "it", **attributes)
    graph = helper.make_graph([node], "g", declared, results, stored)
    imports = [helper.make_opsetid("", opset)]
    model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=imports)
    return model.SerializeToString(), feed


def parse(text, opset=18):
    """A model from ONNX's text syntax. Local functions go in the domain `local`."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def run_compiled(data, feed):
    return list(nnkiln.load(data, cache=False).run(feed).values())


ENGINES = {"references": run_unoptimised, "compiled": run_compiled}


def peer(data):
    if onnxruntime is None:
        absent("onnxruntime is not installed")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(data, options)


def run_peer(data, feed):
    return peer(data).run(None, feed)


def element_types(data):
    """The names of the types that a model computes with at run time."""
    graph = translate(open_reader(data), Facts(), {}).graph
    return {value.dtype.name for node in graph.nodes for value in node.outputs}


def assert_close(actual, expected):
    """Integers are exact; floats agree to 1e-4 of the largest magnitude, the project's bound."""
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, strict=True)
            continue
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * largest, strict=True)


def assert_matches_peer(data, feed, run=run_unoptimised):
    assert_close(run(data, feed), run_peer(data, feed))
