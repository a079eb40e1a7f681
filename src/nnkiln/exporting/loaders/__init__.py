"""The files that load a shared library in Python, and a module in JavaScript.

Each is the one beside this, with a description of the model in place of its empty `MODEL`.
"""

from __future__ import annotations

import json
from importlib import resources
from typing import Any

from nnkiln import dims
from nnkiln.exporting.interface import MEANINGS, Interface, Result
from nnkiln.program.signature import Port
from nnkiln.system import processor
from nnkiln.targets.instructions import InstructionSet

# As `processor.ARM_FEATURES`, for the architectures on which only exported code runs.
_AUXILIARY_BITS = {
    "aarch64": processor.ARM_FEATURES,
    "arm": {16: {"neon": 12, "vfpv4": 16}},
    "riscv64": {16: {"v": 21}},
}
# What IsProcessorFeaturePresent calls them. Windows 11 knows i8mm only together with SVE.
_WINDOWS_FEATURES = {"asimddp": 43, "i8mm": 57}
_TYPED_ARRAYS = {
    "bool": "Uint8Array", "float16": "Uint16Array",
    "int64": "BigInt64Array", "uint64": "BigUint64Array",
}  # fmt: skip


def _typed_array(port: Port) -> str:
    return _TYPED_ARRAYS.get(port.dtype.name, f"{port.dtype.name.title()}Array")


def _description(interface: Interface) -> dict[str, Any]:
    def tensor(port: Port) -> dict[str, Any]:
        shape = [size if isinstance(size, int) else str(size) for size in port.shape or ()]
        kind = "str" if port.texts is not None else port.dtype.name
        return {"name": port.name, "type": kind, "shape": shape}

    return {
        "name": interface.name,
        "inputs": list(map(tensor, interface.inputs)),
        "outputs": list(map(tensor, interface.outputs)),
        "dims": [[str(dims.size_of(dim)), dim.min, dim.max] for dim in interface.needs.dims],
        "texts": list(next((p.texts for p in interface.ports if p.texts is not None), ())),
        "state": interface.state_bytes,
        # Places in the words of `NAME_sizes`.
        "workspace": interface.workspace_word,
        "shapes": [interface.shape_word(tensor) for tensor in range(len(interface.ports) + 1)],
        "results": [MEANINGS[code] for code in Result],
    }


def _filled(template: str, blank: str, description: dict[str, Any]) -> str:
    text = resources.files(__name__).joinpath(template).read_text("utf-8")
    text = text.replace("NAME", description["name"])
    spell = ascii if template.endswith(".py") else json.dumps
    fields = "".join(f"    {spell(key)}: {spell(value)},\n" for key, value in description.items())
    return text.replace(blank, blank.replace("{}", f"{{\n{fields}}}"), 1)


def _questions(isa: InstructionSet) -> list[list[Any]]:
    """For each feature that the code needs: its name, whom to ask, and what."""
    found: dict[str, list[Any]] = {}
    if isa.is_x86:
        for place, bits in processor.X86_FEATURES.items():
            for name, bit in bits.items():
                saved = (s for names, s in processor.SAVED_STATE.items() if name.startswith(names))
                found[name] = ["cpuid", *place, bit, max(saved, default=0)]
    elif isa.system == "macos":
        found = {k: ["sysctl", f"hw.optional.arm.{v}"] for k, v in processor.APPLE_FEATURES.items()}
    elif isa.system == "windows":
        found = {name: ["windows", number] for name, number in _WINDOWS_FEATURES.items()}
    else:
        for entry, bits in _AUXILIARY_BITS[isa.family].items():
            found |= {name: ["getauxval", entry, bit] for name, bit in bits.items()}
    return [[name, *found[name]] for name in isa.needs.split() if name in found]


def python(interface: Interface, isa: InstructionSet, library: str) -> str:
    own = {"target": isa.name, "library": library, "features": _questions(isa)}
    blank = "MODEL: dict[str, Any] = {}"
    return _filled("for_python.py", blank, _description(interface) | own)


def javascript(interface: Interface) -> str:
    description = _description(interface)
    for tensor, port in zip(
        description["inputs"] + description["outputs"], interface.ports, strict=True
    ):
        tensor["array"] = _typed_array(port)
    return _filled("for_javascript.mjs", "const MODEL = {}", description)


def typescript(interface: Interface) -> str:
    def fields(ports: tuple[Port, ...]) -> str:
        kinds = ("string[]" if port.texts is not None else _typed_array(port) for port in ports)
        pairs = zip(ports, kinds, strict=True)
        return "".join(f"  {json.dumps(port.name)}: Tensor<{kind}>;\n" for port, kind in pairs)

    text = resources.files(__name__).joinpath("for_javascript.d.mts").read_text("utf-8")
    sides = {"Inputs": interface.inputs, "Outputs": interface.outputs}
    return text + "".join(f"\nexport interface {k} {{\n{fields(v)}}}\n" for k, v in sides.items())
