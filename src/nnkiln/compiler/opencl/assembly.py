"""Collects a program whose kernels are OpenCL C."""

from __future__ import annotations

from collections.abc import Mapping

from nnkiln.codegen.opencl import PRELUDE
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.emit.functions import LOOP_WORK
from nnkiln.compiler.plan.steps import Launch
from nnkiln.compiler.plan.storage import NewView, View
from nnkiln.errors import Unsupported
from nnkiln.ir.graph import Group, Value
from nnkiln.kernels.opencl import write_device_kernel
from nnkiln.kernels.opencl.kernel import DeviceKernel
from nnkiln.records import record
from nnkiln.targets import Target


@record
class DeviceLaunch(Launch):
    """Its `tasks` are work groups. `entry` is the function's number among the entry points."""

    entry: int
    group_size: int


class DeviceAssembly(Assembly):
    """`refusals` name the nodes that cannot run. `group_limits` go by places in `launches`."""

    def __init__(self, target: Target, host: Target, group_limits: Mapping[int, int]) -> None:
        super().__init__(target, host)
        self._group_limits = group_limits
        self.launches: list[DeviceLaunch] = []
        self.entry_points: list[str] = []
        self.refusals: dict[str, None] = {}
        self.kernels_may_fail = False
        self._definitions = [PRELUDE]
        self._entries: dict[str, int] = {}

    def launch(self, group: Group, views: Mapping[Value, View], scratch: NewView) -> Launch:
        self._views = views
        core = self.target.core
        items = self._group_limits.get(len(self.launches), core.work_group)
        k = DeviceKernel(self.target._replace(core=core._replace(work_group=items)), self)
        try:
            write_device_kernel(k, group)
        except Unsupported as error:
            origins = [origin for node in group.nodes for origin in node.origins]
            self.refusals[": ".join([*origins[:1], str(error)])] = None
            return Launch("", (), 0, 0, 0)
        arguments, number = self._enlist(k, group, scratch)
        self.kernels_may_fail |= k.may_fail
        entry = self._entries.setdefault(k.code.text("_", k.group_size), len(self._entries))
        if entry == len(self.entry_points):
            self.entry_points.append(f"{k.name}_{entry}")
            self._definitions.append(k.code.text(self.entry_points[entry], k.group_size))
        # A run waits for the device, so it counts as long however little there is to do.
        name, work = self.entry_points[entry], LOOP_WORK
        launch = DeviceLaunch(name, arguments, k.tasks, work, number, entry, k.group_size)
        self.launches.append(launch)
        return launch

    def source(self) -> str:
        return "\n".join(self._definitions)
