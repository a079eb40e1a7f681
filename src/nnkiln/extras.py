"""Optional packages, and what to say when one is missing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nnkiln.errors import Unsupported

# As in pyproject.toml. The ray extra is not here, since nnkiln never imports Ray.
EXTRA_OF = {
    "huggingface_hub": "hub",
    "onnxscript": "torch",
    "pillow": "images",
    "pyopencl": "opencl",
    "ziglang": "link",
}


def install_command(package: str) -> str:
    """Names the package itself, so that the command is right however nnkiln was installed."""
    # OpenVINO's only other dependency is its telemetry.
    return f"pip install {'--no-deps ' * (package == 'openvino')}{package}"


@contextmanager
def needing(package: str, purpose: str) -> Iterator[None]:
    """Goes around the imports from `package`, and turns their failure into advice."""
    try:
        yield
    except ImportError as error:
        wanted = f"the {EXTRA_OF[package]} extra" if package in EXTRA_OF else "another package"
        raise Unsupported(f"{purpose} needs {wanted}: {install_command(package)}") from error
