"""Compiles a static network into one object file that needs nothing around it."""

from __future__ import annotations

from dataclasses import dataclass

from nnkiln.compiler.pipeline import plan_network
from nnkiln.errors import Unsupported
from nnkiln.exporting import entries, halves, stack, static
from nnkiln.exporting.amendments import accept_any_float_abi, fill
from nnkiln.exporting.backend import Backend
from nnkiln.exporting.interface import Interface, header, tensor_bytes
from nnkiln.frontends.network import Network
from nnkiln.program.abi import ALIGNMENT
from nnkiln.program.elf import Elf

# Without a cache line to fit, the widest vector is alignment enough.
COMPACT_ALIGNMENT = 16
_MEMORY_FUNCTIONS = ("memcpy", "memmove", "memset")


@dataclass(frozen=True)
class Library:
    target: str
    interface: Interface
    header: str
    object: bytes
    code_bytes: int
    weight_bytes: int
    stack_bytes: int | None
    imports: tuple[str, ...]


def build(network: Network, backend: Backend, name: str, max_iterations: int) -> Library:
    target = backend.target
    for port in (*network.inputs, *network.outputs):
        static.require_fits(f"tensor {port.name!r}", tensor_bytes(port))
    assembly, plan = plan_network(network, target)
    interface = Interface(
        name=name,
        inputs=network.inputs,
        outputs=network.outputs,
        workspace_bytes=static.workspace_bytes(plan),
        state_bytes=len(plan.state),
        alignment=COMPACT_ALIGNMENT if target.compact else ALIGNMENT,
    )
    static.require_fits("the workspace", interface.workspace_bytes)
    module = assembly.module
    entries.write_run(assembly, plan.steps, interface, max_iterations)
    entries.write_reset(module, interface, plan.state)
    entries.write_query(module, interface)
    weights = assembly.weights()
    static.require_fits("the weights", weights.nbytes)
    section = f".rodata.{name}_weights"
    module.reserve(entries.WEIGHTS, weights.nbytes, section, interface.alignment)

    attributes = stack.attributes(target)
    elf = Elf(backend.object_code(module.text(interface.symbols, attributes)))
    if halves.supply(module, elf.imports()):
        elf = Elf(backend.object_code(module.text(interface.symbols, attributes)))
    imports = elf.imports()
    # A compiler's support routines have the names that C reserves for it.
    if needed := [n for n in imports if not n.startswith("__") and n not in _MEMORY_FUNCTIONS]:
        raise Unsupported(
            f"exported code may not call the C library, but on {target.name} this model needs "
            + ", ".join(needed)
        )
    fill(elf, section, weights.data)
    accept_any_float_abi(elf)
    # Unwinding tables show the frames' sizes, and would only take up room in the library.
    listing = backend.assembly(module.text(interface.symbols, f"{attributes} uwtable"))
    stack_bytes = stack.deepest(listing, target, f"{name}_run")
    return Library(
        target=target.name,
        interface=interface,
        header=header(interface, target, stack_bytes),
        object=bytes(elf.content),
        code_bytes=sum(s.size for s in elf.loaded_sections().values()) - elf.section(section).size,
        weight_bytes=weights.nbytes,
        stack_bytes=stack_bytes,
        imports=imports,
    )
