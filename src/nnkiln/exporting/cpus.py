"""Finds the description of a named target, or makes one for an LLVM triple, CPU and features."""

from __future__ import annotations

import functools
import re
from dataclasses import replace

import numpy as np

from nnkiln import targets
from nnkiln.codegen.emitter import word_type
from nnkiln.codegen.function import Function
from nnkiln.codegen.maths import rounding
from nnkiln.codegen.module import Module
from nnkiln.errors import InvalidInput, Unsupported
from nnkiln.exporting.backend import NAMED, Backend
from nnkiln.ir.types import f32, i8, i32
from nnkiln.program.elf import Elf, is_little_endian_elf
from nnkiln.system import host
from nnkiln.targets import Target
from nnkiln.targets.cores import CORES, Core
from nnkiln.targets.instructions import SCALAR, InstructionSet
from nnkiln.targets.policy import COMPACT

_TRIPLE = re.compile(r"[\w.]+(-[\w.]+){2,3}", re.ASCII)
_OPTION = re.compile(r"[\w.,+-]*", re.ASCII)
# The triples of the systems that have object formats of their own.
_SYSTEMS = {"windows": "{}-pc-windows-msvc", "macos": "{}-apple-macosx11.0.0"}
# What every computer of an architecture has, if it runs such a system or a shared library.
_BASELINES = {
    "x86_64": "x86-64", "aarch64": "aarch64", "arm64": "aarch64", "wasm32": "wasm32",
    "arm": "armv7", "armv7": "armv7", "armv7a": "armv7", "armv7l": "armv7",
}  # fmt: skip


def find_target(
    name: str,
    cpu: str | None = None,
    features: str | None = None,
    abi: str | None = None,
    *,
    shared: bool = False,
) -> Target:
    """`name` is a named target, perhaps followed by a system; or a triple."""
    for option, text in {"cpu": cpu, "features": features, "abi": abi}.items():
        if text is not None and not (isinstance(text, str) and _OPTION.fullmatch(text)):
            raise InvalidInput(f"{option} takes letters, digits and _.,+- only, not {text!r}")
    stem, _, system = str(name).rpartition("-")
    if stem not in ("host", *NAMED) or system not in ("linux", *_SYSTEMS):
        stem, system = str(name), host.SYSTEM if name == "host" else "linux"
    if stem == "host":
        best = targets.find_runnable(stem)
        base = best._replace(isa=NAMED[best.name].isa)
    elif stem in NAMED:
        base = NAMED[stem]
    elif _TRIPLE.fullmatch(stem):
        base = Target(replace(SCALAR, name=stem, triple=_with_vendor(stem)))
        system = base.isa.system
        is_soft = base.isa.family == "arm" and not stem.endswith("hf")
        is_usual = system != "linux" or (shared and "-linux" in stem and not is_soft)
        if is_usual and base.isa.architecture in _BASELINES:
            base = NAMED[_BASELINES[base.isa.architecture]]
            if cpu in NAMED and NAMED[cpu].isa.family == base.isa.family:
                base, cpu = NAMED[cpu], None
    else:
        raise InvalidInput(
            f"unknown target {name!r}; choose from host, {', '.join(NAMED)}, "
            "add -windows or -macos to one, or give an LLVM triple such as thumbv6m-none-eabi"
        )
    if base.isa.system == "wasm" and (cpu or features or abi):
        raise Unsupported("wasm32 takes no cpu, features or abi")
    target = _amended(base, cpu, features, abi)
    # Its loader must know all that the code needs of a CPU.
    if shared and base.name != "wasm32" and (target is not base or base.isa.is_bare_metal):
        served = ", ".join(n for n, named in NAMED.items() if not named.isa.is_bare_metal)
        raise Unsupported(f"a shared library cannot be for {target.name}; choose from {served}")
    if system not in _SYSTEMS:
        return target
    if target.isa.family not in ("x86_64", "aarch64"):
        raise Unsupported(f"{system} does not run on {target.name}")
    # The two conventions differ only in the support routines that they call, and Zig has MinGW's.
    is_mingw = system == "windows" and (shared or "-gnu" in stem or "-mingw" in stem)
    triple = ("{}-pc-windows-gnu" if is_mingw else _SYSTEMS[system]).format(target.isa.family)
    return target._replace(isa=replace(target.isa, name=f"{target.name}-{system}", triple=triple))


def _amended(base: Target, cpu: str | None, features: str | None, abi: str | None) -> Target:
    if base.name in NAMED and not (cpu or features or abi):
        return base
    wanted = replace(
        base.isa,
        name=" ".join(filter(None, [base.name, cpu, features, abi])),
        cpu=cpu or base.isa.cpu,
        features=",".join(filter(None, [base.isa.features, features])),
        abi=abi or base.isa.abi,
    )
    return _describe(wanted)


def _with_vendor(triple: str) -> str:
    """Compilers let the vendor be left out, but LLVM itself would then misread what follows."""
    architecture, *rest = triple.split("-")
    return "-".join([architecture, "unknown", *rest]) if rest[0] in ("none", "linux") else triple


@functools.cache  # each probe starts a process, and the command asks before `export` does
def _describe(wanted: InstructionSet) -> Target:
    """The best named target's ways that this CPU has the instructions for; else plain scalars."""
    empty = Module(wanted)
    empty.define("probe", Function(wanted, []))
    sample = Backend(wanted).object_code(empty.text())
    if not is_little_endian_elf(sample):
        raise Unsupported(f"{wanted.triple} is not for Windows, macOS or little-endian ELF")
    word_bytes = Elf(sample).word_bytes

    def adopted(model: Target) -> Target:
        isa = replace(
            model.isa,
            name=wanted.name,
            triple=wanted.triple,
            cpu=wanted.cpu,
            features=wanted.features,
            abi=wanted.abi,
            word_bytes=word_bytes,
        )
        return model._replace(isa=isa, core=CORES.get(isa.cpu, Core()))

    # The named AArch64 cores differ from the general descriptions in nothing but the CPU.
    kin = (t for t in reversed(NAMED.values()) if t.isa.family == wanted.family)
    candidates = dict.fromkeys(adopted(t) for t in kin if t.isa.word_bytes == word_bytes)
    return next(filter(_has_the_instructions, candidates), adopted(Target(SCALAR, COMPACT)))


def _has_the_instructions(target: Target) -> bool:
    """Compiles all that the description promises."""
    isa = target.isa
    f = Function(isa, [word_type(isa)])
    words, reals = (f.pointer(f.parameters[0], dtype) for dtype in (i32, f32))
    words.store(words.load(f.lanes(i32)).opaque())
    if isa.has_rounding:
        reals.store(rounding.floor(reals.load(f.lanes(f32))))
    for dot in filter(None, [isa.wide_dot, isa.narrow_dot]):
        lanes = 1 if dot.scalar else f.lanes(i32)
        operands = (words.as_type(np.dtype(name)) for name in (dot.activations, dot.weights))
        words.store(f.dot(dot, words.load(lanes), *(p.load(lanes * dot.depth) for p in operands)))
    if isa.matrix_dot is not None:
        rows = words.as_type(i8).load(f.lanes(i8))
        words.store(f.dot(isa.matrix_dot, words.load(f.lanes(i32)), rows, rows))
    module = Module(isa)
    module.define("probe", f)
    try:
        imports = Elf(Backend(isa).object_code(module.text())).imports()
    except Unsupported:
        return False
    return not any("floor" in name for name in imports)
