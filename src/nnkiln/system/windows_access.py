"""Who may change a file on Windows, by its owner and its access list."""

from __future__ import annotations

import ctypes
import functools
import struct

from nnkiln.system.windows_api import WORD, function, kernel, security

_SYSTEM, _ADMINISTRATORS = "S-1-5-18", "S-1-5-32-544"
# These stand for the owner, who is checked apart.
_OWNERS = ("S-1-3-0", "S-1-3-4")
# To write, append, delete a child, delete, change the list or the owner; and the generic two.
_CHANGING = 0x2 | 0x4 | 0x40 | 0x10000 | 0x40000 | 0x80000 | 0x10000000 | 0x40000000
_ALLOWING, _DENYING, _ONLY_INHERITED = 0, 1, 0x8
_THIS_PROCESS, _TOKEN_QUERY, _TOKEN_USER = 2**64 - 1, 0x8, 1
_FILE_OBJECT, _OWNER_AND_LIST = 1, 0x1 | 0x4


def _name(identifier: int) -> str:
    text = ctypes.c_wchar_p()
    function(security, "ConvertSidToStringSidW")(identifier, ctypes.byref(text))
    name = text.value or ""
    kernel.LocalFree(text)
    return name


@functools.cache
def _user() -> str:
    token, found, size = WORD(), (WORD * 16)(), ctypes.c_uint32()
    function(security, "OpenProcessToken")(_THIS_PROCESS, _TOKEN_QUERY, ctypes.byref(token))
    try:
        room = (found, ctypes.sizeof(found), ctypes.byref(size))
        function(security, "GetTokenInformation")(token, _TOKEN_USER, *room)
    finally:
        kernel.CloseHandle(token)
    return _name(found[0] or 0)


def is_private(handle: int) -> bool:
    """The system and its administrators can change anything anyway."""
    owner, entries, whole = WORD(), WORD(), WORD()
    parts = (ctypes.byref(owner), None, ctypes.byref(entries), None, ctypes.byref(whole))
    if error := security.GetSecurityInfo(WORD(handle), _FILE_OBJECT, _OWNER_AND_LIST, *parts):
        raise ctypes.WinError(error)
    trusted = (_user(), _SYSTEM, _ADMINISTRATORS)
    try:
        # Without a list, as on a FAT disk, everyone may do everything.
        if not owner.value or not entries.value or _name(owner.value) not in trusted:
            return False
        (count,), entry = struct.unpack("<4xH", ctypes.string_at(entries, 6)), entries.value + 8
        for _ in range(count):
            kind, flags, size, rights = struct.unpack("<BBHI", ctypes.string_at(entry, 8))
            may_change = kind != _DENYING and rights & _CHANGING and not flags & _ONLY_INHERITED
            if may_change and (kind != _ALLOWING or _name(entry + 8) not in trusted + _OWNERS):
                return False
            entry += size
        return True
    finally:
        kernel.LocalFree(whole)


def make_private_folder(path: str) -> None:
    """It inherits nothing from its parent, and its files inherit from it."""
    entries = "".join(f"(A;OICI;FA;;;{each})" for each in (_user(), _SYSTEM, _ADMINISTRATORS))
    attributes, descriptor = (WORD * 3)(3 * ctypes.sizeof(WORD)), WORD()
    parse = function(security, "ConvertStringSecurityDescriptorToSecurityDescriptorW")
    parse(f"D:P{entries}", 1, ctypes.byref(descriptor), None)
    attributes[1] = descriptor
    try:
        function(kernel, "CreateDirectoryW")(path, attributes)
    finally:
        kernel.LocalFree(descriptor)
