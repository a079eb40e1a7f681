"""Helpers that many tests share."""

import itertools
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from nnkiln import dims
from nnkiln.errors import Unsupported
from nnkiln.frontends.formats import open_reader
from nnkiln.frontends.translate import translate
from nnkiln.ir.interpreter import interpret
from nnkiln.program.signature import Facts, NeedsFacts

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).resolve().parent.parent
# Runs the big corpora whole, instead of a seeded sample.
FULL = os.environ.get("NNKILN_FULL") == "1"


def absent(reason):
    """Something that a test needs is missing: a skip at a desk, but a failure in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def python_on_x86(cpu):
    """The command for this Python under QEMU, without a setting that names the real processor."""
    return ["qemu-x86_64", "-cpu", cpu, "-U", "OPENBLAS_CORETYPE", sys.executable]


def _can_link():
    """Windows makes links only for some users, and Wine pretends to."""
    with tempfile.TemporaryDirectory() as folder, suppress(OSError):
        Path(folder, "link").symlink_to(folder)
        return Path(folder, "link").is_symlink()
    return False


# For tests of what only some systems have.
needs_posix = pytest.mark.skipif(os.name != "posix", reason="Windows lacks what this tests")
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="it looks into Linux's /proc")
needs_links = pytest.mark.skipif(not _can_link(), reason="symbolic links cannot be made here")


def _present(path, what):
    if not path.exists():
        absent(f"{what} is absent: {path}")
    return path


def shared(name):
    """A file in the folder of outside models and inputs, beside the checkout."""
    return _present(ROOT.parent / "shared" / name, "the shared test data")


def large_model(name):
    """A model that `../shared/large_models.py` wrote into $NNKILN_LARGE_MODELS."""
    folder = Path(os.environ.get("NNKILN_LARGE_MODELS", ROOT / ".large-models"))
    return _present(folder / name, "the output of ../shared/large_models.py")


def opencl_device():
    try:
        from nnkiln.runtime.opencl.devices import find_device

        device = find_device("opencl")
    except Unsupported as error:
        absent(str(error))
    assert device.context  # made now, so that copies of the device share it
    return device


def run_unoptimised(data, inputs, rounding=None):
    """A model's outputs and next state, from the front end and the NumPy references alone."""
    reader = open_reader(data, rounding=rounding)
    facts = Facts()
    while True:
        try:
            network = translate(reader, facts, {})
            arrays = [np.asarray(inputs[port.name]) for port in network.inputs]
            return interpret(network.graph, [*arrays, *network.state])
        except NeedsFacts as needed:
            facts.values.update({name: np.asarray(inputs[name]) for name in needed.values})
            for port in reader.description.inputs:
                actual = np.shape(inputs[port.name])
                shape = facts.shapes.get(port.name, port.shape)
                facts.shapes[port.name] = tuple(
                    size if str(dims.as_atom(declared)) in needed.dims else declared
                    for size, declared in zip(
                        actual, actual if shape is None else shape, strict=True
                    )
                )


def half_of(first, second):
    """Every pair in a full run; otherwise the black squares of a chessboard."""
    pairs = itertools.product(enumerate(first), enumerate(second))
    return [(a, b) for (i, a), (j, b) in pairs if FULL or (i + j) % 2 == 0]
