"""Writes a library's files, and reports on them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from nnkiln.exporting.archive import archive
from nnkiln.exporting.library import Library


@dataclass(frozen=True)
class Exported:
    """The files that `export` wrote, and what they need of a device.

    `code_bytes` includes the code's own small tables. `stack_bytes` leaves out the `imports`, and
    is None for an architecture whose frames nnkiln cannot read.
    """

    target: str
    files: tuple[Path, ...]
    code_bytes: int
    weight_bytes: int
    workspace_bytes: int
    state_bytes: int
    stack_bytes: int | None
    imports: tuple[str, ...]


def write(library: Library, folder: str | os.PathLike[str], main: str | None = None) -> Exported:
    interface = library.interface
    contents = {
        f"{interface.name}.h": library.header.encode(),
        f"lib{interface.name}.a": archive(library.object, interface.symbols),
    }
    if main is not None:
        contents["main.c"] = main.encode()
    Path(folder).mkdir(parents=True, exist_ok=True)
    for file, content in contents.items():
        Path(folder, file).write_bytes(content)
    return Exported(
        target=library.target,
        files=tuple(Path(folder, file) for file in contents),
        code_bytes=library.code_bytes,
        weight_bytes=library.weight_bytes,
        workspace_bytes=interface.workspace_bytes,
        state_bytes=interface.state_bytes,
        stack_bytes=library.stack_bytes,
        imports=library.imports,
    )
