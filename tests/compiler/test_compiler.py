"""Properties of the compiled program itself."""

import numpy as np
import pytest
from graphs import RUNNABLE, check, network, random_array, run_program

from nnkiln import dims
from nnkiln.compiler.pipeline import compile_network
from nnkiln.ir import build
from nnkiln.program.abi import THREADS

HOST = RUNNABLE[-1]
RANDOM = np.random.default_rng(0)
IMAGE = random_array(RANDOM, (1, 8, 12, 12), "float32")


def layer(x):
    """A channels-first convolution with padding, batch normalisation, a residual and a ReLU."""
    weights = build.constant(random_array(RANDOM, (3, 3, 8, 8), "float32") / 9)
    padded = build.pad(build.transpose(x, (0, 2, 3, 1)), (0, 2, 2, 0), (0, 2, 2, 0))
    y = build.transpose(build.conv(padded, weights, strides=(1, 1), dilations=(2, 2)), (0, 3, 1, 2))
    scale, shift = (random_array(RANDOM, (8, 1, 1), "float32") for _ in range(2))
    return build.clamp(y * scale + shift + x, 0)


def stack(depth):
    def function(x):
        for _ in range(depth):
            x = layer(x)
        return x

    return function


def test_each_layer_is_one_kernel_and_layouts_change_only_at_the_ends():
    program = check(stack(6), [IMAGE], HOST)
    names = [kernel.name for kernel in program.kernels]
    assert names.count("conv") == 6
    assert len(names) == 6 + 6 + 2  # the convolutions, their borders, and the two transposes


def test_equal_kernels_are_compiled_once_and_the_workspace_is_reused():
    short, long = (
        compile_network(network(stack(n), [IMAGE], {(0, 0): "n"}), HOST) for n in (6, 30)
    )
    assert len(long.image.functions) <= len(short.image.functions) + 2  # more lists of steps
    assert long.workspace_bytes == short.workspace_bytes
    assert dims.evaluate(long.workspace_bytes, {"n": 10}) <= 10 * 3 * 16 * 16 * 8 * 4


def test_layers_of_an_open_picture_share_kernels_whatever_their_channels():
    x = random_array(RANDOM, (1, 3, 4, 64), "float32")

    def layers(count):
        def function(x):
            for outputs in range(128, 128 + 64 * count, 64):
                weights = build.constant(np.ones((1, 2, x.shape[-1], outputs), np.float32))
                padded = build.pad(x, (0, 1, 1, 0), (0, 0, 0, 0))
                x = build.conv(padded, weights, strides=(1, 1), dilations=(1, 2))
            return x

        return compile_network(network(function, [x], {(0, 1): "h", (0, 2): "w"}), HOST)

    few, many = (len(layers(count).image.functions) for count in (4, 10))
    assert many <= few + 3


def test_a_batch_is_widened_an_item_at_a_time():
    x = random_array(RANDOM, (4, 24, 24, 64), "int8")
    weights = random_array(RANDOM, (3, 3, 1, 64), "int8")

    def depthwise(x):
        return build.conv(x, build.constant(weights), strides=(1, 1), dilations=(1, 1), groups=64)

    program = check(depthwise, [x], HOST, {(0, 0): "n"})
    few, many = (dims.evaluate(program.workspace_bytes, {"n": n, THREADS: 1}) for n in (2, 20))
    assert few == many


def test_a_chain_of_elementwise_nodes_is_one_kernel():
    def gelu(x):
        return x * 0.5 * (build.apply("erf", x / 2**0.5) + 1)

    program = check(gelu, [IMAGE], HOST)
    assert [kernel.name for kernel in program.kernels] == ["elementwise"]
    assert program.workspace_bytes == 0
    assert not program.image.imports


MIXING = {
    "nothing": lambda y: y,
    "a sum over the batch": lambda y: y - build.reduce("add", y, [0], keep=True),
    "a running sum": lambda y: build.scan("add", y, 0),
    "a reversal": lambda y: build.flip(y, 0),
    "the batch's size": lambda y: y * y.shape[0],
    "each item's number": lambda y: (
        y + build.reshape(build.iota(y.shape[0], y.dtype), [-1, 1, 1, 1])
    ),
    "a transposed reshape": lambda y: build.reshape(build.transpose(y, (1, 0, 2, 3)), y.shape),
    "the first item": lambda y: y + build.gather(y, build.constant(np.array([0]))),
    "a shift": lambda y: build.slice_axis(build.pad(y, (1, 0, 0, 0), (0,) * 4), 0, 0, y.shape[0]),
}


@pytest.mark.parametrize("mixing", MIXING)
def test_large_items_run_one_at_a_time_unless_the_graph_mixes_them(mixing):
    images = random_array(RANDOM, (3, 8, 40, 40), "float32")
    program = check(lambda x: MIXING[mixing](layer(layer(x))), [images], HOST, {(0, 0): "n"})
    few, many = (dims.evaluate(program.workspace_bytes, {"n": n, THREADS: 1}) for n in (16, 32))
    grows = many - few > 16 * images.itemsize  # the items' numbers are kept whole
    assert grows == (mixing not in ("nothing", "the batch's size", "each item's number", "a shift"))
    if mixing == "nothing":
        assert run_program(program, [images[:0]])[0].shape == (0, 8, 40, 40)
