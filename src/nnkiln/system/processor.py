"""Which processor this is, and which instructions it runs.

The processor itself is asked, or the kernel. Under emulation /proc/cpuinfo describes another one.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Mapping

from nnkiln.errors import Unsupported
from nnkiln.system import host


class Processor:
    """`features` have the names that Linux gives them.

    On x86-64, `vendor`, `family` and `model` are as in /proc/cpuinfo. On AArch64 they are the
    implementer, the architecture code and the part number; or "", 0 and 0 if those are hidden.
    """

    def __init__(
        self, name: str, vendor: str, family: int, model: int, features: frozenset[str]
    ) -> None:
        self.name = name
        self.vendor = vendor
        self.family = family
        self.model = model
        self.features = features


@functools.cache
def host_processor() -> Processor:
    machine, bits = host.architecture(), 8 * ctypes.sizeof(ctypes.c_void_p)
    if machine not in _PROBES or bits != 64:
        raise Unsupported(
            "nnkiln runs on x86-64, and on AArch64 under Linux and macOS, "
            f"but this Python is for {bits}-bit {sys.platform} on {machine}"
        )
    return _PROBES[machine]()


def _named(word: int, bits: Mapping[str, int]) -> set[str]:
    return {name for name, bit in bits.items() if word >> bit & 1}


# Takes the address of eax, ebx, ecx and edx, which hold the question and then the answer. It finds
# that in rcx, which is the first argument on Windows and the fourth elsewhere.
CPUID = bytes.fromhex(
    "53"  # push rbx
    "4989c8"  # mov r8, rcx
    "418b00"  # mov eax, [r8]
    "418b4808"  # mov ecx, [r8 + 8]
    "0fa2"  # cpuid
    "418900"  # mov [r8], eax
    "41895804"  # mov [r8 + 4], ebx
    "41894808"  # mov [r8 + 8], ecx
    "4189500c"  # mov [r8 + 12], edx
    "5b"  # pop rbx
    "c3"  # ret
)
XGETBV = bytes.fromhex("31c9 0f01d0 c3")  # xor ecx, ecx; xgetbv; ret

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x8000_0000
# The bit for each feature, by leaf, subleaf and register.
X86_FEATURES = {
    (1, 0, _EDX): {"sse2": 26},
    (1, 0, _ECX): {
        "ssse3": 9, "fma": 12, "cx16": 13, "sse4_1": 19, "sse4_2": 20, "movbe": 22, "popcnt": 23,
        "avx": 28, "f16c": 29,
    },
    (7, 0, _EBX): {
        "bmi1": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28,
        "avx512bw": 30, "avx512vl": 31,
    },
    (7, 0, _ECX): {"avx512_vnni": 11},
    (7, 1, _EAX): {"avx_vnni": 4},
    (_EXTENDED + 1, 0, _ECX): {"abm": 5},
}  # fmt: skip
_HAS_XGETBV = 1 << 27
# Features, by how their names begin, and the registers that the system must save for their sake.
SAVED_STATE = {("avx", "fma", "f16c"): 0x06, ("avx512",): 0xE6}


def decode_x86(
    cpuid: Callable[[int, int], tuple[int, ...]], xgetbv: Callable[[], int]
) -> Processor:
    cpuid = functools.cache(cpuid)  # in a virtual machine, each question goes to the hypervisor

    def ask(leaf: int, subleaf: int = 0) -> tuple[int, ...]:
        """Past its last leaf, Intel's answer is that of another leaf."""
        exists = leaf <= cpuid(leaf & _EXTENDED, 0)[_EAX]
        if exists and (subleaf == 0 or subleaf <= cpuid(leaf, 0)[_EAX]):
            return cpuid(leaf, subleaf)
        return (0, 0, 0, 0)

    features: set[str] = set()
    for (leaf, subleaf, register), bits in X86_FEATURES.items():
        features |= _named(ask(leaf, subleaf)[register], bits)
    saved = xgetbv() if ask(1)[_ECX] & _HAS_XGETBV else 0
    for prefixes, state in SAVED_STATE.items():
        if saved & state != state:
            features = {name for name in features if not name.startswith(prefixes)}
    signature = ask(1)[_EAX]
    family, model = signature >> 8 & 15, signature >> 4 & 15
    if family == 15:
        family += signature >> 20 & 255
    if family >= 6:
        model += signature >> 12 & 0xF0
    vendor = _text(*(ask(0)[register] for register in (_EBX, _EDX, _ECX)))
    brand = _text(*(word for part in (2, 3, 4) for word in ask(_EXTENDED + part)))
    return Processor(brand or vendor, vendor, family, model, frozenset(features))


def _text(*words: int) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode("latin-1").strip()


def _probe_x86() -> Processor:
    pages = host.ExecutablePages(CPUID + XGETBV)
    routine = ctypes.CFUNCTYPE(ctypes.c_uint32)

    def cpuid(leaf: int, subleaf: int) -> tuple[int, ...]:
        registers = (ctypes.c_uint32 * 4)(leaf, 0, subleaf, 0)
        routine(pages.start)(registers, None, None, registers)
        return tuple(registers)

    return decode_x86(cpuid, lambda: routine(pages.start + len(CPUID))())


_READ_MIDR = struct.pack("<2I", 0xD5380000, 0xD65F03C0)  # mrs x0, midr_el1; ret
# The bit for each feature, in AT_HWCAP and AT_HWCAP2. "cpuid" says that MIDR may be read.
ARM_FEATURES = {16: {"asimd": 1, "cpuid": 11, "asimddp": 20}, 26: {"i8mm": 13}}
_IMPLEMENTERS = {
    0x41: "Arm", 0x46: "Fujitsu", 0x48: "HiSilicon", 0x4E: "NVIDIA", 0x51: "Qualcomm",
    0x61: "Apple", 0x6D: "Microsoft", 0xC0: "Ampere",
}  # fmt: skip


def decode_aarch64(getauxval: Callable[[int], int], read_midr: Callable[[], int]) -> Processor:
    features = frozenset(
        name for entry, bits in ARM_FEATURES.items() for name in _named(getauxval(entry), bits)
    )
    if "cpuid" not in features:
        return Processor("AArch64", "", 0, 0, features)
    midr = read_midr()
    implementer, family, part = midr >> 24 & 255, midr >> 16 & 15, midr >> 4 & 0xFFF
    vendor = _IMPLEMENTERS.get(implementer, f"implementer {implementer:#x}")
    return Processor(f"{vendor} part {part:#x}", vendor, family, part, features)


APPLE_FEATURES = {"asimddp": "FEAT_DotProd", "i8mm": "FEAT_I8MM"}


def decode_apple(named_value: Callable[[str], bytes]) -> Processor:
    found = (k for k, name in APPLE_FEATURES.items() if any(named_value(f"hw.optional.arm.{name}")))
    name = named_value("machdep.cpu.brand_string").partition(b"\0")[0].decode("latin-1")
    return Processor(name or "AArch64", "Apple", 15, 0, frozenset({"asimd", *found}))


def _probe_aarch64() -> Processor:
    if not (address := host.function_address("getauxval")):
        return decode_apple(host.named_value)
    pages = host.ExecutablePages(_READ_MIDR)
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(address)
    return decode_aarch64(getauxval, ctypes.CFUNCTYPE(ctypes.c_uint64)(pages.start))


_PROBES = {"x86_64": _probe_x86, "aarch64": _probe_aarch64}
