"""Files and calls that stray from the standard, but that ONNX Runtime runs."""

import pickle

import numpy as np
import onnx
import pytest
from frontends.onnx.graphs import (
    ENGINES,
    assert_close,
    assert_matches_peer,
    floats,
    parse,
    run_compiled,
    run_peer,
)

import nnkiln

LONG_PAST = """g (float[B, sequence, 4] x, float[B, sequence, 4] past) => (float[] y) {
    y = Concat <axis = 1> (past, x) }"""


def step(new, old, batch=1):
    return {"x": floats(batch, new, 4), "past": floats(batch, old, 4, seed=1)}


def test_one_name_may_have_two_sizes_and_equal_ones_keep_the_first_program():
    data = parse(LONG_PAST)
    model = nnkiln.load(data, cache=False)
    for new, old, batch, compiles in [(2, 2, 1, 1), (1, 0, 1, 2), (1, 6, 3, 2), (5, 5, 2, 2)]:
        feed = step(new, old, batch)
        for outputs in (model.run(feed), model.submit(feed).result()):
            assert_close([outputs["y"]], run_peer(data, feed))
        assert model.stats().compiles == compiles
    assert model.outputs[0].shape == ("B", "2*sequence", 4)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.run(step(1, 3))["y"].shape == (1, 4, 4)
    assert copy.stats().compiles == 0


def test_shapes_can_part_a_name_or_insist_on_it():
    apart = {"x": (None, "new", None), "past": (None, "old", None)}
    model = nnkiln.load(parse(LONG_PAST), shapes=apart, cache=False)
    with model.burst(state={"y": "past"}, dims={"old": 0}) as burst:
        for _ in range(3):
            burst.run()
        assert burst.outputs["y"].shape == (1, 3, 4)
    assert model.stats().compiles == 1
    model = nnkiln.load(parse(LONG_PAST), shapes=dict.fromkeys(apart, (1, "n", 4)), cache=False)
    with pytest.raises(nnkiln.InvalidInput, match="input 'x' makes n 1"):
        model.run(step(1, 2))


def test_sizes_that_must_agree_are_still_checked():
    model = nnkiln.load(parse(LONG_PAST), cache=False)
    with pytest.raises(nnkiln.InvalidInput, match="must agree on axis 0: 2 against 3"):
        model(floats(3, 1, 4), floats(2, 1, 4))


def test_one_name_for_sizes_that_can_never_agree():
    data = parse("""g (float[1, 1] x, float[n, 1] past, float[n, 1] mask) => (float[] y) {
        all = Concat <axis = 0> (past, x)  y = Concat <axis = 1> (all, mask) }""")
    feed = {"x": floats(1, 1), "past": floats(3, 1), "mask": floats(4, 1)}
    assert_matches_peer(data, feed, run_compiled)


@pytest.mark.parametrize("declared", ["[?, ?]", "[a, b]", None])
@pytest.mark.parametrize("shape", [(0, 5), (0, 0), (2, 4)])
@pytest.mark.parametrize("order", ["e, x", "x, e"])
def test_an_empty_part_may_have_other_sizes(declared, shape, order):
    text = f"""g (float{declared or list(shape)} e, float[?, ?] x) => (float[] y) {{
        y = Concat <axis = 0> ({order}) }}"""
    assert_matches_peer(parse(text), {"e": floats(*shape), "x": floats(3, 4)}, run_compiled)


LOOP = """g (float[4, 2] x) => (float[] y) <int64{0} n = {{3}}, bool{0} go = {{1}}> {{
    y = Loop (n, go) <body = b (int64{0} i, bool{0} c) => (bool{0} d, float[] row) {{
        d = Identity (c)  picked = Gather (x, i)  flag = Cast <to = 1> (c)
        wide = Unsqueeze (flag, last)  row = Mul (picked, wide) }}>
}}""".replace("{{1}}>", "{{1}}, int64[1] last = {{-1}}>")
PROGRAMS = {
    "a counter of rank 1": LOOP.format("[1]"),
    "a counter of rank 0": LOOP.format(""),
    "a domain that is not imported": """g (float[4, 2] x) => (float[] y) {
        y = com.microsoft.Gelu (x) }""",
    "a node that nothing reads": """g (float[4, 2] x) => (float[] y) {
        noise = RandomUniformLike (x)  text = Cast <to = 8> (noise)  y = Neg (x) }""",
    "a branch's result that nothing reads": """g (float[4, 2] x) => (float[] y) <float z = {0}> {
        s = ReduceSum <keepdims = 0> (x)  c = Less (s, z)
        y, text = If (c) <
            then_branch = a () => (float[] p, string[] q) { p = Neg (x)  q = Cast <to = 8> (x) },
            else_branch = b () => (float[] r, string[] t) { r = Abs (x)  t = Cast <to = 8> (x) }>
    }""",
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_against_onnx_runtime(name, engine):
    assert_matches_peer(parse(PROGRAMS[name]), {"x": floats(4, 2)}, ENGINES[engine])


def test_a_missing_operator_does_not_blame_the_opset():
    with pytest.raises(nnkiln.Unsupported) as caught:
        run_compiled(parse("g (float[1] x) => (float[] y) { y = Wobble (x) }", 15), {})
    assert str(caught.value) == "Wobble node for 'y': the operator ai.onnx.Wobble is not supported"


def test_calls_as_people_write_them():
    text = """g (float[2] x, int64 rate, bool[2] mask) => (float[] y) {
        r = Cast <to = 1> (rate)  y = Where (mask, x, r) }"""
    model, x = nnkiln.load(parse(text), cache=False), np.float32([1, 2])
    for y in (
        model(x, np.array([8]), np.array([True, False])),
        model(x, [8], [1, 0]),
        model(x, mask=[1, 0], rate=8),
        model.run({"x": x, "rate": np.array([[8]]), "mask": [1.0, 0.0]})["y"],
    ):
        np.testing.assert_array_equal(y, np.float32([1, 8]), strict=True)
    for arguments, named, message in [
        ((x, np.array([8, 8]), [1, 0]), {}, r"'rate' has shape \[2\]"),
        ((x, 8, [2, 0]), {}, "'mask' holds int64 values from 0 to 2"),
        ((x, 8), {"x": x}, "'x' is given both"),
        ((x, 8), {"self": x}, "no input 'self'; its inputs are"),
    ]:
        with pytest.raises(nnkiln.InvalidInput, match=message):
            model(*arguments, **named)


HALVES = {
    "a norm": "s = Mul (x, x)  m = ReduceMean (s)  r = Sqrt (m)  y = Div (x, r)",
    "moved between": "s = Mul (x, x) t = Transpose (s) c = Concat <axis = 0> (t, t) y = Sqrt (c)",
    "a product": "t = Transpose (x)  p = MatMul (x, t)  y = Sqrt (p)",
    "cast up": "s = Mul (x, x)  w = Cast <to = 1> (s)  r = Sqrt (w)  y = Cast <to = 10> (r)",
    "cast down": "w = Cast <to = 1> (x)  s = Mul (w, w)  h = Cast <to = 10> (s)  y = Sqrt (h)",
    "an output": "y = Mul (x, x)",
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", HALVES)
def test_float16_is_rounded_only_by_a_cast_and_at_an_output(name, engine):
    data = parse(f"g (float16[n, 4] x) => (float16[] y) {{ {HALVES[name]} }}")
    x = np.float16([[300, -500, 1.001, 0.1]])
    squares = x.astype(np.float32) ** 2
    with np.errstate(over="ignore"):
        expected = {
            "a norm": x / np.sqrt(squares.mean()),
            "moved between": np.abs(np.concatenate([x.T, x.T])),
            "a product": np.sqrt(squares.sum(keepdims=True)),
            "cast up": np.abs(x),
            "cast down": np.sqrt(squares.astype(np.float16).astype(np.float32)),
            "an output": squares,
        }[name].astype(np.float16)
    np.testing.assert_array_equal(ENGINES[engine](data, {"x": x})[0], expected, strict=True)


def test_every_attribute_may_be_given_at_its_default():
    model = onnx.ModelProto.FromString(
        parse("g (float[4, 2] x) => (float[] y) { y = Neg (x) }", 21)
    )
    node, x = model.graph.node[0], floats(4, 2)
    for op_type in ("Flatten", "Selu", "ReduceMax", "LpNormalization", "Shrink", "Hardmax"):
        node.op_type = op_type
        del node.attribute[:]
        stated = onnx.defs.get_schema(op_type, 21).attributes.values()
        node.attribute.extend(a.default_value for a in stated if a.default_value.type)
        assert_matches_peer(model.SerializeToString(), {"x": x})


@pytest.mark.parametrize(
    "broken", ["nnkiln.ir.build.concat", "nnkiln.codegen.module.Module.objects"]
)
def test_a_fault_of_ours_is_not_blamed_on_the_model(monkeypatch, broken):
    data = parse(LONG_PAST)
    nnkiln.load(data, cache=False)  # the runtime's own code is compiled too
    monkeypatch.setattr(broken, lambda *arguments: [][0])
    with pytest.raises(nnkiln.Error, match=r"internal error.*fault in nnkiln") as raised:
        nnkiln.load(data, cache=False)
    assert not isinstance(raised.value, nnkiln.InvalidModel)
    assert isinstance(raised.value.__cause__, IndexError)


def test_a_failed_check_gives_sizes_and_not_their_formulas():
    text = """g (float[1, 1, h] x, float[n] z) => (float[] y) <int64[1] flat = {-1}> {
        p = MaxPool <kernel_shape = [3], strides = [2]> (x)
        q = MaxPool <kernel_shape = [3], strides = [2]> (p)
        r = Reshape (q, flat)  y = Add (r, z) }"""
    model = nnkiln.load(parse(text), cache=False)
    for attempt in (model.run, lambda feed: model.submit(feed).result()):
        with pytest.raises(nnkiln.InvalidInput, match=r"float32\[5\] to \[9\]") as raised:
            attempt({"x": floats(1, 1, 39), "z": floats(5)})
        assert "//" not in str(raised.value)
