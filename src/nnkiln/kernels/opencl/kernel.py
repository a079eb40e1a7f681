"""What a kernel is written with on an OpenCL device: work items, their groups, local memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from nnkiln import dims
from nnkiln.codegen.body import Span
from nnkiln.codegen.opencl import OpenClEmitter
from nnkiln.codegen.values import Index, Pointer, Value
from nnkiln.dims import Size
from nnkiln.ir import graph
from nnkiln.ir.layout import Axis, total
from nnkiln.ir.op import Rule
from nnkiln.ir.types import Array, DType, TensorType, i64, u8
from nnkiln.kernels.kernel import Argument, Cursor, Kernel

# The element at a cursor.
HERE = Span(0, 1, 1)


def power_of_two_above(count: int) -> int:
    """The least that is not below `count`."""
    return 1 << (max(count, 1) - 1).bit_length()


class DeviceKernel(Kernel):
    """Runs as `tasks` work groups of `group_size` items each.

    Each tensor lies in one of two buffers: the weights, or the arena, which starts with the run's
    status. The kernel takes its offset there.
    """

    code: OpenClEmitter

    def _emitter(self, parameters: Sequence[DType]) -> OpenClEmitter:
        self.group_size = self.target.core.work_group
        self.may_fail = False
        return OpenClEmitter(self.isa)

    def _find_frame(self) -> Pointer:
        return Pointer(self.code, "arena", i64)

    def _word(self, given: Argument) -> Value:
        self.arguments.append(given)
        return Value(self.code, self.code.parameter())

    def _argument(self, source: graph.Value | Array | TensorType) -> Pointer:
        is_weight = isinstance(source, np.ndarray) or (
            isinstance(source, graph.Value) and self.surroundings.is_weight(source)
        )
        buffer = Pointer(self.code, "weights" if is_weight else "arena", u8)
        with self.code.at_entry():
            return (buffer + self._word(source)).as_type(source.dtype)

    def table(self, content: Array) -> Pointer:
        """With the weights, since constant memory may be as small as 64 KiB."""
        return self.packed(content)

    def fail_if(self, condition: Value, message: Rule) -> None:
        self.may_fail = True
        super().fail_if(condition, message)

    def work_groups(self, count: Size, size: int) -> tuple[Value, Value]:
        """Instead of a `nest`. Gives the number of the group, and of the item within it."""
        self.tasks, self.group_size = count, size
        return self.call("get_group_id", 0), self.call("get_local_id", 0)

    def items_for(self, count: Size) -> int:
        """The size of a group among which `count` items are shared."""
        size = self.target.core.work_group
        return min(size, power_of_two_above(count)) if isinstance(count, int) else size

    @contextmanager
    def nest(
        self, axes: Sequence[Axis], cursor: Cursor, *, is_flat: bool = True
    ) -> Iterator[tuple[Cursor, list[Index]]]:
        """One work item for each iteration."""
        count = total(axes)
        size = self.items_for(count)
        group, item = self.work_groups(dims.ceil_div(count, size), size)
        iteration = group * size + item
        with self.when(count % size == 0 or iteration < self.size(count)):
            yield self.locate(axes, cursor, iteration)

    def shared(self, count: int, dtype: DType) -> Pointer:
        """An array that a group's items share."""
        return Pointer(self.code, self.code.shared(count, dtype), dtype)

    def barrier(self) -> None:
        """Every item of the group must come here before any goes on."""
        self.code.barrier()
