"""`export`: a model as a C library or a WebAssembly module."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from nnkiln.errors import InvalidInput
from nnkiln.loading import load
from nnkiln.loading.options import Options, Shapes
from nnkiln.loading.recipe import Recipe

if TYPE_CHECKING:
    from nnkiln.exporting.files import Exported

# No underscore at an end or beside another: C and C++ reserve the names that would come of it.
_NAME = re.compile("[A-Za-z](_?[A-Za-z0-9]){0,63}")


def export(
    source: Any,
    folder: str | os.PathLike[str],
    *,
    name: str = "model",
    target: str = "host",
    format: Literal["static", "shared"] = "static",
    cpu: str | None = None,
    features: str | None = None,
    abi: str | None = None,
    shapes: Shapes | None = None,
    constants: Mapping[str, Any] | None = None,
    rounding: Literal["litert-reference", "micro"] | None = None,
    precision: Literal["default", "strict"] = "default",
    signature: str | None = None,
    max_iterations: int = 1_000_000,
    self_test: bool | Mapping[str, Any] = False,
) -> Exported:
    """Writes NAME.h and a library into `folder`, for any model that `load` takes.

    name: the prefix of every C symbol and macro.
    target: a named CPU such as "cortex-m4" or "x86-64-v3-windows", or an LLVM triple. "wasm32"
        gives NAME.wasm, its loader NAME.mjs and that loader's types.
    format: "shared" gives the system's shared library, and NAME.py, which needs only NumPy.
    cpu, features, abi: in LLVM's spelling; they complete a triple, or amend a named target.
    shapes, constants, rounding, precision, signature: as for `load`. A TFLite model has the sizes
        in its file, but for the dimensions that `shapes` gives or names.
    max_iterations: how often, in all, one run may repeat loops whose length depends on data.
    self_test: also write a main.c that checks one answer; for these inputs, or for seeded ones.
    """
    # The compiler's packages are slow to import, and a cached `load` does without them.
    from nnkiln.exporting import cpus, files, library, linker, needs, selftest

    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidInput(
            f"name must be letters and digits, starting with a letter and perhaps parted by "
            f"single underscores, not {name!r}"
        )
    if not isinstance(max_iterations, int) or not 0 <= max_iterations < 2**63:
        raise InvalidInput(f"max_iterations must be from 0 to 2**63 - 1, not {max_iterations!r}")
    if format not in ("static", "shared"):
        raise InvalidInput(f"format must be 'static' or 'shared', not {format!r}")
    chosen = cpus.find_target(target, cpu, features, abi, shared=format == "shared")
    if chosen.isa.system == "wasm" and self_test is not False:
        raise InvalidInput("the self-test is a C program, which wasm32 cannot have")
    if linked := format == "shared" or chosen.isa.system == "wasm":
        linker.require_linker()
    options = Options(1, shapes, constants, rounding, precision, signature, cache=False)
    network = needs.network_of(Recipe(source, options), shapes or {})
    built = library.build(network, chosen, name, max_iterations, linked=linked)
    if self_test is False:
        return files.write(built, folder)
    pinned = {
        port.name: [size if isinstance(size, int) else None for size in port.shape or ()]
        for port in network.inputs
    }
    model = load(source, **options._replace(shapes=pinned, denormals="keep", seed=0)._asdict())
    return files.write(built, folder, selftest.program(built.interface, model, self_test))
