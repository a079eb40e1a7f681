"""Random problems for each kernel, with sizes around the edges of vectors and tiles."""

from dataclasses import dataclass

import numpy as np
from graphs import random_array
from hypothesis import strategies as st

from nnkiln.frontends.common import attention, encoded, resize
from nnkiln.frontends.common.activations import softmax
from nnkiln.frontends.onnx.forest import Branch, Forest, Votes
from nnkiln.ir import build, ops
from nnkiln.ir.builder import current
from nnkiln.ir.types import f32, i32

EDGES = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 31, 32, 33, 47, 48, 49, 65])
# Errors are measured against the largest result, so where there are so few, terms must not cancel.
FEW_RESULTS = 4
SMALL = st.integers(1, 9)
RANDOM = st.integers(0, 2**16).map(np.random.default_rng)
ELEMENTS = st.sampled_from(["float32", "int8", "uint8"])


@dataclass
class Problem:
    function: object
    arrays: list
    symbolic: dict


def _weights(draw, random, shape, dtype):
    if dtype.kind == "f" or dtype.itemsize > 2:
        return random_array(random, shape, dtype)
    if not draw(st.integers(0, 2)):  # as with one scale for the tensor: small, with a few outliers
        outliers = random.random(shape) < draw(st.sampled_from([0, 0.002]))
        return np.where(
            outliers, random_array(random, shape, "int8"), random.integers(-32, 33, shape)
        ).astype("int8")
    if not draw(st.integers(0, 3)):  # as with a reduced range, at its worst
        return random.choice([-64, -63, 63, 64], shape).astype("int8")
    if draw(st.integers(0, 3)):
        return random_array(random, shape, "int8")
    return random.integers(-255, 256, shape).astype("int16")  # uint8 less its zero point


def _epilogue(draw, random, dtype, channels, depth):
    """Bias, activation and, for integers, a rescale for each channel; then perhaps a residual."""
    residual = draw(st.booleans())
    if dtype.kind == "f" or dtype.itemsize > 2:
        bias = random_array(random, channels, dtype)
        return bias, lambda y: build.clamp(y, 0, 6) + build.flip(y, 0) if residual else y
    bias = random.integers(-5000, 5000, channels).astype(i32)
    multiplier = random.integers(2**30, 2**31, channels)
    shift = 31 + int(np.log2(100 * np.sqrt(depth))) + random.integers(-2, 3, channels)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    zero_point = draw(st.integers(low, high))
    floor = draw(st.sampled_from([low, zero_point]))
    op = ops.Rescale(draw(st.sampled_from(["single", "double"])), zero_point, floor, high)

    def finish(sums):
        result = build.rescale(sums, multiplier, shift, op)
        return build.cast(result ^ build.flip(result, 0) if residual else result, dtype)

    return bias, finish


@st.composite
def convolutions(draw, depthwise=False):
    random, dtype = draw(RANDOM), np.dtype(draw(ELEMENTS))
    rank = draw(st.sampled_from([1, 2, 2, 2, 3]))
    window = [draw(st.integers(1, 5 if rank < 3 else 2)) for _ in range(rank)]
    strides = [draw(st.sampled_from([1, 1, 2, 3])) for _ in range(rank)]
    dilations = [draw(st.sampled_from([1, 1, 1, 2])) for _ in range(rank)]
    before, after = ([0, *(draw(st.integers(0, 2)) for _ in range(rank)), 0] for _ in range(2))
    space = [(w - 1) * d + draw(SMALL) for w, d in zip(window, dilations, strict=True)]
    space[-1] += draw(st.sampled_from([0, 8, 20]))
    if depthwise:
        groups, inputs, outputs = draw(EDGES), 1, draw(st.sampled_from([1, 1, 1, 3]))
    else:
        groups, inputs, outputs = (
            draw(st.sampled_from([1, 1, 1, 3])),
            draw(SMALL | EDGES),
            draw(EDGES),
        )
    x = random_array(random, (draw(st.integers(1, 3)), *space, groups * inputs), dtype)
    weights = _weights(draw, random, (*window, inputs, groups * outputs), dtype)
    bias, finish = _epilogue(draw, random, dtype, groups * outputs, weights[..., 0].size)
    axes = draw(st.sampled_from([[], [0], [0], range(rank + 1)]))

    def function(x):
        padded = build.pad(x, before, after, 3)
        operands = (padded, build.constant(weights), build.constant(bias))
        return finish(build.conv(*operands, strides=strides, dilations=dilations, groups=groups))

    return Problem(function, [x], {(0, axis): f"n{axis}" for axis in axes})


@st.composite
def winograd_convolutions(draw):
    """Large enough that the cost model takes them."""
    random, dtype = draw(RANDOM), np.dtype(draw(ELEMENTS))
    window = draw(st.sampled_from([(3, 3), (3, 3), (1, 3), (5, 1), (3, 2)]))
    inputs, outputs = (draw(st.sampled_from([64, 71, 96])) for _ in range(2))
    space = [draw(st.integers(11, 18)) for _ in window]
    x = random_array(random, (draw(st.integers(1, 2)), *space, inputs), dtype)
    weights = _weights(draw, random, (*window, inputs, outputs), dtype)
    bias, finish = _epilogue(draw, random, dtype, outputs, weights[..., 0].size)
    border = [0, *[draw(st.integers(0, 1))] * 2, 0]

    def function(x):
        operands = (build.pad(x, border, border, 5), build.constant(weights), build.constant(bias))
        return finish(build.conv(*operands, strides=(1, 1), dilations=(1, 1)))

    return Problem(
        function, [x], {(0, axis): f"n{axis}" for axis in range(draw(st.integers(0, 3)))}
    )


@st.composite
def open_pictures(draw):
    """Two layers whose sizes are all arguments, on pictures that may be narrower than a tile."""
    random, channels = draw(RANDOM), st.sampled_from([16, 32, 64, 72])
    sides = draw(st.integers(1, 3)), draw(SMALL | st.just(23))
    x = random_array(random, (draw(st.integers(1, 2)), *sides, draw(channels)), f32)
    taps, outputs, is_curved = draw(st.sampled_from([1, 3])), draw(channels), draw(st.booleans())
    seed = random.integers(2**16)

    def function(x):
        weights = np.random.default_rng(seed)
        y = convolved(x, weights, (taps, taps), 1, outputs=outputs)
        y = y * build.apply("sigmoid", y) if is_curved else y
        return build.transpose(convolved(build.concat([y, x], 3), weights, (3, 3), 2), (0, 3, 1, 2))

    return Problem(
        function, [x], {(0, axis): f"n{axis}" for axis in range(draw(st.integers(0, 2)), 3)}
    )


def convolved(x, random, window, stride, dilation=1, outputs=None, groups=1):
    outputs = outputs or x.shape[-1]
    shape = (*window, x.shape[-1] // groups, outputs)
    reach = [0, *((taps - 1) * dilation for taps in window), 0]
    before = [int(random.integers(amount + 1)) for amount in reach]
    padded = build.pad(x, before, [a - b for a, b in zip(reach, before, strict=True)], 1)
    weights = random_array(random, shape, f32) / np.float32(np.sqrt(np.prod(shape[:-1])))
    weights = (weights * 30).astype(x.dtype) if x.dtype != f32 else weights
    options = {"strides": (stride, stride), "dilations": (dilation, dilation), "groups": groups}
    y = build.conv(padded, build.constant(weights), **options)
    return y if x.dtype == f32 else build.cast(build.clamp(y >> 5, -128, 127), x.dtype)


def _pooled(x, _):
    taps = build.windows(build.pad(x, (0, 1, 1, 0), (0, 1, 1, 0)), (3, 3), (2, 1), (1, 1))
    return build.reduce("max", taps, (3, 4))


def _by_rows(x, _):
    rows = build.reshape(x, (x.shape[0] * x.shape[1] * x.shape[2], x.shape[3]))
    return build.reshape(rows - build.reduce("max", rows, [1], keep=True), x.shape)


LINKS = [
    lambda x, r: convolved(x, r, (3, 3), 1, outputs=64),
    lambda x, r: convolved(x, r, (3, 3), 1),
    lambda x, r: convolved(x, r, (1, 1), 1, outputs=17),
    lambda x, r: convolved(x, r, (1, 1), 2),
    lambda x, r: convolved(x, r, (3, 2), 2, outputs=8),
    lambda x, r: convolved(x, r, (3, 3), 1, dilation=2, groups=x.shape[-1]),
    lambda x, r: x + convolved(x, r, (5, 3), 1, groups=x.shape[-1]),
    lambda x, r: build.concat([x, convolved(x, r, (3, 3), 1, outputs=9)], 3),
    lambda x, r: build.pad(x, (0, 5, 0, 0), (0, 4, 1, 2), 2),
    lambda x, r: build.slice_axis(build.pad(x, (0, 2, 0, 0), (0, 1, 0, 0)), 1, 1, x.shape[1]),
    lambda x, r: build.transpose(x, (0, 2, 1, 3)),
    lambda x, r: resize.nearest(x, {1: 2, 2: 2}),
    _pooled,
    _by_rows,
]


@st.composite
def chains(draw):
    """Layers that a region can join, with a second output from among them."""
    random, dtype = draw(RANDOM), draw(st.sampled_from(["float32", "float32", "int8"]))
    shape = (draw(st.integers(1, 3)), *(draw(st.integers(5, 19)) for _ in range(2)))
    x = random_array(random, (*shape, draw(st.sampled_from([3, 16, 64]))), dtype)
    links = draw(st.lists(st.sampled_from(LINKS), min_size=2, max_size=5))
    tapped, seed = draw(st.integers(1, 8)), draw(st.integers(0, 99))

    def function(x):
        tensors, weights = [x], np.random.default_rng(seed)
        for link in links:
            tensors.append(link(tensors[-1], weights))
        return [tensors[-1], *tensors[tapped : tapped + 1]]

    axes = draw(st.sampled_from([[], [0], [1], [0, 1, 2]]))
    return Problem(function, [x], {(0, axis): f"n{axis}" for axis in axes})


@st.composite
def matrix_products(draw):
    random = draw(RANDOM)
    dtype = np.dtype(draw(ELEMENTS | st.sampled_from(["float64", "int16", "int32", "int64"])))
    batch = draw(st.sampled_from([(), (), (2,), (2, 3)]))
    rows, depth, columns = draw(SMALL | EDGES), draw(EDGES), draw(EDGES | st.just(200))
    known, transposed = draw(st.booleans()), draw(st.booleans())
    shape = (*batch[: len(batch) * draw(st.booleans())], depth, columns)
    x, weights = (
        random_array(random, (*batch, rows, depth), dtype),
        _weights(draw, random, shape, dtype),
    )
    bias, finish = _epilogue(draw, random, dtype, columns, depth)
    symbolic = {(0, x.ndim - 2): "rows"} if draw(st.booleans()) else {}
    if known:
        constants = lambda: (build.constant(weights), build.constant(bias))  # noqa: E731
        return Problem(lambda x: finish(build.matmul(x, *constants())), [x], symbolic)
    if draw(st.booleans()):
        symbolic |= {(0, x.ndim - 1): "depth", (1, len(shape) - 1): "a", (1, len(shape) - 2): "b"}

    def function(x, weights):
        return build.matmul(x, build.move_axis(weights, -1, -2) if transposed else weights)

    return Problem(function, [x, weights.swapaxes(-1, -2) if transposed else weights], symbolic)


def _tensor(draw, dtypes, sizes=SMALL | EDGES):
    random, dtype = draw(RANDOM), draw(st.sampled_from(dtypes))
    shape = [*(draw(st.integers(1, 5)) for _ in range(draw(st.integers(0, 2)))), draw(sizes)]
    x = random_array(random, draw(st.permutations(shape)), dtype)
    symbolic = {(0, axis): f"n{axis}" for axis in range(x.ndim) if draw(st.booleans())}
    return random, x, symbolic, draw(st.integers(0, x.ndim - 1))


@st.composite
def reductions(draw):
    dtypes = ["float32", "float32", "float64", "int8", "int32", "uint64"]
    _, x, symbolic, axis = _tensor(draw, dtypes, SMALL | EDGES | st.just(700))
    axes = {axis, draw(st.integers(0, x.ndim - 1))}
    combine = draw(st.sampled_from(["add", "min", "max"]))
    if x.dtype.kind == "f" and combine != "add":
        x.flat[x.size // 2] = np.nan

    def function(x):
        return build.reduce(combine, x, axes), build.reduce(combine, abs_of(x), axes) + 1

    return Problem(function, [x], symbolic)


def abs_of(x):
    return build.apply("abs", x)


@st.composite
def pools(draw):
    random, dtype = draw(RANDOM), draw(ELEMENTS)
    window = [draw(st.integers(1, 4)) for _ in range(2)]
    strides = [draw(st.integers(1, 3)) for _ in range(2)]
    x = random_array(random, (2, *(w + draw(SMALL) for w in window), draw(EDGES)), dtype)

    def function(x):
        taps = build.windows(build.pad(x, (0, 1, 0, 0), (0, 1, 2, 0), 1), window, strides, (1, 1))
        wide = taps if x.dtype == f32 else build.cast(taps, i32)
        return build.reduce("max", taps, (3, 4)), build.reduce("add", wide, (3, 4)) / 3

    return Problem(
        function, [x], {(0, axis): f"n{axis}" for axis in range(draw(st.integers(0, 4)))}
    )


@st.composite
def orderings(draw):
    dtypes = ["float32", "float32", "float16", "float64", "int8", "uint16", "int64", "uint64"]
    random, x, symbolic, axis = _tensor(
        draw, dtypes, SMALL | EDGES | st.sampled_from([129, 300, 3000])
    )
    x = np.where(random.random(x.shape) < 0.3, x.flat[0], x)  # ties
    if x.dtype.kind == "f":
        for special in (np.nan, -0.0, 0, np.inf, -np.inf):
            x[random.random(x.shape) < draw(st.sampled_from([0, 0.05]))] = special
    x = np.sort(x, axis) if not draw(st.integers(0, 4)) else x
    count = min(draw(SMALL | EDGES | st.just(200)), x.shape[axis])
    descending, extreme = draw(st.booleans()), draw(st.sampled_from(["min", "max"]))

    def function(x):
        order = build.arg_sort(x, axis, descending=descending)
        first = build.arg_sort(x, axis, descending=descending, count=count)
        sums = build.scan("max" if x.dtype == "float16" else "add", x, axis)
        return order, first, build.arg_reduce(extreme, x, axis), sums

    return Problem(function, [x], symbolic)


@st.composite
def movements(draw):
    dtypes = ["float32", "float16", "bool", "uint8", "int64"]
    random, x, symbolic, axis = _tensor(draw, dtypes, SMALL | EDGES | st.just(5000))
    perm = draw(st.permutations(range(x.ndim)))
    indices = random.integers(-x.shape[axis], x.shape[axis], draw(EDGES))
    rows = random.integers(0, len(x), len(x))
    before, after = ([draw(st.integers(0, 2)) for _ in x.shape] for _ in range(2))

    def function(x, indices, rows):
        flipped, halved = build.flip(x, axis), rows // 2
        return (
            build.reshape(build.transpose(x, perm), [x.type.size]),
            build.pad(build.concat([x, flipped, x], axis), before, after, 1),
            build.gather(flipped, build.check_index(indices, x.shape[axis]), axis),
            build.gather(build.reshape(x, [x.type.size]), indices * 3 + 1),
            build.gather(halved, halved + 1),
            build.scatter(x, rows, flipped, "max"),
            build.scatter(x, build.check_index(rows - x.shape[0], x.shape[0]), flipped),
            build.iota(x.shape[axis], i32),
        )

    return Problem(function, [x, indices, rows], symbolic)


@st.composite
def encoded_products(draw):
    """Weights of few bits, which a product and a gather both read."""
    random, bits = draw(RANDOM), draw(st.sampled_from([2, 4, 4, 8]))
    block, columns = draw(st.sampled_from([16, 32, 48, 128])), draw(EDGES | st.just(130))
    has_table = bits < 8 and not draw(st.integers(0, 4))
    table = random.standard_normal(2**bits * has_table, f32)
    encoding = ops.Encoding(bits, block, tuple(table))
    blocks, is_rough = draw(st.integers(1, 3)), draw(st.booleans())
    depth = blocks * block - (0 if is_rough else draw(st.sampled_from([0, 0, 5])))
    codes = random_array(random, (columns, blocks * block * bits // 8), "uint8")
    scales = random_array(random, (columns, blocks), draw(st.sampled_from(["float32", "float16"])))
    zeros = random.integers(0, 2**bits, draw(st.sampled_from([(1, 1), scales.shape])), np.uint8)
    zeros = zeros + np.float32(0.25) if not draw(st.integers(0, 4)) else zeros
    bias, finish = _epilogue(draw, random, f32, columns, depth)
    shape = (*draw(st.sampled_from([(), (2,)])), draw(EDGES | st.just(1) | st.just(140)), depth)
    # Whole steps, so that no rounding of an activation is a close call.
    x = random.integers(-127, 128, shape).astype(f32)
    x[..., ::block] = 127
    x *= random.random((*shape[:-1], blocks), f32).repeat(block, -1)[..., :depth]
    if x.size // depth * columns < FEW_RESULTS:
        x, scales, zeros = abs(x), abs(scales), 0 * zeros
        encoding = ops.Encoding(bits, block, tuple(map(abs, table)))

    def function(x, indices):
        rows = encoded.decoded(encoding, depth, codes, scales, zeros)
        x = encoded.roughly(x, block) if is_rough else x
        y = build.matmul(x, build.transpose(rows, (1, 0)), build.constant(bias))
        return [finish(y), build.gather(rows, indices)]

    symbolic = {(0, len(shape) - 2): "n"} if draw(st.booleans()) else {}
    return Problem(function, [x, random.integers(0, columns, (2, 3))], symbolic)


@st.composite
def caches(draw):
    """Attention over keys and values that grow, with heads that share them."""
    random, dtype = draw(RANDOM), draw(st.sampled_from(["float32", "float16"]))
    batch, groups, copies = (draw(st.integers(1, 3)) for _ in range(3))
    length, width, old = draw(SMALL), draw(EDGES), draw(EDGES | st.sampled_from([0, 300]))
    starts = random.integers(0, old + 1, batch) if draw(st.booleans()) else None
    shapes = [(batch, groups, size, width) for size in (old, length, old, length)]
    arrays = [random_array(random, shape, dtype) for shape in shapes]

    def extended(past, new):
        if starts is None:
            return build.concat([past, new], 2)
        op = ops.Extend(2, past.shape[2] + new.shape[2])
        return current().add(op, past, new, build.constant(starts))

    def function(old_keys, keys, old_values, values, query):
        keys, values = extended(old_keys, keys), extended(old_values, values)
        scores = attention.scores_of(query, build.cast(keys, f32) * 0.5, 1 / width)
        last = build.expand_dims(build.iota(query.shape[2]) + old_keys.shape[2], 1)
        scores = build.where(build.iota(keys.shape[2]) <= last, scores, -np.inf)
        return [attention.mix(softmax(scores), build.cast(values, f32)), keys, values]

    query = random_array(random, (batch, groups * copies, length, width), f32)
    symbolic = {(index, 2): "old" if index in (0, 2) else "new" for index in range(5)}
    return Problem(function, [*arrays, query], symbolic if draw(st.integers(0, 3)) else {})


@st.composite
def blends(draw):
    random, x, symbolic, axis = _tensor(draw, ["float32", "float32", "float64"])
    shape = (draw(st.integers(1, 6)), *draw(st.sampled_from([(), (3,)])), draw(EDGES))
    indices = random.integers(-1, x.shape[axis] + 1, shape)
    weights = random_array(random, shape, x.dtype)
    symbolic |= {(index, 0): "taps" for index in (1, 2) if shape[0] % 2}
    return Problem(
        lambda *given: abs_of(build.blend(*given, axis)), [x, indices, weights], symbolic
    )


@st.composite
def thin_products(draw):
    """Those with too few columns for a vector, and integer ones that the run packs."""
    random, columns, depth = draw(RANDOM), draw(st.integers(1, 3)), draw(EDGES | st.just(300))
    rows, taps = draw(EDGES), draw(st.sampled_from([(1, 30), (3, 3), (10, 9)]))
    shapes = [(rows, depth), (1, 12, 30 + rows, columns), (2, 3, 4, depth)]
    arrays = [random_array(random, shape, f32) for shape in shapes]
    shapes = [(depth, columns), (*taps, 1, columns), (2, 3, depth, columns)]
    weights = [random_array(random, shape, f32) for shape in shapes]
    if rows * columns < FEW_RESULTS:
        arrays[0], weights[0] = abs(arrays[0]), abs(weights[0])
    dtype = draw(st.sampled_from(["int8", "uint8"]))
    arrays += [random_array(random, (2, size, depth), dtype) for size in (33, rows)]

    def function(x, planes, picture, a, b):
        matrix, filters, kernel = map(build.constant, weights)
        return [
            build.matmul(x, matrix),
            build.matmul(build.slice_axis(x, 0, 0, 1), build.transpose(x, (1, 0))),
            build.conv(planes, filters, strides=(2, 1), dilations=(1, 1), groups=columns),
            build.conv(picture, kernel, strides=(1, 1), dilations=(2, 1)),
            build.matmul(a, build.move_axis(b, 1, 2)),
        ]

    is_open = draw(st.booleans())
    return Problem(
        function, arrays, {(0, 0): "rows", (1, 2): "width", (4, 1): "n"} if is_open else {}
    )


@st.composite
def forests(draw):
    """Trees of any depth, whose splits often tie with a feature or meet NaN."""
    random, dtype = draw(RANDOM), draw(st.sampled_from(["float32", "float32", "float64"]))
    leaves, targets = draw(EDGES), draw(st.sampled_from([1, 3, 20]))
    branches = []
    for node in range(leaves, leaves + draw(EDGES)):
        test = (random.choice(["LEQ", "GTE", "EQ"]), random.integers(4), [random.integers(-2, 3)])
        branches.append(Branch(*test, random.random() < 0.5, node - 1, int(random.integers(node))))
    roots = random.integers(leaves + len(branches), size=draw(SMALL | EDGES)).tolist()
    voters = np.arange(leaves).repeat(2)
    chosen = random.integers(targets, size=voters.size if draw(st.booleans()) else 1)
    votes = Votes(voters, np.broadcast_to(chosen, voters.shape), random.random(voters.size))
    x = random.choice([-2, -1, -0.0, 0, 0.5, 1, 2, np.nan], (draw(EDGES | st.just(131)), 4))
    forest, combine = Forest.of(leaves, branches, roots), draw(st.sampled_from(["add", "max"]))
    symbolic = {(0, 0): "rows"} if draw(st.booleans()) else {}
    return Problem(lambda x: forest.scores(x, votes, targets, combine), [x.astype(dtype)], symbolic)


@st.composite
def suppressions(draw):
    """Whole coordinates and a threshold that no ratio of areas is near make every target agree."""
    random, limit = draw(RANDOM), draw(EDGES)
    shape = (draw(st.integers(1, 2)), draw(st.integers(1, 3)), draw(EDGES | st.just(400)))
    near = random.integers(0, 40, (2, shape[0], shape[2]))
    sides = np.concatenate([near, near + random.integers(0, 20, near.shape)]).astype(f32)
    scores = random.integers(-20, 50, shape).astype(f32)

    def function(sides, scores):
        return current().add(
            ops.Suppress(limit), sides, scores, scores > -9, build.constant(0.3183, f32)
        )

    symbolic = {(0, 2): "boxes", (1, 2): "boxes"} if draw(st.booleans()) else {}
    return Problem(function, [sides, scores], symbolic)


FAMILIES = {
    "blend": blends(),
    "thin": thin_products(),
    "forest": forests(),
    "suppression": suppressions(),
    "encoded": encoded_products(),
    "cache": caches(),
    "convolution": convolutions(),
    "depthwise": convolutions(depthwise=True),
    "winograd": winograd_convolutions(),
    "open picture": open_pictures(),
    "matmul": matrix_products(),
    "reduction": reductions(),
    "pool": pools(),
    "ordering": orderings(),
    "movement": movements(),
}
