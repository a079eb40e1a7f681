"""The builtin behind `model(x)`, which runs a model without entering a Python frame.

Its `self` is a tuple: the address of a Binding, a function to call instead for arguments that the
builtin declines (or None, to return None), and a function that raises for a failure code.
It accepts contiguous NumPy arrays, in order, and optionally `out=` with arrays of the exact shapes.
Kernels assume no alignment, so none is asked for.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from nnkiln.codegen.function import Function, Record
from nnkiln.codegen.values import Index, Pointer, Value
from nnkiln.ir.types import i32
from nnkiln.native.library import (
    Library,
    aligned,
    attempt,
    call_with_status,
    items,
    shortage_of,
    without_python_lock,
)
from nnkiln.native.spares import HUGE_BYTES, LEAST_BYTES
from nnkiln.program.abi import (
    ALIGNMENT,
    FRAME_WORK,
    ArrayObject,
    Binding,
    Instance,
    PortRecord,
    Status,
    Usage,
    Workspace,
)

library = Library()

# Below this many cycles, releasing Python's lock would be a large part of the call.
LOCKED_WORK = 20_000
C_CONTIGUOUS, WRITEABLE = 0x1, 0x400
# The result of `call_model` for arguments that it does not suit.
DECLINED = Status.MISMATCH


def port_record(f: Function, instance: Record, index: Index) -> Record:
    return Record(
        f.pointer(instance["ports"]) + index * (ctypes.sizeof(PortRecord) // 8), PortRecord
    )


def _decline_unless(f: Function, condition: Value) -> None:
    with f.when(~condition):
        f.give(DECLINED)


def _clean_array(f: Function, binding: Record, address: Value, port: Record, flags: int) -> Record:
    """An input that is a scalar may come as a vector of one element."""
    array = f.record(address, ArrayObject)
    _decline_unless(f, array["type"].equals(binding["array_type"]))
    _decline_unless(
        f, array["dtype"].equals(port["dtype"]) & (array["flags"] & flags).equals(flags)
    )
    rank = array["rank"].cast(i32)
    with f.when(rank.differs(port["rank"].cast(i32))):
        _decline_unless(f, port["rank"].equals(0) & rank.equals(1) & (flags == C_CONTIGUOUS))
        _decline_unless(f, f.pointer(array["shape"])[0].equals(1))
    return array


def tensor_bytes(f: Function, shape: Pointer, port: Record) -> Value:
    size = f.variable(port["itemsize"])
    with f.loop(port["rank"]) as axis:
        size.value *= abs(shape[axis])  # -1 is an axis that an output lacks
    return size.value


def count_run(usage: Record, status: Value) -> None:
    usage["runs"] += 1
    usage["failures"] += status.equals(0).select(0, 1)


def require_room(f: Function, workspace: Record, late: Index) -> Value:
    """Leaves unless the outputs fit the limit. Gives the bytes that the run needs in all."""
    needed = f.call("bytes_needed", workspace.start, workspace["capacity"], late)
    with f.when(needed > f.record(workspace["instance"], Instance)["memory_limit"]):
        f.give(shortage_of(needed))
    return needed


def _new_array(f: Function, binding: Record, port: Record, shape: Pointer, data: Value) -> Value:
    """It owns its memory, unless that is at `data`. 0 if NumPy has raised."""
    f.do("Py_IncRef", port["dtype"])  # NumPy takes this reference
    absent = f.variable(0)
    with f.loop(port["rank"]) as axis:
        absent.value += (shape[axis] < 0).select(1, 0)
    kind = (binding["array_type"], port["dtype"], port["rank"] - absent.value)
    flags = data.equals(0).select(0, WRITEABLE)
    return f.call(binding["new_array"], *kind, shape + absent.value, 0, data, flags, 0)


@library.function
def bind_inputs(f: Function, bound: Value, address: Value, arguments: Value) -> None:
    binding, workspace = f.record(bound, Binding), f.record(address, Workspace)
    instance = f.record(binding["instance"], Instance)
    position = f.variable(0)
    with f.loop(instance["inputs"]) as index:
        port = port_record(f, instance, index)
        array = _clean_array(f, binding, f.pointer(arguments)[index], port, C_CONTIGUOUS)
        f.pointer(workspace["tensors"])[index] = array["data"]
        with f.loop(port["rank"]) as axis:
            size = f.pointer(array["shape"])[axis]
            f.pointer(workspace["input_shapes"])[position.value + axis] = size
        position.value += port["rank"]


@library.function
def make_outputs(f: Function, bound: Value, address: Value, late: Value) -> None:
    """Makes the arrays that the run writes; or, afterwards, those of the `late` results."""
    binding, workspace = f.record(bound, Binding), f.record(address, Workspace)
    instance = f.record(binding["instance"], Instance)
    needed = require_room(f, workspace, late)

    @contextmanager
    def each_output() -> Iterator[tuple[Index, Record, Pointer, Value]]:
        """Its index, port and shape, and the bytes that it would take of a block."""
        position = f.variable(0)
        with f.loop(instance["outputs"]) as index:
            port = port_record(f, instance, instance["inputs"] + index)
            shape = f.pointer(workspace["output_shapes"]) + position.value
            with f.when(port["late"].equals(late)):
                size = aligned(tensor_bytes(f, shape, port))
                is_viewed = port["extends"].differs(0) | (size >= HUGE_BYTES)
                yield index, port, shape, is_viewed.select(size, 0)
            position.value += port["rank"]

    block, free = f.variable(0), f.variable(0)
    with f.when(late.equals(0) & ((needed >= LEAST_BYTES) | binding["has_spares"].differs(0))):
        with each_output() as (*_, size):
            free.value += size
        block.value = f.call("take_block", bound, free.value + ALIGNMENT)
        with f.when(block.value.differs(0)):
            free.value = aligned(f.record(block.value, ArrayObject)["data"])
    with each_output() as (index, port, shape, size):
        tensor = f.pointer(workspace["tensors"]) + (instance["inputs"] + index)
        owner, start = f.variable(0), f.variable(0)
        with f.when(block.value.differs(0) & size.differs(0)):
            f.do("Py_IncRef", block.value)
            owner.value, start.value = block.value, free.value
            free.value += size
        with f.when(late.differs(0) & owner.value.equals(0)):
            filled = tensor_bytes(f, shape, port)
            owner.value = f.call("hand_over_block", bound, address, tensor[0], filled)
            start.value = owner.value.equals(0).select(0, tensor[0])
        made = _new_array(f, binding, port, shape, start.value)
        with f.when(made.equals(0)):
            f.do("PyErr_Clear")
            f.do("Py_DecRef", owner.value)
            f.give(shortage_of(needed))
        f.pointer(workspace["objects"])[index] = made
        with f.when(owner.value.differs(0)):
            f.do(binding["set_base"], made, owner.value)  # NumPy takes this reference
        data = f.record(made, ArrayObject)["data"]
        with f.when(late.differs(0) & data.differs(tensor[0])):
            f.do("memmove", data, tensor[0], tensor_bytes(f, shape, port))
        tensor[0] = data


@library.function
def adopt_outputs(f: Function, bound: Value, address: Value, arguments: Value, out: Value) -> None:
    """Takes the caller's arrays, if they have the exact shapes and overlap no other tensor."""
    binding, workspace = f.record(bound, Binding), f.record(address, Workspace)
    instance = f.record(binding["instance"], Instance)
    inputs, outputs = instance["inputs"], instance["outputs"]
    objects = f.pointer(workspace["objects"])
    is_tuple = f.record(out, ArrayObject)["type"].equals(binding["tuple_type"])
    _decline_unless(f, instance["has_late_outputs"].equals(0) & (is_tuple | outputs.equals(1)))
    with f.when(is_tuple):
        _decline_unless(f, f.call("PyTuple_Size", out).equals(outputs))
    position = f.variable(0)
    with f.loop(outputs) as index:
        given = f.variable(out)
        with f.when(is_tuple):
            given.value = items(f, out)[index]
        port = port_record(f, instance, inputs + index)
        array = _clean_array(f, binding, given.value, port, C_CONTIGUOUS | WRITEABLE)
        shape = f.pointer(workspace["output_shapes"]) + position.value
        with f.loop(port["rank"]) as axis:
            _decline_unless(f, f.pointer(array["shape"])[axis].equals(shape[axis]))
        end = array["data"] + tensor_bytes(f, shape, port)
        with f.loop(inputs + index) as earlier:
            place = (earlier < inputs).select(arguments, (objects + -inputs).address)
            other = f.record(f.pointer(place)[earlier], ArrayObject)
            size = tensor_bytes(f, f.pointer(other["shape"]), port_record(f, instance, earlier))
            _decline_unless(f, (end <= other["data"]) | (other["data"] + size <= array["data"]))
        f.do("Py_IncRef", given.value)
        objects[index] = given.value
        f.pointer(workspace["tensors"])[inputs + index] = array["data"]
        position.value += port["rank"]


@library.function
def bind_call(f: Function, bound: Value, address: Value, arguments: Value, out: Value) -> None:
    """Makes a workspace ready to execute, with the outputs in its `objects`."""
    attempt(f, "bind_inputs", bound, address, arguments)
    attempt(f, "prepare", address)
    with f.when(out.equals(0)):
        f.give(f.call("make_outputs", bound, address, 0))
    f.give(f.call("adopt_outputs", bound, address, arguments, out))


@library.function
def call_model(f: Function, bound: Value, address: Value, arguments: Value, out: Value) -> None:
    """Leaves the results in the workspace's `objects`, or gives a failure code."""
    workspace = f.record(address, Workspace)
    instance = f.record(workspace["instance"], Instance)
    attempt(f, "bind_call", bound, address, arguments, out)
    brief = (f.pointer(workspace["frame"])[FRAME_WORK] < LOCKED_WORK) & instance["state"].equals(0)
    with without_python_lock(f, ~brief):
        status = f.call("execute_in_turn", address)
    count_run(f.record(instance["usage"], Usage), status)
    with f.when(status.equals(0) & instance["has_late_outputs"].differs(0)):
        attempt(f, "make_outputs", bound, address, 1)
    f.give(status)


@library.function
def collect_results(f: Function, address: Value, status: Value) -> None:
    """One array, or a tuple of them; after a failure, drops them and gives 0."""
    workspace = f.record(address, Workspace)
    outputs = f.record(workspace["instance"], Instance)["outputs"]
    objects = f.pointer(workspace["objects"])
    with f.when(status.equals(0) & outputs.equals(1)):
        only = objects[0]
        objects[0] = 0
        f.give(only)
    result = f.variable(0)
    with f.when(status.equals(0)):
        result.value = f.call("PyTuple_New", outputs)
    with f.loop(outputs) as index:
        with f.when(result.value.differs(0)):
            f.call("PyTuple_SetItem", result.value, index, objects[index])
        with f.when(result.value.equals(0)):
            f.do("Py_DecRef", objects[index])
        objects[index] = 0
    f.give(result.value)


@library.function
def python_entry(f: Function, self: Value, arguments: Value, count: Value, keywords: Value) -> None:
    bound = f.call("PyLong_AsVoidPtr", items(f, self)[0])
    binding = f.record(bound, Binding)
    instance = f.record(binding["instance"], Instance)
    usage = f.record(instance["usage"], Usage)
    acceptable = f.variable(count.equals(instance["inputs"]) & instance["closed"].equals(0))
    out = f.variable(0)
    with f.when(keywords.differs(0)):
        only_out = f.call("PyTuple_Size", keywords).equals(1)
        with f.when(only_out):
            name = items(f, keywords)[0]
            acceptable.value &= name.equals(binding["out_keyword"])
            given = f.pointer(arguments)[count]
            out.value = given.equals(binding["none"]).select(0, given)
        acceptable.value &= only_out
    status = f.variable(DECLINED)
    with f.when(acceptable.value):
        workspace = f.call("take_workspace", binding["instance"])
        with f.when(workspace.equals(0)):
            f.give(f.call("PyErr_NoMemory"))
        usage["calls"] += 1
        status.value = f.call("call_model", bound, workspace, arguments, out.value)
        result = f.call("collect_results", workspace, status.value)
        f.call("give_back_workspace", workspace)
        usage["calls"] -= 1
        with f.when(status.value <= 0):
            f.give(result)
    with f.when(status.value.equals(DECLINED)):
        instead = items(f, self)[1]
        with f.when(instead.equals(binding["none"])):
            f.do("Py_IncRef", instead)
            f.give(instead)
        f.give(f.call("PyObject_Vectorcall", instead, arguments, count, keywords))
    f.give(call_with_status(f, items(f, self)[2], status.value))
