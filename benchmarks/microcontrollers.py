"""Instructions, RAM and flash of the MLPerf Tiny models on Cortex-M, against CMSIS-NN's.

    python benchmarks/microcontrollers.py [MODEL ...]

Under `-icount`, QEMU's clock advances alike for every instruction, so a board's timer counts them.
The counts never vary, but they are not cycles. The program is the export's self-test, so a wrong
answer gives no count. It needs arm-none-eabi-gcc and qemu-system-arm.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import nnkiln

MODELS = Path(__file__).resolve().parents[2] / "shared/models/mlperf_tiny"


class Figures(NamedTuple):
    instructions: int
    ram: int
    flash: int


# CMSIS-NN 99f736a6, called layer by layer with no interpreter, at the best of gcc 12 and clang 14:
# instructions on the M4 and the M55, RAM at the best packing, and the M4's code and weights.
CMSIS_NN = {
    "kws_int8": (7_416_079, 1_730_976, 16_256, 24_356 + 28_976),
    "ic_resnet8_int8": (28_612_384, 4_518_461, 51_456, 19_682 + 81_432),
    "vww_int8": (23_421_096, 6_160_565, 56_320, 27_272 + 240_952),
    "ad01_int8": (570_411, 60_909, 272, 5_208 + 270_880),
}
# QEMU's board, the start of its memory, and the address of a timer that counts up.
BOARDS = {
    "cortex-m4": ("mps2-an386", 0x21000000, 0x40028018),
    "cortex-m55": ("mps3-an547", 0x60000000, 0x49302018),
}
YARDSTICK = 1 << 22


def measure(model: Path, target: str, folder: Path) -> Figures:
    exported = nnkiln.export(model, folder, target=target, rounding="micro", self_test=True)
    board, memory, timer = BOARDS[target]
    link = f"""arm-none-eabi-gcc -O1 -mcpu={target} -mfloat-abi=hard -ffreestanding -nostdlib
        -DTIMER={timer} -DYARDSTICK={YARDSTICK} -o program
        -Wl,--wrap=model_run,-Ttext={memory:#x},--section-start=.vectors=0,-z,noexecstack"""
    sources = [Path(__file__).with_name("counting.c"), "main.c", "libmodel.a", "-lgcc"]
    subprocess.run([*link.split(), *sources], cwd=folder, check=True)
    run = f"""qemu-system-arm -M {board} -display none -serial none -monitor none -semihosting
        -icount shift=7,sleep=off -kernel program"""
    subprocess.run(run.split(), cwd=folder, check=True, stdin=subprocess.DEVNULL, timeout=300)
    yardstick, ticks = memoryview((folder / "ticks").read_bytes()).cast("I")
    flash = exported.code_bytes + exported.weight_bytes
    return Figures(round(ticks * YARDSTICK / yardstick), exported.workspace_bytes, flash)


def against_cmsis_nn(name: str) -> dict[str, tuple[int, float]]:
    """Each figure, and its ratio."""
    with tempfile.TemporaryDirectory() as folder:
        m4, m55 = (measure(MODELS / f"{name}.tflite", target, Path(folder)) for target in BOARDS)
    ours = {"M4": m4.instructions, "M55": m55.instructions, "RAM": m4.ram, "flash": m4.flash}
    pairs = zip(ours.items(), CMSIS_NN[name], strict=True)
    return {column: (figure, figure / theirs) for (column, figure), theirs in pairs}


def main() -> None:
    print("| Model | M4 instructions | M55 instructions | RAM | Flash |\n|---|--:|--:|--:|--:|")
    rows = []
    for name in sys.argv[1:] or CMSIS_NN:
        rows.append(against_cmsis_nn(name).values())
        print(f"| `{name}` |", *(f"{figure:,} ({ratio:.2f}) |" for figure, ratio in rows[-1]))
    means = (statistics.geometric_mean(r for _, r in column) for column in zip(*rows, strict=True))
    print("| geometric mean |", *(f"({mean:.2f}) |" for mean in means))


if __name__ == "__main__":
    main()
