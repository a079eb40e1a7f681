"""Shapes, operand types and models: each rule, and the message that names it."""

import numpy as np
import pytest
from nnapi.graphs import FLOATS, adder, constant, single

import nnkiln
from nnkiln import InvalidModel, nnapi

BYTES, PER_CHANNEL = "TENSOR_QUANT8_ASYMM", "TENSOR_QUANT8_SYMM_PER_CHANNEL"


def test_shapes_broadcast_either_way_round():
    assert nnapi.broadcast_shapes([4, 3, 2, 1], [3, 1, 5]) == (4, 3, 2, 5)
    assert nnapi.broadcast_shapes([3, 1, 5], [4, 3, 2, 1]) == (4, 3, 2, 5)
    assert nnapi.broadcast_shapes([0, 1], [1, 2]) == (0, 2)
    for a, b in [([5], [3]), ([3], [5]), ([0], [2])]:
        with pytest.raises(InvalidModel, match="cannot broadcast"):
            nnapi.broadcast_shapes(a, b)


@pytest.mark.parametrize("vague", [(), (0, 0, 0, 0), (1, 0, 3, 0)])
def test_unknown_dimensions_give_way(vague):
    full = (1, 2, 3, 4)
    assert nnapi.combine_dimensions(vague, full) == nnapi.combine_dimensions(full, vague) == full
    assert nnapi.combine_dimensions(vague, vague) == vague


@pytest.mark.parametrize("other", [(1, 2, 3), (2, 2, 3, 4), (1, 2, 3, 3)])
def test_known_dimensions_must_agree(other):
    for pair in [((1, 2, 3, 4), other), (other, (1, 2, 3, 4))]:
        with pytest.raises(InvalidModel, match=r"rank|axis"):
            nnapi.combine_dimensions(*pair)


@pytest.mark.parametrize(
    ("type", "dimensions", "options", "rule"),
    [
        (FLOATS, (256, 256, 256, 256), {}, "32 bits"),
        (FLOATS, (2**30, 0), {}, "32 bits"),
        (FLOATS, (-1,), {}, "negative"),
        (FLOATS, (1.5,), {}, "integers"),
        (FLOATS, (1,), {"scale": 1}, "scale of TENSOR_FLOAT32 must be 0"),
        (FLOATS, (1,), {"channel_scales": [1]}, "cannot have channel scales"),
        (FLOATS, (1,), {"extra": b"x"}, "no extension data"),
        ("INT32", (1,), {}, "scalar has no dimensions"),
        ("TENSOR_INT32", (1,), {"scale": -1}, "0 or positive"),
        ("TENSOR_INT32", (1,), {"zero_point": 1}, "must be 0"),
        (BYTES, (1,), {}, "must be positive"),
        (BYTES, (1,), {"scale": np.nan}, "must be positive"),
        (BYTES, (1,), {"scale": 1, "zero_point": 256}, "0 to 255"),
        (BYTES + "_SIGNED", (1,), {"scale": 1, "zero_point": 128}, "-128 to 127"),
        ("TENSOR_QUANT16_ASYMM", (1,), {"scale": 1, "zero_point": -1}, "0 to 65535"),
        ("TENSOR_QUANT16_SYMM", (1,), {"scale": 1, "zero_point": 1}, "must be 0"),
        (PER_CHANNEL, (2,), {}, "0 channel scales for 2"),
        (PER_CHANNEL, (2,), {"channel_scales": [1, 0]}, "channel 1 must be positive"),
        (PER_CHANNEL, (0,), {"channel_scales": []}, "must be known"),
        (PER_CHANNEL, (1,), {"channel_scales": [1], "channel_dim": 1}, "not an axis"),
        ("TENSOR_FLOAT64", (1,), {}, "not an operand type"),
        (16, (), {}, "not an operand type"),
        (1 << 16, (), {}, "prefix 1"),
    ],
)
def test_a_bad_operand_type_is_refused(type, dimensions, options, rule):
    with pytest.raises(InvalidModel, match=f"operand 0: .*{rule}"):
        nnapi.Model().add_operand(type, dimensions, **options)


def test_the_largest_size_is_allowed():
    nnapi.validate_operand_type("TENSOR_BOOL8", (2**32 - 1,))


@pytest.mark.parametrize("dimensions", [(), (2, 0)])
def test_a_type_check_may_demand_a_full_shape(dimensions):
    nnapi.validate_operand_type(nnapi.OperandType.TENSOR_FLOAT32, dimensions)
    nnapi.validate_operand_type("FLOAT32", allow_partial=False)
    with pytest.raises(InvalidModel, match="must be known"):
        nnapi.validate_operand_type(FLOATS, dimensions, allow_partial=False)


@pytest.mark.parametrize(
    ("type", "dimensions", "value", "rule"),
    [
        (FLOATS, (2,), [1, 2, 3], "12 bytes, not 8"),
        (FLOATS, (2, 3), np.zeros((3, 2)), "has the shape"),
        (FLOATS, (), [1.0], "rank must be known"),
        (FLOATS, (1,), "text", "numbers or bytes"),
        (FLOATS, (1,), nnapi.Model(), "only together"),
        ("SUBGRAPH", (), 1, "only together"),
        ("INT32", (), 1.5, "INT32 cannot"),
        ("INT32", (), 2**31, "INT32 cannot"),
        (FLOATS, (1,), nnapi.Region(bytes(8), 6, 4), "outside a pool of 8"),
        (FLOATS, (1,), nnapi.Region(bytes(8), -4, 4), "outside a pool of 8"),
        (FLOATS, (1,), nnapi.Region(None, 0, 4), "a pool must be"),
    ],
)
def test_a_bad_value_is_refused(type, dimensions, value, rule):
    model = nnapi.Model()
    with pytest.raises(InvalidModel, match=f"operand 0: .*{rule}"):
        model.set_operand_value(model.add_operand(type, dimensions), value)


@pytest.mark.parametrize(
    ("operations", "inputs", "outputs", "rule"),
    [
        ([], [0], [2], "at least one operand and one operation"),
        ([(0, 1), (1, 2)], [0], [], "no outputs"),
        ([(0, 1), (1, 2)], [0, 0], [2], "operand 0 .* listed 2 times as an input"),
        ([(0, 1), (1, 2)], [0], [0, 2], "operand 0 .* listed 1 times as an output"),
        ([(0, 1), (1, 2)], [0, 3], [2], "operand 3 has the lifetime 'constant'"),
        ([(1, 2), (0, 1)], [0], [2], r"operation 0\): it reads operand 1 \('hidden'\) before"),
        ([(0, 1), (0, 1), (1, 2)], [0], [2], "operand 1 .* already written"),
        ([(0, 1), (1, 0)], [0], [2], "writes operand 0, whose lifetime is 'input'"),
        ([(0, 3)], [0], [2], "writes operand 3, whose lifetime is 'constant'"),
        ([(0, 2)], [0], [2], "operand 1 .* is never written"),
        ([(0, 9)], [0], [2], "there is no operand 9"),
    ],
)
def test_a_bad_graph_is_refused(operations, inputs, outputs, rule):
    model = nnapi.Model()
    for name in (None, "hidden", None):
        model.add_operand(FLOATS, (1,), name=name)
    constant(model, FLOATS, [1.0])
    with pytest.raises(InvalidModel, match=rule):
        for source, result in operations:
            model.add_operation("ABS", [source], [result])
        model.identify_inputs_and_outputs(inputs, outputs)
        model.validate()


def quantised(shape, scale, type=BYTES):
    return type, shape, {"scale": scale}


VECTOR, IMAGE = (FLOATS, (2,)), (FLOATS, (1, 2, 2, 1))


@pytest.mark.parametrize(
    ("operation", "inputs", "output", "rule"),
    [
        ("DENSIFY", [VECTOR], VECTOR, "not an operation"),
        ("ADD", [VECTOR, VECTOR], VECTOR, "cannot have 2 inputs"),
        ("ADD", [VECTOR, VECTOR, 0.0], VECTOR, "input 2, operand 2, is FLOAT32, .* INT32"),
        ("ADD", [VECTOR, VECTOR, 0], ("TENSOR_INT32", (2,)), "output 0, operand 3"),
        ("ADD", [VECTOR, np.zeros(0), 0], VECTOR, "operand 1, is omitted"),
        ("ADD", [(FLOATS, (1,) * 5), VECTOR, 0], VECTOR, "operand 0, has rank 5"),
        ("RELU", [quantised((2,), 1)], quantised((2,), 2), "must match operand 0"),
        ("TANH", [quantised((2,), 1)], quantised((2,), 1), "scale 1/128 and zero point 128"),
        ("MUL", [quantised((2,), 1), quantised((2,), 1), 0], quantised((2,), 1), "must exceed"),
        (
            "FULLY_CONNECTED",
            [quantised((1, 1), 2), quantised((1, 1), 3), quantised((1,), 5, "TENSOR_INT32"), 0],
            quantised((1, 1), 1),
            "the bias, operand 2, has scale 5",
        ),
        ("ADD", [VECTOR, VECTOR, 4], VECTOR, "activation must be one of"),
        ("ADD", [VECTOR, (FLOATS, (3,)), 0], VECTOR, "cannot broadcast"),
        ("ABS", [VECTOR], (FLOATS, (3,)), r"operand 1: its shape is \[2\], but is declared"),
        ("MAX_POOL_2D", [IMAGE, 3, 1, 1, 1, 1, 0], IMAGE, "SAME"),
        ("MAX_POOL_2D", [IMAGE, 1, 0, 1, 1, 1, 0], IMAGE, "stride must be positive"),
        ("MIRROR_PAD", [VECTOR, np.array([[2, 0]]), 0], (FLOATS, (4,)), "elements to mirror"),
        ("SQUEEZE", [VECTOR, np.array([0])], (FLOATS, ()), "SQUEEZE"),
    ],
)
def test_a_bad_operation_is_refused(operation, inputs, output, rule):
    with pytest.raises(InvalidModel, match=rule):
        nnkiln.load(single(operation, inputs, [output]))


def choice(then, otherwise=None):
    model = nnapi.Model()
    flag = model.add_operand("TENSOR_BOOL8", (1,))
    branches = [model.add_operand("SUBGRAPH") for _ in range(2)]
    for index, branch in zip(branches, (then, otherwise or model), strict=True):
        model.set_operand_value(index, branch)
    a, b, y = (model.add_operand(*VECTOR) for _ in range(3))
    model.add_operation("IF", [flag, *branches, a, b], [y])
    model.identify_inputs_and_outputs([flag, a, b], [y])
    return model


def test_subgraphs_are_checked_too():
    choice(adder(), adder((0,))).validate()
    for other, rule in [
        (None, "cycle"),
        (adder((3,)), "else branch's inputs, at position 0: .* disagree"),
        (single("ABS", [VECTOR], [VECTOR]), "else branch's inputs number 1, not 2"),
        (single("ADD", [("TENSOR_INT32", (2,))] * 2 + [0], [VECTOR]), "does not agree"),
        (single("ADD", [VECTOR, VECTOR], [VECTOR]), "operation 0 of subgraph 2"),
    ]:
        with pytest.raises(InvalidModel, match=rule):
            choice(adder(), other).validate()
