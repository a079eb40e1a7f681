"""The numbers that the `.tosa` format gives to operators, types and attributes."""

from __future__ import annotations

# In the order of their codes. Those after CONST_SHAPE are from the draft of version 1.1.
_OPERATORS = """
    UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D
    TRANSPOSE_CONV2D CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR
    BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR
    MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT
    NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY
    REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE
    TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP
    VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE MATMUL_T_BLOCK_SCALED
    CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED DIM CONCAT_SHAPE ADD_SHAPE SUB_SHAPE MUL_SHAPE
    SLICE_SHAPE EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE MAX_SHAPE MIN_SHAPE MOD_SHAPE
    DIV_CEIL_SHAPE DIV_FLOOR_SHAPE ASSERT_EQUAL_SHAPE CONV2D_BLOCK_SCALED MAX_POOL2D_ADAPTIVE
    AVG_POOL2D_ADAPTIVE RESHAPE_BLOCK_SCALED ROW_GATHER_BLOCK_SCALED ROW_GATHER MATMUL_T ARGMIN
"""
OPERATORS = tuple(_OPERATORS.split())

ELEMENTS = (
    *("unknown", "i1", "i4", "i8", "i16", "i32", "i48", "f32", "f16", "bf16", "index"),
    *("f8E4M3FN", "f8E5M2", "f6E2M3FN", "f6E3M2FN", "f4E2M1FN", "f8E8M0FNU", "i64", "mxint8"),
)

# The attributes that are enumerations. 0 always means that none is given.
CHOICES = {
    "acc_type": ELEMENTS,
    "mode": ("", "NEAREST", "BILINEAR"),
    "nan_mode": ("", "PROPAGATE", "IGNORE"),
    "rounding_mode": ("", "SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"),
}
LISTS = {"dilation", "kernel", "out_pad", "pad", "perms", "stride"}
TEXTS = {"operator_name", "domain_name", "implementation_attrs"}
# These hold one element of the input's type.
BOUNDS = {"min_val", "max_val"}
BLOCKS = {"then_graph", "else_graph", "cond_graph", "body_graph"}

_CONVOLUTION = ("pad", "stride", "dilation", "local_bound", "acc_type")

# Each operator's attributes, in the order of their fields. Those of no kind above are booleans,
# except for `axis`.
ATTRIBUTES: dict[str, tuple[str, ...]] = {
    "ARGMAX": ("axis", "nan_mode"),
    "ARITHMETIC_RIGHT_SHIFT": ("round",),
    "AVG_POOL2D": ("kernel", "stride", "pad", "acc_type"),
    "CAST": ("input_unsigned",),
    "CLAMP": ("min_val", "max_val", "nan_mode"),
    "CONCAT": ("axis",),
    "COND_IF": ("then_graph", "else_graph"),
    "CONV2D": _CONVOLUTION,
    "CONV3D": _CONVOLUTION,
    "CUSTOM": ("operator_name", "domain_name", "implementation_attrs"),
    "DEPTHWISE_CONV2D": _CONVOLUTION,
    "FFT2D": ("inverse", "local_bound"),
    "MAXIMUM": ("nan_mode",),
    "MAX_POOL2D": ("kernel", "stride", "pad", "nan_mode"),
    "MINIMUM": ("nan_mode",),
    "REDUCE_ALL": ("axis",),
    "REDUCE_ANY": ("axis",),
    "REDUCE_MAX": ("axis", "nan_mode"),
    "REDUCE_MIN": ("axis", "nan_mode"),
    "REDUCE_PRODUCT": ("axis",),
    "REDUCE_SUM": ("axis",),
    "RESCALE": ("scale32", "rounding_mode", "per_channel", "input_unsigned", "output_unsigned"),
    "RESIZE": ("mode",),
    "REVERSE": ("axis",),
    "RFFT2D": ("local_bound",),
    "TRANSPOSE": ("perms",),
    "TRANSPOSE_CONV2D": ("out_pad", "stride", "local_bound", "acc_type"),
    "WHILE_LOOP": ("cond_graph", "body_graph"),
}


def named(names: tuple[str, ...], code: int) -> str:
    return names[code] if code < len(names) else f"number {code}"
