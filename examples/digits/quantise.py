"""Writes the digit classifier of digits.onnx again, as an int8 TFLite model.

    pip install scikit-learn ai-edge-litert    # for the data, and for TFLite's schema
    python examples/digits/quantise.py

Each activation's range is the one that it takes over the training pictures.
"""

from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from sklearn.datasets import load_digits
from train import FULL_INK, HELD_OUT, forward

import nnkiln

HERE = Path(__file__).parent
RELU = {"fusedActivationFunction": schema.ActivationFunctionType.RELU}


class Chain:
    """A model in which each operator reads the result of the one before."""

    def __init__(self, name, shape, low, high):
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(3, [], [self.graph], buffers=[schema.BufferT()])
        self.graph.inputs = self.graph.outputs = [self.activation(name, shape, low, high)]

    def tensor(self, name, scale, zero_point=0, **fields):
        scales = np.atleast_1d(np.float32(scale))
        zero_points = np.full(scales.shape, zero_point, np.int64)
        quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=zero_points)
        self.graph.tensors.append(schema.TensorT(name=name, quantization=quantization, **fields))
        return len(self.graph.tensors) - 1

    def activation(self, name, shape, low, high):
        self.scale = (high - low) / 255
        sizes = {"shape": [1, *shape], "shapeSignature": [-1, *shape]}
        zero_point = -128 - round(low / self.scale)
        return self.tensor(name, self.scale, zero_point, type=schema.TensorType.INT8, **sizes)

    def constant(self, name, real, scales, dtype):
        """With a scale for each row."""
        stored = np.rint(real.T / scales).T.astype(dtype)
        self.model.buffers.append(schema.BufferT(np.frombuffer(stored.tobytes(), np.uint8)))
        kind, buffer = getattr(schema.TensorType, dtype.upper()), len(self.model.buffers) - 1
        return self.tensor(name, scales, type=kind, shape=list(real.shape), buffer=buffer)

    def parameters(self, name, weights, bias):
        scales = np.abs(weights).reshape(len(weights), -1).max(axis=1) / 127
        return [
            self.constant(name, weights, scales, "int8"),
            self.constant(f"{name}_bias", bias, scales * self.scale, "int32"),
        ]

    def add(self, kind, options, operands, result):
        code = getattr(schema.BuiltinOperator, kind)
        table = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        inputs, outputs = [*self.graph.outputs, *operands], [self.activation(*result)]
        number = len(self.graph.operators)
        self.model.operatorCodes.append(schema.OperatorCodeT(code, builtinCode=code))
        self.graph.operators.append(schema.OperatorT(number, inputs, outputs, table, options))
        self.graph.outputs = outputs

    def pack(self):
        ends = [
            [schema.TensorMapT(self.graph.tensors[end].name, end)]
            for [end] in (self.graph.inputs, self.graph.outputs)
        ]
        self.model.signatureDefs = [schema.SignatureDefT(*ends, "serving_default")]
        builder = flatbuffers.Builder(0)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def quantised(weights, pixels):
    _, first, second, pooled, _ = forward(weights, pixels)
    logits = pooled.reshape(len(pixels), -1) @ weights["dense"] + weights["dense_bias"]
    chain = Chain("pixels", (8, 8, 1), 0, FULL_INK)
    for number, features, unit in ((1, first, FULL_INK), (2, second, 1)):
        name = f"conv{number}"
        filters = weights[name].transpose(0, 2, 3, 1) / unit
        options = schema.Conv2DOptionsT(strideW=1, strideH=1, **RELU)
        result = (f"features{number}", (8, 8, len(filters)), 0, features.max())
        chain.add(
            "CONV_2D", options, chain.parameters(name, filters, weights[f"{name}_bias"]), result
        )
    options = schema.Pool2DOptionsT(schema.Padding.VALID, 2, 2, 2, 2)
    chain.add("MAX_POOL_2D", options, [], ("pooled", (4, 4, 32), 0, second.max()))
    dense = weights["dense"].reshape(32, 4, 4, 10).transpose(3, 1, 2, 0).reshape(10, -1)
    operands = chain.parameters("dense", dense, weights["dense_bias"])
    result = ("logits", (10,), logits.min(), logits.max())
    chain.add("FULLY_CONNECTED", schema.FullyConnectedOptionsT(), operands, result)
    chain.add("SOFTMAX", schema.SoftmaxOptionsT(1.0), [], ("probabilities", (10,), 0, 255 / 256))
    return chain.pack()


def main():
    constants = onnx.load(HERE / "digits.onnx").graph.initializer
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in constants}
    data = load_digits()
    pixels = data.images.astype(np.float32)
    path = HERE / "digits_int8.tflite"
    path.write_bytes(quantised(weights, pixels[:-HELD_OUT, None]))

    model = nnkiln.load(path)
    q = model.inputs[0].quantization
    held_out = pixels[-HELD_OUT:, :, :, None]
    scores = model(nnkiln.quant.quantize(held_out, "int8", q.scale, q.zero_point, full_range=True))
    right = np.count_nonzero(scores.argmax(axis=1) == data.target[-HELD_OUT:])
    print(f"{right} of {HELD_OUT} held-out digits are right")


if __name__ == "__main__":
    main()
