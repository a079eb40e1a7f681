"""Tables past the head that shows their layout. The oracle is the same file, read as one head."""

import tracemalloc

import numpy as np
import pytest

from nnkiln import InvalidInput, Quantization, TensorInfo
from nnkiln.tools.data import tables
from nnkiln.tools.data.files import File, Hints
from nnkiln.tools.data.inputs import read_inputs
from nnkiln.tools.data.tables import bulk, numbers

VALUES = np.random.default_rng(0).integers(-(10**5), 10**5, (300, 3)) / 64
LINES = [",".join(map(str, row)) for row in VALUES]
HEADER = "width,height,depth"
FEATURES = TensorInfo("x", np.dtype("float32"), ("n", 3))


def with_line(at, line, lines=(HEADER, *LINES)):
    return [*lines[:at], line, *lines[at:]]


def read(path, info=FEATURES, **hints):
    try:
        return read_inputs([str(path)], [info], Hints(**hints))["x"].tolist()
    except InvalidInput as error:
        return str(error)


@pytest.fixture
def both_ways(tmp_path, monkeypatch):
    def compare(lines, info=FEATURES, end="\n", encoding="utf-8", **hints):
        path = tmp_path / "table.csv"
        path.write_bytes((end.join(lines) + end).encode(encoding))
        whole = read(path, info, **hints)
        with monkeypatch.context() as patch:
            patch.setattr(tables, "HEAD_CHARACTERS", 600)
            patch.setattr(bulk, "BLOCK_CHARACTERS", 1500)
            assert read(path, info, **hints) == whole
        return whole

    return compare


HARMLESS = {
    "plain": LINES,
    "title": ["Sales, by month", "", HEADER, *LINES],
    "semicolons": [line.replace(",", ";").replace(".", ",") for line in (HEADER, *LINES)],
    "tabs": [line.replace(",", "\t") for line in LINES],
    "spaces": ["  " + line.replace(",", "   ") for line in LINES],
    "quoted": ['"' + line.replace(",", '","') + '"' for line in (HEADER, *LINES)],
    "last separator": [line + "," for line in (HEADER, *LINES)],
    "labels": ["name," + HEADER, *(f'"cat, {i}\nand dog",{line}' for i, line in enumerate(LINES))],
    "comment": with_line(200, "# calibrated again"),
    "blank line": with_line(200, ""),
    "second header": with_line(150, HEADER),
    "footer": [HEADER, *LINES, *[",,"] * 200, "End of report", "\x1a"],
    "total": ["name," + HEADER, *(f"cat,{line}" for line in LINES), "Total,1,2,3", ",,,"],
    "pandas twice": with_line(
        150, ",0,1,2", [",0,1,2", *(f"{i},{x}" for i, x in enumerate(LINES))]
    ),
    "minus signs": [*LINES[:200], *(line.replace("-", "−") for line in LINES[200:])],
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_file_as_saved_gives_the_clean_numbers(name, both_ways):
    assert both_ways(HARMLESS[name]) == VALUES.tolist()


def test_windows_text(both_ways):
    assert both_ways(HARMLESS["title"], end="\r\n", encoding="utf-16") == VALUES.tolist()


@pytest.mark.parametrize("line", ["1,,3", "1,2", "1,two,3", ",,", "NA,NA,NA", "1,2,1_0"])
def test_a_late_mistake_is_named_by_its_line(line, both_ways):
    assert "line 251" in both_ways(with_line(250, line))


def test_a_late_row_with_more_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "HEAD_CHARACTERS", 600)
    (path := tmp_path / "table.csv").write_text("\n".join(with_line(250, "1,2,3,4")))
    assert "line 251 has 4 cells" in read(path)


def test_one_column(both_ways):
    column, info = [str(value) for value in VALUES[:, 0]], TensorInfo("x", VALUES.dtype, ("n", 1))
    assert "line 251 is empty" in both_ways(with_line(250, "", column), info)
    assert both_ways(column, info, end="\n\n") == VALUES[:, :1].tolist()


def test_flags_and_a_total_that_is_data(both_ways):
    assert both_ways(with_line(250, ",,"), skip_empty_rows=True) == VALUES.tolist()
    chosen = both_ways([HEADER, *LINES], columns=("depth", "width", "depth"))
    assert chosen == VALUES[:, [2, 0, 2]].tolist()
    assert len(both_ways(with_line(250, "Sum,1,2,3", HARMLESS["total"]))) == len(LINES) + 1


def test_long_integers_and_quantised_inputs(both_ways):
    lines = [f"{2**62 + i},{i},7" for i in range(300)]
    assert both_ways(lines, TensorInfo("x", np.dtype("int64"), ("n", 3)))[-1][0] == 2**62 + 299
    info = TensorInfo("x", np.dtype("int8"), ("n", 3), Quantization(0.5, 0))
    whole = [f"{i % 50},9,4" for i in range(300)]
    assert "--values" in both_ways(whole, info)
    assert both_ways(whole, info, values="stored")[1] == [1, 9, 4]
    assert both_ways([*whole, "0.5,1,1"], info)[1] == [2, 18, 8]


def test_named_columns_and_a_run(cli, onnx_file, tmp_path):
    model = onnx_file("(float[n] depth, float[n] width) => (float[n] y) { y = Sub(width, depth) }")
    (path := tmp_path / "table.csv").write_text("\n".join([HEADER, *LINES * 30]))
    cli("run", model, path, "-o", tmp_path / "y.npy")
    expected = np.tile(VALUES[:, 0] - VALUES[:, 2], 30)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), expected)


def test_neither_memory_nor_the_work_in_python_grows(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "HEAD_CHARACTERS", 2000)
    monkeypatch.setattr(bulk, "BLOCK_CHARACTERS", 20_000)
    cells, parse = [], numbers.NumberReader._number
    monkeypatch.setattr(numbers.NumberReader, "_number", lambda *a: cells.append(1) or parse(*a))
    (path := tmp_path / "table.csv").write_text("\n".join([*LINES * 300, "# half", *LINES * 300]))
    tracemalloc.start()
    try:
        assert tables.read_table(File(path), FEATURES, [FEATURES]).shape == (180_000, 3)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 5
    finally:
        tracemalloc.stop()
    assert len(cells) < 300
