"""Compiles a network into one object file that needs nothing around it."""

from __future__ import annotations

from dataclasses import dataclass

from nnkiln.codegen.module import MARK
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.emit.functions import leading_checks
from nnkiln.compiler.pipeline import Plan, plan_network
from nnkiln.compiler.plan.memory import fullest
from nnkiln.compiler.plan.steps import launches_in
from nnkiln.errors import Unsupported
from nnkiln.exporting import entries, objects, routines, stack, steps
from nnkiln.exporting.backend import Backend
from nnkiln.exporting.interface import Interface
from nnkiln.exporting.needs import needs_of, require_fits
from nnkiln.exporting.sized import SizedEntries
from nnkiln.ir.network import Network
from nnkiln.program.elf import Elf
from nnkiln.system import processor
from nnkiln.targets import Target
from nnkiln.targets.instructions import InstructionSet

_MEMORY_FUNCTIONS = ("memcpy", "memmove", "memset")
# Microsoft's compilers mark code that uses floats by naming this.
_FLOAT_MARK = "_fltused"


@dataclass(frozen=True)
class Library:
    """One that `is_linked` will be a shared library or a module, with a loader beside it."""

    isa: InstructionSet
    interface: Interface
    is_linked: bool
    object: bytes
    code_bytes: int
    weight_bytes: int
    stack_bytes: int | None
    imports: tuple[str, ...]
    peak_layer: str | None


def build(
    network: Network, target: Target, name: str, max_iterations: int, *, linked: bool = False
) -> Library:
    isa, backend = target.isa, Backend(target.isa)
    assembly, plan = plan_network(network, target, threaded=False)
    needs, ports = needs_of(plan, assembly), (network.inputs, network.outputs)
    is_sized = linked or not needs.is_fixed
    interface = Interface(name, *ports, needs, len(plan.state), assembly.alignment, is_sized)
    for port, size in zip(interface.ports, needs.tensors, strict=True):
        require_fits(f"tensor {port.name!r}", size)
    require_fits("the workspace", needs.planned)
    _write_functions(assembly, plan, interface, max_iterations)
    module, weights = assembly.module, assembly.weights.joined()
    require_fits("the weights", weights.nbytes)
    is_elf = isa.system == "linux"
    section = f".rodata.{name}_weights" if is_elf else None
    module.reserve(steps.WEIGHTS, weights.nbytes, interface.alignment, section)
    linkage = "dllexport" if linked and isa.system == "windows" else "dso_local"
    if linked and isa.is_x86:  # for the loader, which must know the CPU before it runs the rest
        module.define_in_machine_code(f"{name}_cpuid", processor.CPUID, linkage)
        module.define_in_machine_code(f"{name}_xgetbv", processor.XGETBV, linkage)

    public, attributes = dict.fromkeys(interface.symbols, linkage), stack.attributes(isa)
    code, imports = backend.object_code(module.text(public, attributes)), tuple[str, ...]()
    if not linked:  # or else the linker brings the compiler's routines
        if routines.supply(module, objects.imports_of(code, isa.system)):
            code = backend.object_code(module.text(public, attributes))
        imports = objects.imports_of(code, isa.system)
        _require_no_c_library(imports, target)
    content, start = bytearray(code), code.index(MARK)
    content[start : start + weights.nbytes] = weights.data
    size, stack_bytes = len(content), None
    if is_elf:
        elf = Elf(content)
        if not linked:  # the system would take a shared library so marked for a soft-float one
            objects.accept_any_float_abi(elf)
        content, size = elf.content, sum(s.size for s in elf.loaded_sections().values())
        # Unwinding tables show the frames' sizes, and would only take up room in the library.
        listing = backend.assembly(module.text(public, f"{attributes} uwtable"))
        stack_bytes = stack.deepest(listing, isa, interface.symbols)
    return Library(
        isa=isa,
        interface=interface,
        is_linked=linked,
        object=bytes(content),
        code_bytes=size - weights.nbytes,
        weight_bytes=weights.nbytes,
        stack_bytes=stack_bytes,
        imports=imports,
        peak_layer=_peak_layer(assembly, plan),
    )


def _write_functions(assembly: Assembly, plan: Plan, interface: Interface, iterations: int) -> None:
    # Where sizes are open, the leading checks are made as they are settled.
    first = 0 if interface.needs.is_fixed else len(list(leading_checks(plan.steps)))
    last = plan.commit if interface.needs.late else None
    body = steps.write_steps(assembly, plan.steps[first:last])
    if interface.is_sized:
        SizedEntries(assembly, plan, interface).write(body, iterations)
    if interface.needs.is_fixed:
        entries.write_run(assembly, body, interface, iterations)
    entries.write_reset(assembly.module, interface, plan.state)
    entries.write_query(assembly.module, interface)


def _require_no_c_library(imports: tuple[str, ...], target: Target) -> None:
    """A compiler's support routines have the names that C reserves for it."""
    allowed = (*_MEMORY_FUNCTIONS, _FLOAT_MARK)
    if needed := [name for name in imports if not name.startswith("__") and name not in allowed]:
        raise Unsupported(
            f"exported code may not call the C library, but on {target.name} this model needs "
            + ", ".join(needed)
        )


def _peak_layer(assembly: Assembly, plan: Plan) -> str | None:
    """Layers that run together, as a stream's or a region's do, are named by their ends."""
    step = fullest(plan.steps)
    kernels = (assembly.kernels[launch.number] for launch in launches_in([step] if step else []))
    layers = list(dict.fromkeys(origin for kernel in kernels for origin in kernel.origins))
    return " to ".join(dict.fromkeys(layers[:1] + layers[-1:])) or None
