"""Windows. `posix` explains each name."""

from __future__ import annotations

import ctypes
import functools
import msvcrt
import os
import stat
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from nnkiln.errors import Unsupported
from nnkiln.system import windows_access
from nnkiln.system.windows_api import WORD, c_runtime, function, kernel

IS_WINDOWS = True
SYSTEM = "windows"
LLVM_LIBRARY = "llvmlite.dll"

_THIS_PROCESS = 2**64 - 1
_READ_ONLY, _READ_WRITE, _READ_EXECUTE = 0x2, 0x4, 0x20
_RESERVE_AND_COMMIT, _RELEASE, _MAP_READ = 0x3000, 0x8000, 0x4
_GENERIC_READ, _OPEN_EXISTING = 0x80000000, 3
_SHARE_CONTENT, _SHARE_ALL = 0x3, 0x7
_MAY_BE_FOLDER, _LINK_ITSELF = 0x02000000, 0x00200000
_ACCESS_DENIED, _SHARING_VIOLATION, _END_OF_FILE = 5, 32, 38

_create_file = function(kernel, "CreateFileW", WORD)
_read_file = function(kernel, "ReadFile")


def free(address: int) -> None:
    c_runtime.free(WORD(address))


def at_fork(**handlers: Callable[[], object]) -> None:
    """There is no fork."""


def architecture() -> str:
    """That of this Python, which may be emulated."""
    return "x86_64" if "AMD64" in sys.version else "arm64" if "ARM64" in sys.version else "x86"


def memory_bytes() -> int:
    status = (ctypes.c_uint64 * 8)(64)
    function(kernel, "GlobalMemoryStatusEx")(status)
    return int(status[1])


def address_space() -> int | None:
    return None


def cpus() -> set[int]:
    """A process that spans several groups of 64 has no mask."""
    own, every = ctypes.c_uint64(), ctypes.c_uint64()
    kernel.GetProcessAffinityMask(WORD(_THIS_PROCESS), ctypes.byref(own), ctypes.byref(every))
    return {cpu for cpu in range(64) if own.value >> cpu & 1} or set(range(os.cpu_count() or 1))


def core_count(root: str = "") -> int:
    """Each record is four words: a mask of CPUs, and what they share, which is 0 for a core."""
    records, size = (ctypes.c_uint64 * 4 * 1024)(), ctypes.c_uint32(32 * 1024)
    function(kernel, "GetLogicalProcessorInformation")(records, ctypes.byref(size))
    own = sum(1 << cpu for cpu in cpus())
    return sum(bool(r[0] & own) and not r[1] & 0xFFFFFFFF for r in records[: size.value // 32]) or 1


def kernel_text(path: str) -> str:
    return ""


def named_value(name: str) -> bytes:
    return b""


def crashes(work: Callable[[], object]) -> bool:
    """It cannot be tried without a fork, and Windows 11 itself needs x86-64-v2."""
    return False


def forgo_core_dumps() -> None:
    no_dialog = 0x2
    kernel.SetErrorMode(no_dialog)


class ExecutablePages:
    def __init__(self, code: bytes | bytearray) -> None:
        size, before = len(code), ctypes.c_uint32()
        self.start: int = function(kernel, "VirtualAlloc", WORD)(
            None, size, _RESERVE_AND_COMMIT, _READ_WRITE
        )
        weakref.finalize(
            self, kernel.VirtualFree, WORD(self.start), WORD(), _RELEASE
        ).atexit = False
        ctypes.memmove(self.start, bytes(code), size)
        try:
            function(kernel, "VirtualProtect")(
                self.start, size, _READ_EXECUTE, ctypes.byref(before)
            )
        except OSError as error:
            reason = error.strerror
            raise Unsupported(f"this process may not run generated code: {reason}") from None
        function(kernel, "FlushInstructionCache")(_THIS_PROCESS, self.start, size)


@functools.cache
def _libraries() -> list[ctypes.CDLL]:
    return [ctypes.pythonapi, c_runtime, kernel, *map(ctypes.WinDLL, ("ntdll", "ws2_32"))]


def function_address(name: str) -> int:
    found = next((getattr(each, name) for each in _libraries() if hasattr(each, name)), 0)
    return ctypes.cast(found, WORD).value or 0


def opencl_library(extension: str) -> ctypes.CDLL:
    """A library's imports cannot be reached through it, but one that is loaded is found by name."""
    return ctypes.CDLL("OpenCL", winmode=0)


def cpu_number_function() -> int:
    return function_address("GetCurrentProcessorNumber")


def initialise_mutex(address: int) -> None:
    kernel.InitializeSRWLock(WORD(address))


def initialise_condition(address: int) -> None:
    kernel.InitializeConditionVariable(WORD(address))


class Bell:
    """Sockets, since `select` takes nothing else."""

    def __init__(self) -> None:
        import socket

        self._ends = socket.socketpair()
        for end in self._ends:
            end.setblocking(True)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.listening, self.ringing = (end.fileno() for end in self._ends)

    def renew(self) -> None:
        """There is no fork."""

    def close(self) -> None:
        for end in self._ends:
            end.close()


def _open(path: str, sharing: int, flags: int) -> int:
    if "\0" in path:
        raise ValueError("embedded null character")
    handle: int = _create_file(path, _GENERIC_READ, sharing, None, _OPEN_EXISTING, flags, None)
    return handle


def open_to_read(path: str) -> int:
    return msvcrt.open_osfhandle(_open(path, _SHARE_ALL, 0), os.O_RDONLY)


def read_into(descriptor: int, room: memoryview, offset: int) -> int:
    size, count = min(len(room), 1 << 30), ctypes.c_uint32()
    place, buffer = (ctypes.c_uint64 * 4)(0, 0, offset), (ctypes.c_char * size).from_buffer(room)
    try:
        _read_file(msvcrt.get_osfhandle(descriptor), buffer, size, ctypes.byref(count), place)
    except OSError as error:
        if error.winerror != _END_OF_FILE:
            raise
    return count.value


def change_time(status: os.stat_result) -> int | None:
    """A program can set each of a file's times."""
    return None


def map_to_read(descriptor: int, size: int) -> int:
    file = msvcrt.get_osfhandle(descriptor)
    mapping = function(kernel, "CreateFileMappingW", WORD)(file, None, _READ_ONLY, 0, 0, None)
    try:
        address: int = function(kernel, "MapViewOfFile", WORD)(mapping, _MAP_READ, 0, 0, size)
    finally:
        kernel.CloseHandle(WORD(mapping))
    return address


def unmap(address: int, size: int) -> None:
    kernel.UnmapViewOfFile(WORD(address))


def return_pages(address: int, size: int) -> None:
    """Unlocking pages that are not locked takes them out of the working set."""
    kernel.VirtualUnlock(WORD(address), WORD(size))


def remove(path: str) -> bool:
    try:
        os.unlink(path)
    except PermissionError as error:
        if error.winerror not in (_ACCESS_DENIED, _SHARING_VIOLATION):
            raise
        return False
    return True


def caches_folder() -> str:
    return os.environ.get("LOCALAPPDATA") or os.path.join("~", "AppData", "Local")


class Folder:
    """While it is open it cannot be renamed, and each file's own access list is checked too."""

    ADVICE = "Let only yourself write to it, or remove it so that nnkiln makes it anew."

    @staticmethod
    def make(path: str) -> None:
        if not os.path.isdir(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with suppress(FileExistsError):
                windows_access.make_private_folder(path)

    def __init__(self, path: str) -> None:
        if not stat.S_ISDIR(os.stat(path).st_mode):
            raise NotADirectoryError(path)
        self._path, self._handle = path, _open(path, _SHARE_CONTENT, _MAY_BE_FOLDER)

    def is_private(self, file: int | None = None) -> bool:
        return windows_access.is_private(
            self._handle if file is None else msvcrt.get_osfhandle(file)
        )

    def _at(self, name: str) -> str:
        return os.path.join(self._path, name)

    def open(self, name: str) -> int:
        return msvcrt.open_osfhandle(_open(self._at(name), _SHARE_ALL, _LINK_ITSELF), os.O_RDONLY)

    def create(self, name: str) -> int:
        return os.open(self._at(name), os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_BINARY)

    def touch(self, name: str) -> None:
        os.utime(self._at(name), ns=(time.time_ns(),) * 2)

    def replace(self, source: str, destination: str) -> None:
        os.replace(self._at(source), self._at(destination))

    def unlink(self, name: str) -> None:
        os.unlink(self._at(name))

    def close(self) -> None:
        kernel.CloseHandle(WORD(self._handle))
