"""Running a model on nnkiln and on the two reference interpreters.

Each function takes the inputs of several calls, and returns the outputs of each; state lasts.
"""

import os

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro.python.tflite_micro import runtime as micro_runtime

import nnkiln

FULL = bool(os.environ.get("NNKILN_FULL"))

# Of the largest expected magnitude: float32 sums of up to a few hundred terms, in another order.
FLOAT_TOLERANCE = 1e-5


def run_nnkiln(data, calls, rounding=None):
    model = nnkiln.load(data, rounding=rounding)
    names = [info.name for info in model.inputs]
    return [list(model.run(dict(zip(names, call, strict=True))).values()) for call in calls]


def run_litert(data, calls, optimised=False):
    resolver = OpResolverType["BUILTIN_WITHOUT_DEFAULT_DELEGATES" if optimised else "BUILTIN_REF"]
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    for detail, array in zip(interpreter.get_input_details(), calls[0], strict=True):
        interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    results = []
    for call in calls:
        for detail, array in zip(interpreter.get_input_details(), call, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        details = interpreter.get_output_details()
        results.append([_output(interpreter, detail) for detail in details])
    return results


def _output(interpreter, detail):
    if 0 in detail["shape"]:  # which `get_tensor` refuses
        return np.empty(detail["shape"], detail["dtype"])
    return np.asarray(interpreter.get_tensor(detail["index"]))


def run_micro(data, calls, outputs=1):
    interpreter = micro_runtime.Interpreter.from_bytes(data, arena_size=1 << 20)
    results = []
    for call in calls:
        for position, array in enumerate(call):
            interpreter.set_input(array, position)
        interpreter.invoke()
        results.append([np.array(interpreter.get_output(i)) for i in range(outputs)])
    return results


def assert_same(actual, expected, tolerance=FLOAT_TOLERANCE):
    """Integers must be equal."""
    for ours, theirs in zip(actual, expected, strict=True):
        for a, b in zip(ours, theirs, strict=True):
            if b.dtype.kind == "f":
                limit = tolerance * np.abs(b[np.isfinite(b)]).max(initial=0)
                np.testing.assert_allclose(a, b, rtol=0, atol=limit, strict=True)
            else:
                np.testing.assert_array_equal(a, b, strict=True)
