"""Writes a library's files, and reports on them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from nnkiln.exporting import linker, loaders, objects
from nnkiln.exporting.header import header
from nnkiln.exporting.library import Library
from nnkiln.exporting.needs import most
from nnkiln.targets.instructions import InstructionSet


@dataclass(frozen=True)
class Exported:
    """The files that `export` wrote, and what they need of a device.

    `code_bytes` includes the code's own small tables. `workspace_bytes` is the most at any sizes,
    or None if they have no bound; `peak_layer` is where it is fullest. `stack_bytes` leaves out
    the `imports`, and is None where nnkiln cannot read the frames.
    """

    target: str
    files: tuple[Path, ...]
    code_bytes: int
    weight_bytes: int
    workspace_bytes: int | None
    state_bytes: int
    stack_bytes: int | None
    imports: tuple[str, ...]
    peak_layer: str | None = None


def file_names(name: str, isa: InstructionSet, *, linked: bool, self_test: bool) -> list[str]:
    if isa.system == "wasm":
        return [f"{name}.wasm", f"{name}.mjs", f"{name}.d.mts"]
    shared = {"linux": ["lib{}.so"], "macos": ["lib{}.dylib"], "windows": ["{}.dll", "{}.lib"]}
    static = "{}.lib" if isa.triple.endswith("-msvc") else "lib{}.a"
    forms = ["{}.h", *([*shared[isa.system], "{}.py"] if linked else [static])]
    return [form.format(name) for form in forms] + ["main.c"] * self_test


def write(library: Library, folder: str | os.PathLike[str], main: str | None = None) -> Exported:
    isa, interface, code_bytes = library.isa, library.interface, library.code_bytes
    names = file_names(interface.name, isa, linked=library.is_linked, self_test=main is not None)
    contents: list[bytes | str]
    if isa.system == "wasm":
        (module,) = linker.link(library.object, isa, interface.symbols, names[:1])
        contents = [module, loaders.javascript(interface), loaders.typescript(interface)]
        code_bytes = len(module) - library.weight_bytes
    elif library.is_linked:
        binaries = names[1 : names.index(f"{interface.name}.py")]
        contents = [
            header(interface, isa.name, library.stack_bytes),
            *linker.link(library.object, isa, interface.symbols, binaries),
            loaders.python(interface, isa, binaries[0]),
        ]
    else:
        archive = objects.archive(library.object, interface.symbols, isa.system)
        contents = [header(interface, isa.name, library.stack_bytes), archive]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for file, content in zip(names, contents + ([main] if main else []), strict=True):
        Path(folder, file).write_bytes(content.encode() if isinstance(content, str) else content)
    return Exported(
        target=isa.name,
        files=tuple(Path(folder, file) for file in names),
        code_bytes=code_bytes,
        weight_bytes=library.weight_bytes,
        workspace_bytes=most(interface.needs.workspace),
        state_bytes=interface.state_bytes,
        stack_bytes=library.stack_bytes,
        imports=library.imports,
        peak_layer=library.peak_layer,
    )
