"""The whole compiler, step by step."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnkiln import dims
from nnkiln.compiler.emit import functions
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.emit.writer import MAX_BYTES
from nnkiln.compiler.plan.memory import plan_memory
from nnkiln.compiler.plan.schedule import StepPlanner
from nnkiln.compiler.plan.steps import Step, StopIfFailed
from nnkiln.compiler.plan.storage import Buffer, View, bytes_of
from nnkiln.dims import Size
from nnkiln.errors import LimitExceeded
from nnkiln.ir.graph import Graph
from nnkiln.ir.network import Network
from nnkiln.ir.types import Array, TensorType
from nnkiln.passes.general.extensions import Extension, extensions_of
from nnkiln.passes.optimise import optimise
from nnkiln.passes.regions.choice import by_tiles
from nnkiln.program.abi import ALIGNMENT, FRAME_DIMS
from nnkiln.program.image import link
from nnkiln.program.program import Draft, Program
from nnkiln.records import record
from nnkiln.targets import Target


def compile_network(network: Network, target: Target) -> Program:
    return draft_network(network, target).finished()


def draft_network(network: Network, target: Target) -> Draft:
    return link_program(network, *assemble(network, target))


def link_program(network: Network, assembly: Assembly, plan: Plan) -> Draft:
    program = Program(
        target=assembly.target.name,
        image=link(assembly.module.objects()),
        weights=np.empty(0, np.uint8),
        state=plan.state,
        inputs=network.inputs,
        outputs=network.outputs,
        late_outputs=tuple(view.buffer.kind == "block" for view in plan.outputs),
        guards=dict(network.guards),
        frame_words=FRAME_DIMS + len(assembly.slots),
        blocks=plan.blocks,
        workspace_bytes=plan.workspace_bytes,
        checks=tuple(assembly.checks),
        slots=dict(assembly.slots),
        kernels=tuple(assembly.kernels),
        extensions=tuple((index, output, axis) for index, output, axis in plan.extensions),
        draws=network.draws,
    )
    return Draft(program, assembly.weights)


@record
class Plan:
    """The last steps, from `commit` on, replace the state."""

    steps: list[Step]
    commit: int
    inputs: list[View]
    outputs: list[View]
    state: bytes
    workspace_bytes: Size
    blocks: int
    extensions: list[Extension]


def plan_network(
    network: Network, target: Target, *, threaded: bool = True
) -> tuple[Assembly, Plan]:
    """The kernels, and the steps that call them."""
    assembly = Assembly(target, threaded=threaded)
    graph = optimise(network.graph, target, network.strict, items=True)
    return assembly, plan_graph(by_tiles(graph, target, has_threads=threaded), network, assembly)


def assemble(network: Network, target: Target) -> tuple[Assembly, Plan]:
    """Everything short of machine code."""
    assembly, plan = plan_network(network, target)
    buffers = dict(enumerate((view.buffer for view in plan.outputs), len(network.inputs)))
    late = {index: buffer for index, buffer in buffers.items() if buffer.kind == "block"}
    given = dims.sum_of(buffer.bytes for buffer in buffers.values() if buffer.kind == "tensor")
    if dims.estimate(plan.workspace_bytes + given) > MAX_BYTES:
        raise LimitExceeded("the model's tensors are larger than any memory")
    functions.write_measure(
        assembly, network.inputs, network.guards, plan.steps, plan.workspace_bytes, given
    )
    functions.write_run(assembly, plan.steps, late)
    functions.write_shapes(assembly, network.outputs)
    return assembly, plan


def plan_graph(graph: Graph, network: Network, assembly: Assembly) -> Plan:
    sizes = (size for value in graph.inputs for size in value.shape)
    planned = frozenset(dims.dims_in([*sizes, assembly.threads, assembly.capacity]))
    scheduler = StepPlanner(assembly, planned, set(planned))
    tensors = [*graph.inputs[: len(network.inputs)], *graph.outputs[: len(network.outputs)]]
    views = [
        View.dense(Buffer("tensor", bytes_of(value.type), index), value.type)
        if planned.issuperset(dims.dims_in(value.shape))
        else scheduler.new_view(value.type)
        for index, value in enumerate(tensors)
    ]
    inputs, outputs = views[: len(network.inputs)], views[len(network.inputs) :]
    extensions = [
        extension
        for extension in (extensions_of(graph) if assembly.capacity != 0 else ())
        if extension.output < len(outputs) and outputs[extension.output].buffer.kind == "tensor"
    ]
    for index, output, axis in extensions:
        inputs[index] = inputs[index].with_room(axis, assembly.capacity)
        outputs[output] = outputs[output].with_room(axis, assembly.capacity)
    state, initial_state = _lay_out_state(network.state)
    # The state is replaced last, so that a run that fails leaves it as it was.
    next_state = [scheduler.new_view(view.type) for view in state]
    homes = [*outputs, *next_state]
    results = scheduler.graph(graph, [*inputs, *state], homes)
    for source, destination in zip(results, homes, strict=True):
        scheduler.copy(source, destination)
    if state:
        scheduler.steps.append(StopIfFailed())
    steps, before = scheduler.steps, len(scheduler.steps)
    for source, destination in zip(next_state, state, strict=True):
        scheduler.copy(source, destination)
    copies = len(steps) - before
    workspace, blocks = plan_memory(steps, (view.buffer for view in outputs))
    commit = len(steps) - copies
    return Plan(steps, commit, inputs, outputs, initial_state, workspace, blocks, extensions)


def _lay_out_state(arrays: Sequence[Array]) -> tuple[list[View], bytes]:
    views = []
    content = bytearray()
    for array in arrays:
        views.append(View.dense(Buffer("state", array.nbytes, len(content)), TensorType.of(array)))
        content += array.tobytes() + bytes(-array.nbytes % ALIGNMENT)
    return views, bytes(content)
