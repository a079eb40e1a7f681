"""One run of a model, without Python: take a workspace, prepare, execute, give it back."""

from __future__ import annotations

import ctypes

from nnkiln.codegen.function import Function, Record
from nnkiln.codegen.values import Index, Value
from nnkiln.native.entry import port_record, tensor_bytes
from nnkiln.native.library import Library, aligned, shortage_of
from nnkiln.native.system import nanoseconds, system
from nnkiln.program.abi import (
    ALIGNMENT,
    BLOCK_WORDS,
    FAILED_FRAMES,
    FRAME_CAPACITY,
    FRAME_THREADS,
    FRAME_WORK,
    IDLE_WORKSPACES,
    TICKET_SHIFT,
    TICKETS,
    Instance,
    Pool,
    Status,
    Workspace,
)

library = Library()

KEPT_BYTES, FAR_LESS = 32 << 20, 8

# Below this many cycles, handing a kernel's tasks and data to other cores costs more than it saves.
PARALLEL_WORK = 20_000
# Nor does a run gain whose tensors all fit one core's cache: int8 models of up to 300,000 cycles
# took 10 to 35% longer on two threads, and those from 500,000 on took 25% less.
PARALLEL_RUN_WORK = 500_000
ITERATIONS_PER_CLOCK = 16


@library.function
def launch_alone(
    f: Function,
    host: Value,
    kernel: Value,
    arguments: Value,
    tasks: Value,
    work: Value,
    step: Value,
) -> None:
    f.do(kernel, arguments, 0, tasks, 0)


@library.function
def launch_shared(
    f: Function,
    host: Value,
    kernel: Value,
    arguments: Value,
    tasks: Value,
    work: Value,
    step: Value,
) -> None:
    pool = f.record(host, Workspace)["pool"]
    with f.when((tasks >= 2) & (work >= PARALLEL_WORK) & pool.differs(0)):
        with f.when(f.call("threads_in_region", host).equals(1)):
            f.call("pool_run", pool, kernel, arguments, tasks)
            f.give(0)
    f.do(kernel, arguments, 0, tasks, 0)


@library.function
def threads_in_region(f: Function, host: Value) -> None:
    """All of them while they share a region's tiles, whose kernels then run alone. Otherwise 1."""
    address = f.record(host, Workspace)["pool"]
    with f.when(address.differs(0)):
        pool = f.record(address, Pool)
        f.give(pool["kernel"].differs(0).select(pool["threads"], 1))
    f.give(1)


@library.function
def launch_timed(
    f: Function,
    host: Value,
    kernel: Value,
    arguments: Value,
    tasks: Value,
    work: Value,
    step: Value,
) -> None:
    timings = f.pointer(f.record(f.record(host, Workspace)["instance"], Instance)["timings"])
    start = nanoseconds(f)
    f.call("launch_shared", host, kernel, arguments, tasks, work, step)
    with f.when(step >= 0):
        (timings + step).atomic_add((nanoseconds(f) - start) // f.call("threads_in_region", host))


@library.function
def reserve_block(f: Function, host: Value, number: Value, size: Value) -> None:
    """At least doubles the block, so that one that grows in a loop is copied in linear time."""
    workspace = f.record(host, Workspace)
    block = f.pointer(workspace["blocks"]) + number * BLOCK_WORDS
    address, capacity = block[0], block[1]
    workspace["largest_block"] = workspace["largest_block"].at_least(size)
    with f.when(address.differs(0) & (size <= capacity)):
        f.give(aligned(address))
    limit = f.record(workspace["instance"], Instance)["memory_limit"]
    others = workspace["capacity"] + workspace["reserved"] - capacity
    room = limit - others
    workspace["needed"] = others + size
    with f.when(size > room):
        f.give(0)
    wanted = (capacity * 2).at_most(room).at_least(size).at_least(ALIGNMENT)
    grown = f.call("realloc", address, wanted + ALIGNMENT)
    with f.when(grown.differs(0)):
        content = grown + (aligned(address) - address)
        with f.when(content.differs(aligned(grown))):
            f.do("memmove", aligned(grown), content, capacity)
        block[0] = grown
        block[1] = wanted
        workspace["reserved"] += wanted - capacity
        workspace["needed"] = 0
    f.give(aligned(grown))


@library.function
def loop_expired(f: Function, host: Value, iteration: Value) -> None:
    """The time allowed starts with a run's first loop."""
    workspace = f.record(host, Workspace)
    with f.when((iteration % ITERATIONS_PER_CLOCK).equals(0)):
        now = nanoseconds(f)
        with f.when(workspace["deadline"].equals(0)):
            allowed = f.record(workspace["instance"], Instance)["loop_nanoseconds"]
            workspace["deadline"] = now + allowed
        f.give((now > workspace["deadline"]).select(1, 0))


@library.function
def take_workspace(f: Function, address: Value) -> None:
    """An idle workspace, or a new one, or 0. Taking and giving back need no lock."""
    instance = f.record(address, Instance)
    with f.loop(IDLE_WORKSPACES) as slot:
        idle = (instance.at("idle") + slot).atomic_swap(0)
        with f.when(idle.differs(0)):
            f.give(idle)
    arrays: dict[str, Index] = {
        "frame": instance["frame_words"],
        "tensors": instance["inputs"] + instance["outputs"],
        "input_shapes": instance["input_shape_words"],
        "output_shapes": instance["output_shape_words"],
        "blocks": instance["blocks"] * BLOCK_WORDS,
        "objects": instance["outputs"],
    }
    header = ctypes.sizeof(Workspace) // 8
    made = f.call("calloc", sum(arrays.values(), header), 8)
    with f.when(made.differs(0)):
        workspace = f.record(made, Workspace)
        free = workspace.start + header
        for name, count in arrays.items():
            workspace[name] = free.address
            free += count
        workspace["instance"] = address
        workspace["reserve"] = f.address_of("reserve_block")
        workspace["expired"] = f.address_of("loop_expired")
    f.give(made)


@library.function
def empty_workspace(f: Function, address: Value) -> None:
    workspace = f.record(address, Workspace)
    with f.loop(f.record(workspace["instance"], Instance)["blocks"]) as number:
        block = f.pointer(workspace["blocks"]) + number * BLOCK_WORDS
        f.call("free", block[0])
        block[0] = block[1] = 0
    f.call("free", workspace["allocation"])
    workspace["allocation"] = workspace["memory"] = 0
    workspace["capacity"] = workspace["reserved"] = workspace["peak"] = 0


def _give_back_excess(f: Function, workspace: Record, size: Value) -> None:
    """Empties a large workspace once runs need far less. Each time, it waits twice as long."""
    need = size + workspace["largest_block"]
    workspace["largest_block"] = 0
    with f.when(workspace["capacity"] + workspace["reserved"] > KEPT_BYTES):
        workspace["peak"] = peak = workspace["peak"].at_least(need).at_least(workspace["capacity"])
        workspace["small_runs"] = (need < peak // FAR_LESS).select(workspace["small_runs"] + 1, 0)
        with f.when(workspace["small_runs"] > workspace["patience"]):
            f.call("empty_workspace", workspace.start)
            workspace["small_runs"], workspace["patience"] = 0, workspace["patience"] * 2 + 1


@library.function
def free_workspace(f: Function, address: Value) -> None:
    with f.when(address.differs(0)):
        f.call("empty_workspace", address)
        f.call("free", address)


@library.function
def give_back_workspace(f: Function, address: Value) -> None:
    instance = f.record(f.record(address, Workspace)["instance"], Instance)
    homeless = f.variable(address)
    with f.loop(IDLE_WORKSPACES) as slot:
        homeless.value = (instance.at("idle") + slot).atomic_swap(homeless.value)
        with f.when(homeless.value.equals(0)):
            f.give(0)
    f.call("free_workspace", homeless.value)


@library.function
def note_failure(f: Function, address: Value, status: Value) -> None:
    """Keeps the frame of a run that failed a check, and adds the ticket for it to the status."""
    with f.when(status < Status.FIRST_CHECK):
        f.give(status)
    workspace = f.record(address, Workspace)
    instance = f.record(workspace["instance"], Instance)
    ticket, words = instance.at("tickets").atomic_add(1) % TICKETS, instance["frame_words"]
    kept = f.pointer(instance["failed_frames"]) + ticket % FAILED_FRAMES * words
    f.copy(kept, f.pointer(workspace["frame"]), words)
    f.give(status + (ticket << TICKET_SHIFT))


@library.function
def prepare(f: Function, address: Value) -> None:
    """From the inputs and their shapes: the outputs' shapes and enough memory, or a failure."""
    workspace = f.record(address, Workspace)
    instance = f.record(workspace["instance"], Instance)
    frame = workspace["frame"]
    f.pointer(frame)[FRAME_CAPACITY] = workspace["extension_capacity"]
    workspace["extension_capacity"] = 0
    f.pointer(frame)[FRAME_THREADS] = 1
    with f.when(instance["pool"].differs(0)):
        f.pointer(frame)[FRAME_THREADS] = f.record(instance["pool"], Pool)["threads"]
    size = f.call(instance["measure"], workspace["tensors"], workspace["input_shapes"], frame)
    with f.when(size < 0):
        f.give(f.call("note_failure", address, -size))
    f.call(instance["shapes"], frame, workspace["output_shapes"])
    _give_back_excess(f, workspace, size)
    with f.when(size > workspace["capacity"]):
        shortage = shortage_of(f.call("bytes_needed", address, size, 0))
        with f.when(size > instance["memory_limit"]):
            f.give(shortage)
        f.call("free", workspace["allocation"])
        workspace["allocation"] = f.call("malloc", size + ALIGNMENT)
        workspace["memory"] = aligned(workspace["allocation"])
        workspace["capacity"] = workspace["memory"].equals(0).select(0, size)
        with f.when(workspace["memory"].equals(0)):
            f.give(shortage)


@library.function
def execute(f: Function, address: Value, state: Value) -> None:
    """Runs a prepared workspace on `state`. A run that finds the pool busy runs alone."""
    workspace = f.record(address, Workspace)
    instance = f.record(workspace["instance"], Instance)
    busy = f.record(instance["pool"], Pool).at("busy")
    workspace["pool"] = 0
    workspace["deadline"] = workspace["needed"] = 0
    workspace["launch"] = f.address_of("launch_alone")
    frame = f.pointer(workspace["frame"])
    frame[FRAME_THREADS] = 1
    is_long = frame[FRAME_WORK] >= PARALLEL_RUN_WORK
    with f.when(instance["pool"].differs(0) & is_long), f.when(busy.atomic_swap(1).equals(0)):
        workspace["pool"] = instance["pool"]
        frame[FRAME_THREADS] = f.record(instance["pool"], Pool)["threads"]
        workspace["launch"] = f.address_of("launch_shared")
    with f.when(instance["timings"].differs(0)):
        workspace["launch"] = f.address_of("launch_timed")
    mode = f.float_mode
    f.float_mode = (
        instance["flush_denormals"].equals(0).select(mode & ~f.flush_bits, mode | f.flush_bits)
    )
    memory = (instance["weights"], state, workspace["memory"], workspace["frame"])
    status = f.call(instance["run"], workspace["tensors"], *memory, address)
    f.float_mode = mode
    with f.when(workspace["pool"].differs(0)):
        busy.atomic_swap(0)
    with f.when(instance["has_late_outputs"].differs(0)):
        f.call(instance["shapes"], workspace["frame"], workspace["output_shapes"])
    with f.when(status.equals(Status.NO_MEMORY) & workspace["needed"].differs(0)):
        f.give(shortage_of(workspace["needed"]))
    with f.when(status.differs(0)):
        f.give(f.call("note_failure", address, status))
    f.give(status)


@library.function
def execute_in_turn(f: Function, address: Value) -> None:
    """Runs on the model's own state, if it has any, for which callers take turns."""
    instance = f.record(f.record(address, Workspace)["instance"], Instance)
    with f.when(instance["state"].equals(0)):
        f.give(f.call("execute", address, 0))
    system(f).lock(instance["state_mutex"])
    status = f.call("execute", address, instance["state"])
    system(f).unlock(instance["state_mutex"])
    f.give(status)


@library.function
def replace_state(f: Function, address: Value, content: Value, size: Value) -> None:
    instance = f.record(address, Instance)
    system(f).lock(instance["state_mutex"])
    f.do("memmove", instance["state"], content, size)
    system(f).unlock(instance["state_mutex"])


@library.function
def bytes_needed(f: Function, address: Value, size: Value, late: Value) -> None:
    """For a workspace of `size` with the outputs; or with the `late` ones and a copy of each.

    The system grants each allocation alone, and would end the process once they were all filled.
    """
    workspace = f.record(address, Workspace)
    instance = f.record(workspace["instance"], Instance)
    total, position = f.variable(size), f.variable(0)
    with f.loop(instance["outputs"]) as index:
        port = port_record(f, instance, instance["inputs"] + index)
        with f.when(port["late"].equals(late)):
            shape = f.pointer(workspace["output_shapes"]) + position.value
            total.value += tensor_bytes(f, shape, port) * (late + 1)
        position.value += port["rank"]
    f.give(total.value)
