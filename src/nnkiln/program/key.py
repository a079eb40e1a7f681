"""Cache keys: SHA-256 over named ingredients, always with the compiler's own fingerprint."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterator

from nnkiln import limits
from nnkiln.program import codec
from nnkiln.system import host

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# Nothing that is cached comes from these, and every start would have to read them.
_UNCACHED = {os.path.join(_PACKAGE, name) for name in ("cli", "compat", "exporting", "tools")}


def digest(**ingredients: object) -> bytes:
    hasher = hashlib.sha256()
    for block in codec.blocks(codec.encode(ingredients)):
        hasher.update(block)
    return hasher.digest()


def key_of(kind: str, **ingredients: object) -> bytes:
    return digest(kind=kind, compiler=COMPILER, rewrites=limits.rewrites_allowed(), **ingredients)


def compiler_is_as_fingerprinted() -> bool:
    """Whether the modules imported so far are those that COMPILER stands for.

    The compiler is imported late. If nnkiln was upgraded under a running process, that process
    holds parts of two releases, and what it compiles must not be stored under either.
    """
    for name, module in sys.modules.copy().items():
        path = getattr(module, "__file__", "") if name.startswith("nnkiln.") else ""
        if path in _sources and path not in _checked:
            if _read(path) != _sources[path]:
                return False
            _checked.add(path)
    return bool(_sources)


def _read(path: str) -> bytes:
    try:
        descriptor = host.open_to_read(path)
    except OSError:
        return b""
    try:  # half the system calls of a file object, which counts over hundreds of files
        return hashlib.sha256(os.read(descriptor, os.fstat(descriptor).st_size)).digest()
    finally:
        os.close(descriptor)


def _source_files(folder: str) -> Iterator[str]:
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        if entry.name.endswith((".py", ".pyc")):
            yield entry.path
        elif entry.name != "__pycache__" and entry.path not in _UNCACHED and entry.is_dir():
            yield from _source_files(entry.path)


def _llvm_release() -> tuple[object, ...]:
    """llvmlite's release and commit, and the size of its library, which holds LLVM."""
    spec = importlib.util.find_spec("llvmlite")
    folder = os.path.dirname(spec.origin or "") if spec else ""
    library = os.path.join(folder, "binding", host.LLVM_LIBRARY)
    size = os.path.getsize(library) if os.path.exists(library) else 0
    return _read(os.path.join(folder, "_version.py")), size


def _fingerprint() -> bytes:
    hasher = hashlib.sha256(digest(llvm=_llvm_release()))
    for path, content in _sources.items():
        hasher.update(os.fsencode(path.removeprefix(_PACKAGE)) + b"\0" + content)
    # A frozen application has no source to tell its compiler by, so it trusts no one else's work.
    return hasher.digest() if _sources else os.urandom(32)


_sources = {path: _read(path) for path in sorted(_source_files(_PACKAGE))}
_checked: set[str] = set()
COMPILER = _fingerprint()
