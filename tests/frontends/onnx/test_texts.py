"""Strings at a model's boundary, against ONNX Runtime: in Python, in CSV files and in C."""

import csv
import json
import pickle

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from exporting.boards import STRICT, tool
from frontends.onnx.domains import foreign_node
from frontends.onnx.graphs import parse, peer, run_peer
from onnx import helper

import nnkiln
from nnkiln.cli import main
from nnkiln.compat import onnxruntime as ort

CITIES = ["Oslo", "São Paulo", "12", "a,b"]
LABELS = ["stay", '=go "now"??/', "később"]
WORDS = np.array([["Oslo", "Rome"], ["12", ""], ["São Paulo", "Oslo"]], object)


def classifier():
    """As scikit-learn's exporter writes a pipeline. The label follows the city."""
    model = onnx.load_from_string(
        parse("""g (float[n, 1] age, string[n, 1] city) => (string[n] label, float[n, 3] scores) {
            hot = ai.onnx.ml.OneHotEncoder(city)  flat = Flatten(hot)
            x = Concat <axis = 1> (flat, age)
            best, scores = ai.onnx.ml.LinearClassifier(x)  label = Cast <to = 8> (best) }""")
    )
    weights = [9, 0, 0, 0, 0.01, 0, 9, 0, 9, 0.0, 0, 0, 9, 0, 0.02]
    given = {"coefficients": list(map(float, weights)), "intercepts": [0.0] * 3}
    for node, attributes in [(0, {"cats_strings": CITIES}), (3, given)]:
        model.graph.node[node].attribute.extend(
            map(helper.make_attribute, *zip(*attributes.items(), strict=True))
        )
    model.graph.node[3].attribute.append(helper.make_attribute("classlabels_strings", LABELS))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return model.SerializeToString()


FEED = {
    "age": np.float32([[30], [41], [52], [63], [7]]),
    "city": np.array([*CITIES, "Oslo Fjord Centre"], object)[:, None],
}
EXPECTED = run_peer(classifier(), FEED)[0].tolist()
NUMBERS = np.int64([[3, 0], [1, 7]])


@pytest.mark.parametrize(
    ("operator", "version", "x", "attributes"),
    [
        ("LabelEncoder", 2, WORDS, {"keys_strings": CITIES, "values_int64s": [4, 5, 6, 7]}),
        ("LabelEncoder", 2, WORDS, {"keys_strings": ["", "Oslo"], "values_floats": [0.5, 2.0]}),
        ("LabelEncoder", 2, WORDS, {"keys_strings": CITIES[:3], "values_strings": LABELS}),
        ("LabelEncoder", 2, NUMBERS, {"keys_int64s": [1, 3], "values_strings": ["x", "y"]}),
        ("LabelEncoder", 1, WORDS, {"classes_strings": CITIES, "default_int64": 9}),
        ("LabelEncoder", 1, NUMBERS, {"classes_strings": CITIES, "default_string": "none"}),
        ("CategoryMapper", 1, WORDS, {"cats_strings": CITIES, "cats_int64s": [8, 3, 1, 0]}),
        ("CategoryMapper", 1, NUMBERS, {"cats_strings": CITIES, "cats_int64s": [8, 3, 1, 0]}),
        ("OneHotEncoder", 1, WORDS, {"cats_strings": CITIES}),
    ],
)
def test_encoders(operator, version, x, attributes):
    data, feed = foreign_node("ai.onnx.ml", version, operator, [x], attributes=attributes)
    [expected] = run_peer(data, feed)
    model = onnx.load_from_string(data)
    model.graph.output[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(
        expected.dtype
    )
    [actual] = ort.InferenceSession(model.SerializeToString()).run(None, feed)
    assert actual.dtype == expected.dtype and actual.tolist() == expected.tolist()


def test_every_way_to_run():
    assert set(EXPECTED) == set(LABELS)
    model = nnkiln.load(classifier())
    assert [str(info) for info in (model.inputs[1], model.outputs[0])] == ["str[n, 1]", "str[n]"]
    columns = {name: column.ravel().tolist() for name, column in FEED.items()}
    for labels in (
        model(FEED["age"], FEED["city"].astype(str))[0],
        model(FEED["age"], FEED["city"].tolist())[0],
        model.run_many([FEED])[0]["label"],
        model.submit(FEED).result()["label"],
        model(columns)["label"],
        pickle.loads(pickle.dumps(model)).run(FEED)["label"],
    ):
        assert labels.tolist() == EXPECTED
    described = [
        [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
        for session in (ort.InferenceSession(classifier()), peer(classifier()))
    ]
    assert described[0] == described[1]


def test_what_is_refused():
    model = nnkiln.load(classifier())
    for city, came in [(np.int64([[12]]), "int"), ([[None]], "NoneType"), ([[b"Oslo"]], "bytes")]:
        with pytest.raises(nnkiln.InvalidInput, match=f"'city' holds {came}, but .* str"):
            model([[1.0]], city)
    with pytest.raises(nnkiln.Unsupported, match="'city' holds strings"):
        model.burst()
    for body, output, cause in [
        ("y = StringNormalizer(x)", "string", "ai.onnx.StringNormalizer is not supported"),
        ("y = Cast <to = 1> (x)", "float", "Cast is not supported for strings"),
        ("y = Identity(x)", "string", "hands on the strings of an input"),
        ("y = Equal(x, x)", "bool", "cannot be compared"),
    ]:
        with pytest.raises(nnkiln.Unsupported, match=cause):
            nnkiln.load(parse(f"g (string[2] x) => ({output}[2] y) {{ {body} }}", 19))


def scored(folder, text, *flags, encoding="utf-8"):
    (folder / "m.onnx").write_bytes(classifier())
    (folder / "t.csv").write_text(text, encoding)
    arguments = ["run", folder / "m.onnx", folder / "t.csv", "-o", folder / "out.csv", *flags]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    if result.exit_code:
        return result.stderr
    with open(folder / "out.csv", encoding="utf-8") as lines:
        return [row["label"].removeprefix("'") for row in csv.DictReader(lines)]


CLEAN = 'age,city\n30,Oslo\n41,São Paulo\n52,12\n63,"a,b"\n7,Oslo Fjord Centre\n'
SAVED = (
    "Customers, 2024\n\nID;City;Age\n1;OSLO;30,0\n2; são paulo ;41\n\n3;12;52\n4;a,b;63\n"
    "5;Oslo Fjord Centre;7\nTotal;;193\n"
)


def test_csv_files(tmp_path):
    assert scored(tmp_path, CLEAN) == scored(tmp_path, SAVED) == EXPECTED
    assert scored(tmp_path, CLEAN + CLEAN[9:] * 4000) == EXPECTED * 4001
    assert "--encoding" in scored(tmp_path, CLEAN, encoding="cp1252")
    assert scored(tmp_path, CLEAN, "--encoding", "cp1252", encoding="cp1252") == EXPECTED


def test_a_table_of_text_alone_and_the_other_commands(tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
        assert not result.exit_code, result.output
        return json.loads(result.stdout)

    path, mapping = tmp_path / "m.onnx", {"keys_strings": CITIES, "values_int64s": [4, 5, 6, 7]}
    path.write_bytes(foreign_node("ai.onnx.ml", 2, "LabelEncoder", [WORDS], attributes=mapping)[0])
    (tmp_path / "t.csv").write_text("from\tto\nOslo\tRome\n12\tOslo\nBonn\tBonn\n")
    assert run("run", path, tmp_path / "t.csv")["outputs"]["y0"]["values"] == [
        [4, -1],
        [6, 4],
        [-1, -1],
    ]
    path.write_bytes(classifier())
    (tmp_path / "t.json").write_text(json.dumps({name: x.tolist() for name, x in FEED.items()}))
    assert run("run", path, tmp_path / "t.json")["outputs"]["label"]["values"] == EXPECTED
    assert run("inspect", path)["inputs"][1]["dtype"] == "str"
    assert (
        run("verify", path)["agrees"] and run("verify", path, "--against", "onnxruntime")["agrees"]
    )
    assert run("bench", path, "--seconds", "0.01")["inputs"]["city"] == [1, 1]


def test_an_export_carries_the_strings(tmp_path):
    shapes = {"age": (1, 1), "city": (1, 1)}
    nnkiln.export(classifier(), tmp_path, name="net", shapes=shapes, self_test=True)
    (tmp_path / "user.c").write_text(r"""
        #include <stdio.h>
        #include <string.h>
        #include "net.h"
        int main(int count, char **words) {
            _Alignas(NET_WORKSPACE_ALIGN) static char workspace[NET_WORKSPACE_BYTES + 1];
            float age = 7, scores[3];
            uint32_t city = 0, label;
            while (city < NET_TEXTS && strcmp(net_text(city), words[count - 1])) city++;
            if (net_run((const void *[]){&age, &city}, (void *[]){&label, scores}, 0, workspace))
                return 1;
            return printf("%s", net_text(label)) < 0;
        }""")
    for program in ("user", "main"):
        tool("gcc", "-std=c11", *STRICT, f"{program}.c", "libnet.a", "-o", program, folder=tmp_path)
    assert [tool(str(tmp_path / "user"), city) for city in FEED["city"].ravel()] == EXPECTED
    assert "ok" in tool(str(tmp_path / "main"))
