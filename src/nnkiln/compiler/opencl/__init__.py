"""The compiler for OpenCL devices. The graph, the passes and the plan are those of the CPU's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from nnkiln import dims
from nnkiln.compiler.emit import functions
from nnkiln.compiler.opencl.assembly import DeviceAssembly
from nnkiln.compiler.opencl.run import write_run
from nnkiln.compiler.pipeline import Plan, link_program, plan_graph
from nnkiln.compiler.plan.storage import bytes_of
from nnkiln.errors import LimitExceeded, Unsupported
from nnkiln.ir.network import Network
from nnkiln.passes.optimise import optimise
from nnkiln.program.program import Draft
from nnkiln.runtime.opencl.devices import Device
from nnkiln.targets import Target


def compile_for_device(
    network: Network, host: Target, device: Device, *, flush_denormals: bool
) -> Draft:
    """It starts again if the driver allows some kernel a smaller group than it was written for."""
    group_limits: dict[int, int] = {}
    while True:
        assembly, plan = assemble(network, device.target, host, group_limits)
        entry_points = tuple(assembly.entry_points)
        binary, allowed = b"", dict[str, int]()
        if entry_points:
            binary, allowed = device.compile(assembly.source(), flush_denormals)
        too_large = {
            place: 1 << allowed[launch.function].bit_length() - 1
            for place, launch in enumerate(assembly.launches)
            if launch.group_size > allowed[launch.function]
        }
        if not too_large:
            break
        group_limits |= too_large
    program, weights = link_program(network, assembly, plan)
    sizes = {"weights": weights.nbytes, "workspace": dims.estimate(plan.workspace_bytes)}
    for name, size in sizes.items():
        if size > device.max_buffer_bytes:
            raise LimitExceeded(
                f"the model's {name} would take {size:,} bytes, and one buffer on {device.name} "
                f"holds {device.max_buffer_bytes:,}"
            )
    return Draft(replace(program, binary=binary, entry_points=entry_points), weights)


def assemble(
    network: Network, target: Target, host: Target, group_limits: Mapping[int, int] | None = None
) -> tuple[DeviceAssembly, Plan]:
    """The kernels' source, and the functions that queue them from the `host`."""
    assembly = DeviceAssembly(target, host, group_limits or {})
    plan = plan_graph(optimise(network.graph, target, network.strict), network, assembly)
    if assembly.refusals:
        raise Unsupported(*assembly.refusals)
    inputs = [bytes_of(value.type) for value in network.graph.inputs[: len(network.inputs)]]
    outputs = [view.buffer.bytes for view in plan.outputs if view.buffer.kind == "tensor"]
    elsewhere = dims.sum_of([*outputs, plan.workspace_bytes])
    functions.write_measure(assembly, network.inputs, network.guards, plan.steps, 0, elsewhere)
    write_run(assembly, plan, inputs)
    functions.write_shapes(assembly, network.outputs)
    return assembly, plan
