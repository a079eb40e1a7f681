"""Running a program in `driver.c`: between guard pages, and under QEMU for another architecture."""

import platform
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
from support import absent


def build_driver(architecture, folder):
    """The command that starts the driver."""
    foreign = architecture != platform.machine()
    compiler = f"{architecture}-linux-gnu-gcc" if foreign else "gcc"
    emulator = [f"qemu-{architecture}", "-L", f"/usr/{architecture}-linux-gnu"] if foreign else []
    for tool in [compiler, *emulator[:1]]:
        if not shutil.which(tool):
            absent(f"{tool} is not installed")
    program = folder / f"driver-{architecture}"
    source = Path(__file__).with_name("driver.c")
    subprocess.run([compiler, "-O1", source, "-o", program, "-ldl"], check=True)
    return [*emulator, program]


def _encode(item):
    if isinstance(item, int):
        return struct.pack("<q", item)
    return struct.pack("<q", len(item)) + item


def drive(command, program, inputs, like, *, guard_after):
    """The program's outputs, which have the types and shapes of `like`."""
    image = program.image
    items = [int(guard_after), image.code, len(image.imports)]
    for name, offset in image.imports.items():
        items += [name.encode() + b"\0", offset]
    items += [image.functions["measure"], image.functions["run"], program.weights.tobytes()]
    items.append(np.array([size for x in inputs for size in x.shape], np.int64).tobytes())
    items += [program.frame_words, len(inputs), len(like), *(x.tobytes() for x in inputs)]
    items += [b"\xa5" * y.nbytes for y in like]
    request = b"".join(map(_encode, items))
    reply = subprocess.run(command, input=request, stdout=subprocess.PIPE, check=True).stdout
    starts = np.cumsum([0, *(y.nbytes for y in like)])
    return [
        np.frombuffer(reply, y.dtype, y.size, start).reshape(y.shape)
        for y, start in zip(like, starts, strict=False)
    ]
