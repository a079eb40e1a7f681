"""A set of functions, and its translation to object code."""

from __future__ import annotations

import ctypes
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as binding

from nnkiln.codegen import halves
from nnkiln.codegen.function import Function
from nnkiln.codegen.llvm import bytes_literal, on_cpu
from nnkiln.system import host
from nnkiln.system.quotas import usable_cpus
from nnkiln.targets.instructions import InstructionSet

# A piece of this much text takes about a fifth of a second, and some 20 MB while it does.
PIECE_BYTES, MAX_PIECES, MAX_COMPILERS = 300_000, 32, 8
MARK = bytes.fromhex("9e3779b97f4a7c15f39cc0605cedc834")

# llvmlite has a lock of its own, which a child forked in mid-call could never take. Holding this
# one around every use, and around fork, keeps that from happening.
_llvm_lock = threading.Lock()
host.at_fork(
    before=_llvm_lock.acquire, after_in_parent=_llvm_lock.release, after_in_child=_llvm_lock.release
)
binding.initialize_all_targets()
binding.initialize_all_asmprinters()


class Module:
    def __init__(self, isa: InstructionSet) -> None:
        self.isa = isa
        self._definitions: dict[str, tuple[str, str]] = {}
        self._declarations: dict[str, str] = {}
        self._needs: dict[str, dict[str, str]] = {}
        self._by_body: dict[tuple[str, str], str] = {}

    def define(self, name: str, function: Function) -> str:
        self._definitions[name] = on_cpu(function.code).text(name, function.result)
        self._needs[name] = on_cpu(function.code).declarations
        self._declarations |= self._needs[name]
        return name

    def share(self, stem: str, function: Function) -> str:
        """The name of a function with this body, which is added unless it is there already."""
        body = on_cpu(function.code).text("_", function.result)
        if body not in self._by_body:
            self._by_body[body] = self.define(f"{stem}_{len(self._by_body)}", function)
        return self._by_body[body]

    def reserve(self, name: str, size: int, alignment: int, section: str | None) -> None:
        """Read-only bytes, to be filled in once the object exists. They begin with `MARK`."""
        head, tail = f"[{len(MARK)} x i8]", f"[{max(size - len(MARK), 0)} x i8]"
        self._declarations[name] = (
            f"@{name} = internal externally_initialized constant <{{{head}, {tail}}}> "
            f"<{{{head} {bytes_literal(MARK)}, {tail} zeroinitializer}}>, align {alignment}"
            + (f', section "{section}"' if section else "")
        )

    def define_in_machine_code(self, name: str, code: bytes, linkage: str) -> None:
        """llvmlite can assemble only for the machine that it runs on."""
        self._declarations[name] = (
            f"define {linkage} void @{name}() naked nounwind "
            f"prologue [{len(code)} x i8] {bytes_literal(code)} {{ unreachable }}"
        )

    def text(self, public: Mapping[str, str] | None = None, attributes: str = "") -> str:
        """With `public`, a linker sees only those functions, which have those linkages.

        `attributes` go on every function.
        """
        return self._text(self._definitions, self._declarations, public, attributes)

    def _text(
        self,
        names: Collection[str],
        declarations: Mapping[str, str],
        public: Mapping[str, str] | None = None,
        attributes: str = "",
    ) -> str:
        lines = [f'target triple = "{self.isa.triple}"']
        lines += (text for name, text in declarations.items() if name not in self._definitions)
        for name, (signature, body) in self._definitions.items():
            linkage = "hidden" if public is None else public.get(name, "internal")
            if name in names:
                lines.append(f"define {linkage} {signature} nounwind {attributes} {body}")
            else:
                lines.append(f"declare {linkage} {signature}")
        return "\n".join(lines)

    def objects(self) -> list[bytes]:
        """The functions in pieces, which spare cores compile. The cuts depend only on the text."""
        total = sum(len(body) for _, body in self._definitions.values())
        pieces: dict[int, dict[str, None]] = defaultdict(dict)
        length, written = max(PIECE_BYTES, total // MAX_PIECES + 1), 0
        for name, (_, body) in self._definitions.items():
            pieces[written // length][name] = None
            written += len(body)

        def compile_piece(names: Collection[str]) -> bytes:
            needs = {key: text for name in names for key, text in self._needs[name].items()}
            with _prepared(self._text(names, needs), self.isa) as (machine, module):
                return _emit_beside_others(machine, module)

        with _llvm_lock:
            if len(pieces) == 1:
                objects = [compile_piece(pieces[0])]
            else:
                with ThreadPoolExecutor(min(usable_cpus(), MAX_COMPILERS)) as compilers:
                    objects = list(compilers.map(compile_piece, pieces.values()))
        missing = (name.encode() for name in halves.NAMES if name not in self._definitions)
        if any(name in content for name in missing for content in objects):
            support = Module(self.isa)
            for name, routine in halves.routines(self.isa):
                support.define(name, routine)
            objects += support.objects()
        return objects

    def assembly(self) -> str:
        return assembly(self.text(), self.isa)


def _emit_beside_others(machine: Any, module: Any) -> bytes:
    """`emit_object` without llvmlite's lock, which a module with its own context does not need."""
    library = binding.ffi.lib
    with binding.ffi.OutputString() as error:
        buffer = library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        size = library.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), size)
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)


def object_code(text: str, isa: InstructionSet) -> bytes:
    """An object file, which is position-independent unless it is for bare metal."""
    with _llvm_lock, _prepared(text, isa) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(text: str, isa: InstructionSet) -> str:
    with _llvm_lock, _prepared(text, isa) as (machine, module):
        machine.set_asm_verbosity(True)
        return str(machine.emit_assembly(module))


@contextmanager
def _prepared(text: str, isa: InstructionSet) -> Iterator[tuple[Any, Any]]:
    """Kernels are already vectorised and unrolled, so variables are all there is to promote."""
    with (
        binding.create_context() as context,
        binding.parse_assembly(text, context) as module,
        binding.Target.from_triple(isa.triple).create_target_machine(
            isa.cpu,
            isa.features,
            opt=2,
            reloc="static" if isa.is_bare_metal else "pic",
            codemodel="small",
            abiname=isa.abi,
        ) as machine,
        binding.create_pipeline_tuning_options(speed_level=0) as options,
        binding.create_pass_builder(machine, options) as passes,
        binding.create_new_module_pass_manager() as manager,
    ):
        module.data_layout = str(machine.target_data)
        module.verify()  # LLVM would end the process on what this reports
        manager.add_sroa_pass()
        manager.run(module, passes)
        yield machine, module
