"""How much memory and how many CPUs this process may use.

A container's quotas are those of its control groups, version 1 or 2. A group is also held to the
quotas of the groups above it. `root` stands for "/", so that tests can supply a tree of their own.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from nnkiln.system import host


def memory(root: str = "") -> tuple[int, str]:
    """The bytes that the tightest limit allows, and what to call it."""
    limits = [(host.memory_bytes(), "the machine's memory")]
    limits += [(most, "the container's memory") for most in _memory_quotas(root)]
    if (most := address_space()) is not None:
        limits.append((most, "the address space (ulimit -v)"))
    return min(limits, key=lambda limit: limit[0])


address_space = host.address_space


def usable_cpus(root: str = "") -> int:
    """Those that the process may run on, or its quota of CPU time rounded up if that is less."""
    return min([len(host.cpus()), *_cpu_quotas(root)])


def usable_cores(root: str = "") -> int:
    """As `usable_cpus`, but those that share a core count once."""
    return min(host.core_count(root), usable_cpus(root))


def _memory_quotas(root: str) -> Iterator[int]:
    for version, folder in _groups("memory", root):
        stated = host.kernel_text(
            f"{folder}/memory.{'max' if version == 2 else 'limit_in_bytes'}"
        ).split()
        if version == 1:  # this also tells of the groups above those that a container can see
            words = host.kernel_text(f"{folder}/memory.stat").partition(
                "hierarchical_memory_limit"
            )[2]
            stated += words.split()[:1]
        yield from (int(word) for word in stated if word.isdecimal())


def _cpu_quotas(root: str) -> Iterator[int]:
    for version, folder in _groups("cpu", root):
        files = ("cpu.max",) if version == 2 else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        words = [word for file in files for word in host.kernel_text(f"{folder}/{file}").split()]
        if len(words) == 2 and all(word.isdecimal() and int(word) > 0 for word in words):
            quota, period = map(int, words)
            yield -(-quota // period)


def _groups(controller: str, root: str) -> Iterator[tuple[int, str]]:
    """The version and folder of the process's group, and of each visible group above it."""
    paths = {}
    for line in host.kernel_text(f"{root}/proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controller in controllers.split(",") or not controllers:
            paths[1 if controllers else 2] = _parts(path)
    if not paths:
        return
    version = min(paths)  # where both are mounted, a controller that version 1 lists is its alone
    for shown, mount_point in _mounts(version, controller, root):
        above, below = paths[version][: len(shown)], paths[version][len(shown) :]
        if above == shown and ".." not in below:
            for depth in range(len(below) + 1):
                yield version, "/".join([root + mount_point, *below[:depth]])


def _mounts(version: int, controller: str, root: str) -> Iterator[tuple[list[str], str]]:
    """The group that each mount shows at its top, and where. A container sees only its own."""
    separator = " - cgroup2 " if version == 2 else " - cgroup "
    for line in host.kernel_text(f"{root}/proc/self/mountinfo").splitlines():
        mount, found, options = line.partition(separator)
        is_wanted = found and (version == 2 or controller in options.rpartition(" ")[2].split(","))
        if is_wanted and len(fields := mount.split(" ")) > 4:
            yield _parts(_unescaped(fields[3])), _unescaped(fields[4])


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part]


def _unescaped(field: str) -> str:
    if "\\" not in field:  # spares nearly every start the compiling of a pattern
        return field
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)
