"""A seeded generator of small ONNX graphs, rich in the patterns that passes rewrite."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

BATCH = "batch"


class RandomGraph:
    """Tracks each float tensor's shape. The first input's leading size is declared as open."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants, self.shapes, self.inputs = [], [], {}, {}
        self._input((self.pick([1, 2, 3]), self.pick([1, 3, 8, 17]), *self._space()))
        self._input(self._shape(self.pick([0, 1, 2, 3]), allow_empty=True))
        moves = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for _ in range(self.random.integers(4, 16)):
            self.pick(moves)(self._recent())
        computed = [name for name in self.shapes if name not in self.inputs] or [
            self._emit("Neg", ["x0"], self.shapes["x0"])
        ]
        self.outputs = list(dict.fromkeys([computed[-1], *(self.pick(computed) for _ in range(3))]))

    def model(self):
        shapes = {name: list(array.shape) for name, array in self.inputs.items()}
        shapes["x0"][0] = BATCH
        inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]
        outputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in self.outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def _space(self):
        return [self.pick([1, 4, 5, 9]) for _ in range(2)]

    def _shape(self, rank, allow_empty=False):
        return tuple(self.pick([1, 2, 3, 9, 0 if allow_empty else 4]) for _ in range(rank))

    def _normal(self, shape):
        return np.asarray(self.random.standard_normal(shape), np.float32)

    def _input(self, shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self._normal(shape)
        self.shapes[name] = tuple(shape)
        return name

    def _constant(self, array, dtype=np.int64):
        self.constants.append(
            numpy_helper.from_array(np.asarray(array, dtype), f"c{len(self.constants)}")
        )
        return self.constants[-1].name

    def _weights(self, shape, scale=1.0):
        return self._constant(self._normal(shape) * scale, np.float32)

    def _recent(self):
        names = list(self.shapes)
        return self.pick([names[-1], names[-1], self.pick(names), "x0"])

    def _axis(self, x):
        rank = len(self.shapes[x])
        return int(self.random.integers(-rank, rank))

    def _emit(self, operator, inputs, shape, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        self.shapes[name] = tuple(map(int, shape))
        return name

    def _is_image(self, x):
        return len(self.shapes[x]) == 4 and 0 not in self.shapes[x]

    def add_unary(self, x):
        self._emit(
            self.pick(["Relu", "Tanh", "Sigmoid", "Abs", "Neg", "Identity"]), [x], self.shapes[x]
        )

    def add_clip(self, x):
        low, high = sorted(self._normal(2))
        self._emit(
            "Clip", [x, *(self._constant(b, np.float32) for b in (low, high))], self.shapes[x]
        )

    def add_binary(self, x):
        shape = self.shapes[x]
        stretched = [self.pick([1, size]) for size in shape[self.random.integers(len(shape) + 1) :]]
        alike = [name for name, other in self.shapes.items() if other == shape]
        other = self.pick([
            lambda: self.pick(alike),
            lambda: self._weights(stretched),
            lambda: self._constant(self.pick([0, 1]), np.float32),
            lambda: self._input(stretched),
        ])()  # fmt: skip
        operands = self.pick([[x, other], [other, x]])
        self._emit(self.pick(["Add", "Sub", "Mul", "Max", "Min"]), operands, shape)

    add_another_binary = add_binary

    def add_transpose(self, x):
        shape = self.shapes[x]
        if shape:
            perm = self.pick(
                [self.random.permutation(len(shape)).tolist(), list(range(len(shape)))]
            )
            self._emit("Transpose", [x], [shape[axis] for axis in perm], perm=perm)

    def add_reshape(self, x):
        shape = list(self.shapes[x])
        if 0 in shape or len(shape) > 4:
            return
        cut = int(self.random.integers(len(shape) + 1))
        merged = [np.prod(shape[:cut]), np.prod(shape[cut:])]
        wanted = self.pick(
            [
                merged,
                [*shape[:cut], 1, *shape[cut:]],
                [n for n in shape if n != 1] or [1],
                shape[::-1] or [1],
            ]
        )
        self._emit("Reshape", [x, self._constant([-1, *wanted[1:]])], wanted)

    def add_expand(self, x):
        shape = [self.pick([1, 3]) if size == 1 else size for size in self.shapes[x]]
        if 0 not in shape:
            self._emit("Expand", [x, self._constant(shape)], shape)

    def add_slice(self, x):
        if shape := list(self.shapes[x]):
            axis, step = self._axis(x), self.pick([1, 1, 2, -1, -2])
            start, end = self.pick(
                [(0, 99), (1, -1), (-2, 99), (2, 1)] if step > 0 else [(-1, -99), (-1, 0)]
            )
            shape[axis] = len(range(shape[axis])[start:end:step])
            self._emit(
                "Slice", [x, *(self._constant([v]) for v in (start, end, axis, step))], shape
            )

    def add_concat(self, x):
        if shape := list(self.shapes[x]):
            alike = [name for name, other in self.shapes.items() if other == self.shapes[x]]
            axis, parts = self._axis(x), [x, *(self.pick(alike) for _ in range(self.pick([1, 2])))]
            shape[axis] *= len(parts)
            self._emit("Concat", parts, shape, axis=axis)

    def add_gather(self, x):
        shape = self.shapes[x]
        if shape and 0 not in shape:
            axis = self._axis(x)
            indices = self.random.integers(-shape[axis], shape[axis], self.pick([(), (3,)]))
            result = np.take(np.empty(shape), indices, axis).shape
            self._emit("Gather", [x, self._constant(indices)], result, axis=axis)

    def add_pad(self, x):
        if (shape := self.shapes[x]) and 0 not in shape:
            pads = self.random.integers(0, 2, (2, len(shape)))
            pads[:, : 2 * (len(shape) == 4) * self.pick([0, 1, 1])] = 0
            fill = self._constant(self.pick([0, 0, -1.5]), np.float32)
            return self._emit("Pad", [x, self._constant(pads.ravel()), fill], shape + pads.sum(0))
        return x

    def add_reduce(self, x):
        if (shape := self.shapes[x]) and 0 not in shape:
            axis, keep = self._axis(x), self.pick([0, 1])
            result = np.empty(shape).max(axis, keepdims=bool(keep)).shape
            operator = self.pick(["ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum"])
            self._emit(operator, [x, self._constant([axis])], result, keepdims=keep)

    def add_softmax(self, x):
        if self.shapes[x] and 0 not in self.shapes[x]:
            self._emit("Softmax", [x], self.shapes[x], axis=self._axis(x))

    def add_matmul(self, x):
        if (shape := self.shapes[x]) and 0 not in shape:
            size = (shape[-1], self.pick([1, 5, 20]))
            weights = self.pick(
                [lambda: self._weights(size, shape[-1] ** -0.5), lambda: self._input(size)]
            )()
            self._emit("MatMul", [x, weights], (*shape[:-1], size[1]))

    def add_conv(self, x):
        if self._is_image(x):
            batch, channels, *space = self.shapes[x]
            taps, stride, groups = (
                self.pick([1, 3]),
                self.pick([1, 1, 2]),
                self.pick([1, 1, channels]),
            )
            outputs = groups * self.pick([1, 2]) if groups > 1 else self.pick([channels, 1, 12])
            weights = self._weights((outputs, channels // groups, taps, taps), 1 / taps)
            shape = (batch, outputs, *((size - 1) // stride + 1 for size in space))
            settings = {"pads": [taps // 2] * 4, "strides": [stride] * 2, "group": groups}
            self._emit("Conv", [x, weights, self._weights(outputs)], shape, **settings)

    add_another_conv = add_conv

    def add_batch_norm(self, x):
        if self._is_image(x):
            channels = self.shapes[x][1]
            variance = self._constant(self.random.random(channels) + 0.5, np.float32)
            operands = [x, *(self._weights(channels) for _ in range(3)), variance]
            self._emit("BatchNormalization", operands, self.shapes[x])

    def add_pool(self, x):
        if self._is_image(x):
            x = self.pick([self.add_pad, lambda x: x])(x)
            batch, channels, *space = self.shapes[x]
            shape = (batch, channels, *((size - 1) // 2 + 1 for size in space))
            settings = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2]}
            self._emit(self.pick(["MaxPool", "AveragePool"]), [x], shape, **settings)
