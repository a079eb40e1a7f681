"""What code is generated for: an instruction set, a core to tune it for, and a policy."""

from __future__ import annotations

from typing import NamedTuple

from nnkiln.errors import InvalidInput, Unsupported
from nnkiln.system import host
from nnkiln.system.processor import host_processor
from nnkiln.targets.cores import CORES, Core, core_of
from nnkiln.targets.instructions import BOARDS, HOSTS, MICROCONTROLLERS, WEB, InstructionSet
from nnkiln.targets.policy import COMPACT, FAST, Policy


class Target(NamedTuple):
    isa: InstructionSet
    policy: Policy = FAST
    core: Core = Core()

    @property
    def name(self) -> str:
        return self.isa.name


TARGETS = {isa.name: Target(isa) for isa in HOSTS}
DEVICES = {
    **{isa.name: Target(isa, FAST, CORES.get(isa.cpu, Core())) for isa in BOARDS},
    **{isa.name: Target(isa, COMPACT) for isa in MICROCONTROLLERS},
    WEB.name: Target(WEB, FAST._replace(has_tasks=False, prefetches=False)),
}


def runnable_targets() -> list[Target]:
    """Never empty."""
    cpu = host_processor()
    found = [target for target in TARGETS.values() if cpu.features >= set(target.isa.needs.split())]
    if not found:
        raise Unsupported(f"nnkiln needs SSE2 or NEON, which this processor ({cpu.name}) lacks")
    return [t._replace(isa=t.isa.for_windows()) for t in found] if host.IS_WINDOWS else found


def find_runnable(name: str) -> Target:
    """The target called `name`, or the best one for "host", tuned for this machine's core."""
    runnable, core = {t.name: t for t in runnable_targets()}, core_of(host_processor())
    if name in DEVICES:
        raise InvalidInput(f"target {name!r} is only for export; this machine cannot run its code")
    name = list(runnable)[-1] if name == "host" else name
    if name not in TARGETS:
        raise InvalidInput(f"unknown target {name!r}; choose from host, {', '.join(TARGETS)}")
    if name not in runnable:
        names = ", ".join(runnable)
        raise Unsupported(f"this machine cannot run target {name!r}; it can run {names}")
    return runnable[name]._replace(core=core)
