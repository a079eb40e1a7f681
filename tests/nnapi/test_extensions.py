"""Extensions' types and codes, and operations that are compositions."""

import struct

import numpy as np
import pytest
from nnapi.graphs import FLOATS, constant

import nnkiln
from nnkiln import InvalidModel, Unsupported, nnapi


def test_a_code_is_a_prefix_and_an_id():
    assert nnapi.extension_code(3, 7) == 0x30007
    assert nnapi.is_extension(nnapi.extension_code(1, 0))
    assert not nnapi.is_extension(nnapi.OperandType.SUBGRAPH)
    for prefix, id in [(0, 0), (2**15, 0), (1, 2**16), (1, -1)]:
        with pytest.raises(InvalidModel, match="must be"):
            nnapi.extension_code(prefix, id)


def test_each_model_numbers_its_own_extensions():
    first, second = nnapi.Extension("org.first"), nnapi.Extension("org.second")
    model = nnapi.Model()
    codes = [model.extension_code(extension, 5) for extension in (first, second, first)]
    assert codes == [0x10005, 0x20005, 0x10005]
    assert nnapi.Model().extension_code(second, 5) == 0x10005
    with pytest.raises(InvalidModel, match="another extension named"):
        model.extension_code(nnapi.Extension("org.first", operations={0: print}), 0)


@pytest.mark.parametrize("name", ["plain", "org.Upper", "org.a-b", ""])
def test_a_name_is_a_reversed_domain(name):
    with pytest.raises(InvalidModel, match="name"):
        nnapi.Extension(name)


def test_an_extension_tensor_without_dimensions_has_an_unknown_rank():
    code = nnapi.extension_code(1, 0)
    tensor = nnapi.ExtensionType(is_tensor=True, byte_size=4)
    nnapi.validate_operand_type(code, extension_type=tensor)
    with pytest.raises(InvalidModel, match="rank must be known"):
        nnapi.validate_operand_type(code, extension_type=tensor, allow_partial=False)
    scalar = nnapi.ExtensionType(is_tensor=False, byte_size=4)
    nnapi.validate_operand_type(code, extension_type=scalar, allow_partial=False)


def test_an_extension_type_obeys_the_rules_on_size_and_scale():
    code, tensor = nnapi.extension_code(1, 0), nnapi.ExtensionType(is_tensor=True, byte_size=1)
    wraps_around = (5, 4, 4, 786433, 5, 3, 16777216, 4, 5)
    with pytest.raises(InvalidModel, match="32 bits"):
        nnapi.validate_operand_type(code, wraps_around, extension_type=tensor)
    with pytest.raises(InvalidModel, match="no scale"):
        nnapi.validate_operand_type(code, (1,), scale=1, extension_type=tensor)
    with pytest.raises(InvalidModel, match="no extension declares"):
        nnapi.validate_operand_type(code, (1,))
    with pytest.raises(InvalidModel, match="same size"):
        nnapi.ExtensionType(is_tensor=True, byte_size=2, stored_as=FLOATS)


def decode(model, inputs, outputs):
    """Steps to real numbers, by the step in the operand's extra bytes, plus an opaque offset."""
    steps, offset = inputs
    (step,) = struct.unpack("<d", model.operand(steps).extra)
    (shift,) = struct.unpack("<d", model.operand_value(offset))
    numbers, scaled = (model.add_operand(FLOATS) for _ in range(2))
    none = constant(model, "INT32", 0)
    model.add_operation("CAST", [steps], [numbers])
    model.add_operation("MUL", [numbers, constant(model, FLOATS, [step]), none], [scaled])
    model.add_operation("ADD", [scaled, constant(model, FLOATS, [shift]), none], outputs)


EXAMPLE = nnapi.Extension(
    "org.example",
    operand_types={
        0: nnapi.ExtensionType(is_tensor=True, byte_size=4, stored_as="TENSOR_INT32"),
        1: nnapi.ExtensionType(is_tensor=False, byte_size=8),
    },
    operations={0: decode},
)


def decoder(id):
    model = nnapi.Model()
    steps = model.add_operand(model.extension_code(EXAMPLE, 0), (3,), extra=struct.pack("<d", 0.5))
    offset = constant(model, model.extension_code(EXAMPLE, 1), struct.pack("<d", -1))
    middle, y = (model.add_operand(FLOATS, (3,)) for _ in range(2))
    model.add_operation(model.extension_code(EXAMPLE, id), [steps, offset], [middle])
    model.add_operation("ABS", [middle], [y])
    model.identify_inputs_and_outputs([steps], [y])
    return model


def test_a_composition_compiles_and_leaves_the_model_as_it_was():
    model = decoder(0)
    assert model.supported_operations() == [True, True]
    assert model.to_bytes() == model.to_bytes()
    assert nnkiln.load(model)(np.int32([0, 2, 5])).tolist() == [1, 0, 1.5]
    assert model.add_operand("INT32") == 4


def test_an_operation_without_a_composition_is_unsupported():
    model = decoder(9)
    assert model.supported_operations() == [False, True]
    with pytest.raises(Unsupported, match=r"org\.example has no composition for operation 9"):
        nnkiln.load(model)


def test_so_is_an_operation_whose_subgraph_has_one():
    model = nnapi.Model()
    flag, branch = model.add_operand("TENSOR_BOOL8", (1,)), model.add_operand("SUBGRAPH")
    model.set_operand_value(branch, decoder(9))
    x, y = model.add_operand("TENSOR_INT32", (3,)), model.add_operand(FLOATS, (3,))
    model.add_operation("IF", [flag, branch, branch, x], [y])
    model.identify_inputs_and_outputs([flag, x], [y])
    assert model.supported_operations() == [False]


def test_a_built_in_operation_takes_no_extension_type():
    model = decoder(0)
    model.add_operation("RANK", [0], [model.add_operand("INT32")])
    with pytest.raises(InvalidModel, match="operand 0 has an extension's type"):
        model.validate()


def test_a_composition_cannot_contain_itself():
    model = nnapi.Model()
    endless = nnapi.Extension("org.loop", operations={0: lambda m, *io: m.add_operation(code, *io)})
    code = model.extension_code(endless, 0)
    model.add_operation(code, [], [])
    with pytest.raises(InvalidModel, match="composed of itself"):
        model.validate()
