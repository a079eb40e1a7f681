"""Small models, and requests for them."""

import numpy as np

from nnkiln import nnapi

FLOATS = "TENSOR_FLOAT32"


def constant(model, type, value, **options):
    index = model.add_operand(type, np.shape(value), **options)
    model.set_operand_value(index, value)
    return index


def single(operation, inputs, outputs):
    """A model of one operation. An operand is (type, dimensions[, options]) or a constant."""
    model = nnapi.Model()

    def add(operand):
        if isinstance(operand, tuple):
            return model.add_operand(*operand[:2], **(operand[2:] or [{}])[0])
        if isinstance(operand, np.ndarray):
            return constant(model, FLOATS if operand.dtype.kind == "f" else "TENSOR_INT32", operand)
        return constant(
            model, {bool: "BOOL", int: "INT32", float: "FLOAT32"}[type(operand)], operand
        )

    taken, given = [add(x) for x in inputs], [add(x) for x in outputs]
    model.add_operation(operation, taken, given)
    fed = [index for index, x in zip(taken, inputs, strict=True) if isinstance(x, tuple)]
    model.identify_inputs_and_outputs(fed, given)
    return model


def adder(shape=(2,), result=None):
    """input0 + input1."""
    operand = (FLOATS, shape)
    return single("ADD", [operand, operand, 0], [(FLOATS, shape if result is None else result)])


def end_to_end(pool, inputs, outputs):
    """A request whose arguments, of these byte lengths, follow each other in one pool."""
    starts = np.cumsum([0, *inputs, *outputs]).tolist()
    places = [nnapi.Argument(0, a, n) for a, n in zip(starts, [*inputs, *outputs], strict=False)]
    return nnapi.Request(places[: len(inputs)], places[len(inputs) :], [pool])
