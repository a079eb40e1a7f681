"""Small models for the runtime's tests, and a run that lasts until a test lets it end."""

import functools
import gc
import subprocess
import sys
import textwrap
import time

import numpy as np
from onnx import parser
from support import ROOT, shared

# Long enough for a loaded machine. A test that passes never waits this long.
PATIENCE = 60

_GRAPHS = {
    "identity": "(float[n] x) => (float[n] y) { y = Identity(x) }",
    "affine": """(int32[1] x) => (int32[1] y) <int32[1] three = {3}, int32[1] four = {4}>
        { thrice = Mul(x, three) y = Add(thrice, four) }""",
    "times": "(float[n] a, float[n] b) => (float[n] y) { y = Mul(a, b) }",
    "pair": "(float[n, 3] x) => (float[n, 3] neg, float[n, 3] abs) { neg = Neg(x) abs = Abs(x) }",
    "largest": "(uint8[n] x) => (uint8[1] y) { y = ReduceMax(x) }",
    "grid": "(int16[rows, columns] x) => (int16[rows, columns] y) { y = Add(x, x) }",
    "pick": "(float[4] x, int64[n] at) => (float[n] y) { y = Gather(x, at) }",
    "nonzero": """(int32[n] x) => (int64[1, k] at, int32[n] twice)
        { at = NonZero(x) twice = Add(x, x) }""",
    "sum_over": """(float[2, 3] x, int64[1] axis) => (float[k] y)
        { y = ReduceSum<keepdims = 0>(x, axis) }""",
    "running_sum": """(float[n] x, float[n] before) => (float[n] y, float[n] after)
        { after = Add(x, before) y = Neg(after) }""",
    "history": """(float[1] x, float[n] past) => (float[m] present)
        { present = Concat<axis = 0>(past, x) }""",
    "square": "(float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }",
    "fold": """(float[n] x) => (float[k, 2] y)
        { shape = Constant<value = int64[2] {-1, 2}>() y = Reshape(x, shape) }""",
    "huge": """(float[1] x) => (float[a, b] y) {
        shape = Constant<value = int64[2] {2000000000, 2000000000}>()
        y = Expand(x, shape)
    }""",
    "gate": """(int64[1] mark, int64[2] shut) => (int64[1] begun, int64[1] y) {
        begun = Add(mark, mark)
        go = Constant<value = bool {1}>()
        y = Loop("", go, begun) <body = g (int64 i, bool c, int64[1] v) => (bool on, int64[1] w) {
            two = Constant<value = int64 {2}>()
            at = Mod(i, two)
            flag = Gather(shut, at)
            on = Cast<to = 9>(flag)
            w = Identity(v)
        }>
    }""",
}


@functools.cache
def source(name):
    if name not in _GRAPHS:
        return shared(f"models/odp/{name}.onnx").read_bytes()
    header = '<ir_version: 9, opset_import: ["" : 18]>'
    return parser.parse_model(f"{header} {name} {_GRAPHS[name]}").SerializeToString()


def loaded(runtime, graph, **options):
    model = runtime.create(source(graph), **options)
    model.load()
    return model


def x_of(number):
    """Inputs for `simple_linear`, which gives 3x + 4."""
    return {"x": np.array([number], np.int32)}


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.001)


class Gate:
    """Arguments for the model "gate", whose loop spins until `open` changes its input."""

    def __init__(self):
        self.inputs = {"mark": np.ones(1, np.int64), "shut": np.ones(2, np.int64)}
        self.out = {"begun": np.zeros(1, np.int64)}

    def occupy(self, model, **options):
        """A job that a worker has begun."""
        job = model.submit(self.inputs, out=self.out, **options)
        self.await_begun()
        return job

    def await_begun(self):
        eventually(lambda: self.out["begun"][0])

    def open(self):
        self.inputs["shut"][:] = 0


def resident_bytes():
    import psutil

    return psutil.Process().memory_info().rss


def run_script(*texts, arguments=()):
    """The output of a fresh interpreter, which must exit cleanly and quietly."""
    script = "".join(map(textwrap.dedent, texts))
    # From 3.12 on, Python warns of every fork in a process with threads.
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, *arguments]
    done = subprocess.run(
        command, cwd=ROOT / "tests", capture_output=True, text=True, timeout=2 * PATIENCE
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def python_frames(function, *arguments, **options):
    """The names of the Python functions that a call enters."""
    names = []

    def note(frame, event, _):
        if event == "call":
            names.append(frame.f_code.co_name)

    gc.disable()
    sys.setprofile(note)
    try:
        function(*arguments, **options)
    finally:
        sys.setprofile(None)
        gc.enable()
    return names
