"""What operations ask of their operands' ranks and quantisation, beyond their types."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnkiln.frontends.nnapi.operand_rules import require
from nnkiln.frontends.nnapi.records import Operand, Operation


def _each(names: str, value: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    return dict.fromkeys(names.split(), value)


_CONVOLUTIONS = "CONV_2D DEPTHWISE_CONV_2D GROUPED_CONV_2D TRANSPOSE_CONV_2D"
_ON_IMAGES = (
    "AVERAGE_POOL_2D MAX_POOL_2D DEPTH_TO_SPACE SPACE_TO_DEPTH SPACE_TO_BATCH_ND "
    "BATCH_TO_SPACE_ND RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR ROI_POOLING"
)

# The least and the greatest rank, and then the inputs that they apply to.
_RANKS = {
    **_each("ADD SUB MUL DIV", (1, 4, 0, 1)),
    **_each(
        "FLOOR RELU RELU1 RELU6 LOGISTIC TANH DEQUANTIZE SOFTMAX L2_NORMALIZATION MEAN "
        "LOCAL_RESPONSE_NORMALIZATION REDUCE_SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ALL "
        "REDUCE_ANY RESHAPE SQUEEZE TRANSPOSE CONCATENATION STRIDED_SLICE PAD PAD_V2 "
        "CHANNEL_SHUFFLE",
        (1, 4, 0),
    ),
    **_each(f"{_CONVOLUTIONS} GENERATE_PROPOSALS", (4, 4, 0, 1)),
    **_each(
        f"{_ON_IMAGES} L2_POOL_2D INSTANCE_NORMALIZATION ROI_ALIGN HEATMAP_MAX_KEYPOINT", (4, 4, 0)
    ),
    **_each("FULLY_CONNECTED BATCH_MATMUL", (2, 4, 0, 1)),
    **_each("AXIS_ALIGNED_BBOX_TRANSFORM", (2, 2, 0, 1, 3)),
    **_each("BOX_WITH_NMS_LIMIT", (2, 2, 0, 1)),
    **_each("DETECTION_POSTPROCESSING", (3, 3, 0, 1)),
    **_each(
        "RNN LSTM SVDF QUANTIZED_LSTM QUANTIZED_16BIT_LSTM RANDOM_MULTINOMIAL LSH_PROJECTION",
        (2, 2, 0),
    ),
    **_each(
        "UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN "
        "UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM",
        (3, 3, 0),
    ),
    **_each("REVERSE", (1, 8, 0)),
}

# The operations that move stored values, so that their data must have one quantisation.
_SAME_SCALE = frozenset(
    f"{_ON_IMAGES} RELU RELU1 RELU6 MEAN REDUCE_MAX REDUCE_MIN TOPK_V2 RESHAPE SQUEEZE EXPAND_DIMS "
    "TRANSPOSE PACK SPLIT SLICE STRIDED_SLICE GATHER TILE REVERSE PAD PAD_V2 MIRROR_PAD "
    "CHANNEL_SHUFFLE EMBEDDING_LOOKUP HASHTABLE_LOOKUP".split()
)

# The steps in 1.0, and the unsigned zero point, of outputs whose range is fixed.
_FIXED_SCALE = {**_each("LOGISTIC SOFTMAX", (256, 0)), **_each("TANH L2_NORMALIZATION", (128, 128))}


def check_ranks(operation: Operation, ranks: Sequence[int]) -> None:
    """`ranks` are those of the inputs, with 0 for one that is not known yet."""
    low, high, *positions = _RANKS.get(operation.type.name, (0, 0))
    for position in positions:
        wanted = str(low) if low == high else f"{low} to {high}"
        require(
            ranks[position] == 0 or low <= ranks[position] <= high,
            f"input {position}, operand {operation.inputs[position]}, has rank {ranks[position]}, "
            f"but must have rank {wanted}",
        )


def _quantisation(operand: Operand) -> str:
    return f"scale {operand.scale} and zero point {operand.zero_point}"


def check_quantisation(operation: Operation, operands: Sequence[Operand]) -> None:
    name, index = operation.type.name, operation.outputs[0]
    output = operands[index]
    if output.letter not in "US":
        return
    label = output.label(index)
    if name in _SAME_SCALE:
        others = operation.outputs if name == "SPLIT" else ()
        for other in (*operation.inputs, *others):
            if (operand := operands[other]).type == output.type:
                require(
                    _quantisation(operand) == _quantisation(output),
                    f"{label} has {_quantisation(output)}, but must match "
                    f"{operand.label(other)}, which has {_quantisation(operand)}",
                )
    elif name in _FIXED_SCALE:
        steps, zero_point = _FIXED_SCALE[name]
        zero_point -= 128 * (output.letter == "S")
        require(
            (output.scale, output.zero_point) == (1 / steps, zero_point),
            f"{label} must have scale 1/{steps} and zero point {zero_point}, "
            f"not {_quantisation(output)}",
        )
    elif name == "MUL":
        least = math.prod(operands[i].scale for i in operation.inputs[:2])
        rule = f"the scale of {label}, {output.scale}, must exceed the inputs' product, {least}"
        require(output.scale > least, rule)
    elif name == "FULLY_CONNECTED" or name in _CONVOLUTIONS.split():
        _check_bias(operation, operands)


def _check_bias(operation: Operation, operands: Sequence[Operand]) -> None:
    x, weights, bias = (operands[index] for index in operation.inputs[:3])
    if weights.letter == "P":
        axis = 3 if operation.type.name == "DEPTHWISE_CONV_2D" else 0
        label = weights.label(operation.inputs[1])
        require(weights.channel_dim == axis, f"the channel dimension of {label} must be {axis}")
    wanted = x.scale * weights.scale
    require(
        math.isclose(bias.scale, wanted, rel_tol=1e-6),
        f"the bias, {bias.label(operation.inputs[2])}, has scale {bias.scale}, but must have "
        f"that of the input times that of the weights, {wanted}",
    )
