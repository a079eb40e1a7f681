"""Links an object file into a shared library or a WebAssembly module, with Zig's linkers."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nnkiln.errors import Unsupported
from nnkiln.extras import needing
from nnkiln.targets.instructions import InstructionSet

WASM_STACK_BYTES = 1 << 20


def require_linker() -> None:
    with needing("ziglang", "a shared library or a WebAssembly module"):
        import ziglang  # noqa: F401


def _arguments(isa: InstructionSet, file: str, symbols: Sequence[str]) -> list[str]:
    """No C library is named, so a Linux one loads beside glibc or musl of any age."""
    if isa.system == "wasm":
        exports = [f"--export={symbol}" for symbol in symbols]
        stack = ["--stack", str(WASM_STACK_BYTES)]
        return ["build-exe", "-target", "wasm32-freestanding", "-fno-entry", *stack, *exports]
    rest = {
        "linux": [f"linux-{'eabihf' if isa.family == 'arm' else 'none'}", f"-fsoname={file}"],
        "windows": ["windows-gnu", "-fno-entry"],
        "macos": ["macos.11.0", "-install_name", f"@rpath/{file}"],
    }[isa.system]
    return ["build-lib", "-dynamic", "-target", f"{isa.family}-{rest[0]}", *rest[1:]]


def link(
    code: bytes, isa: InstructionSet, symbols: Sequence[str], files: Sequence[str]
) -> list[bytes]:
    """The contents of `files`: the library, and on Windows its import library."""
    command = [sys.executable, "-m", "ziglang", *_arguments(isa, files[0], symbols)]
    command += ["model.o", "-OReleaseFast", "-fstrip", "-fcompiler-rt", "--cache-dir", "."]
    command += [
        f"-femit-{kind}={file}" for kind, file in zip(("bin", "implib"), files, strict=False)
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.o").write_bytes(code)
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            complaint = " ".join(done.stderr.split()[:60])
            raise Unsupported(f"Zig cannot link for {isa.name}: {complaint}")
        return [Path(folder, file).read_bytes() for file in files]
