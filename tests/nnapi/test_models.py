"""Built graphs as models of nnkiln: loading, storing, and what the conformance cases leave out."""

import json
import struct

import numpy as np
import pytest
from nnapi.graphs import FLOATS, adder, constant, single

import nnkiln
from nnkiln import InvalidInput, InvalidModel, Unsupported, nnapi
from nnkiln.frontends.formats import open_reader

INTEGERS = "TENSOR_INT32"


def test_a_graph_is_loaded_and_cached_like_a_file(tmp_path):
    graph = nnapi.Model(relaxed=True)
    steps = {"scale": 0.5, "zero_point": 3}
    x = graph.add_operand("TENSOR_QUANT8_ASYMM", (0, 2), name="x", **steps)
    y = graph.add_operand(nnapi.OperandType.TENSOR_QUANT8_ASYMM, (), **steps)
    offset = constant(graph, "TENSOR_QUANT8_ASYMM", [4, 5], **steps)
    graph.add_operation(nnapi.OperationType.ADD, [x, offset, constant(graph, "INT32", 0)], [y])
    graph.identify_inputs_and_outputs([x], [y])
    (tmp_path / "graph.nnapi").write_bytes(graph.to_bytes())
    built = nnkiln.load(graph, cache=tmp_path)
    stored = nnkiln.load(tmp_path / "graph.nnapi", cache=tmp_path)
    for model in (built, stored):
        assert model.run({"x": [[3, 9]]})["output0"].tolist() == [[4, 11]]
        assert model(np.zeros((5, 2), np.uint8)).shape == (5, 2)
    assert (built.stats().compiles, stored.stats().compiles) == (1, 0)
    assert built.inputs[0].quantization == nnkiln.Quantization(0.5, 3)


def test_a_copy_is_taken_at_once_and_a_region_on_loading():
    results, values = [], np.float32([0, 0, 1, 2])
    for value in (values[2:], nnapi.Region(values, 8, 8)):
        graph, values[2:] = adder(), (1, 2)
        graph.set_operand_value(1, value)
        graph.identify_inputs_and_outputs([0], [3])
        values[2:] = 10, 20
        results.append(nnkiln.load(graph)([1, 1]).tolist())
    assert results == [[2, 3], [11, 21]]


def test_none_omits_an_optional_input():
    graph = single("TRANSPOSE", [(FLOATS, (1, 2)), (INTEGERS, (2,))], [(FLOATS, ())])
    model, x = nnkiln.load(graph), np.float32([[1, 2]])
    assert [model(x, perm).shape for perm in (None, [0, 1], None)] == [(2, 1), (1, 2), (2, 1)]
    assert model.submit({"input0": x, "input1": None}).result()["output0"].shape == (2, 1)
    assert nnkiln.load(graph, constants={"input1": None})(x).shape == (2, 1)
    with pytest.raises(InvalidInput, match="input1"):
        model(x, [0, 1, 2])
    with pytest.raises(InvalidInput, match="input0"):
        model(None, None)


def test_a_scalar_parameter_may_be_an_input():
    model = nnkiln.load(single("ADD", [(FLOATS, ()), np.zeros(1), ("INT32", ())], [(FLOATS, ())]))
    assert [model([-9, 9], code).tolist() for code in (0, 1, 3)] == [[-9, 9], [0, 9], [0, 6]]
    assert model([[2]], 2).tolist() == [[1]]


def test_the_stored_form_is_version_1():
    data = single("ABS", [np.float32([-1])], [(FLOATS, (1,))]).to_bytes()
    plain = {"type": 3, "dimensions": [1], "scale": 0.0, "zero_point": 0, "channel_scales": None}
    plain |= {"channel_dim": 0, "name": None, "subgraph": None}
    operands = [plain | {"lifetime": "constant", "bytes": 4}]
    operands += [plain | {"lifetime": "output", "bytes": None}]
    main = {"operands": operands, "operations": [[38, [0], [1]]], "inputs": [], "outputs": [1]}
    assert struct.unpack_from("<8sII", data) == (b"\x89NNAPI\r\n", 1, len(data) - 20)
    assert json.loads(data[16:-4]) == {"relaxed": False, "subgraphs": [main]}
    assert nnkiln.load(data)().tolist() == [1]
    with pytest.raises(Unsupported, match="version 2"):
        nnkiln.load(data[:8] + b"\2" + data[9:])


def test_a_file_of_the_wrong_length_is_damaged():
    data = adder().to_bytes()
    for length in [*range(8, len(data), 7), len(data) + 1]:
        with pytest.raises(InvalidModel, match="damaged"):
            open_reader((data + b"\0")[:length])


def fingerprint(key):
    """FarmHash's Fingerprint64 for 8 to 16 bytes, on Python's integers."""
    prime, mask = 0x9AE16A3B2F90404F, 2**64 - 1
    factor = prime + 2 * len(key)
    a = (int.from_bytes(key[:8], "little") + prime) & mask
    b = int.from_bytes(key[-8:], "little")
    c = ((b >> 37 | b << 27) * factor + a) & mask
    d = (((a >> 25 | a << 39) + b) * factor) & mask
    mixed = (c ^ d) * factor & mask
    mixed = (d ^ mixed ^ mixed >> 47) * factor & mask
    return (mixed ^ mixed >> 47) * factor & mask


def projection(seeds, width):
    rows = ("TENSOR_QUANT8_ASYMM", (1, width), {"scale": 1})
    return single("LSH_PROJECTION", [seeds, rows, np.zeros(0), 2], [(INTEGERS, (0,))])


@pytest.mark.parametrize("width", [4, 7, 9, 12])
def test_rows_of_each_length_are_hashed(width):
    seeds, row = np.linspace(0.1, 9, 32, dtype=np.float32), np.arange(width, dtype=np.uint8) * 21
    expected = [fingerprint(seed.tobytes() + row.tobytes()) < 2**63 for seed in seeds]
    assert nnkiln.load(projection(seeds[None], width))(row[None]).tolist() == expected


def test_longer_rows_are_unsupported():
    assert projection(np.ones((1, 1)), 12).supported_operations() == [True]
    graph = projection(np.ones((1, 1)), 13)
    assert graph.supported_operations() == [False]
    with pytest.raises(Unsupported, match=r"LSH_PROJECTION \(operation 0\): .* not of 13"):
        nnkiln.load(graph)


def test_samples_follow_their_distribution_and_their_seeds():
    shares = np.float32([[0.1, 0.2, 0.7], [0.5, 0.5, 1e-30]])
    inputs = [np.log(shares), 20000, (INTEGERS, (2,))]
    model = nnkiln.load(single("RANDOM_MULTINOMIAL", inputs, [(INTEGERS, ())]))
    found = [np.bincount(row, minlength=3) / row.size for row in model([1, 2])]
    np.testing.assert_allclose(found, shares, atol=0.015)  # four standard deviations
    assert np.array_equal(model([1, 2]), model([1, 2]))
    assert not np.array_equal(model([1, 2]), model([2, 1]))
    assert not np.array_equal(model([0, 0]), model([0, 0]))


def test_a_region_outside_its_image_fails_the_run():
    inputs = [np.ones((1, 4, 4, 1)), (FLOATS, (1, 4)), np.array([0]), 1, 1, 1.0, 1.0, 0, 0, False]
    model = nnkiln.load(single("ROI_ALIGN", inputs, [(FLOATS, ())]))
    assert model([[0, 0, 4, 4]]).item() == pytest.approx(1)
    with pytest.raises(InvalidInput, match="ROI_ALIGN"):
        model([[0, 0, 5, 4]])


def test_a_recurrent_cell_takes_the_sigmoid():
    one = np.ones((1, 1))
    graph = single("RNN", [(FLOATS, (1, 1)), one, one, one[0], -one, 6], [(FLOATS, (1, 1))] * 2)
    assert nnkiln.load(graph)([[0]])[0].item() == 0.5


def test_a_graph_is_exported_like_a_file(tmp_path):
    nnkiln.export(adder(), tmp_path / "built", name="sum", target="cortex-m4")
    nnkiln.export(adder().to_bytes(), tmp_path / "stored", name="sum", target="cortex-m4")
    built, stored = ((tmp_path / kind / "libsum.a").read_bytes() for kind in ("built", "stored"))
    assert built == stored
