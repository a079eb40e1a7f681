"""Linking exported libraries with Debian's compilers, and running them here or under QEMU."""

import base64
import json
import math
import platform
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from support import absent

from nnkiln import targets
from nnkiln.exporting.interface import MEANINGS, OPEN

HERE = Path(__file__).parent
STRICT = ["-Wall", "-Wextra", "-Werror"]


def tool(*command, folder=None):
    """What the command prints. It must succeed, and warn of nothing."""
    if not shutil.which(command[0]):
        absent(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@dataclass(frozen=True)
class Board:
    """`tools` is the prefix of the compiler's name. Without an `emulator`, programs cannot run."""

    tools: str
    flags: str
    emulator: str | None

    def disassemble(self, library):
        newest = ["-marmv8.1-m.main"] if self.tools.startswith("arm") else []
        return tool(f"{self.tools}objdump", "-d", *newest, library)

    def link(self, folder, *arguments):
        command = [f"{self.tools}gcc", "-O1", *STRICT, *self.flags.split(), "-I.", "-o", "program"]
        tool(*command, HERE / "board.c", *arguments, "-lgcc", folder=folder)

    def start(self, folder):
        """The exit status. What the program puts goes to the file `output`."""
        command = [*self.emulator.split(), "./program"]
        if self.emulator and not shutil.which(command[0]):
            absent(f"{command[0]} is not installed")
        with open(folder / "output", "wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output}
            return subprocess.run(command, cwd=folder, timeout=120, **streams).returncode

    def run(self, exported, calls, like):
        """For each call, the result code and outputs with the types and shapes of `like`."""
        folder = exported.files[0].parent
        (folder / "input").write_bytes(b"".join(x.tobytes() for call in calls for x in call))
        sizes = [x.nbytes for x in (*calls[0], *like)]
        sizes += [exported.state_bytes, exported.workspace_bytes]
        macros = f"-DROOM={sum(size + 256 for size in sizes)}", f"-DCALLS={len(calls)}"
        self.link(folder, *macros, HERE / "runner.c", "libmodel.a")
        assert self.start(folder) == 0
        results = []
        with open(folder / "output", "rb") as output:
            for _ in calls:
                code, stack = np.frombuffer(output.read(8), "int32")
                assert exported.imports or stack <= exported.stack_bytes
                arrays = [np.frombuffer(output.read(y.nbytes), y.dtype) for y in like]
                results.append(
                    (code, [a.reshape(y.shape) for a, y in zip(arrays, like, strict=True)])
                )
        return results

    def run_sized(self, exported, interface, calls, *, mean=False):
        """For each call, the result code, the outputs and the retries. `mean` gives no room."""
        folder, ports = exported.files[0].parent, interface.ports
        with open(folder / "input", "wb") as file:
            for call in calls:
                sizes = {
                    str(size): length
                    for port, x in zip(interface.inputs, call, strict=True)
                    for size, length in zip(port.shape, x.shape, strict=True)
                }
                file.write(np.uint32([*(sizes[d.name] for d in interface.needs.dims), mean]))
                file.writelines(np.uint32(x.nbytes).tobytes() + x.tobytes() for x in call)
        self.link(
            folder, "-DROOM=12000000", f"-DCALLS={len(calls)}", HERE / "sized.c", "libmodel.a"
        )
        assert self.start(folder) == 0
        results = []
        with open(folder / "output", "rb") as output:
            for _ in calls:
                code, retries = np.frombuffer(output.read(8), "int32")
                words = np.frombuffer(output.read(4 * interface.shape_word(len(ports))), "uint32")
                arrays = []
                for t in range(len(interface.inputs), len(ports) * (code == 0)):
                    stated = words[interface.shape_word(t) :][: len(ports[t].shape)].tolist()
                    shape = [size for size in stated if size != OPEN]
                    content = output.read(words[interface.bytes_word(t)])
                    array = np.frombuffer(content, ports[t].dtype, math.prod(shape))
                    arrays.append(array.reshape(shape))
                results.append((code, arrays, retries))
        return results


class Node:
    """Runs WebAssembly through its loader."""

    emulator = "node"

    def _answers(self, exported, calls, dtypes):
        def tensor(x):
            if x.dtype.kind == "U":
                return {"data": x.ravel().tolist(), "shape": x.shape}
            name = {"bool": "uint8", "float16": "uint16"}.get(x.dtype.name, x.dtype.name).title()
            array = "Big" * (x.dtype.name in ("int64", "uint64")) + name + "Array"
            return {
                "array": array,
                "data": base64.b64encode(x.tobytes()).decode(),
                "shape": x.shape,
            }

        def array(y, dtype):
            data = y["data"]
            flat = data if isinstance(data, list) else np.frombuffer(base64.b64decode(data), dtype)
            return np.reshape(flat, y["shape"])

        folder = exported.files[0].parent
        (folder / "calls.json").write_text(json.dumps([list(map(tensor, c)) for c in calls]))
        codes = {f"model: {meaning}": code for code, meaning in MEANINGS.items()}
        return [
            (codes.get(answer, answer), [])
            if isinstance(answer, str)
            else (0, list(map(array, answer, dtypes)))
            for answer in json.loads(tool("node", HERE / "runner.mjs", folder=folder))
        ]

    def run(self, exported, calls, like):
        return self._answers(exported, calls, [y.dtype for y in like])

    def run_sized(self, exported, interface, calls):
        dtypes = [port.dtype for port in interface.outputs]
        return [(*answer, None) for answer in self._answers(exported, calls, dtypes)]


def cortex_m(cpu, machine, memory, floats="hard"):
    return Board(
        "arm-none-eabi-",
        f"-mcpu={cpu} -mfloat-abi={floats} -ffreestanding -nostdlib "
        f"-Wl,-Ttext={memory},--section-start=.vectors=0,-z,noexecstack",
        f"qemu-system-arm -M {machine} -display none -serial none -monitor none "
        "-semihosting -kernel",
    )


def riscv(architecture, abi, cpu):
    flags = f"-march={architecture} -mabi={abi} -ffreestanding -nostdlib"
    flags += " -Wl,--no-warn-rwx-segments"
    return Board("riscv64-unknown-elf-", flags, f"qemu-riscv{architecture[2:4]} -cpu {cpu}")


def _linux(target, cpu=None):
    if target.isa.architecture == platform.machine() and not cpu:
        return Board("", "", "" if target in targets.runnable_targets() else None)
    root = f"/usr/{target.isa.architecture}-linux-gnu"
    emulator = f"qemu-{target.isa.architecture} -L {root} -cpu {cpu or 'max'}"
    return Board(f"{target.isa.architecture}-linux-gnu-", "", emulator)


BOARDS = {
    "host": Board("", "", ""),
    **{name: _linux(target) for name, target in targets.TARGETS.items()},
    **{name: _linux(targets.DEVICES[name], name) for name in ("cortex-a53", "cortex-a76")},
    "armv7": Board(
        "arm-linux-gnueabihf-", "", "qemu-arm -L /usr/arm-linux-gnueabihf -cpu cortex-a7"
    ),
    "wasm32": Node(),
    "cortex-m4": cortex_m("cortex-m4", "mps2-an386", "0x21000000"),
    "cortex-m55": cortex_m("cortex-m55", "mps3-an547", "0x60000000"),
    # The compiler has support routines for rv32im, but none built for rv32imc.
    "rv32imc": riscv("rv32im", "ilp32", "rv32,a=false,f=false,d=false"),
    # QEMU 7.2 has no Zve32x, so this is the next larger subset.
    "rv32-zve32x": riscv("rv32im", "ilp32", "rv32,d=false,c=false,Zve32f=true,vlen=512,elen=32"),
    "rv64gcv": riscv("rv64gc", "lp64d", "rv64,v=true,vext_spec=v1.0,vlen=128"),
}
RUNNING = [name for name, board in BOARDS.items() if board.emulator is not None]
# The JIT's own tests cover the kernels of the others.
SMALL = ["cortex-m4", "cortex-m55", "rv32imc", "rv32-zve32x", "rv64gcv", "armv7"]
