"""The schema's tables of options, for the operators that have a lowering.

A field has the name of the lowering's keyword. A table that is not here has no known field.
"""

from __future__ import annotations

from nnkiln.frontends.tflite import schema
from nnkiln.frontends.tflite.schema import FLAG, HARMLESS, INT, REAL, TEXT, Kind, Layout

_ACTIVATION = schema.choice(
    "activation", "NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"
)
_PADDING = schema.choice("padding", "SAME", "VALID")
_BIAS_TYPE = schema.choice("quantized_bias_type", *schema.TENSOR_TYPES)
_DILATION, _LONG = schema.number("i", 1), schema.number("q")
_INTS, _BYTES = schema.vector("i", None), schema.vector("u1", None)
# It repeats the type of one of the operator's tensors, which is what the kernels go by.
_TENSOR_TYPE = HARMLESS

_SLIDING = {"padding": _PADDING, "stride_w": INT, "stride_h": INT}
_DILATIONS = {"dilation_w_factor": _DILATION, "dilation_h_factor": _DILATION}
_HYBRID = {"asymmetric_quantize_inputs": FLAG}
_LSTM = {"activation": _ACTIVATION, "cell_clip": REAL, "proj_clip": REAL}


def _table(operators: str, /, **fields: Kind | None) -> tuple[frozenset[str], Layout]:
    return frozenset(operators.split()), Layout(**fields)


# By their numbers in the union BuiltinOptions.
FIRST_UNION = {
    1: _table(
        "CONV_2D", **_SLIDING, activation=_ACTIVATION, **_DILATIONS, quantized_bias_type=_BIAS_TYPE
    ),
    2: _table(
        "DEPTHWISE_CONV_2D", **_SLIDING, depth_multiplier=INT, activation=_ACTIVATION, **_DILATIONS
    ),
    5: _table(
        "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
        **_SLIDING,
        filter_width=INT,
        filter_height=INT,
        activation=_ACTIVATION,
    ),
    6: _table("SVDF", rank=INT, activation=_ACTIVATION, **_HYBRID),
    7: _table("RNN", activation=_ACTIVATION, **_HYBRID),
    8: _table(
        "FULLY_CONNECTED",
        activation=_ACTIVATION,
        weights_format=schema.choice("weights_format", "DEFAULT", "SHUFFLED4x16INT8"),
        keep_num_dims=FLAG,
        **_HYBRID,
        quantized_bias_type=_BIAS_TYPE,
        quant_spec=_BYTES,
    ),
    9: _table("SOFTMAX", beta=REAL),
    10: _table("CONCATENATION", axis=INT, activation=_ACTIVATION),
    11: _table("ADD", activation=_ACTIVATION, pot_scale_int16=schema.flag(True)),
    12: _table("L2_NORMALIZATION", activation=_ACTIVATION),
    13: _table("LOCAL_RESPONSE_NORMALIZATION", radius=INT, bias=REAL, alpha=REAL, beta=REAL),
    14: _table(
        "LSTM", **_LSTM, kernel_type=schema.choice("kernel_type", "FULL", "BASIC"), **_HYBRID
    ),
    15: _table(
        "RESIZE_BILINEAR",
        new_height=HARMLESS,
        new_width=HARMLESS,
        align_corners=FLAG,
        half_pixel_centers=FLAG,
    ),
    17: _table("RESHAPE", new_shape=_INTS),
    19: _table("SPACE_TO_DEPTH", block_size=INT),
    21: _table("MUL", activation=_ACTIVATION),
    23: _table("GATHER", axis=INT, batch_dims=INT),
    27: _table("MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM", keep_dims=FLAG),
    28: _table("SUB", activation=_ACTIVATION, pot_scale_int16=schema.flag(True)),
    29: _table("DIV", activation=_ACTIVATION),
    30: _table("SQUEEZE", squeeze_dims=_INTS),
    31: _table("UNIDIRECTIONAL_SEQUENCE_RNN", time_major=FLAG, activation=_ACTIVATION, **_HYBRID),
    32: _table(
        "STRIDED_SLICE",
        begin_mask=INT,
        end_mask=INT,
        ellipsis_mask=INT,
        new_axis_mask=INT,
        shrink_axis_mask=INT,
        offset=FLAG,
    ),
    35: _table("SPLIT", num_splits=INT),
    37: _table("CAST", in_data_type=_TENSOR_TYPE, out_data_type=_TENSOR_TYPE),
    40: _table("ARG_MAX", output_type=_TENSOR_TYPE),
    49: _table(
        "TRANSPOSE_CONV", **_SLIDING, activation=_ACTIVATION, quantized_bias_type=_BIAS_TYPE
    ),
    50: _table("SPARSE_TO_DENSE", validate_indices=FLAG),
    55: _table("SHAPE", out_type=_TENSOR_TYPE),
    57: _table("ARG_MIN", output_type=_TENSOR_TYPE),
    58: _table("FAKE_QUANT", min=REAL, max=REAL, num_bits=INT, narrow_range=FLAG),
    59: _table("PACK", values_count=INT, axis=INT),
    61: _table("ONE_HOT", axis=INT),
    64: _table("UNPACK", num=INT, axis=INT),
    69: _table(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        **_LSTM,
        merge_outputs=FLAG,
        time_major=schema.flag(True),
        **_HYBRID,
    ),
    70: _table(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        time_major=FLAG,
        activation=_ACTIVATION,
        merge_outputs=FLAG,
        **_HYBRID,
    ),
    71: _table(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        **_LSTM,
        time_major=FLAG,
        **_HYBRID,
        diagonal_recurrent_tensors=FLAG,
    ),
    74: _table("RESIZE_NEAREST_NEIGHBOR", align_corners=FLAG, half_pixel_centers=FLAG),
    75: _table("LEAKY_RELU", alpha=REAL),
    77: _table("MIRROR_PAD", mode=schema.choice("mode", "REFLECT", "SYMMETRIC")),
    79: _table("SPLIT_V", num_splits=INT),
    87: _table("REVERSE_SEQUENCE", seq_dim=INT, batch_dim=INT),
    92: _table("IF", then_subgraph_index=INT, else_subgraph_index=INT),
    93: _table("WHILE", cond_subgraph_index=INT, body_subgraph_index=INT),
    94: _table("DEPTH_TO_SPACE", block_size=INT),
    101: _table("BATCH_MATMUL", adj_x=FLAG, adj_y=FLAG, **_HYBRID),
    102: _table("CUMSUM", exclusive=FLAG, reverse=FLAG),
    103: _table("CALL_ONCE", init_subgraph_index=INT),
    106: _table(
        "CONV_3D CONV_3D_TRANSPOSE",
        padding=_PADDING,
        stride_d=INT,
        stride_w=INT,
        stride_h=INT,
        activation=_ACTIVATION,
        dilation_d_factor=_DILATION,
        **_DILATIONS,
    ),
    111: _table("VAR_HANDLE", container=TEXT, shared_name=TEXT),
    114: _table("MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM", seed=_LONG, seed2=_LONG),
    115: _table("BUCKETIZE", boundaries=schema.vector("f4", None)),
    116: _table("GELU", approximate=FLAG),
}
# And in BuiltinOptions2.
SECOND_UNION = {
    21: _table(
        "STABLEHLO_COMPOSITE",
        name=TEXT,
        decomposition_subgraph_index=INT,
        composite_attributes=HARMLESS,
        composite_attributes_format=HARMLESS,
        version=INT,
    ),
}
