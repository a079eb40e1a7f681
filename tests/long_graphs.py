"""Model files of any number of nodes, in the shapes that strain different parts of a compiler."""

import itertools

import numpy as np
from frontends.tflite import writer
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

# Each takes a number of nodes, and gives a file with about that many.
SHAPES = {}


class Net:
    """An ONNX graph being written. Values are names; an array operand is stored in the model."""

    def __init__(self, nodes, numbers=None):
        self.wanted = nodes
        self.numbers = numbers or itertools.count()
        self.random = np.random.default_rng(0)
        self.nodes, self.inputs, self.stored = [], [], []

    def layers(self):
        """Counts from 0 until the graph is long enough."""
        return itertools.takewhile(lambda _: len(self.nodes) < self.wanted, itertools.count())

    def input(self, *shape, type=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(f"v{next(self.numbers)}", type, shape))
        return self.inputs[-1].name

    def weights(self, *shape):
        return (self.random.standard_normal(shape) / np.prod(shape) ** 0.25).astype(np.float32)

    def __call__(self, op_type, *operands, **attributes):
        names = [x if isinstance(x, str) else self._store(x) for x in operands]
        result = f"v{next(self.numbers)}"
        self.nodes.append(helper.make_node(op_type, names, [result], result, **attributes))
        return result

    def _store(self, array):
        self.stored.append(numpy_helper.from_array(np.asarray(array), f"v{next(self.numbers)}"))
        return self.stored[-1].name

    def nested(self, write):
        inner = Net(0, self.numbers)
        return inner.graph(write(inner))

    def graph(self, outputs):
        results = [ValueInfoProto(name=name) for name in outputs]
        return helper.make_graph(self.nodes, "g", self.inputs, results, self.stored)


def onnx_shape(write):
    def model(nodes):
        net = Net(nodes)
        imports = [helper.make_opsetid("", 18)]
        graph = net.graph(write(net))
        return helper.make_model(graph, ir_version=10, opset_imports=imports).SerializeToString()

    SHAPES[write.__name__] = model
    return write


@onnx_shape
def elementwise(net):
    x = net.input(4, 64)
    for _ in net.layers():
        x = net("Tanh", net("Add", net("Mul", x, net.weights(64)), net.weights(1)))
    return [x]


@onnx_shape
def clamps(net):
    """Rules merge the whole chain into one node."""
    x = net.input(4, 64)
    for layer in net.layers():
        x = net("Clip", x, np.float32(-1 - layer), np.float32(1 + layer))
    return [x]


@onnx_shape
def perceptron(net):
    x = net.input("batch", 32)
    for _ in net.layers():
        x = net("Relu", net("Add", net("MatMul", x, net.weights(32, 32)), net.weights(32)))
    return [x]


def _residual_block(net, x, width):
    y = net("Relu", net("Conv", x, net.weights(width, 16, 3, 3) / 4, pads=[1] * 4))
    return net("Relu", net("Add", x, net("Conv", y, net.weights(16, width, 1, 1) / 4)))


@onnx_shape
def equal_convolutions(net):
    x = net.input(1, 16, 8, 8)
    for _ in net.layers():
        x = _residual_block(net, x, 16)
    return [x]


@onnx_shape
def different_convolutions(net):
    """Each block has its own width or its own slope, so no kernel is shared."""
    x = net.input(1, 16, 8, 8)
    for layer in net.layers():
        x = net("LeakyRelu", _residual_block(net, x, 1 + layer * 13 % 32), alpha=1 / (2 + layer))
    return [x]


@onnx_shape
def transformer(net):
    x = net.input("batch", "length", 32)
    for _ in net.layers():
        q, k, v = (
            net("Reshape", net("MatMul", x, net.weights(32, 32)), [0, 0, 2, 16]) for _ in range(3)
        )
        q, v = (net("Transpose", y, perm=[0, 2, 1, 3]) for y in (q, v))
        scores = net("Softmax", net("MatMul", q, net("Transpose", k, perm=[0, 2, 3, 1])))
        mixed = net("Transpose", net("MatMul", scores, v), perm=[0, 2, 1, 3])
        x = net("Add", x, net("Reshape", mixed, net("Shape", x)))
        x = net("LayerNormalization", x, net.weights(32), net.weights(32))
        wide = net("Erf", net("MatMul", x, net.weights(32, 64)))
        x = net("Add", x, net("MatMul", wide, net.weights(64, 32)))
    return [x]


def _fan_out(net):
    x = net.input("batch", 16)
    return [net("MatMul", x, net.weights(16, 16)) for _ in net.layers()]


@onnx_shape
def wide_concat(net):
    return [net("Concat", *_fan_out(net), axis=1)]


@onnx_shape
def wide_sum(net):
    return [net("Sum", *_fan_out(net))]


@onnx_shape
def many_readers(net):
    x = net("MatMul", net.input(4, 16), net.weights(16, 16))
    return [net("Concat", *(net("Mul", x, net.weights(16)) for _ in net.layers()), axis=0)]


@onnx_shape
def many_ports(net):
    return [net("Relu", net.input("batch", 16)) for _ in net.layers()]


@onnx_shape
def many_dimensions(net):
    return [net("Relu", net.input(f"n{layer}", 16)) for layer in net.layers()]


@onnx_shape
def joined_lengths(net):
    parts = [net("Relu", net.input(2, f"n{layer}", 4)) for layer in net.layers()]
    return [net("Concat", *parts, axis=1)]


@onnx_shape
def long_skips(net):
    """Every tensor of the way down lives until the way up."""
    down = [net.input(4, 16)]
    for _ in range(net.wanted // 3):
        down.append(net("MatMul", down[-1], net.weights(16, 16)))
    x = down[-1]
    for skip in reversed(down):
        x = net("Add", net("MatMul", x, net.weights(16, 16)), skip)
    return [x]


@onnx_shape
def index_maps(net):
    x = net.input("batch", 4, 6, 5)
    for _ in net.layers():
        x = net("Reshape", net("Transpose", x, perm=[0, 3, 1, 2]), [0, 4, 6, 5])
    return [x]


@onnx_shape
def shape_arithmetic(net):
    x = net.input("batch", "length", 8)
    for _ in net.layers():
        shape = net("Shape", x)
        rows = net("Mul", net("Gather", shape, [0]), net("Gather", shape, [1]))
        flat = net("Reshape", x, net("Concat", rows, [8], axis=0))
        x = net("Reshape", net("Softmax", flat), shape)
    return [x]


@onnx_shape
def shrinking(net):
    """Every tensor has another symbolic size."""
    x = net.input(1, 4, "length")
    for _ in net.layers():
        x = net("Relu", net("Conv", net("Neg", x), net.weights(4, 4, 2)))
    return [x]


@onnx_shape
def slices(net):
    """Each crops a symbolic size, which may run out."""
    x = net.input("length", 8)
    for layer in net.layers():
        x = net("Softmax", net("Slice", x, [1], [-1 if layer % 2 else 2**62], [0]))
    return [x]


@onnx_shape
def sizes_from_data(net):
    x = net.input(64)
    parts = [net("Compress", x, net("Less", x, net.weights(64))) for _ in range(net.wanted // 3)]
    return [net("Concat", x, *(net("ReduceSum", part) for part in parts), axis=0)]


@onnx_shape
def quantised(net):
    def rounded(x):
        scale, zero_point = np.float32(net.random.uniform(0.02, 0.04)), np.int8(3)
        stored = net("QuantizeLinear", x, scale, zero_point)
        return net("DequantizeLinear", stored, scale, zero_point)

    x = rounded(net.input(1, 16, 8, 8))
    for _ in net.layers():
        filters = net.random.integers(-127, 128, (16, 16, 1, 1), np.int8)
        filters = net("DequantizeLinear", filters, np.full(16, 0.002, np.float32), axis=0)
        x = rounded(net("Add", x, rounded(net("Conv", x, filters))))
    return [x]


@onnx_shape
def branches(net):
    x, flag = net.input(4, 16), net.input(type=TensorProto.BOOL)
    for _ in range(-(-net.wanted // 3)):
        arms = [net.nested(lambda arm, op=op, x=x: [arm(op, x)]) for op in ("Neg", "Abs")]
        x = net("If", flag, then_branch=arms[0], else_branch=arms[1])
    return [x]


@onnx_shape
def loops(net):
    def body(inner):
        inner.input(type=TensorProto.INT64)
        go_on = inner.input(type=TensorProto.BOOL)
        return [inner("Identity", go_on), inner("Neg", inner.input(4, 16))]

    x, trips = net.input(4, 16), net.input(type=TensorProto.INT64)
    for _ in range(-(-net.wanted // 3)):
        x = net("Loop", trips, "", x, body=net.nested(body))
    return [x]


def tflite(nodes):
    """int8 dense layers with residual sums."""

    def tensor():
        return writer.Tensor(np.int8, (1, 32), scale=0.05, zero_point=-3)

    random = np.random.default_rng(0)
    first = x = tensor()
    operators = []
    while len(operators) < nodes:
        weights = writer.constant(random.integers(-127, 128, (32, 32)), np.int8, scale=0.002)
        product, total = tensor(), tensor()
        operators.append(writer.node("FULLY_CONNECTED", [x, weights, None], product))
        operators.append(writer.node("ADD", [x, product], total))
        x = total
    return writer.write(writer.Graph([first], [x], operators))


def tosa(nodes):
    """MLIR text that takes each row's greatest value from it, again and again."""
    whole, column = "tensor<4x16xf32>", "tensor<4x1xf32>"
    lines = [f"func.func @main(%x0: {whole}) -> {whole} {{"]
    layers = -(-nodes // 3)
    for i in range(layers):
        lines += [
            f"%m{i} = tosa.reduce_max %x{i} {{axis = 1 : i32}} : ({whole}) -> {column}",
            f"%d{i} = tosa.sub %x{i}, %m{i} : ({whole}, {column}) -> {whole}",
            f"%x{i + 1} = tosa.abs %d{i} : ({whole}) -> {whole}",
        ]
    return "\n".join([*lines, f"return %x{layers} : {whole}", "}"]).encode()


SHAPES |= {"tflite": tflite, "tosa": tosa}
