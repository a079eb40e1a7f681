"""The native runtime, which serves every model: thread pool, workspaces and the Python entry."""

from __future__ import annotations

from nnkiln.codegen.module import Module
from nnkiln.compiler.native import entry, execution, pool
from nnkiln.program.image import Image, link
from nnkiln.targets import Target


def compile_runtime(target: Target) -> Image:
    module = Module(target)
    for part in (pool, execution, entry):
        part.library.add_to(module)
    return link(module.object_code())
