"""The number and the types of each operation's operands.

A form reads `inputs>outputs`, with one letter for each operand. Those of `records` stand for one
type each, and these depend on the type T of the operation's data:

    T  the data                       t  a float scalar: FLOAT16 if T is, else FLOAT32
    K  weights: T, or per-channel     C  a bias: T, or int32 if T is quantised
    X  boxes: T, or 16-bit if T is    A  anchors: T, or symmetric 16-bit if T is quantised
    v  a scalar that holds an element of T

`?` follows an operand that may be omitted, and `+` one that may repeat. A list may end at a `|`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from nnkiln.errors import InvalidModel
from nnkiln.frontends.nnapi.records import TYPE_OF_LETTER, Lifetime, Operand, Operation, Subgraph

_F, _FQ, _FQI = "FH", "FHUS", "FHUSI"
_TENSORS = "FHUSIBYPWZ"
_GATES = "T?TTT T?TTT T?T?T? T?TTT T?T?"
_FOUR = "T?T?T?T?"

# Operations, the types that T may be, and their forms.
_TABLE = (
    ("ADD SUB MUL", _FQI, "TTi>T"),
    ("DIV", "FHI", "TTi>T"),
    ("MAXIMUM MINIMUM", _FQI, "TT>T"),
    ("POW", _F, "TT>T"),
    ("PRELU", _FQ, "TT>T"),
    ("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", _FQI + "B", "TT>B"),
    ("LOGICAL_AND LOGICAL_OR", "B", "TT>T"),
    ("LOGICAL_NOT", "B", "T>T"),
    ("SELECT", _FQI, "BTT>T"),
    ("ABS NEG", "FHI", "T>T"),
    ("EXP LOG SIN SQRT FLOOR", _F, "T>T"),
    ("RSQRT RELU RELU1 RELU6 LOGISTIC TANH HARD_SWISH", _FQ, "T>T"),
    ("ELU", _F, "Tt>T"),
    ("QUANTIZE", _F, "T>U, T>S"),
    ("DEQUANTIZE", "USYP", "T>F, T>H"),
    ("CAST", "FHIU", "T>F, T>H, T>I, T>U"),
    ("CAST", "SBYWZ", "T>T"),
    ("CONV_2D", _FQ, "TKC i ii i|b|ii>T, TKC iiii ii i|b|ii>T"),
    ("DEPTHWISE_CONV_2D", _FQ, "TKC i ii ii|b|ii>T, TKC iiii ii ii|b|ii>T"),
    ("GROUPED_CONV_2D", _FQ, "TKC i ii iib>T, TKC iiii ii iib>T"),
    ("TRANSPOSE_CONV_2D", _FQ, "TKC Ii ii ib>T, TKC iiii ii ib>T"),
    ("AVERAGE_POOL_2D MAX_POOL_2D", _FQ, "T i ii ii i|b>T, T iiii ii ii i|b>T"),
    ("L2_POOL_2D", _F, "T i ii ii i|b>T, T iiii ii ii i|b>T"),
    ("FULLY_CONNECTED", _FQ, "TTCi>T"),
    ("BATCH_MATMUL", "FHIS", "TTbb>T"),
    ("SOFTMAX", _FQ, "Tt|i>T"),
    ("LOG_SOFTMAX", _F, "Tti>T"),
    ("L2_NORMALIZATION", _FQ, "T|i>T"),
    ("LOCAL_RESPONSE_NORMALIZATION", _F, "Tittt|i>T"),
    ("INSTANCE_NORMALIZATION", _F, "Ttttb>T"),
    ("MEAN", _FQ, "TIi>T"),
    ("REDUCE_SUM REDUCE_PROD", _F, "TIb>T"),
    ("REDUCE_MAX REDUCE_MIN", _FQ, "TIb>T"),
    ("REDUCE_ALL REDUCE_ANY", "B", "TIb>T"),
    ("ARGMAX ARGMIN", _FQI, "Ti>I"),
    ("TOPK_V2", _FQI, "Ti>TI"),
    ("RESHAPE TILE REVERSE", _FQI, "TI>T"),
    ("SQUEEZE TRANSPOSE", _FQ, "TI?>T"),
    ("EXPAND_DIMS", _FQI, "Ti>T"),
    ("CONCATENATION", _FQ, "T+i>T"),
    ("PACK", _FQI, "iT+>T"),
    ("SPLIT", _FQI, "Tii>T+"),
    ("SLICE", _FQI, "TII>T"),
    ("STRIDED_SLICE", _FQ, "TIIIiii>T"),
    ("GATHER", _FQI, "TiI>T"),
    ("PAD", _FQ, "TI>T"),
    ("PAD_V2", _FQ, "TIv>T"),
    ("MIRROR_PAD", _FQI, "TIi>T"),
    ("CHANNEL_SHUFFLE", _FQ, "Tii>T"),
    ("DEPTH_TO_SPACE SPACE_TO_DEPTH", _FQ, "Ti|b>T"),
    ("SPACE_TO_BATCH_ND", _FQ, "TII|b>T"),
    ("BATCH_TO_SPACE_ND", _FQ, "TI|b>T"),
    ("FILL", "FHI", "Iv>T"),
    ("RANK", _TENSORS, "T>i"),
    ("EMBEDDING_LOOKUP", _FQI, "IT>T"),
    ("HASHTABLE_LOOKUP", "FIU", "IIT>TU"),
    ("RESIZE_BILINEAR", _FQ, "Tii|b|b|b>T, Ttt|b|b|b>T"),
    ("RESIZE_NEAREST_NEIGHBOR", _FQ, "Tiib|b|b>T, Tttb|b|b>T"),
    ("RNN", _F, "TTTTTi>TT"),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", _F, "TTTTTii>T|T"),
    ("BIDIRECTIONAL_SEQUENCE_RNN", _F, "T TTTT TTTT T?T?T? ibb>T|T|T|T"),
    ("LSTM", _F, f"T {_GATES} TT itt|{_FOUR}>TTTT"),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", _F, f"T {_GATES} TT ittb {_FOUR}>T|TT"),
    (
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        _F,
        f"T {_GATES * 2} TTTT T? {_FOUR * 2} ittbb {_FOUR * 2}>T|T|TTT|T",
    ),
    ("SVDF", _F, "TTTT?Tii>TT"),
    ("QUANTIZED_16BIT_LSTM", "U", "T TTTT TTTT IIII ZT>ZT"),
    ("QUANTIZED_LSTM", "S", "T Y?YYY Y?YYY Z?Z?Z? I?III Y?I? TZ Z?Z?Z?Z? ff ffff if>TZT"),
    ("AXIS_ALIGNED_BBOX_TRANSFORM", _FQ, "XTIX>X"),
    ("BOX_WITH_NMS_LIMIT", _FQ, "TXI tii ttt>TXII"),
    ("GENERATE_PROPOSALS", _FQ, "TTAX tt ii ttb>TXI"),
    ("DETECTION_POSTPROCESSING", _F, "TTT tttt biii ttb>TTII"),
    ("ROI_ALIGN", _FQ, "TXI ii tt iib>T"),
    ("ROI_POOLING", _FQ, "TXI ii ttb>T"),
    ("HEATMAP_MAX_KEYPOINT", _FQ, "TXb>TX"),
    ("RANDOM_MULTINOMIAL", _F, "TiI>I"),
    ("LSH_PROJECTION", _F, "TFT?i>I, THT?i>I, TIT?i>I, TUT?i>I"),
    ("IF", "B", "Bgg|*+>*+"),
    ("WHILE", "B", "gg*+>*+"),
)


class Slot(NamedTuple):
    """`letters` are the types that an operand may have there."""

    letters: str
    optional: bool


def _letters(letter: str, data: str) -> str:
    quantised = data in "US"
    scalar = "h" if data == "H" else "f"
    return {
        "T": data,
        "t": scalar,
        "v": scalar if data in _F else "i",
        "K": data + "P" if quantised else data,
        "C": "I" if quantised else data,
        "X": "W" if quantised else data,
        "A": "Z" if quantised else data,
        "*": _TENSORS + "fhiub",
    }.get(letter, letter)


def _slots(side: str, data: str, count: int) -> list[Slot] | None:
    """One side of a form with `count` operands, if it may have that many."""
    slots: list[Slot] = []
    fixed = sum(mark not in "?+| " for mark in side)
    for letter, mark in re.findall(r"([^ ?+])([?+]?)", side):
        if letter != "|":
            repeats = max(count - fixed + 1, 1) if mark == "+" else 1
            slots += [Slot(_letters(letter, data), mark == "?")] * repeats
        elif len(slots) == count:
            break
    return slots if len(slots) == count else None


@cache
def _forms(name: str) -> list[tuple[str, str]]:
    rows = [row for row in _TABLE if name in row[0].split()]
    return [(data, form) for _, types, forms in rows for data in types for form in forms.split(",")]


def _candidates(operation: Operation) -> Iterator[list[Slot]]:
    for data, form in _forms(operation.type.name):
        left, right = form.split(">")
        inputs = _slots(left, data, len(operation.inputs))
        outputs = _slots(right, data, len(operation.outputs))
        if inputs is not None and outputs is not None:
            yield inputs + outputs


def match(operation: Operation, operands: Sequence[Operand]) -> list[Slot]:
    """The slots of the inputs, in the form that they fit. Raises InvalidModel if there is none."""
    indices, count = (*operation.inputs, *operation.outputs), len(operation.inputs)

    def misfits(slots: list[Slot]) -> list[int]:
        return [i for i, s in enumerate(slots) if operands[indices[i]].letter not in s.letters]

    # The first operand is the likeliest to have the type that was meant.
    nearest = min(
        _candidates(operation), key=lambda s: (0 in misfits(s), len(misfits(s))), default=None
    )
    if nearest is None:
        raise InvalidModel(f"it cannot have {count} inputs and {len(operation.outputs)} outputs")
    wrong = misfits(nearest)
    for position, (slot, index) in enumerate(zip(nearest, indices, strict=True)):
        operand = operands[index]
        place = f"input {position}" if position < count else f"output {position - count}"
        if position in wrong:
            wanted = " or ".join(TYPE_OF_LETTER[letter].name for letter in slot.letters)
            raise InvalidModel(
                f"{place}, {operand.label(index)}, is {operand.type.name}, "
                f"where the nearest signature has {wanted}"
            )
        if operand.lifetime == Lifetime.NO_VALUE and not slot.optional:
            raise InvalidModel(f"{place}, {operand.label(index)}, is omitted, but is not optional")
    return nearest[:count]


def optional_inputs(graph: Subgraph) -> set[int]:
    """The inputs that are read, and only where an operand may be omitted."""
    uses: dict[bool, set[int]] = {False: set(), True: set()}
    for operation in graph.operations:
        slots = match(operation, graph.operands)
        for index, slot in zip(operation.inputs, slots, strict=True):
            uses[slot.optional].add(index)
    return set(graph.inputs) & (uses[True] - uses[False])
