"""What goes into the cache folder, what counts as a hit, and what is thrown out."""

import errno
import os
import stat
import sys

import numpy as np
import pytest
from loading.models import ONE, counts, flip, save, scaling, summing, with_external_weights
from support import needs_links, needs_posix, shared

import nnkiln
from nnkiln.program import cache
from nnkiln.program.cache import Cache

KEYS = [bytes([number]) * 32 for number in range(8)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NNKILN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_key_is_the_content_and_not_its_place(folder, tmp_path):
    model = scaling(2)
    sources = [save(model, tmp_path / "a"), save(model, tmp_path / "b"), model.SerializeToString()]
    loaded = [nnkiln.load(source) for source in (*sources, model)]
    assert list(map(counts, loaded)) == [(1, 0), (0, 1), (0, 1), (0, 1)]
    assert all(model(ONE).tolist() == [2, 3, 4, 5] for model in loaded)
    assert counts(nnkiln.load(model, cache=False)) == (1, 0)


def test_only_options_that_shape_the_code_are_in_the_key(folder):
    options = [
        {"constants": {"axes": [0]}},
        {"constants": {"axes": [1]}},
        {"constants": {"axes": [1]}, "shapes": {"x": (2, 3)}},
        {"constants": {"axes": [1]}, "shapes": {"x": (nnkiln.Dim("rows", max=2), 3)}},
    ]
    assert [counts(nnkiln.load(summing(), **each)) for each in options] == [(1, 0)] * 4
    settings = {"threads": 2, "denormals": "keep", "loop_timeout": 1}
    assert [counts(nnkiln.load(summing(), **each, **settings)) for each in options] == [(0, 1)] * 4


def test_a_hit_is_described_as_a_miss_is(folder):
    path = shared("models/mlperf_tiny/ad01_int8.tflite")
    first, second = nnkiln.load(path), nnkiln.load(path)
    assert (second.inputs, second.outputs, counts(second)) == (first.inputs, first.outputs, (0, 1))
    assert counts(nnkiln.load(path, rounding="micro")) == (1, 0)
    with pytest.raises(nnkiln.InvalidInput):
        nnkiln.load(path, rounding="up")


@needs_links
@pytest.mark.parametrize("in_attribute", [False, True])
def test_external_data_is_in_the_key(folder, tmp_path, in_attribute):
    path = save(with_external_weights("link", in_attribute=in_attribute), tmp_path / "m.onnx")
    link = tmp_path / "link"
    for name, value, expected in [
        ("a", 1, (1, 0)),
        ("a", 2, (1, 0)),
        ("b", 3, (1, 0)),
        ("b", 1, (0, 1)),
    ]:
        np.full(4, value, np.float32).tofile(tmp_path / name)
        link.unlink(missing_ok=True)
        link.symlink_to(name)
        model = nnkiln.load(path)
        assert (model(ONE)[0], counts(model)) == (value, expected)
    with pytest.raises(nnkiln.InvalidModel, match="from its path"):
        nnkiln.load(path.read_bytes())
    link.unlink()
    with pytest.raises(nnkiln.InvalidModel, match="missing"):
        nnkiln.load(path)


@needs_links
def test_a_hit_does_not_let_external_data_leave_the_folder(folder, tmp_path):
    inner = tmp_path / "inner"
    inner.mkdir()
    path = save(with_external_weights("w"), inner / "m.onnx")
    np.ones(4, np.float32).tofile(inner / "w")
    nnkiln.load(path)
    (inner / "w").rename(tmp_path / "w")
    (inner / "w").symlink_to(tmp_path / "w")
    with pytest.raises(nnkiln.InvalidModel, match="outside"):
        nnkiln.load(path)


def test_variants_outlive_the_file_but_never_come_from_another(folder, tmp_path):
    path = save(summing(), tmp_path / "m.onnx")
    x = np.ones((2, 3), np.float32)
    model = nnkiln.load(path)
    path.unlink()
    assert model(x, [0]).tolist() == [2, 2, 2]
    model = nnkiln.load(save(summing(), path))
    flip(path, -1)
    with pytest.raises(nnkiln.InvalidState, match="changed"):
        model(x, [1])


@needs_posix
def test_a_pipe_is_a_source(folder):
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(scaling(2).SerializeToString())
    with open(reading, "rb"):
        assert nnkiln.load(f"/dev/fd/{reading}")(ONE)[0] == 2


def test_any_damage_is_a_miss(tmp_path):
    store = Cache(str(tmp_path))
    store.put(KEYS[0], "", b"content")
    (path,) = tmp_path.iterdir()
    intact = path.read_bytes()
    for offset in range(len(intact)):
        flip(path, offset)
        assert store.get(KEYS[0]) is None
        path.write_bytes(intact[:offset])
        assert store.get(KEYS[0]) is None
        path.write_bytes(intact)
    assert store.get(KEYS[0]) == b"content"


@pytest.mark.parametrize(
    "make",
    [
        os.mkdir,
        pytest.param(lambda path: os.mkfifo(path), marks=needs_posix),
        pytest.param(lambda path: path.symlink_to("nowhere"), marks=needs_links),
    ],
)
def test_something_else_under_an_entrys_name_is_a_miss(tmp_path, make):
    make(tmp_path / f"{KEYS[0].hex()}.kiln")
    store = Cache(str(tmp_path))
    assert store.get(KEYS[0]) is None
    store.put(KEYS[0], "", 1)
    assert len(list(tmp_path.iterdir())) == 1


@needs_posix
def test_files_are_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        nnkiln.load(scaling(2))
    finally:
        os.umask(before)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    for path in folder.iterdir():
        path.chmod(0o666)
    assert counts(nnkiln.load(scaling(2))) == (1, 0)


@needs_posix
@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_a_folder_that_others_can_write_is_not_used(folder, mode):
    nnkiln.load(scaling(2))
    entries = set(folder.iterdir())
    folder.chmod(mode)
    with pytest.warns(RuntimeWarning, match="others can write"):
        assert [counts(nnkiln.load(scaling(n))) for n in (2, 3)] == [(1, 0)] * 2
    assert set(folder.iterdir()) == entries


@needs_posix
def test_another_users_folder_is_not_used(tmp_path, monkeypatch):
    store = Cache(str(tmp_path))
    store.put(KEYS[0], "", 1)
    if os.geteuid() == 0:
        os.chown(tmp_path, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(RuntimeWarning, match="others can write"):
        assert store.get(KEYS[0]) is None


def test_a_read_only_disk_still_gives_hits(folder, monkeypatch):
    """Permissions do not stop root, so the file system's answer is imitated."""
    nnkiln.load(scaling(2))
    real_open = os.open

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    def read_only(path, flags, *rest, **named):
        return refuse() if flags & os.O_CREAT else real_open(path, flags, *rest, **named)

    monkeypatch.setattr(os, "open", read_only)
    monkeypatch.setattr(os, "utime", refuse)
    assert [counts(nnkiln.load(scaling(n))) for n in (2, 3, 3)] == [(0, 1), (1, 0), (1, 0)]


def test_a_folder_that_cannot_be_made_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert nnkiln.load(scaling(2), cache=tmp_path / "file" / "cache")(ONE)[0] == 2


def test_the_least_recently_used_goes_first(tmp_path, monkeypatch):
    monkeypatch.setenv("NNKILN_CACHE_MAX_BYTES", "35K")
    (tmp_path / "notes.kiln").write_bytes(bytes(50_000))
    store = Cache(str(tmp_path))
    for key in KEYS[:3]:
        store.put(key, "", bytes(10_000))
    store.get(KEYS[0])
    store.put(KEYS[3], "", bytes(10_000))
    store.put(KEYS[4], "", bytes(40_000))  # too large to keep, so it displaces nothing
    assert [store.get(key) is not None for key in KEYS[:5]] == [True, False, True, True, False]
    store.clear()
    assert os.listdir(tmp_path) == ["notes.kiln"]


def test_many_small_entries_stay_under_the_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("NNKILN_CACHE_MAX_BYTES", "20000")
    store = Cache(str(tmp_path))
    for number in range(200):
        store.put(bytes([number]) * 32, "", number)
        assert sum(entry.size for entry in store.entries()) <= 20000
    assert len(store.entries()) > 90


def test_a_model_outlives_its_entry(folder):
    nnkiln.load(scaling(2, 100_000))
    model = nnkiln.load(scaling(2, 100_000))
    Cache(str(folder)).clear()
    assert model(ONE)[-1] == 100_001


@needs_posix
def test_the_default_folder(monkeypatch):
    monkeypatch.delenv("NNKILN_CACHE_DIR")
    monkeypatch.setenv("HOME", "/home/me")
    usual = "Library/Caches" if sys.platform == "darwin" else ".cache"
    for base, expected in [("/xdg", "/xdg/nnkiln"), ("relative", f"/home/me/{usual}/nnkiln")]:
        monkeypatch.setenv("XDG_CACHE_HOME", base)
        assert cache.open_cache(True).folder == expected


def test_bad_settings_are_refused(monkeypatch):
    for option in (None, 1, "", b"folder"):
        with pytest.raises(nnkiln.InvalidInput, match="cache must be"):
            nnkiln.load(scaling(2), cache=option)
    monkeypatch.setenv("NNKILN_CACHE_MAX_BYTES", "lots")
    with pytest.raises(nnkiln.InvalidInput, match="NNKILN_CACHE_MAX_BYTES"):
        nnkiln.load(scaling(2))
