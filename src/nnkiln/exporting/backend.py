"""Runs LLVM's code generator: here for a named target, and in a child process for any other.

LLVM ends the process when it meets a CPU or an instruction that it cannot handle.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from nnkiln import targets
from nnkiln.codegen import module
from nnkiln.errors import Unsupported
from nnkiln.system import host
from nnkiln.targets.instructions import InstructionSet

NAMED = targets.TARGETS | targets.DEVICES

Output = TypeVar("Output")


@dataclass(frozen=True)
class Backend:
    isa: InstructionSet

    def object_code(self, text: str) -> bytes:
        return self._run(module.object_code, text)

    def assembly(self, text: str) -> str:
        return self._run(module.assembly, text)

    def _run(self, generate: Callable[[str, InstructionSet], Output], text: str) -> Output:
        if any(self.isa == target.isa for target in NAMED.values()):
            return generate(text, self.isa)
        child = subprocess.run(
            [sys.executable, "-P", "-W", "ignore", "-c", f"import {__name__} as m; m.serve()"],
            input=pickle.dumps((generate, text, self.isa)),
            capture_output=True,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        # Of an unknown CPU, feature or ABI, LLVM only warns.
        if child.returncode or child.stderr:
            complaint, *_ = child.stderr.decode(errors="replace").strip().splitlines() or [
                "it died"
            ]
            reason = complaint.partition(" (ignoring")[0]
            raise Unsupported(f"LLVM cannot generate code for {self.isa.name}: {reason}")
        output: Output = pickle.loads(child.stdout)
        return output


def serve() -> None:
    """The child's side."""
    host.forgo_core_dumps()
    generate, text, isa = pickle.load(sys.stdin.buffer)
    try:
        pickle.dump(generate(text, isa), sys.stdout.buffer)
    except RuntimeError as error:
        sys.exit(str(error))
