"""A damaged file gives one of nnkiln's errors, quickly, and never another exception."""

import contextlib
import struct
import time

import numpy as np
import pytest
from tflite_frontend import oracles
from tflite_frontend.drawing import Draw
from tflite_frontend.test_operators import CASES
from tflite_frontend.writer import Tensor, alone, constant, describe, node, pack

import nnkiln
from nnkiln.frontends.network import translate
from nnkiln.frontends.tflite import TfliteReader
from nnkiln.program.signature import Facts, NeedsFacts

# Many times what a healthy file of this size takes, even on a busy machine.
SECONDS = 2


def read(data):
    started = time.process_time()
    try:
        translate(TfliteReader(data, None), Facts(), {})
    finally:
        assert time.process_time() - started < SECONDS


def healthy():
    """Its tensors are the input, the weights and the output."""
    x = Tensor(np.int8, (1, 3), 0.5, feed=0)
    weights = constant(np.ones((2, 3)), np.int8, scale=[0.5, 0.25])
    output = Tensor(np.int8, (1, 2), 1.0)
    dense = node("FULLY_CONNECTED", [x, weights], output, "FullyConnected")
    return describe(alone(dense), signatures={"main": 0})


def tensor(model, index):
    return model.subgraphs[0].tensors[index]


def operator(model):
    return model.subgraphs[0].operators[0]


DAMAGE = [
    (lambda m: m, "version", 2, "version is 2"),
    (lambda m: m, "subgraphs", [], "no subgraph"),
    (lambda m: m.subgraphs[0], "inputs", [3], "input is number 3"),
    (lambda m: m.subgraphs[0], "inputs", [0, 0], "one input twice"),
    (lambda m: m.subgraphs[0], "outputs", [-1], "output is number -1"),
    (lambda m: m.signatureDefs[0], "subgraphIndex", 1, "signature's subgraph"),
    (lambda m: m.buffers[1], "data", [1] * 5, "takes 6 bytes, but it has 5"),
    (lambda m: m.buffers[1], "offset", 2**40, "points outside"),
    (operator, "opcodeIndex", 1, "code is number 1"),
    (operator, "inputs", [0, -2], "number -2"),
    (lambda m: operator(m).builtinOptions, "fusedActivationFunction", 9, "unknown code 9"),
    (lambda m: tensor(m, 1), "buffer", 2, "buffer is number 2"),
    (lambda m: tensor(m, 1), "shape", [2**31 - 1] * 2, "bytes, but it has 6"),
    (lambda m: tensor(m, 0), "shape", [1, -3], "is invalid"),
    (lambda m: tensor(m, 0), "shape", [1] * 40, "rank is 40"),
    (lambda m: tensor(m, 0), "shapeSignature", [-1], "is invalid"),
    (lambda m: tensor(m, 0).quantization, "scale", [np.nan], "not finite"),
    (lambda m: tensor(m, 0).quantization, "scale", [-1.0], "negative"),
    (lambda m: tensor(m, 0).quantization, "scale", [0.0], "has no scale"),
    (lambda m: tensor(m, 0).quantization, "scale", [1e30], "too large"),
    (lambda m: tensor(m, 0).quantization, "zeroPoint", [128], "out of range"),
    (lambda m: tensor(m, 1).quantization, "zeroPoint", [], "2 scales and 0 zero points"),
    (lambda m: tensor(m, 1).quantization, "quantizedDimension", 1, "2 scales for 3 channels"),
    (lambda m: tensor(m, 1).quantization, "quantizedDimension", 2, "axis is number 2"),
]


@pytest.mark.parametrize(("part", "field", "value", "message"), DAMAGE)
def test_an_inconsistent_field(part, field, value, message):
    model = healthy()
    setattr(part(model), field, value)
    with pytest.raises(nnkiln.InvalidModel, match=message):
        read(pack(model))


def test_every_truncation():
    data = pack(healthy())
    read(data)
    for length in range(len(data.rstrip(b"\0")) - 8):  # the tail is a default and padding
        with pytest.raises(nnkiln.InvalidModel):
            read(data[:length])


@pytest.mark.parametrize("word", [2**31 - 1, 2**31, 2**32 - 1, 2**24])
def test_a_huge_number_in_every_word(word):
    """Each offset, length and index takes its turn."""
    data = pack(healthy())
    for position in range(0, len(data), 4):
        with contextlib.suppress(nnkiln.Error):
            read(data[:position] + struct.pack("<I", word) + data[position + 4 :])


def mutate(model, draw):
    """Makes one field of the graph wrong, while the file stays a valid flatbuffer."""
    graph, op = model.subgraphs[0], operator(model)
    victim = draw.choice(*graph.tensors)
    number = draw.choice(0, -1, -7, 1, 2, 5, 1000, 2**31 - 1)
    match draw.integer(0, 7):
        case 0:
            victim.shape, victim.shapeSignature = (
                draw.choice(victim.shape[1:], [1, *victim.shape], []),
                None,
            )
        case 1 if victim.shape:
            victim.shape[draw.axis(victim.shape)] = number
        case 2:
            victim.type = draw.integer(0, 18)
        case 3 if victim.quantization:
            victim.quantization.scale = [draw.choice(0.0, 1e-38, 1e-9, 1e9, 1e38)]
        case 4:
            op.inputs[draw.axis(op.inputs)] = draw.integer(-1, len(graph.tensors) - 1)
        case 5 if op.builtinOptions:
            fields = [name for name, value in vars(op.builtinOptions).items() if type(value) is int]
            for name in draw.rng.permutation(fields)[:1]:
                setattr(op.builtinOptions, name, number)
        case 6 if victim.buffer and victim.type == 2:
            content = model.buffers[victim.buffer].data.view(np.int32).copy()
            content[draw.axis(content)] = number
            model.buffers[victim.buffer].data = content.view(np.uint8)
        case 7 if draw.flag():
            op.inputs, op.outputs = draw.choice((op.inputs[:-1], op.outputs), (op.inputs, []))
        case _:
            mutate(model, draw)


def test_mutated_operators():
    for case in CASES:
        for seed in range(40 if oracles.FULL else 2):
            draw = Draw(case, seed)
            model = describe(alone(case.make(draw)))
            mutate(model, draw)
            try:
                data = pack(model)
            except TypeError:  # the number does not fit its field
                continue
            with contextlib.suppress(nnkiln.Error, NeedsFacts):
                read(data)
