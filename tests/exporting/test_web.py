"""WebAssembly and its loader, in Node.js and in Chromium."""

import contextlib
import functools
import http.server
import json
import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import Future

import numpy as np
import pytest
from exporting.boards import BOARDS, tool
from exporting.test_interface import AWKWARD, unary
from exporting.test_models import answers, tiny
from frontends.onnx.test_texts import FEED, classifier
from graphs import assert_matches
from support import ROOT, absent, large_model, shared

import nnkiln


def in_node(folder, script):
    start = 'import { load } from "./model.mjs"; const model = await load();'
    return tool("node", "--input-type=module", "-e", start + script, folder=folder).splitlines()


def test_minilm_at_any_length_in_little_code(tmp_path):
    model = nnkiln.load(path := large_model("minilm.onnx"))
    exported = nnkiln.export(path, tmp_path, target="wasm32")
    ids = [np.random.default_rng(0).integers(0, 9999, shape) for shape in ((1, 5), (3, 41))]
    calls = [[x, x * 0 + 1, x * 0] for x in ids]
    for call, (code, actual) in zip(
        calls, BOARDS["wasm32"].run(exported, calls, model.outputs), strict=True
    ):
        assert code == 0
        assert_matches(actual, [model(*call)], 1e-5)
    assert exported.code_bytes < 150_000


def test_strings_cross_the_boundary(tmp_path):
    model, call = nnkiln.load(classifier()), [FEED["age"], FEED["city"].astype(str)]
    exported = nnkiln.export(classifier(), tmp_path, target="wasm32")
    ((_, (labels, scores)),) = BOARDS["wasm32"].run(exported, [call], model.outputs)
    expected = model(*call)
    assert labels.tolist() == expected[0].tolist()
    assert_matches([scores], expected[1:], 1e-6)


def test_each_model_has_a_state_that_reset_restores(tmp_path):
    nnkiln.export(shared("models/tflm/mnist_lstm_float.tflite"), tmp_path, target="wasm32")
    first, second, other, again = in_node(
        tmp_path,
        """const [{ name, shape }] = model.inputs;
        const x = { [name]: { data: new Float32Array(784).fill(0.1), shape } };
        const kept = [model.run(x), model.run(x), (await load("model.wasm")).run(x)];
        model.reset();
        for (const y of [...kept, model.run(x)]) console.log(String(Object.values(y)[0].data));""",
    )
    assert first == other == again != second


@pytest.mark.parametrize("name", ["x", "__proto__", AWKWARD])
def test_wrong_inputs_are_named(name, tmp_path):
    shapes = {name: (nnkiln.Dim("n", 1, 4), 2)}
    nnkiln.export(unary("Neg", ("n", 2), x=name), tmp_path, target="wasm32", shapes=shapes)
    said = in_node(
        tmp_path,
        """const [{ name }] = model.inputs, two = new Float32Array([1, 2]);
        const given = (data, shape) => Object.fromEntries([[name, { data, shape }]]);
        for (const inputs of [
            given(two, [1, 2]), undefined, given([1, 2], [1, 2]), given(two, [2]),
            given(two, [2, 2]), given(two, [0.5, 2]), given(new Float32Array(10), [5, 2]),
            { ...given(two, [1, 2]), z: 1 },
        ]) {
            try { console.log(JSON.stringify(String(model.run(inputs).y.data))); }
            catch (error) { console.log(JSON.stringify(String(error))); }
        }""",
    )
    assert [json.loads(line).replace(name, "x") for line in said] == [
        "-1,-2",
        *['TypeError: input "x" must be { data: Float32Array, shape: number[] }'] * 2,
        'RangeError: input "x" is [2], not float32[n, 2]',
        'RangeError: input "x" is [2,2], but has 2 elements',
        'RangeError: input "x" is [0.5,2], not float32[n, 2]; n is 0.5',
        'RangeError: dimension "n" is 5, not from 1 to 4',
        "TypeError: the inputs are [x], not [x,z]",
    ]
    assert f"  {json.dumps(name)}: Tensor<Float32Array>;" in (tmp_path / "model.d.mts").read_text()


@contextlib.contextmanager
def served(folder):
    """Yields the address, and the future of what a page posts."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            self.server.posted.set_result(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(204)
            self.end_headers()

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.posted = Future()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.posted
        finally:
            server.shutdown()


def in_chromium(folder, page):
    """What the page posts."""
    if not shutil.which("chromium"):
        absent("chromium is not installed")
    (folder / "index.html").write_text(page)
    quiet = ("gpu", "quic", "component-update", "background-networking", "sync")
    flags = ["--headless", "--no-first-run", *(f"--disable-{part}" for part in quiet)]
    flags += [f"--user-data-dir={folder / 'profile'}", *["--no-sandbox"] * (os.getuid() == 0)]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with (
        served(folder) as (address, posted),
        subprocess.Popen(["chromium", *flags, address], stderr=subprocess.DEVNULL) as browser,
    ):
        try:
            return json.loads(posted.result(timeout=120))
        finally:
            browser.terminate()


DRAWING = """<script type="module">
    import { load } from "./model.mjs";
    const [pad, verdict] = ["canvas", "output"].map((tag) => document.querySelector(tag));
    while (verdict.value !== "Ready.") await new Promise((go) => setTimeout(go, 20));
    const verdicts = DIGITS.map((stroke) => {
        document.querySelector("button").click();
        const { left, top } = pad.getBoundingClientRect();
        stroke.forEach(([x, y], index) => {
            const place = { clientX: left + x, clientY: top + y, buttons: 1 };
            pad.dispatchEvent(new PointerEvent(index ? "pointermove" : "pointerdown", place));
        });
        return verdict.value;
    });
    const model = await load(), [{ name, shape }] = model.inputs;
    const [y] = Object.values(model.run({ [name]: { data: new Int8Array(SPEECH), shape } }));
    fetch("/", { method: "POST", body: JSON.stringify([verdicts, [...y.data]]) });
</script>"""


def test_in_a_browser_the_page_reads_digits_and_integers_are_exact(tmp_path):
    nnkiln.export(ROOT / "examples/digits/digits.onnx", tmp_path, name="digits", target="wasm32")
    nnkiln.export(tiny("kws_int8"), tmp_path, target="wasm32")
    ((speech,), _), ((expected,), _) = answers(tiny("kws_int8"))
    ring = [[140 + 60 * np.sin(a), 140 - 90 * np.cos(a)] for a in np.linspace(0, 2 * np.pi, 20)]
    two = [[80, 70], [120, 40], [170, 60], [170, 110], [90, 220], [200, 220]]
    seven = [[60, 40], [190, 40], [140, 130], [110, 230]]
    script = DRAWING.replace("DIGITS", json.dumps([ring, two, seven]))
    script = script.replace("SPEECH", json.dumps(speech.ravel().tolist()))
    verdicts, scores = in_chromium(
        tmp_path, (ROOT / "examples/export/digits.html").read_text() + script
    )
    assert re.findall(r"\d", " ".join(verdicts)) == ["0", "2", "7"]
    assert scores == expected.ravel().tolist()
