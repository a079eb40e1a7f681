"""Collects the parts of one program: its kernels, packed weights, dimensions and messages."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping

from nnkiln import dims
from nnkiln.codegen.module import Module
from nnkiln.compiler.emit.reuse import WrittenKernels
from nnkiln.compiler.plan.steps import Launch
from nnkiln.compiler.plan.storage import Buffer, NewView, View, bytes_of
from nnkiln.dims import Dim, Expr, Shape, Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Group, Value
from nnkiln.ir.op import Rule, parts_of
from nnkiln.ir.types import Array, TensorType
from nnkiln.kernels.kernel import Kernel
from nnkiln.program.abi import (
    ALIGNMENT,
    CAPACITY,
    FRAME_CAPACITY,
    FRAME_DIMS,
    FRAME_THREADS,
    MAX_THREADS,
    THREADS,
    Status,
)
from nnkiln.program.program import KernelInfo
from nnkiln.program.weights import ScatteredWeights
from nnkiln.targets import Target

# For the estimate of a kernel's work: about what the second cache gives.
BYTES_PER_CYCLE = 24
LEAST_SHARED_BYTES = 4096
# Without a cache line to fit, the widest vector is alignment enough.
COMPACT_ALIGNMENT = 16


class Assembly:
    """The kernels run on `target`, and the functions that call them on `host`, if that differs.

    `threads` is how many may share the work, and `capacity` the room that extensions have.
    """

    def __init__(
        self, target: Target, host: Target | None = None, *, threaded: bool = False
    ) -> None:
        threads = Dim(THREADS, 1, MAX_THREADS)
        self.target = target
        self.alignment = COMPACT_ALIGNMENT if target.policy.stays_narrow else ALIGNMENT
        self.threads = dims.size_of(threads) if threaded else 1
        self.capacity = dims.size_of(Dim(CAPACITY)) if host is None else 0
        self.module = Module((host or target).isa)
        self.kernels: list[KernelInfo] = []
        self.slots = {THREADS: FRAME_THREADS, CAPACITY: FRAME_CAPACITY}
        self.checks: dict[tuple[str | Size, ...], int] = {}
        self._written = WrittenKernels(self.module)
        self.weights = ScatteredWeights()
        self._shared: dict[Hashable, Buffer] = {}
        self._views: Mapping[Value, View] = {}

    def constant_view(self, content: Array) -> View:
        """Large arrays over the same memory, such as a tied table's two shapes, are stored once."""
        buffer = Buffer("weights", content.nbytes, content=content)
        if content.nbytes >= LEAST_SHARED_BYTES:
            order = () if content.flags.c_contiguous else (content.shape, content.strides)
            key = (content.ctypes.data, content.nbytes, content.itemsize, order)
            buffer = self._shared.setdefault(key, buffer)
        return View.dense(buffer, TensorType.of(content))

    def slot(self, dim: Dim) -> int:
        return self.slots.setdefault(dim.name, FRAME_DIMS + len(self.slots))

    def failure_code(self, rule: Rule, known: Container[Dim] | None = None) -> int:
        """A size in the message that the run has yet to work out, if it fails there, reads "?"."""
        parts: list[str | Size] = []
        for part in parts_of(rule):
            if (
                isinstance(part, Expr)
                and known is not None
                and any(d not in known for d in part.dims)
            ):
                part = "?"
            if isinstance(part, str) and parts and isinstance(parts[-1], str):
                parts[-1] += part
            else:
                parts.append(part)
        return self.checks.setdefault(tuple(parts), Status.FIRST_CHECK + len(self.checks))

    def strides(self, value: Value) -> Shape:
        return self._views[value].strides

    def is_weight(self, value: Value) -> bool:
        return self._views[value].buffer.kind == "weights"

    def launch(self, group: Group, views: Mapping[Value, View], scratch: NewView) -> Launch:
        """Writes the group's kernel for tensors that lie in `views`."""
        self._views = views
        k = Kernel(self.target, self)
        function = self._written.function_for(k, group)
        arguments, number = self._enlist(k, group, scratch)
        self._views = {}  # they hold the graph, whose weights are freed as they are joined
        work = k.work + dims.rough_quotient(self.kernels[number].bytes, BYTES_PER_CYCLE)
        return Launch(function, arguments, k.tasks, work, number, in_place=group.anchor is None)

    def _enlist(
        self, k: Kernel, group: Group, scratch: NewView
    ) -> tuple[tuple[View | Size, ...], int]:
        """Adds a written kernel to the list for profiles. Gives its arguments and its number."""
        arguments: list[View | Size] = []
        sizes = []
        for given in k.arguments:
            if isinstance(given, int | Expr):
                arguments.append(given)
            elif isinstance(given, TensorType):
                arguments.append(scratch(given))
            else:
                view = self._views[given] if isinstance(given, Value) else self.constant_view(given)
                arguments.append(view)
                sizes.append(view.bytes_touched)
        origins = dict.fromkeys(origin for node in group.nodes for origin in node.origins)
        multiplied = group.anchor.inputs[:2] if group.anchor and k.multiply_adds != 0 else ()
        factors = k.factors or tuple(value.dtype.name for value in multiplied)
        if group.anchor and isinstance(group.anchor.op, ops.Gather):  # it may skip most of a table
            sizes[0] = dims.minimum(sizes[0], bytes_of(group.anchor.output.type))
        touched = dims.sum_of(sizes)
        self.kernels.append(KernelInfo(k.name, tuple(origins), k.multiply_adds, factors, touched))
        return tuple(arguments), len(self.kernels) - 1

    def weights_offset(self, buffer: Buffer) -> int:
        """Weights are laid out in the order of their first use."""
        if buffer.content is not None:
            buffer.place = self.weights.append(buffer.content, self.alignment)
            buffer.content = None
        assert isinstance(buffer.place, int)
        return buffer.place
