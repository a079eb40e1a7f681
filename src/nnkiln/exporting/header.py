"""The C header."""

from __future__ import annotations

import re
from urllib.parse import quote

from nnkiln.dims import Size
from nnkiln.errors import Unsupported
from nnkiln.exporting.interface import ABI_VERSION, MEANINGS, TYPES, Interface, Result, name_in_c
from nnkiln.exporting.needs import most

_HEADER = """\
/* Written by nnkiln for {target}. It belongs with the library that was written beside it. */
#ifndef {NAME}_NNKILN_H
#define {NAME}_NNKILN_H

#include <stdint.h>

#define {NAME}_ABI_VERSION {version}

{sizes}

{tensors}
{texts}
/* What a run returns. */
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
{sizes_type}
#ifdef __cplusplus
extern "C" {{
#endif

/* In a run, tensors are aligned to their elements, and the state and the workspace to
 * {NAME}_WORKSPACE_ALIGN. What is written overlaps nothing else. A buffer of no bytes may be null.
 * The workspace keeps nothing between runs; runs with buffers of their own may overlap in time. */
{runs}
/* Gives the state its first content. Call it before the first run. */
void {name}_reset(void *state);

const {name}_info *{name}_query(void);

#ifdef __cplusplus
}}
#endif

#endif
"""


_RUN = """\
int {name}_run(const void *const inputs[], void *const outputs[], void *state, void *workspace);
"""

_SIZES_TYPE = """
/* A size that only a run settles. In an output's shape after a run, an axis that it lacks. */
#define {NAME}_OPEN 0xFFFFFFFFu

/* Zero it, set `dims`, and call {name}_measure. Where the data decides a size, `bytes` and
 * `workspace_bytes` are capacities, which may be changed before the run. */
typedef struct {name}_sizes {{
    uint32_t dims[{dims}];
    uint32_t cache_capacity; /* positions that each cache has room for; 0 if they are dense */
    uint32_t workspace_bytes;
    uint32_t bytes[{count}]; /* the inputs, then the outputs */
    uint32_t shapes[{count}][{rank_room}];
}} {name}_sizes;
"""

_RUN_SIZED = """\
int {name}_run_sized({name}_sizes *sizes, const void *const inputs[], void *const outputs[],
    void *state, void *workspace);

/* Fills in all that follows `cache_capacity`. The shapes that the data decides follow a run. */
int {name}_measure({name}_sizes *sizes);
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


def escaped(text: str | bytes) -> str:
    """Safe inside a C comment: no star, backslash, trigraph or line break is left."""
    safe = quote(text.encode(errors="replace") if isinstance(text, str) else text, " /:;,+[]()")
    return safe.replace("%2A", " x ")


class _Macros:
    def __init__(self, interface: Interface) -> None:
        self._interface, self._needs = interface, interface.needs

    def define(self, macro: str, value: object, remark: str = "") -> str:
        line = f"#define {self._interface.name.upper()}_{macro} {value}"
        return f"{line} /* {remark} */" if remark else line

    def _bytes(self, macro: str, size: Size, remark: str = "") -> str:
        if (high := most(size)) is None:
            return f"/* {macro.lower().replace('_', ' ')} has no bound{remark and '; '}{remark} */"
        remarks = [remark, "" if self._needs.is_fixed else "the most that is measured"]
        return self.define(f"{macro}_BYTES", high, "; ".join(filter(None, remarks)))

    def memory(self, stack_bytes: int | None) -> list[str]:
        lines = [
            self._bytes("WORKSPACE", self._needs.workspace),
            self.define("WORKSPACE_ALIGN", self._interface.alignment),
            self.define("STATE_BYTES", self._interface.state_bytes),
        ]
        if stack_bytes is None:
            return lines
        remark = "without the compiler's support routines"
        return [*lines, self.define("STACK_BYTES", stack_bytes, remark)]

    def tensors(self) -> list[str]:
        lines, sizes = [], iter(self._needs.tensors)
        for side, ports in (("INPUT", self._interface.inputs), ("OUTPUT", self._interface.outputs)):
            lines.append(self.define(f"{side}S", len(ports)))
            for index, port in enumerate(ports):
                remark = f"{escaped(name_in_c(port))}: {escaped(str(port.info))}"
                lines.append(self._bytes(f"{side}_{index}", next(sizes), remark))
        return lines

    def dimensions(self) -> list[str]:
        """Their places in `dims`."""
        lines, taken = ["", self.define("DIMS", len(self._needs.dims))], set[str]()
        for place, dim in enumerate(self._needs.dims):
            macro = "_".join(["DIM", *re.findall("[A-Za-z0-9]+", dim.name)]).upper()
            while macro in taken or macro == "DIM":
                macro += f"_{place}"
            taken.add(macro)
            lines.append(self.define(macro, place, f"{escaped(dim.name)}: {dim.min} to {dim.max}"))
        if caches := self._needs.caches:
            remark = "an input, the output that lengthens it and may share its buffer, and the axis"
            listed = ", ".join("{{{}, {}, {}}}".format(*cache) for cache in caches)
            lines.append(self.define("CACHES", len(caches)))
            lines += [f"/* For each: {remark}. */", self.define("CACHE_LIST", f"{{{listed}}}")]
        return lines


def header(interface: Interface, target: str, stack_bytes: int | None) -> str:
    macros, is_sized = _Macros(interface), interface.is_sized
    fields = {
        "name": interface.name,
        "NAME": interface.name.upper(),
        "rank_room": interface.rank_room,
        "count": max(len(interface.ports), 1),
        "dims": max(len(interface.needs.dims), 1),
    }
    results = [code for code in Result if is_sized or code < Result.ERROR_SIZE]
    return _HEADER.format(
        target=escaped(target),
        version=ABI_VERSION,
        sizes="\n".join(macros.memory(stack_bytes)),
        tensors="\n".join(macros.tensors() + (macros.dimensions() if is_sized else [])),
        texts=_texts(interface),
        results="\n".join(macros.define(code.name, code.value, MEANINGS[code]) for code in results),
        types="\n".join(macros.define(f"TYPE_{t.upper()}", i) for i, t in enumerate(TYPES, 1)),
        name_room=interface.name_room,
        sizes_type=_SIZES_TYPE.format(**fields) * is_sized,
        runs=(_RUN * interface.needs.is_fixed + _RUN_SIZED * is_sized).format(**fields),
        **fields,
    )
