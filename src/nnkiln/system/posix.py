"""Linux, macOS and their kin. What only some of them have is looked for, and done without."""

from __future__ import annotations

import ctypes
import mmap
import os
import resource
import stat
import sys
import time
from collections.abc import Callable

from nnkiln.errors import InternalError, Unsupported

IS_WINDOWS = False
SYSTEM = "macos" if sys.platform == "darwin" else "linux"
LLVM_LIBRARY = "libllvmlite.dylib" if sys.platform == "darwin" else "libllvmlite.so"

_c = ctypes.CDLL(None, use_errno=True)
_c.mmap.restype = ctypes.c_ssize_t
_c.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_c.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_c.madvise.argtypes = _c.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_c.free.argtypes = (ctypes.c_void_p,)

free: Callable[[int], object] = _c.free
at_fork = os.register_at_fork


# The machine


def architecture() -> str:
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(os.uname().machine, os.uname().machine)


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def address_space() -> int | None:
    most, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if most == resource.RLIM_INFINITY else most


def cpus() -> set[int]:
    """Those that the process may run on."""
    affinity = getattr(os, "sched_getaffinity", None)
    return set(affinity(0) if affinity else range(os.cpu_count() or 1))


def core_count(root: str = "") -> int:
    """Of the `cpus`, those that share a core count once."""
    if count := named_value("hw.physicalcpu"):
        return int.from_bytes(count, "little")
    place = root + "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({kernel_text(place.format(cpu)) or cpu for cpu in cpus()})


def kernel_text(path: str) -> str:
    """Empty for a file that is absent or hidden."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def named_value(name: str) -> bytes:
    """What `sysctl` tells, on the systems that have it; else nothing."""
    if not hasattr(_c, "sysctlbyname"):
        return b""
    room, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
    has_failed = _c.sysctlbyname(name.encode(), room, ctypes.byref(size), None, ctypes.c_size_t())
    return b"" if has_failed else room.raw[: size.value]


def crashes(work: Callable[[], object]) -> bool:
    """On an instruction that the processor lacks. A new program might escape an emulator."""
    import signal  # a millisecond that a warm start can save

    if not (child := os.fork()):
        try:
            forgo_core_dumps()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            work()
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGILL


def forgo_core_dumps() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


# Code


class ExecutablePages:
    """A copy of `code` at the address `start`. It is never writable and runnable at once."""

    def __init__(self, code: bytes | bytearray) -> None:
        self._pages = mmap.mmap(-1, len(code), flags=mmap.MAP_PRIVATE)
        self._pages.write(code)
        self.start = ctypes.addressof(ctypes.c_char.from_buffer(self._pages))
        if _c.mprotect(self.start, len(code), mmap.PROT_READ | mmap.PROT_EXEC):
            reason = os.strerror(ctypes.get_errno())
            raise Unsupported(f"this process may not run generated code: {reason}")
        # Linux brings the instruction cache up to date whenever a page becomes runnable.
        if invalidate := getattr(_c, "sys_icache_invalidate", None):
            invalidate(ctypes.c_void_p(self.start), ctypes.c_size_t(len(code)))


def function_address(name: str) -> int:
    """In Python or the system's libraries; or 0."""
    return ctypes.cast(getattr(_c, name, 0), ctypes.c_void_p).value or 0


def opencl_library(extension: str) -> ctypes.CDLL:
    """The one that a Python extension is linked to, which may be its own copy."""
    return ctypes.CDLL(extension)


# Threads


def cpu_number_function() -> int:
    """The address of a function that tells which CPU its caller is on; or 0."""
    return function_address("sched_getcpu")


def initialise_mutex(address: int) -> None:
    _check("pthread_mutex_init", _c.pthread_mutex_init(ctypes.c_void_p(address), None))


def initialise_condition(address: int) -> None:
    _check("pthread_cond_init", _c.pthread_cond_init(ctypes.c_void_p(address), None))


def _check(function: str, error: int) -> None:
    if error:
        raise InternalError(f"{function} failed: {os.strerror(error)}")


class Bell:
    """Two descriptors: a byte that is written to `ringing` makes `listening` readable."""

    def __init__(self) -> None:
        self.listening, self.ringing = os.pipe()

    def renew(self) -> None:
        """In a forked child, which would share it with its parent."""
        for fresh, own in zip(os.pipe(), (self.listening, self.ringing), strict=True):
            os.dup2(fresh, own, inheritable=False)
            os.close(fresh)

    def close(self) -> None:
        os.close(self.listening)
        os.close(self.ringing)


# Files


def open_to_read(path: str) -> int:
    """While it is open, the file may still be removed or replaced."""
    return os.open(path, os.O_RDONLY)


def read_into(descriptor: int, room: memoryview, offset: int) -> int:
    """Threads and forked children share a descriptor, so its position is not used."""
    return os.preadv(descriptor, [room], offset)


def change_time(status: os.stat_result) -> int | None:
    """In nanoseconds, if any write changes it and no program can set it."""
    return status.st_ctime_ns


def map_to_read(descriptor: int, size: int) -> int:
    """Before Python 3.13, `mmap.mmap` holds a descriptor for as long as the mapping lasts."""
    address: int = _c.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address


def unmap(address: int, size: int) -> None:
    _c.munmap(address, size)


def return_pages(address: int, size: int) -> None:
    """Those of a mapped file, to the system's cache."""
    _c.madvise(address, size, mmap.MADV_DONTNEED)


def remove(path: str) -> bool:
    """False if it must stay because a process is using it."""
    os.unlink(path)
    return True


def caches_folder() -> str:
    return "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"


class Folder:
    """Files are reached through one descriptor, so the folder checked is the folder used."""

    ADVICE = "Make it yours alone, with mode 700."

    @staticmethod
    def make(path: str) -> None:
        os.makedirs(path, 0o700, exist_ok=True)

    def __init__(self, path: str) -> None:
        self._folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)

    def is_private(self, file: int | None = None) -> bool:
        """Root can change anything anyway, and may have filled the cache of a container's image."""
        status = os.fstat(self._folder if file is None else file)
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        return status.st_uid in (os.geteuid(), 0) and not is_shared

    def open(self, name: str) -> int:
        """Follows no link, and waits for no pipe."""
        return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._folder)

    def create(self, name: str) -> int:
        return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._folder)

    def touch(self, name: str) -> None:
        os.utime(name, ns=(time.time_ns(),) * 2, dir_fd=self._folder)

    def replace(self, source: str, destination: str) -> None:
        os.replace(source, destination, src_dir_fd=self._folder, dst_dir_fd=self._folder)

    def unlink(self, name: str) -> None:
        os.unlink(name, dir_fd=self._folder)

    def close(self) -> None:
        os.close(self._folder)
