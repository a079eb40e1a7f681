"""The instruction sets that code is generated for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

_SYSTEMS = {
    "-windows": "windows", "-mingw": "windows", "-macos": "macos", "-darwin": "macos",
    "wasm": "wasm",
}  # fmt: skip


class Dot(NamedTuple):
    """An exact integer instruction that adds `depth` products into each int32 lane.

    An intrinsic that `accumulates` takes the running sums first. Without an intrinsic, the
    products are spelled out and LLVM picks the instructions.

    A `scalar` one has a single sum, in a general register. `modes` are constants that its
    intrinsic takes before all else. With `unpack`, the intrinsic multiplies pairs of 16-bit halves,
    takes the sum last, and runs twice: `unpack` widens the even bytes of a word, then the odd.

    `byte_pairs` is an intrinsic that multiplies bytes and sums neighbours in 16 bits, which
    `intrinsic` then widens. At a depth of 8 the operands fill two registers each, and the two
    results are added first.

    One that `pairs_rows` multiplies two rows by two columns, into the four lanes.
    """

    activations: str
    weights: str
    depth: int
    intrinsic: str | None = None
    accumulates: bool = True
    scalar: bool = False
    modes: tuple[int, ...] = ()
    unpack: str | None = None
    byte_pairs: str | None = None
    pairs_rows: bool = False

    @property
    def saturates(self) -> bool:
        """Whether it is exact only for small weights; see `kernels.product.outliers`."""
        return self.byte_pairs is not None

    @property
    def has_halves(self) -> bool:
        return self.saturates and self.depth == 8


@dataclass(frozen=True)
class InstructionSet:
    """What the code generator and the kernels may ask about a CPU's instructions.

    `wide_dot` takes 16-bit operands; `narrow_dot`, if there is one, takes 8-bit operands.
    `budgeted_dot` does too, but saturates. `matrix_dot` serves where weights can be packed for it.
    `needs` are the features, as `system.processor` names them, of a CPU that can run the code.

    `vector_bytes` is 0 where there are no vectors, and `scalar_types` are the element types that
    vectors cannot hold. `registers` are those that a tile of sums and its operands may fill.
    `narrows_in_pairs` says that two vectors are packed into one more cheaply than each is narrowed.
    `pack_intrinsic` names the instruction for that, which LLVM does not always pick unasked.
    `byte_shuffle` picks each byte from the sixteen around it in another vector, and
    `word_permute` each 16-bit lane from anywhere in two vectors.
    `fixed_point` names a vector's rounding doubled product, and its rounding shift.
    With `aligned_elements`, every element lies at a multiple of its size. With
    `nan_is_less`, LLVM compiles a vector's `<` to an instruction that also holds for NaN. With
    `loads_first`, a later compiler makes all of a block's loads before its arithmetic.
    """

    name: str
    triple: str
    cpu: str
    features: str
    needs: str
    vector_bytes: int
    registers: int
    wide_dot: Dot
    narrow_dot: Dot | None = None
    budgeted_dot: Dot | None = None
    matrix_dot: Dot | None = None
    vector_register_class: str = "x"
    has_fma: bool = True
    has_rounding: bool = True
    has_long_conversion: bool = True  # of a vector of floats to 64-bit integers
    word_bytes: int = 8
    abi: str = ""
    scalar_types: tuple[str, ...] = ()
    narrows_in_pairs: bool = True
    pack_intrinsic: str | None = None
    byte_shuffle: str | None = None
    word_permute: str | None = None
    fixed_point: tuple[str, str] | None = None
    aligned_elements: bool = False
    nan_is_less: bool = False
    loads_first: bool = False
    has_doubles: bool = True

    def lanes(self, dtype: np.dtype[Any]) -> int:
        """How many elements fill one vector register."""
        is_scalar = self.scalar_types and dtype.name in self.scalar_types  # `name` is slow
        return 1 if is_scalar else max(self.vector_bytes // dtype.itemsize, 1)

    @property
    def architecture(self) -> str:
        return self.triple.split("-")[0]

    @property
    def family(self) -> str:
        """The architecture, without the version that a 32-bit Arm triple adds to it."""
        if self.architecture == "arm64":
            return "aarch64"
        return "arm" if self.architecture.startswith(("arm", "thumb")) else self.architecture

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def system(self) -> str:
        """ "windows", "macos" or "wasm", which have object formats of their own; else "linux"."""
        found = (system for word, system in _SYSTEMS.items() if word in self.triple)
        return next(found, "linux")

    @property
    def is_bare_metal(self) -> bool:
        """Whether programs are linked to fixed addresses, with no loader to move them."""
        return not ({"none", "elf"}.isdisjoint(self.triple.split("-")) or self.system == "windows")

    def for_windows(self) -> InstructionSet:
        """With its calling convention, but still in ELF objects, which our own linker reads."""
        return replace(self, triple=f"{self.architecture}-pc-windows-msvc-elf")


def _pmaddwd(intrinsic: str) -> Dot:
    return Dot("int16", "int16", 2, intrinsic, accumulates=False)


def _pmaddubsw(byte_pairs: str, widen: str) -> Dot:
    return Dot("uint8", "int8", 8, widen, accumulates=False, byte_pairs=byte_pairs)


def _with_vnni(base: InstructionSet, name: str, feature: str, flag: str) -> InstructionSet:
    bits = 8 * base.vector_bytes
    return replace(
        base,
        name=name,
        features=f"{feature},+fast-dpwssd",  # or LLVM splits it into a multiply and an add
        needs=f"{base.needs} {flag}",
        wide_dot=Dot("int16", "int16", 2, f"llvm.x86.avx512.vpdpwssd.{bits}"),
        narrow_dot=Dot("uint8", "int8", 4, f"llvm.x86.avx512.vpdpbusd.{bits}"),
        budgeted_dot=None,
    )


_X86_64 = InstructionSet(
    name="x86-64",
    triple="x86_64-unknown-linux-gnu",
    cpu="x86-64",
    features="",
    needs="sse2",
    vector_bytes=16,
    registers=16,
    wide_dot=_pmaddwd("llvm.x86.sse2.pmadd.wd"),
    has_long_conversion=False,
    has_fma=False,
    has_rounding=False,
)
_X86_64_V2 = replace(
    _X86_64,
    name="x86-64-v2",
    cpu="x86-64-v2",
    needs="ssse3 sse4_1 sse4_2 popcnt cx16",
    has_rounding=True,
    byte_shuffle="llvm.x86.ssse3.pshuf.b.128",
)
_X86_64_V3 = replace(
    _X86_64_V2,
    name="x86-64-v3",
    cpu="x86-64-v3",
    needs=f"{_X86_64_V2.needs} avx avx2 fma f16c bmi1 bmi2 abm movbe",
    vector_bytes=32,
    wide_dot=_pmaddwd("llvm.x86.avx2.pmadd.wd"),
    budgeted_dot=_pmaddubsw("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
    pack_intrinsic="llvm.x86.avx2.packssdw",
    byte_shuffle="llvm.x86.avx2.pshuf.b",
    has_fma=True,
)
_X86_64_V4 = replace(
    _X86_64_V3,
    name="x86-64-v4",
    cpu="x86-64-v4",
    needs=f"{_X86_64_V3.needs} avx512f avx512bw avx512cd avx512dq avx512vl",
    vector_bytes=64,
    vector_register_class="v",
    has_long_conversion=True,
    pack_intrinsic="llvm.x86.avx512.packssdw.512",
    byte_shuffle="llvm.x86.avx512.pshuf.b.512",
    word_permute="llvm.x86.avx512.vpermi2var.hi.512",
    registers=32,
    wide_dot=_pmaddwd("llvm.x86.avx512.pmaddw.d.512"),
    budgeted_dot=_pmaddubsw("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
)
_AARCH64 = InstructionSet(
    name="aarch64",
    triple="aarch64-unknown-linux-gnu",
    cpu="generic",
    features="+neon,-outline-atomics,+reserve-x18",  # macOS may change x18 at any moment
    needs="asimd",
    vector_bytes=16,
    registers=32,
    vector_register_class="w",
    wide_dot=Dot("int16", "int16", 1),
    byte_shuffle="llvm.aarch64.neon.tbl1.v16i8",
)
_AARCH64_DOTPROD = replace(
    _AARCH64,
    name="aarch64-dotprod",
    features=f"{_AARCH64.features},+dotprod",
    needs="asimd asimddp",
    narrow_dot=Dot("int8", "int8", 4, "llvm.aarch64.neon.sdot.v4i32.v16i8"),
)

_AARCH64_I8MM = replace(
    _AARCH64_DOTPROD,
    name="aarch64-i8mm",
    features=f"{_AARCH64_DOTPROD.features},+i8mm",
    needs="asimd asimddp i8mm",
    matrix_dot=Dot("int8", "int8", 8, "llvm.aarch64.neon.smmla.v4i32.v16i8", pairs_rows=True),
)

# Slowest first: "host" is the last one that the machine can run.
HOSTS = (
    _X86_64,
    _X86_64_V2,
    _X86_64_V3,
    _with_vnni(_X86_64_V3, "x86-64-v3-vnni", "+avxvnni", "avx_vnni"),
    _X86_64_V4,
    _with_vnni(_X86_64_V4, "x86-64-v4-vnni", "+avx512vnni", "avx512_vnni"),
    _AARCH64,
    _AARCH64_DOTPROD,
    _AARCH64_I8MM,
)

# What any CPU can do. The other small ones add to it.
SCALAR = InstructionSet(
    name="scalar",
    triple="",
    cpu="",
    features="",
    needs="",
    vector_bytes=0,
    registers=8,
    wide_dot=Dot("int16", "int16", 1),
    has_fma=False,
    has_rounding=False,
    word_bytes=4,
    narrows_in_pairs=False,
    aligned_elements=True,
)
_WIDE_TYPES = ("int64", "uint64", "float64")
_CORTEX_M4 = replace(
    SCALAR,
    name="cortex-m4",
    triple="thumbv7em-unknown-none-eabihf",
    cpu="cortex-m4",
    registers=7,
    narrow_dot=Dot("int8", "int8", 4, "llvm.arm.smlad", scalar=True, unpack="llvm.arm.sxtb16"),
    has_fma=True,
)
_CORTEX_M55 = replace(
    _CORTEX_M4,
    name="cortex-m55",
    triple="thumbv8.1m.main-unknown-none-eabihf",
    cpu="cortex-m55",
    vector_bytes=16,
    vector_register_class="w",
    scalar_types=_WIDE_TYPES,
    nan_is_less=True,
    fixed_point=("llvm.arm.mve.vqrdmulh.v4i32", "llvm.arm.mve.vshl.vector.v4i32.v4i32"),
    narrow_dot=Dot("int8", "int8", 16, "llvm.arm.mve.vmldava.v16i8", scalar=True, modes=(0, 0, 0)),
)
_RV32IMC = replace(
    SCALAR,
    name="rv32imc",
    triple="riscv32-unknown-elf",
    cpu="generic-rv32",
    features="+m,+c",
    abi="ilp32",
    registers=13,
)
_RV32_ZVE32X = replace(
    _RV32IMC,
    name="rv32-zve32x",
    features="+m,+f,+zve32x,+zvl512b",
    vector_bytes=64,
    vector_register_class="^vr",
    scalar_types=(*_WIDE_TYPES, "float16", "float32"),
)
_RV64GCV = replace(
    SCALAR,
    name="rv64gcv",
    triple="riscv64-unknown-linux-gnu",
    cpu="generic-rv64",
    features="+m,+a,+f,+d,+c,+v",
    needs="v",
    abi="lp64d",
    word_bytes=8,
    # Pairs of the shortest registers that the extension allows.
    vector_bytes=32,
    registers=15,
    # Doubles are rare in networks, and QEMU 7.2 dies on narrowing a vector of them to integers.
    scalar_types=("float64",),
    vector_register_class="^vr",
    has_fma=True,
)

_ARMV7 = replace(
    SCALAR,
    name="armv7",
    triple="armv7-unknown-linux-gnueabihf",
    cpu="generic",
    features="+neon,+vfp4",
    needs="neon vfpv4",
    vector_bytes=16,
    registers=16,
    scalar_types=_WIDE_TYPES,
    vector_register_class="w",
    has_fma=True,
)
WEB = InstructionSet(
    name="wasm32",
    triple="wasm32-unknown-none",
    cpu="mvp",
    features="+simd128,+bulk-memory,+sign-ext,+nontrapping-fptoint",
    needs="",
    vector_bytes=16,
    registers=15,  # those of x86-64, of which engines keep one
    wide_dot=_pmaddwd("llvm.wasm.dot"),
    vector_register_class="r",
    byte_shuffle="llvm.wasm.swizzle",
    has_fma=False,
    word_bytes=4,
    loads_first=True,
)

# Code for these is only ever exported.
BOARDS = (
    replace(_AARCH64, name="cortex-a53", cpu="cortex-a53"),
    replace(_AARCH64_DOTPROD, name="cortex-a76", cpu="cortex-a76"),
    _ARMV7,
    _RV64GCV,
)
MICROCONTROLLERS = (_CORTEX_M4, _CORTEX_M55, _RV32IMC, _RV32_ZVE32X)
