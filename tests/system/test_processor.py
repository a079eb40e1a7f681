"""Finding the CPU: this one, emulated ones, and ones that are only described."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import FULL, ROOT, absent, python_on_x86

import nnkiln
from nnkiln import targets
from nnkiln.system import processor
from nnkiln.system.processor import Processor, decode_aarch64, decode_x86, host_processor

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a Python for x86-64")
NEEDED = {flag for t in targets.TARGETS.values() if t.isa.is_x86 for flag in t.isa.needs.split()}


@on_x86
def test_the_kernel_sees_the_same_processor():
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    facts = {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}
    host = host_processor()
    assert host.features == NEEDED & set(facts["flags"].split())
    assert (host.name, host.vendor) == (facts["model name"], facts["vendor_id"])
    assert (host.family, host.model) == (int(facts["cpu family"]), int(facts["model"]))


def emulated(cpu, script):
    if not shutil.which("qemu-x86_64"):
        absent("qemu-x86_64 is not installed")
    command = ["prlimit", "--core=0", *python_on_x86(cpu), "-c", script]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@on_x86
@pytest.mark.parametrize(
    ("cpu", "target", "identity"),
    [
        ("Haswell", "x86-64-v3", "GenuineIntel 6 60"),
        ("Haswell,-xsave", "x86-64-v2", "GenuineIntel 6 60"),
        ("Nehalem", "x86-64-v2", "GenuineIntel 6 26"),
        ("SandyBridge", "x86-64-v2", "GenuineIntel 6 42"),
        ("EPYC-Rome", "x86-64-v3", "AuthenticAMD 23 49"),
    ][: None if FULL else 2],
)
def test_an_emulated_processor_gets_code_that_it_can_run(cpu, target, identity):
    """The cache holds code for the real processor too. Only the emulated one's may be taken."""
    for name in ("host", target):
        if name == "host" or targets.TARGETS[name] in targets.runnable_targets():
            nnkiln.load(ROOT / "examples/digits/digits.onnx", target=name)
    script = """if True:
        import numpy as np
        import nnkiln
        from nnkiln.system.processor import host_processor
        pixels = np.loadtxt("examples/digits/seven.csv", np.float32, delimiter=",")
        digit = nnkiln.load("examples/digits/digits.onnx")(pixels[None, None]).argmax()
        host, target = host_processor(), nnkiln.targets.find_runnable("host")
        print(digit, target.name, host.vendor, host.family, host.model)
        try:
            nnkiln.load("examples/digits/digits.onnx", target="x86-64-v4")
        except nnkiln.Unsupported as error:
            print(error)
    """
    done = emulated(cpu, script)
    assert done.returncode == 0, done.stderr
    found, refusal = done.stdout.splitlines()
    assert found == f"7 {target} {identity}"
    assert refusal.startswith("this machine cannot run target 'x86-64-v4'")


@on_x86
def test_a_processor_too_old_for_numpy_gets_an_error_and_no_crash():
    done = emulated("qemu64", "import nnkiln; print(nnkiln.targets.find_runnable('host').name)")
    if emulated("qemu64", "import numpy").returncode == 0:
        assert done.stdout == "x86-64\n"
    else:
        assert done.returncode == 1
        assert "which lacks x86-64-v2" in done.stderr.splitlines()[-1]


# Leaves 1 and 7 of an Ice Lake server, which has AVX-512 with VNNI, but not AVX-VNNI.
ICE_LAKE = {
    (0, 0): (27, 0x756E6547, 0x6C65746E, 0x49656E69),
    (1, 0): (0x606A6, 0, 0x7FFEFBFF, 0xBFEBFBFF),
    (7, 0): (0, 0xF3BFBFFB, 0x40417F5E, 0),
    (0x8000_0000, 0): (0x8000_0001, 0, 0, 0),
    (0x8000_0001, 0): (0, 0, 0x121, 0),
}
WITH_AVX_VNNI = {(7, 0): (1, 0x239C27EB, 0x98C027AC, 0), (7, 1): (0x10, 0, 0, 0)}


def best_target(monkeypatch, host):
    monkeypatch.setattr(targets, "host_processor", lambda: host)
    return targets.find_runnable("host").name


@pytest.mark.parametrize(
    ("changes", "saved_state", "target"),
    [
        ({}, 0xE7, "x86-64-v4-vnni"),
        ({(7, 0): (0, 0xF3BFBFFB, 0, 0)}, 0xE7, "x86-64-v4"),
        ({}, 0x07, "x86-64-v3"),
        ({}, 0x03, "x86-64-v2"),
        (WITH_AVX_VNNI, 0x07, "x86-64-v3-vnni"),
        ({(0, 0): (2, *ICE_LAKE[0, 0][1:])}, 0xE7, "x86-64-v2"),
        ({(1, 0): (0x606A6, 0, 0, 1 << 26)}, None, "x86-64"),
    ],
)
def test_features_need_their_leaf_and_their_registers(monkeypatch, changes, saved_state, target):
    """A leaf that does not exist answers with every bit set."""
    leaves = ICE_LAKE | changes
    host = decode_x86(lambda *leaf: leaves.get(leaf, (2**32 - 1,) * 4), lambda: saved_state)
    assert best_target(monkeypatch, host) == target
    assert (host.name, host.family, host.model) == ("GenuineIntel", 6, 106)


@pytest.mark.parametrize(
    ("capabilities", "midr", "target", "name"),
    [
        (0x8FF, 0x410FD034, "aarch64", "Arm part 0xd03"),
        (0x119FFF, 0x414FD0B1, "aarch64-dotprod", "Arm part 0xd0b"),
        (0x1000FF, None, "aarch64-dotprod", "AArch64"),
    ],
)
def test_aarch64_is_known_by_its_capabilities(monkeypatch, capabilities, midr, target, name):
    host = decode_aarch64({16: capabilities, 26: 0}.get, lambda: midr)
    assert (best_target(monkeypatch, host), host.name) == (target, name)


def test_a_processor_that_no_target_suits_is_refused(monkeypatch):
    with pytest.raises(
        nnkiln.Unsupported, match=r"SSE2 or NEON, which this processor \(Odd\) lacks"
    ):
        best_target(monkeypatch, Processor("Odd", "", 0, 0, frozenset()))


def test_another_architecture_is_refused_before_any_code_runs(monkeypatch):
    monkeypatch.setattr(processor.host, "architecture", lambda: "riscv64")
    monkeypatch.setattr(processor.host, "ExecutablePages", None)
    with pytest.raises(nnkiln.Unsupported, match=f"64-bit {sys.platform} on riscv64"):
        host_processor.__wrapped__()
