"""Writes a C program that checks the library against an answer recorded from the JIT."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nnkiln import dims
from nnkiln.errors import InvalidInput
from nnkiln.exporting.interface import OPEN, Interface
from nnkiln.ir.types import Array
from nnkiln.program.abi import CAPACITY
from nnkiln.program.signature import Port
from nnkiln.runtime.core.arguments import bind_dims, check_names, clean_array, dims_of
from nnkiln.runtime.core.texts import to_ids
from nnkiln.runtime.model import Model

# Of an output's largest magnitude, by the bytes of its type. Targets sum in different orders, and
# not all of them fuse a multiplication with an addition. Doubles are often widened floats.
TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-4}

# For open dimensions, in turn, until the model takes one.
LENGTHS = (3, 1, 32, 224, 512, 4096)

_PROGRAM = """\
/* Written by nnkiln. Runs {name} on a recorded input. main returns 0 if the answer is the recorded
 * one: integers exactly, floats closely. Built freestanding, it needs no C library. */
#include <stddef.h>
#if __STDC_HOSTED__
#include <stdio.h>
#endif

#include "{name}.h"

/* The union aligns the bytes for any element. */
#define BYTES(count) union {{ uint8_t bytes[(count) + 1]; uint64_t whole; double real; }}

{data}
static uint8_t workspace[{workspace} + {NAME}_WORKSPACE_ALIGN];
static uint8_t state[{NAME}_STATE_BYTES + {NAME}_WORKSPACE_ALIGN];

static void *aligned(uint8_t *room) {{
    return room + (0 - (uintptr_t)room) % {NAME}_WORKSPACE_ALIGN;
}}

{comparisons}
static int report(int code, const char *verdict) {{
#if __STDC_HOSTED__
    printf("{name}: %s\\n", verdict);
#else
    (void)verdict;
#endif
    return code;
}}

int main(void) {{
    static const void *const inputs[] = {{{inputs}}};
    static void *const outputs[] = {{{outputs}}};
    if ({name}_query()->abi_version != {NAME}_ABI_VERSION)
        return report(3, "the header is not this library's");
    {name}_reset(aligned(state));
    if ({name}_{call}inputs, outputs, aligned(state), aligned(workspace)) != {NAME}_OK)
        return report(2, "the run failed");
{checks}
    return report(0, "ok");
}}
"""

_SAME_BYTES = """\
static int same_bytes(const uint8_t *a, const uint8_t *b, size_t bytes) {
    while (bytes--)
        if (a[bytes] != b[bytes]) return 0;
    return 1;
}
"""

_CLOSE_FLOATS = """\
static double element(const uint8_t *bytes, size_t width) {
    union { uint64_t bits; uint32_t word; double wide; float narrow; } x = {0};
    size_t i;
    for (i = width; i--;) x.bits = x.bits << 8 | bytes[i];
    if (width != 2) return width == 8 ? x.wide : x.narrow;
    x.word = (x.word & 0x8000u) << 16 | (x.word & 0x7fffu) << 13;
    if ((x.word & 0x0f800000u) == 0x0f800000u) x.word |= 0x7f800000u;
    return x.narrow * 5192296858534827628530496329220096.0; /* 2^112 moves the exponent's bias */
}

static int close_floats(const uint8_t *a, const uint8_t *b, size_t bytes, size_t width,
                        double limit) {
    size_t i;
    for (i = 0; i < bytes; i += width) {
        double x = element(a + i, width), y = element(b + i, width);
        if (!(x == y || (x != x && y != y) || (x - y <= limit && y - x <= limit))) return 0;
    }
    return 1;
}
"""


def seeded_inputs(ports: Sequence[Port], length: int) -> dict[str, Array]:
    """Narrow integers cover their range. Wide ones are usually indices or masks, so are 0 or 1."""
    random = np.random.default_rng(0)
    sizes = {dim.name: min(max(length, dim.min), dim.max) for dim in dims_of(ports)}

    def drawn(port: Port) -> Any:
        shape = [dims.evaluate(size, sizes) for size in port.shape or ()]
        if port.dtype.kind == "f":
            return random.uniform(-1, 1, shape)
        if port.dtype.kind == "b" or port.dtype.itemsize > 2:
            return random.integers(0, 2, shape)
        limits = np.iinfo(port.dtype)
        return random.integers(limits.min, limits.max, shape, endpoint=True)

    return {port.name: np.asarray(drawn(port)).astype(port.dtype) for port in ports}


def _recorded(variable: str, array: Array) -> str:
    numbers = ", ".join(map(str, array.tobytes() or b"\0"))
    lines = textwrap.fill(numbers, 100, initial_indent="    ", subsequent_indent="    ")
    return f"static const BYTES({array.nbytes}) {variable} = {{{{\n{lines}\n}}}};"


def _check(index: int, expected: Array) -> str:
    operands = f"output_{index}.bytes, expected_{index}.bytes, {expected.nbytes}"
    if expected.dtype.kind == "f":
        largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        limit = TOLERANCES[expected.itemsize] * largest
        call = f"close_floats({operands}, {expected.itemsize}, {limit!r})"
    else:
        call = f"same_bytes({operands})"
    return f'    if (!{call})\n        return report(1, "output {index} differs");'


def _example(
    interface: Interface, model: Model, given: bool | Mapping[str, Any]
) -> tuple[Mapping[str, Any], Mapping[str, Array]]:
    """Inputs, and their outputs."""
    trials: Iterable[Mapping[str, Any]]
    if given is True:
        lengths = LENGTHS if interface.needs.dims else [1]
        trials = (seeded_inputs(interface.inputs, length) for length in lengths)
    elif isinstance(given, Mapping):
        check_names(given, [port.name for port in interface.inputs], "input")
        trials = [given]
    else:
        raise InvalidInput(f"self_test must be True, False or a dict of inputs, not {given!r}")
    for inputs in trials:
        try:
            return inputs, model.run(inputs)
        except InvalidInput as error:
            refusal = str(error)
    raise InvalidInput(f"the model refuses the self-test's input: {refusal}")


def _sizes(interface: Interface, arrays: Sequence[Array]) -> tuple[int, str]:
    """The workspace's bytes, and the definition of `sizes`."""
    needs = interface.needs
    bound = bind_dims(interface.inputs, [x.shape for x in arrays[: len(interface.inputs)]])
    workspace = dims.evaluate(needs.workspace, bound | {CAPACITY: 0})
    if needs.blocks:  # the first guess knows nothing of this example
        workspace += 8 * sum(array.nbytes for array in arrays)
    lists = [bound[dim.name] for dim in needs.dims], [array.nbytes for array in arrays]
    given, sizes = (", ".join(map(str, numbers or [0])) for numbers in lists)
    fields = f"{{{given}}}, 0, {workspace}, {{{sizes}}}, {{{{0}}}}"
    return workspace, f"static {interface.name}_sizes sizes = {{{fields}}};"


def _check_shape(interface: Interface, tensor: int, expected: Array) -> str:
    shape = [OPEN] * (len(interface.ports[tensor].shape or ()) - expected.ndim) + [*expected.shape]
    tests = " || ".join(f"sizes.shapes[{tensor}][{a}] != {n}u" for a, n in enumerate(shape)) or "0"
    return f'    if ({tests})\n        return report(1, "a shape differs");'


def program(interface: Interface, model: Model, wanted: bool | Mapping[str, Any]) -> str:
    given, outputs = _example(interface, model, wanted)
    results = zip(outputs.values(), interface.outputs, strict=True)
    expected = [x if port.texts is None else to_ids(x, port) for x, port in results]
    inputs = [clean_array(given[port.name], port) for port in interface.inputs]
    data = [_recorded(f"input_{index}", array) for index, array in enumerate(inputs)]
    for index, array in enumerate(expected):
        data += [
            _recorded(f"expected_{index}", array),
            f"static BYTES({array.nbytes}) output_{index};",
        ]
    workspace, sizes = _sizes(interface, arrays := [*inputs, *expected])
    is_fixed = interface.needs.is_fixed
    checks = [_check_shape(interface, tensor, arrays[tensor]) for tensor in interface.needs.late]
    helpers = {_CLOSE_FLOATS if array.dtype.kind == "f" else _SAME_BYTES for array in expected}
    return _PROGRAM.format(
        name=interface.name,
        NAME=interface.name.upper(),
        data="\n".join(data if is_fixed else [*data, sizes]),
        workspace=f"{interface.name.upper()}_WORKSPACE_BYTES" if is_fixed else workspace,
        call="run(" if is_fixed else "run_sized(&sizes, ",
        comparisons="\n".join(sorted(helpers)),
        inputs=", ".join(f"input_{index}.bytes" for index in range(len(inputs))) or "NULL",
        outputs=", ".join(f"output_{index}.bytes" for index in range(len(expected))) or "NULL",
        checks="\n".join([*checks, *(_check(index, y) for index, y in enumerate(expected))]),
    )
