"""The same calls, made on LiteRT's reference kernels and on their stand-in."""

from functools import partial

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from frontends.tflite import oracles
from frontends.tflite.writer import Graph, Tensor, constant, node, write
from support import shared

import nnkiln
from nnkiln.compat import tflite as ours


def interpreter_of(module):
    resolver = module.OpResolverType.BUILTIN_REF
    return partial(module.Interpreter, experimental_op_resolver_type=resolver)


@pytest.fixture(params=[litert, ours], ids=["real", "ours"])
def make(request):
    return interpreter_of(request.param)


def both(name):
    return [interpreter_of(module)(str(shared(f"models/{name}"))) for module in (ours, litert)]


def assert_same(mine, real):
    if isinstance(real, dict):
        assert list(mine) == list(real)
        mine, real = list(mine.values()), list(real.values())
    if isinstance(real, list):
        for pair in zip(mine, real, strict=True):
            assert_same(*pair)
    else:
        assert type(mine) is type(real)
        np.testing.assert_array_equal(mine, real, strict=True)


def invoked(interpreter, seed):
    [source], [result] = interpreter.get_input_details(), interpreter.get_output_details()
    x = np.random.default_rng(seed).integers(-128, 128, source["shape"]).astype(source["dtype"])
    interpreter.set_tensor(source["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(result["index"])


def difference(dynamic=(0,)):
    """in0 - in1, and in0 * 2."""
    a, b, c, d = (Tensor(np.float32, (1, 2), dynamic=dynamic) for _ in range(4))
    two = constant(2, np.float32)
    return Graph([a, b], [c, d], [node("SUB", [a, b], c, "Sub"), node("MUL", [a, two], d, "Mul")])


@pytest.mark.parametrize("name", ["tflm/hello_world_int8", "mlperf_tiny/kws_int8"])
def test_details_and_results_before_and_after_a_resize(name):
    mine, real = pair = both(f"{name}.tflite")
    assert_same(mine.get_tensor_details(), real.get_tensor_details())
    assert mine.get_signature_list() == real.get_signature_list()
    [source] = real.get_input_details()
    for batch in (1, 3):
        for interpreter in pair:
            interpreter.resize_tensor_input(source["index"], [batch, *source["shape"][1:]], True)
            interpreter.allocate_tensors()
        assert_same(mine.get_input_details(), real.get_input_details())
        assert_same(mine.get_output_details(), real.get_output_details())
        assert_same(invoked(mine, batch), invoked(real, batch))
    assert_same(mine.get_tensor(1), real.get_tensor(1))


def test_a_real_model_with_a_fixed_batch_can_be_resized():
    mine, real = pair = both("tflm/micro_speech_quantized.tflite")
    for interpreter in pair:
        interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], [4, 1960])
        interpreter.allocate_tensors()
    assert_same(mine.get_input_details(), real.get_input_details())
    assert_same(mine.get_output_details(), real.get_output_details())
    assert_same(invoked(mine, 0), invoked(real, 0))


def test_state_lasts_until_it_is_reset():
    mine, real = pair = both("tflm/mnist_lstm_int8.tflite")
    for interpreter in pair:
        interpreter.allocate_tensors()
    for step in range(4):
        assert_same(invoked(mine, step), invoked(real, step))
        if step == 1:
            mine.reset_all_variables()
            real.reset_all_variables()


def stateful():
    """Gives an RNN's outputs, and a resource variable that counts the calls."""
    rng = np.random.default_rng(0)
    x, y = (Tensor(np.float32, (1, 2, 3), dynamic=(1,)) for _ in range(2))
    weights = [constant(rng.normal(size=s), np.float32) for s in ((3, 3), (3, 3), (3,))]
    state = Tensor(np.float32, (1, 3), variable=True)
    handle, init_handle = (Tensor(np.int32, stored_as="RESOURCE") for _ in range(2))
    old, new = (Tensor(np.float32, (1,)) for _ in range(2))
    named = {"table": "VarHandle", "container": "", "shared_name": "calls"}
    nodes = [
        node("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=1),
        node("VAR_HANDLE", [], handle, **named),
        node("READ_VARIABLE", [handle], old),
        node("ADD", [old, constant([1], np.float32)], new, "Add"),
        node("ASSIGN_VARIABLE", [handle, new], []),
        node("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *weights, state], y, "SequenceRNN"),
    ]
    start = [
        node("VAR_HANDLE", [], init_handle, **named),
        node("ASSIGN_VARIABLE", [init_handle, constant([5], np.float32)], []),
    ]
    return Graph([x], [y, new], nodes), Graph([], [], start)


def after(interpreter, script):
    """The outputs of each `invoke` and each call of a runner. A number is a sequence's length."""
    results = []
    interpreter.allocate_tensors()
    for step in ["invoke", *script.split()]:
        verb, _, length = step.partition("=")
        if verb == "resize":
            interpreter.resize_tensor_input(0, [1, int(length), 3])
        elif verb == "run":
            x = np.ones((1, int(length), 3), np.float32)
            results.append(list(interpreter.get_signature_runner("f")(in0=x).values()))
        elif verb == "invoke":
            interpreter.set_tensor(0, np.ones(interpreter.get_input_details()[0]["shape"], "f4"))
            interpreter.invoke()
            outputs = interpreter.get_output_details()
            results.append([interpreter.get_tensor(each["index"]) for each in outputs])
        else:
            getattr(interpreter, verb)()
    return results


@pytest.mark.parametrize(
    "script",
    [
        "allocate_tensors invoke",
        "resize=2 allocate_tensors invoke",
        "resize=4 allocate_tensors invoke invoke resize=2 allocate_tensors invoke",
        "resize=4 resize=2 allocate_tensors invoke",
        "reset_all_variables invoke invoke",
        "run=2 run=2 run=3 run=3 run=2 invoke",
        "resize=3 allocate_tensors invoke run=3 reset_all_variables run=3",
        "run=2 resize=3 run=2",
    ],
)
def test_what_clears_a_recurrent_state_and_keeps_a_resource_variable(script):
    data = write(*stateful(), signatures={"f": 0})
    mine, real = (interpreter_of(module)(model_content=data) for module in (ours, litert))
    oracles.assert_same(after(mine, script), after(real, script))


def test_a_resize_clears_a_real_lstm():
    mine, real = pair = both("tflm/mnist_lstm_int8.tflite")
    for step, shapes in enumerate([[], [], [(1, 28, 28)], [(1, 14, 28), (1, 28, 28)], []]):
        for interpreter in pair:
            for shape in shapes:
                interpreter.resize_tensor_input(0, shape)
            interpreter.allocate_tensors()
        assert_same(invoked(mine, step), invoked(real, step))


def test_tensors_are_views_and_get_tensor_copies(make):
    interpreter = make(model_content=write(difference()), num_threads=2)
    interpreter.allocate_tensors()
    a, b = (interpreter.tensor(d["index"]) for d in interpreter.get_input_details())
    result = interpreter.get_output_details()[0]["index"]
    a()[0], b()[0] = [5, 6], [1, 3]
    interpreter.invoke()
    first = interpreter.get_tensor(result)
    b()[0] = 0
    interpreter.allocate_tensors()
    interpreter.invoke()
    assert (first.tolist(), interpreter.tensor(result)().tolist()) == ([[4, 3]], [[5, 6]])


@pytest.mark.parametrize("dynamic", [(), (0,)])
@pytest.mark.parametrize("shapes", [[(3, 2), (3, 2)], [(3, 2), (1, 2)], [(2, 3, 4), (4,)]])
def test_a_runner_takes_any_shapes(make, dynamic, shapes):
    runner = make(model_content=write(difference(dynamic), signatures={"f": 0}))
    runner = runner.get_signature_runner()
    for each in (shapes, [(1, 2), (1, 2)], shapes):
        a, b = (np.random.default_rng(len(s)).random(s, np.float32) + i for i, s in enumerate(each))
        results = runner(in1=b, in0=a)
        assert_same([results["out0"], results["out1"]], [a - b, a * 2])
        assert runner.get_output_details()["out0"]["shape"].tolist() == list(a.shape)


def test_a_real_signature():
    mine, real = (each.get_signature_runner() for each in both("tflm/hello_world_int8.tflite"))
    assert_same(mine.get_input_details(), real.get_input_details())
    x = np.arange(-128, 128, dtype=np.int8)[:, None]
    assert_same(mine(dense_input=x), real(dense_input=x))
    assert_same(mine.get_output_details(), real.get_output_details())


def test_signatures_share_their_variables(make):
    def graph(assigns):
        handle = Tensor(np.int32, stored_as="RESOURCE")
        x, old, y = (Tensor(np.float32, (2,)) for _ in range(3))
        nodes = [node("VAR_HANDLE", [], handle, "VarHandle", container="", shared_name="v")]
        nodes += [node("ASSIGN_VARIABLE", [handle, x], [])] * assigns
        nodes += [node("READ_VARIABLE", [handle], old), node("ADD", [old, x], y, "Add")]
        return Graph([x], [y], nodes)

    interpreter = make(model_content=write(graph(1), graph(0), signatures={"put": 0, "add": 1}))
    assert interpreter.get_signature_list()["add"] == {"inputs": ["in0"], "outputs": ["out0"]}
    put, add = map(interpreter.get_signature_runner, ("put", "add"))
    for value in (10, 20):
        put(in0=np.float32([value, 0]))
        assert add(in0=np.float32([1, 2]))["out0"].tolist() == [value + 1, 2]
    with pytest.raises(ValueError):
        interpreter.get_signature_runner()


def test_mistakes_raise_the_same_exceptions(make, tmp_path):
    def raises(kind, call, *arguments, **keywords):
        with pytest.raises(kind):
            call(*arguments, **keywords)

    data, x = write(difference(), signatures={"f": 0}), np.ones((1, 2), np.float32)
    raises(ValueError, make)
    raises(ValueError, make, str(tmp_path / "absent.tflite"))
    raises(ValueError, make, model_content=b"not a model at all")
    raises(ValueError, make, model_content=data, num_threads=0)
    interpreter = make(model_content=data)
    raises(RuntimeError, interpreter.invoke)
    raises(ValueError, interpreter.set_tensor, 0, x)
    interpreter.allocate_tensors()
    raises(ValueError, interpreter.set_tensor, 0, x.astype(np.float64))
    raises(ValueError, interpreter.set_tensor, 0, x[0])
    raises(ValueError, interpreter.get_tensor, 99)
    raises(RuntimeError, interpreter.resize_tensor_input, 0, [1, 3], strict=True)
    interpreter.resize_tensor_input(0, [1, 3])
    raises(RuntimeError, interpreter.invoke)
    raises(RuntimeError, interpreter.allocate_tensors)
    raises(ValueError, interpreter.get_signature_runner, "g")
    raises(ValueError, interpreter.get_signature_runner("f"), in0=x)
    raises(ValueError, interpreter.get_signature_runner("f"), in0=x, in2=x)


def test_custom_operators_fail_at_allocation(make):
    interpreter = make(str(shared("models/tflm/audio_preprocessor_int8.tflite")))
    with pytest.raises(RuntimeError, match="SignalWindow"):
        interpreter.allocate_tensors()


def test_what_has_no_counterpart_is_refused():
    with pytest.raises(ValueError, match="without delegates"):
        ours.load_delegate("libedgetpu.so.1")
    with pytest.raises(nnkiln.Error, match="intermediate"):
        ours.Interpreter(model_content=write(difference()), experimental_preserve_all_tensors=True)


def test_resizing_an_output_and_the_details_of_each_subgraph():
    def graph(operator, size):
        x, y = (Tensor(np.float32, (1, size), dynamic=(0,)) for _ in range(2))
        return Graph([x], [y], [node(operator, [x], y)])

    data, seen = write(graph("NEG", 2), graph("ABS", 5)), []
    for kind in (ours.Interpreter, litert.Interpreter):
        interpreter = kind(model_content=data)
        for index in (0, 1):
            interpreter.resize_tensor_input(index, [3, 2], strict=True)
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, np.ones((3, 2), np.float32))
        interpreter.invoke()
        details = [each for number in (0, 1) for each in interpreter.get_tensor_details(number)]
        seen.append([interpreter.get_tensor(1).tolist(), *(list(d["shape"]) for d in details)])
        with pytest.raises(ValueError):
            interpreter.get_tensor_details(2)
    assert seen[0] == seen[1]
