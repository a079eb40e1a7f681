"""Finds the description of a named target, or makes one for an LLVM triple, CPU and features."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from nnkiln import targets
from nnkiln.codegen import maths
from nnkiln.codegen.emitter import word_type
from nnkiln.codegen.function import Function
from nnkiln.codegen.module import Module
from nnkiln.errors import InvalidInput, Unsupported
from nnkiln.exporting.backend import Backend
from nnkiln.ir.types import f32, i32
from nnkiln.program.elf import Elf, is_little_endian_elf
from nnkiln.targets import Target

NAMED = targets.TARGETS | targets.DEVICES
_TRIPLE = re.compile(r"[\w.]+(-[\w.]+){2,3}", re.ASCII)
_OPTION = re.compile(r"[\w.,+-]*", re.ASCII)


def find_backend(
    name: str, cpu: str | None = None, features: str | None = None, abi: str | None = None
) -> Backend:
    asked = {"cpu": cpu, "features": features, "abi": abi}
    for option, text in asked.items():
        if text is not None and not (isinstance(text, str) and _OPTION.fullmatch(text)):
            raise InvalidInput(f"{option} takes letters, digits and _.,+- only, not {text!r}")
    if name == "host":
        base = targets.find_runnable(name)
    elif isinstance(name, str) and name in NAMED:
        base = NAMED[name]
    elif isinstance(name, str) and _TRIPLE.fullmatch(name):
        base = replace(targets.SCALAR, name=name, triple=_with_vendor(name))
    else:
        raise InvalidInput(
            f"unknown target {name!r}; choose from host, {', '.join(NAMED)}, "
            "or give an LLVM triple such as thumbv6m-none-eabi"
        )
    if base.name in NAMED and not any(asked.values()):
        return Backend(base)
    wanted = replace(
        base,
        name=" ".join(filter(None, [base.name, cpu, features, abi])),
        cpu=cpu or base.cpu,
        features=",".join(filter(None, [base.features, features])),
        abi=abi or base.abi,
    )
    return Backend(_describe(wanted), isolated=True)


def _with_vendor(triple: str) -> str:
    """Compilers let the vendor be left out, but LLVM itself would then misread what follows."""
    architecture, *rest = triple.split("-")
    return "-".join([architecture, "unknown", *rest]) if rest[0] in ("none", "linux") else triple


def _describe(wanted: Target) -> Target:
    """The best named target's ways that this CPU has the instructions for; else plain scalars."""
    empty = Module(wanted)
    empty.define("probe", Function(wanted, []))
    sample = Backend(wanted, isolated=True).object_code(empty.text())
    if not is_little_endian_elf(sample):
        raise Unsupported(f"export writes little-endian ELF, which {wanted.triple} does not use")
    word_bytes = Elf(sample).word_bytes

    def adopted(model: Target) -> Target:
        return replace(
            model,
            name=wanted.name,
            triple=wanted.triple,
            cpu=wanted.cpu,
            features=wanted.features,
            abi=wanted.abi,
            word_bytes=word_bytes,
        )

    # The named AArch64 cores differ from the general descriptions in nothing but the CPU.
    kin = (t for t in reversed(NAMED.values()) if t.family == wanted.family)
    candidates = dict.fromkeys(adopted(t) for t in kin if t.word_bytes == word_bytes)
    return next(filter(_has_the_instructions, candidates), adopted(targets.SCALAR))


def _has_the_instructions(target: Target) -> bool:
    """Compiles all that the description promises."""
    f = Function(target, [word_type(target)])
    words, reals = (f.pointer(f.parameters[0], dtype) for dtype in (i32, f32))
    words.store(words.load(f.lanes(i32)).opaque())
    if target.has_rounding:
        reals.store(maths.floor(reals.load(f.lanes(f32))))
    for dot in filter(None, [target.wide_dot, target.narrow_dot]):
        lanes = 1 if dot.scalar else f.lanes(i32)
        operands = (words.as_type(np.dtype(name)) for name in (dot.activations, dot.weights))
        words.store(f.dot(dot, words.load(lanes), *(p.load(lanes * dot.depth) for p in operands)))
    module = Module(target)
    module.define("probe", f)
    try:
        imports = Elf(Backend(target, isolated=True).object_code(module.text())).imports()
    except Unsupported:
        return False
    return not any("floor" in name for name in imports)
