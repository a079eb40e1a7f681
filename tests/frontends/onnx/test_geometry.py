"""Seeded random windows, slices, pads, resizes and contractions against ONNX Runtime.

Each runs with fixed and with symbolic sizes. The first few seeds are compiled as well.
"""

import numpy as np
import pytest
from frontends.onnx.graphs import (
    Fixed,
    assert_close,
    assert_matches_peer,
    fixed,
    floats,
    one_node,
    run_compiled,
)
from onnx.reference import ReferenceEvaluator
from support import run_unoptimised

import nnkiln

SEEDS = 40
COMPILED_SEEDS = 3


def integers(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def pick(rng, *options):
    return options[rng.integers(len(options))]


def window(rng):
    """The axes of space and the attributes of a window that fits them."""
    rank = pick(rng, 1, 2, 2, 3)
    taps = integers(rng, 1, 3, rank)
    attributes = {"kernel_shape": taps, "strides": integers(rng, 1, 3, rank)}
    mode = pick(rng, "NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if mode == "NOTSET":
        attributes["pads"] = [int(rng.integers(size)) for size in taps * 2]
    if mode.startswith("SAME"):  # ONNX Runtime takes no dilation here, and crops for long strides
        attributes["strides"] = np.minimum(attributes["strides"], taps).tolist()
    else:
        attributes["dilations"] = integers(rng, 1, 2, rank)
    return integers(rng, 5, 9, rank), {**attributes, "auto_pad": mode}


def conv(rng):
    space, attributes = window(rng)
    groups, inputs, outputs = integers(rng, 1, 3, 3)
    weights = Fixed(floats(groups * outputs, inputs, *attributes["kernel_shape"]))
    bias = pick(rng, None, Fixed(floats(groups * outputs)))
    x = floats(2, groups * inputs, *space)
    return "Conv", 11, [x, weights, bias], {**attributes, "group": groups}


def conv_transpose(rng):
    space, attributes = window(rng)
    groups, inputs, outputs = integers(rng, 1, 3, 3)
    if not attributes["auto_pad"].startswith("SAME"):
        attributes["output_padding"] = [int(rng.integers(s)) for s in attributes["strides"]]
    weights = Fixed(floats(groups * inputs, outputs, *attributes["kernel_shape"]))
    operands = [floats(2, groups * inputs, *space), weights, Fixed(floats(groups * outputs))]
    return "ConvTranspose", 11, operands, {**attributes, "group": groups}


def max_pool(rng):
    space, attributes = window(rng)
    attributes |= {"ceil_mode": pick(rng, 0, 1), "storage_order": pick(rng, 0, 1), "outputs": 2}
    return "MaxPool", 22, [floats(2, 3, *space)], attributes


def average_pool(rng):
    space, attributes = window(rng)
    attributes |= {"ceil_mode": pick(rng, 0, 1), "count_include_pad": pick(rng, 0, 1)}
    return "AveragePool", 22, [floats(2, 3, *space)], attributes


def lp_pool(rng):
    space, attributes = window(rng)
    return "LpPool", 18, [floats(2, 3, *space)], {**attributes, "p": pick(rng, 1, 2, 3)}


def slice_(rng):
    axes = rng.permutation(3)[:2] - pick(rng, 0, 3)
    steps = [pick(rng, 1, 1, 2, 3, -1, -2) for _ in axes]
    starts = [pick(rng, *range(-7, 8), -(2**63), 2**63 - 1) for _ in axes]
    ends = [pick(rng, *range(-7, 8), *[2**63 - 1 if s > 0 else -(2**63)] * 5) for s in steps]
    bounds = [pick(rng, np.array, fixed)(side) for side in (starts, ends)]
    return "Slice", 13, [floats(5, 4, 6), *bounds, fixed(axes), fixed(steps)], {}


def pad(rng):
    mode = pick(rng, "constant", "edge", "reflect", "wrap")
    pads = pick(rng, np.array, fixed)(integers(rng, -1, 3, 6))
    fill = pick(rng, None, np.float32(1.5), fixed(-2, np.float32))
    return "Pad", 19, [floats(6, 7, 6), pads, fill], {"mode": mode}


def resize(rng):
    mode = pick(rng, "nearest", "linear", "cubic")
    mappings = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric")
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": pick(rng, *mappings, "align_corners"),
        "nearest_mode": pick(rng, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "exclude_outside": pick(rng, 0, 1) if mode == "cubic" else 0,
    }
    x = floats(2, 3, *integers(rng, 4, 9, 2))
    if pick(rng, True, False):
        sizes = pick(rng, np.array, fixed)([2, 3, *(pick(rng, 1, 2, 8, 16) for _ in range(2))])
        return "Resize", 19, [x, None, None, sizes], attributes
    scales = [1, 1, *(pick(rng, 0.5, 2, 4, 0.67, 1.37) for _ in range(2))]
    return "Resize", 19, [x, None, pick(rng, np.array, fixed)(scales, np.float32)], attributes


def einsum(rng):
    sizes = dict(zip("abcd", integers(rng, 2, 4, 4), strict=True))
    terms = ["".join(rng.choice([*sizes], rng.integers(1, 4))) for _ in range(rng.integers(1, 4))]
    used = sorted(set("".join(terms)))
    output = "".join(rng.permutation(used)[: rng.integers(len(used) + 1)])
    batch, dots = pick(rng, ((), ""), ((2,), "..."))
    equation = ",".join(dots + term for term in terms) + pick(rng, "", f"->{dots}{output}")
    operands = [floats(*batch, *map(sizes.get, term), seed=i) for i, term in enumerate(terms)]
    return "Einsum", 12, operands, {"equation": equation}


def unique(rng):
    x = rng.integers(0, 2, integers(rng, 1, 5, 3)).astype(np.float32)
    axis = pick(rng, {}, {"axis": 0}, {"axis": 1}, {"axis": -1})
    return "Unique", 11, [x], {**axis, "sorted": pick(rng, 0, 1), "outputs": 4}


def determinant(rng):
    size = int(rng.integers(1, 6))
    return "Det", 11, [floats(*integers(rng, 1, 3, rng.integers(3)), size, size)], {}


def columns_to_image(rng):
    rank = pick(rng, 1, 2, 2, 3)
    taps, strides, dilations = (np.array(integers(rng, 1, most, rank)) for most in (4, 3, 2))
    pads = np.array(integers(rng, 0, 1, 2 * rank))
    image = (taps - 1) * dilations + integers(rng, 1, 7, rank)
    places = (image + pads[:rank] + pads[rank:] - (taps - 1) * dilations - 1) // strides + 1
    x = floats(2, pick(rng, 1, 3) * taps.prod(), places.prod())
    attributes = {"strides": strides, "dilations": dilations, "pads": pads}
    sizes = [pick(rng, fixed, fixed, np.asarray)(image), fixed(taps)]
    return "Col2Im", 18, [x, *sizes], {name: row.tolist() for name, row in attributes.items()}


PROBLEMS = [
    conv, conv_transpose, max_pool, average_pool, lp_pool, slice_, pad, resize, einsum, unique,
    determinant,
]  # fmt: skip


def model_for(problem, seed, symbolic):
    op_type, opset, inputs, attributes = problem(np.random.default_rng(seed))
    return one_node(op_type, opset, inputs, symbolic=symbolic, **attributes)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_translation(problem, symbolic):
    for seed in range(SEEDS):
        print("seed", seed)
        assert_matches_peer(*model_for(problem, seed, symbolic))


@pytest.mark.parametrize("seed", range(COMPILED_SEEDS))
@pytest.mark.parametrize("problem", PROBLEMS)
def test_compiled(problem, seed):
    assert_matches_peer(*model_for(problem, seed, symbolic=seed % 2), run=run_compiled)


@pytest.mark.parametrize("symbolic", [False, True])
def test_columns_to_image(symbolic):
    """Against ONNX's own reference, since ONNX Runtime's sums over three axes may be wrong."""
    for seed in range(SEEDS):
        data, feed = model_for(columns_to_image, seed, symbolic)
        run = run_compiled if seed < COMPILED_SEEDS else run_unoptimised
        assert_close(run(data, feed), ReferenceEvaluator(data).run(None, feed))


@pytest.mark.parametrize("size", [2, 19, 34])
def test_determinants_that_need_their_pivots(size):
    rng = np.random.default_rng(size)
    plain, shuffled = rng.normal(size=(size, size)), rng.permutation(np.eye(size))
    uneven = plain * np.logspace(-20, 20, size)
    x = np.stack([plain, shuffled, uneven, uneven.T, plain * (np.arange(size) != 1)])
    (y,) = run_compiled(*one_node("Det", 11, [x]))
    volume, sign = np.linalg.det([plain, shuffled])
    np.testing.assert_allclose(y, [volume, sign, volume, volume, 0], rtol=1e-9)


@pytest.mark.parametrize("bad", [-6, 5, 2**40])
def test_a_scatter_that_checks_its_own_indices_names_a_bad_one(bad):
    x, at = floats(5, 3), np.array([[-5], [4]])
    data, feed = one_node("ScatterND", 16, [x, at, floats(2, 3)])
    assert_matches_peer(data, feed, run_compiled)
    with pytest.raises(nnkiln.InvalidInput, match=r"ScatterND.*out of range for 5 positions"):
        run_compiled(data, {**feed, "x1": np.array([[0], [bad]])})
