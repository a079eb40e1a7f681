"""What a C program sees of a library: the header, and the record that `NAME_query` points at."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from enum import IntEnum
from urllib.parse import quote

from nnkiln import dims
from nnkiln.errors import Unsupported
from nnkiln.program.signature import Port
from nnkiln.targets import Target

# Changes when a program built against one header would misread a library with another.
ABI_VERSION = 1
# A type's code is its place here, from 1. Programs hold these codes, so only append.
TYPES = (
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
    "float16", "float32", "float64",
)  # fmt: skip


class Result(IntEnum):
    OK = 0
    ERROR_ARGUMENT = 1
    ERROR_INPUT = 2
    ERROR_LOOP_LIMIT = 3


_MEANINGS = {
    Result.OK: "the outputs are written",
    Result.ERROR_ARGUMENT: "a pointer is null or misaligned; nothing was run",
    Result.ERROR_INPUT: "the data gave an index or a size that is out of range",
    Result.ERROR_LOOP_LIMIT: "loops took more iterations than the export allowed",
}


def _shape(port: Port) -> list[int]:
    return [dims.estimate(size) for size in port.shape or ()]


def tensor_bytes(port: Port) -> int:
    return dims.estimate(dims.product(_shape(port))) * port.dtype.itemsize


def _name(port: Port) -> bytes:
    return port.name.encode(errors="replace")


def escaped(text: str | bytes) -> str:
    """Safe inside a C comment: no star, backslash, trigraph or line break is left."""
    return quote(text, safe=" /:;,+[]()")


@dataclass(frozen=True)
class Interface:
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    workspace_bytes: int
    state_bytes: int
    alignment: int

    @property
    def symbols(self) -> tuple[str, ...]:
        return tuple(f"{self.name}_{function}" for function in ("run", "reset", "query"))

    @property
    def ports(self) -> tuple[Port, ...]:
        return (*self.inputs, *self.outputs)

    @property
    def rank_room(self) -> int:
        return max([1, *(len(_shape(port)) for port in self.ports)])

    @property
    def name_room(self) -> int:
        """With the final zero, in whole words, so that no compiler pads the structure."""
        return max((len(_name(port)) for port in self.ports), default=0) // 4 * 4 + 4

    def record(self) -> bytes:
        """The header's `NAME_info`. It holds no pointer, so a loader has nothing to write."""
        sizes = self.workspace_bytes, self.alignment, self.state_bytes
        head = struct.pack("<6I", ABI_VERSION, len(self.inputs), len(self.outputs), *sizes)
        return head + b"".join(map(self._tensor_record, self.ports))

    def _tensor_record(self, port: Port) -> bytes:
        shape, quantization = _shape(port), port.quantization
        steps: tuple[object, object] = (0, 0)
        if quantization is not None and quantization.axis is None:
            steps = quantization.scale, quantization.zero_point
        return struct.pack(
            f"<3Ifi{self.rank_room}I{self.name_room}s",
            TYPES.index(port.dtype.name) + 1,
            tensor_bytes(port),
            len(shape),
            *steps,
            *shape,
            *[0] * (self.rank_room - len(shape)),
            _name(port),
        )


_HEADER = """\
/* Written by nnkiln for {target}. Link with lib{name}.a. */
#ifndef {NAME}_NNKILN_H
#define {NAME}_NNKILN_H

#include <stdint.h>

#define {NAME}_ABI_VERSION {version}

{sizes}

{tensors}
{texts}
/* What {name}_run returns. */
{results}

{types}

/* Elements lie in row-major order. real = scale * (stored - zero_point); the scale is 0 unless
 * one scale serves the whole tensor. The name is UTF-8. */
typedef struct {name}_tensor {{
    uint32_t type;
    uint32_t bytes;
    uint32_t rank;
    float scale;
    int32_t zero_point;
    uint32_t shape[{rank_room}];
    char name[{name_room}];
}} {name}_tensor;

typedef struct {name}_info {{
    uint32_t abi_version;
    uint32_t inputs;
    uint32_t outputs;
    uint32_t workspace_bytes;
    uint32_t workspace_align;
    uint32_t state_bytes;
    {name}_tensor tensors[{count}]; /* the inputs, then the outputs */
}} {name}_info;

#ifdef __cplusplus
extern "C" {{
#endif

/* Runs the model. Tensors are aligned to their elements, and the state and the workspace to
 * {NAME}_WORKSPACE_ALIGN. What is written overlaps nothing else. A buffer of no bytes may be null.
 * The workspace keeps nothing between runs; runs with buffers of their own may overlap in time. */
int {name}_run(const void *const inputs[], void *const outputs[], void *state, void *workspace);

/* Gives the state its first content. Call it before the first run. */
void {name}_reset(void *state);

const {name}_info *{name}_query(void);

#ifdef __cplusplus
}}
#endif

#endif
"""


_TEXTS = """
/* A tensor of strings holds a uint32_t for each: its place in this list of UTF-8 strings, which is
 * in the order of strcmp. For a string that is not here, give {NAME}_TEXTS. */
#define {NAME}_TEXTS {count}
static inline const char *{name}_text(uint32_t id) {{
    static const char *const texts[] = {{
{lines}        0}};
    return texts[id < {count}u + 1 ? id : {count}u];
}}
"""


def _texts(interface: Interface) -> str:
    texts = next((port.texts for port in interface.ports if port.texts is not None), None)
    if texts is None:
        return ""
    if any("\0" in text for text in texts):
        raise Unsupported("a string of the model holds a zero byte, which would end it in C")
    lines = "".join(f'        "{"".join(map(_in_literal, text.encode()))}",\n' for text in texts)
    name = interface.name
    return _TEXTS.format(name=name, NAME=name.upper(), count=len(texts), lines=lines)


def _in_literal(byte: int) -> str:
    return chr(byte) if 32 <= byte < 127 and byte not in b'"?\\' else f"\\{byte:03o}"


def header(interface: Interface, target: Target, stack_bytes: int | None) -> str:
    prefix = interface.name.upper()

    def define(macro: str, value: int, remark: str = "") -> str:
        return f"#define {prefix}_{macro} {value}" + (f" /* {remark} */" if remark else "")

    sizes = [
        define("WORKSPACE_BYTES", interface.workspace_bytes),
        define("WORKSPACE_ALIGN", interface.alignment),
        define("STATE_BYTES", interface.state_bytes),
    ]
    if stack_bytes is not None:
        sizes.append(define("STACK_BYTES", stack_bytes, "without the compiler's support routines"))
    tensors = []
    for side, ports in (("INPUT", interface.inputs), ("OUTPUT", interface.outputs)):
        tensors.append(define(f"{side}S", len(ports)))
        for index, port in enumerate(ports):
            remark = f"{escaped(_name(port))}: {port.info}"
            tensors.append(define(f"{side}_{index}_BYTES", tensor_bytes(port), remark))
    return _HEADER.format(
        name=interface.name,
        NAME=prefix,
        target=escaped(target.name),
        version=ABI_VERSION,
        sizes="\n".join(sizes),
        tensors="\n".join(tensors),
        texts=_texts(interface),
        results="\n".join(define(code.name, code.value, _MEANINGS[code]) for code in Result),
        types="\n".join(define(f"TYPE_{t.upper()}", code) for code, t in enumerate(TYPES, 1)),
        rank_room=interface.rank_room,
        name_room=interface.name_room,
        count=max(len(interface.ports), 1),
    )
