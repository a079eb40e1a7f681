"""The cache as separate processes meet it."""

import os
import shutil
import signal
import time

import numpy as np
import pytest
from loading.models import flip, save, scaling, summing
from loading.processes import Installation, finish
from support import needs_posix, needs_proc, shared

from nnkiln import targets
from nnkiln.program.cache import Cache

RUN = """
    model = nnkiln.load("model", target=os.environ.get("TARGET", "host"))
    y = model(np.ones(1, np.float32))
    report(first=y[0].item(), last=y[-1].item(), compiles=model.stats().compiles)
"""
SIZE = 100_000  # weights enough to be mapped
HIT = {"first": 2, "last": SIZE + 1, "compiles": 0, "heavy": []}


@pytest.fixture(scope="module")
def shared_installation(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("processes"))


@pytest.fixture
def home(shared_installation):
    shutil.rmtree(shared_installation.cache, ignore_errors=True)
    write_scaling(2, shared_installation.folder / "model")
    return shared_installation


def write_scaling(factor, path):
    save(scaling(factor, SIZE), path)


def assert_compiled(report):
    assert {**report, "heavy": []} == {**HIT, "compiles": 1}


def programs(folder):
    return [path for path in folder.glob("*.kiln") if path.stat().st_size > 4 * SIZE]


@needs_proc
def test_a_hit_maps_its_weights_and_imports_no_compiler(home):
    assert_compiled(home.run(RUN))
    assert home.run(RUN) == HIT
    report = home.run("""
        model = nnkiln.load("model")
        held = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        maps = Path("/proc/self/maps").read_text()
        del model
        import gc; gc.collect()
        report(held=held, maps=maps, later=Path("/proc/self/maps").read_text())
    """)
    (entry,) = programs(home.cache)
    assert entry.name in report["maps"] and entry.name not in report["later"]
    assert not [name for name in report["held"] if name.endswith((".kiln", "/model"))]


def test_eight_processes_race_on_an_empty_cache(home):
    wait = """
    import nnkiln.compiler.pipeline, nnkiln.frontends.onnx, time
    Path(f"{os.getpid()}.ready").touch()
    while not Path("go").exists():
        time.sleep(0.005)
    """
    racers = [home.start(wait + RUN) for _ in range(8)]
    while len(list(home.folder.glob("*.ready"))) < 8 and all(p.poll() is None for p in racers):
        time.sleep(0.02)
    (home.folder / "go").touch()
    assert {(r["first"], r["last"]) for r in map(finish, racers)} == {(2, SIZE + 1)}
    assert {path.suffix for path in home.cache.iterdir()} == {".kiln"}
    assert len(programs(home.cache)) == 1
    assert home.run(RUN) == HIT


@needs_posix
def test_a_writer_dies_in_mid_write(home):
    """The kernel ends the process when the file passes the limit, with no chance to tidy up."""
    limit = f"""
    import resource, signal
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, ({2 * SIZE}, {2 * SIZE}))
    """
    victim = home.start(limit + RUN, PYTHONDONTWRITEBYTECODE="1")
    victim.communicate()
    (remnant,) = home.cache.glob("*.unfinished")
    assert (victim.returncode, remnant.stat().st_size) == (-signal.SIGXFSZ, 2 * SIZE)
    assert_compiled(home.run(RUN))
    assert home.run(RUN) == HIT
    assert remnant.exists()  # for all that others know, its writer is still at work
    os.utime(remnant, (0, 0))
    Cache(str(home.cache)).prune(2**40)
    assert not remnant.exists()


@needs_posix
def test_a_full_disk_costs_only_time(home):
    """Python ignores the limit's signal, so each write fails part of the way through."""
    limit = """
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    """
    assert_compiled(home.run(limit + RUN, PYTHONDONTWRITEBYTECODE="1"))
    assert not list(home.cache.iterdir())


def test_a_flipped_byte_in_the_code_or_the_weights_is_a_miss(home):
    home.run(RUN)
    (entry,) = programs(home.cache)
    intact = entry.read_bytes()
    text_end = 136 + int.from_bytes(intact[128:136], "little")
    in_code = text_end + 64  # the code is the first buffer
    in_weights = intact.index(np.float32([SIZE, SIZE + 1]).tobytes()) + 6
    for offset in (in_code, in_weights):
        flip(entry, offset)
        assert_compiled(home.run(RUN))
        assert entry.read_bytes() == intact


def test_a_model_changes_with_its_size_and_date_kept(home):
    home.run(RUN)
    path = home.folder / "model"
    before = path.stat()
    write_scaling(5, path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert home.run(RUN)["first"] == 5


def test_another_targets_entry_is_a_miss_even_under_our_name(home):
    other = targets.runnable_targets()[0]
    if other == targets.find_runnable("host"):
        pytest.skip("this processor runs only one target")
    home.run(RUN, TARGET=other.name)
    (theirs,) = programs(home.cache)
    assert_compiled(home.run(RUN))
    (ours,) = set(programs(home.cache)) - {theirs}
    shutil.copy(theirs, ours)
    assert_compiled(home.run(RUN))


@pytest.mark.parametrize("name", ["mlperf_tiny/kws_int8.tflite", "odp/mnist-12.onnx"])
def test_blobs_do_not_depend_on_the_hash_seed(home, name):
    script = f"""
        import hashlib
        blob = nnkiln.load({str(shared("models") / name)!r}, cache=False).cache_blob()
        report(digest=hashlib.sha256(blob).hexdigest())
    """
    assert home.run(script, PYTHONHASHSEED="1") == home.run(script, PYTHONHASHSEED="2")
    assert not home.cache.exists()


def test_variants_are_cached_too(home):
    save(summing(), home.folder / "model")
    script = """
        model = nnkiln.load("model")
        sums = [model(np.ones((2, 3), np.float32), [axis]).tolist() for axis in (0, 1)]
        report(sums=sums, compiles=model.stats().compiles)
    """
    assert home.run(script)["compiles"] == 2
    assert home.run(script) == {"sums": [[2, 2, 2], [3, 3]], "compiles": 0, "heavy": []}


def test_a_blob_or_a_pickle_is_enough_for_a_fresh_process(home):
    home.run("""
        import pickle
        model = nnkiln.load("model", cache=False)
        Path("m.blob").write_bytes(model.cache_blob())
        Path("m.pickle").write_bytes(pickle.dumps(model))
        report()
    """)
    load = 'nnkiln.load("model", target=os.environ.get("TARGET", "host"))'
    from_blob = 'nnkiln.load("model", cache=False, cache_blob=Path("m.blob").read_bytes())'
    from_pickle = '__import__("pickle").loads(Path("m.pickle").read_bytes())'
    assert home.run(RUN.replace(load, from_blob)) == HIT
    (home.folder / "model").unlink()
    assert home.run(RUN.replace(load, from_pickle)) == HIT
    assert not home.cache.exists()


def test_a_given_folder_holds_the_runtime_too(home):
    script = RUN.replace("target=", 'cache="given", target=')
    home.run(script)
    assert home.run(script) == HIT
    assert not home.cache.exists()


def test_a_change_to_the_compiler_makes_everything_stale(tmp_path):
    home = Installation(tmp_path)
    write_scaling(2, tmp_path / "model")
    home.run(RUN + '    Path("m.blob").write_bytes(model.cache_blob())')
    entries = set(home.cache.iterdir())
    upgrade = f"""
    with open({str(home.package / "kernels" / "elementwise.py")!r}, "a") as file:
        print("# another release", file=file)
    """
    # A process that is upgraded after it has started is of neither release, and stores no code.
    assert_compiled(home.run(upgrade + RUN.replace("target=", 'cache="mixed", target=')))
    assert not programs(tmp_path / "mixed")
    with_blob = RUN.replace("target=", 'cache_blob=Path("m.blob").read_bytes(), target=')
    assert_compiled(home.run(with_blob))
    assert len(set(home.cache.iterdir()) - entries) == len(entries)
