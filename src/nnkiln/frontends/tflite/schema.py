"""TFLite's schema as of LiteRT 2.4: the names of its numbers, and the fields of its tables.

A layout lists a table's fields in order. A field beyond them is from a newer schema, and may
change what the table means, so `Layout.read` reports it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnkiln.frontends.common.flatbuffer import Table
from nnkiln.ir.op import require
from nnkiln.records import record

VERSION = 3

TENSOR_TYPES = """
FLOAT32 FLOAT16 INT32 UINT8 INT64 STRING BOOL INT16 COMPLEX64 INT8 FLOAT64 COMPLEX128 UINT64
RESOURCE VARIANT UINT32 UINT16 INT4 BFLOAT16 INT2 UINT4 FLOAT8_E4M3FN FLOAT8_E5M2
""".split()  # noqa: SIM905

OPERATORS = """
ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6
RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM
EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND
TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN
EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX
MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV
SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT
REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV
REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU
SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU
REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE
READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM
MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX
UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT
STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM
STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM
STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS
STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM
STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT
STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA
STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER
STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE
STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
""".split()  # noqa: SIM905


@record
class Kind:
    """How to read a field, and its value when it is absent."""

    read: Callable[[Table, int], Any]
    default: Any


def number(code: str, default: int = 0) -> Kind:
    """`code` is one of the `struct` module's."""
    return Kind(lambda table, field: table.number(field, code), default)


def flag(default: bool) -> Kind:
    return Kind(lambda table, field: table.number(field, "B") != 0, default)


def array(code: str) -> Kind:
    """A view of the file."""
    dtype = np.dtype("<" + code)
    return Kind(
        lambda table, field: np.frombuffer(table.raw(field, dtype.itemsize), dtype),
        np.empty(0, dtype),
    )


def vector(code: str, default: tuple[()] | None = ()) -> Kind:
    read = array(code).read
    return Kind(lambda table, field: tuple(read(table, field).tolist()), default)


def choice(what: str, *names: str) -> Kind:
    def read(table: Table, field: int) -> str:
        code = table.number(field, "B")
        require(code < len(names), f"the {what} has the unknown code {code}")
        return names[code]

    return Kind(read, names[0])


BYTE, INT, UINT, ULONG = number("B"), number("i"), number("I"), number("Q")
FLAG, INTS = flag(False), vector("i")
REAL = Kind(Table.real, 0.0)
TEXT, TABLE, TABLES = Kind(Table.text, ""), Kind(Table.table, None), Kind(Table.tables, ())
# Has no bearing on what a model computes, or is no longer in use.
HARMLESS = None


class Layout:
    def __init__(self, /, **fields: Kind | None) -> None:
        self.fields = tuple(fields.items())
        self.defaults = {name: kind.default for name, kind in self.fields if kind}

    def position(self, name: str) -> int:
        return [each for each, _ in self.fields].index(name)

    def read(self, table: Table) -> tuple[dict[str, Any], str | None]:
        """The fields by name, and words for one that is present but unknown."""
        values = dict(self.defaults)
        for field in table.fields:
            if field >= len(self.fields):
                return values, f"field {field} of a newer schema"
            name, kind = self.fields[field]
            if kind:
                values[name] = kind.read(table, field)
        return values, None


MODEL = Layout(
    version=UINT,
    operator_codes=TABLES,
    subgraphs=TABLES,
    description=TEXT,
    buffers=TABLES,
    metadata_buffer=HARMLESS,
    metadata=TABLES,
    signature_defs=TABLES,
    # These two matter only to a tensor that has an `external_buffer`.
    external_buffer_groups=HARMLESS,
    external_buffers=HARMLESS,
)
BUFFER = Layout(data=Kind(Table.payload, b""), offset=ULONG, size=ULONG)
METADATA = Layout(name=TEXT, buffer=UINT)
SIGNATURE = Layout(
    inputs=TABLES, outputs=TABLES, signature_key=TEXT, tag=HARMLESS, subgraph_index=UINT
)
TENSOR_MAP = Layout(name=TEXT, tensor_index=UINT)
OPERATOR_CODE = Layout(
    deprecated_builtin_code=number("b"),
    custom_code=TEXT,
    version=HARMLESS,  # it only announces types and options, which are checked themselves
    builtin_code=INT,
)
SUBGRAPH = Layout(
    tensors=TABLES,
    inputs=INTS,
    outputs=INTS,
    operators=TABLES,
    name=TEXT,
    debug_metadata_index=HARMLESS,
)
OPERATOR = Layout(
    opcode_index=UINT,
    inputs=INTS,
    outputs=INTS,
    builtin_options_type=BYTE,
    builtin_options=TABLE,
    custom_options=Kind(Table.payload, b""),
    custom_options_format=HARMLESS,
    mutating_variable_inputs=HARMLESS,
    intermediates=INTS,
    large_custom_options_offset=ULONG,
    large_custom_options_size=ULONG,
    builtin_options_2_type=BYTE,
    builtin_options_2=TABLE,
    debug_metadata_index=HARMLESS,
)
TENSOR = Layout(
    shape=INTS,
    type=BYTE,
    buffer=UINT,
    name=TEXT,
    quantization=TABLE,
    is_variable=FLAG,
    sparsity=TABLE,
    shape_signature=INTS,
    has_rank=HARMLESS,
    variant_tensors=HARMLESS,
    external_buffer=UINT,
)
QUANTIZATION = Layout(
    min=HARMLESS,
    max=HARMLESS,
    scale=array("f4"),
    zero_point=array("i8"),
    details_type=BYTE,
    details=TABLE,
    quantized_dimension=INT,
)
BLOCKWISE = 2
OTHER_QUANTIZATION_DETAILS = {1: "custom", 3: "multi-axis"}
BLOCKS = Layout(scales=INT, zero_points=INT, block_size=INT, block_shape=INTS)
SPARSITY = Layout(traversal_order=INTS, block_map=INTS, dim_metadata=TABLES)
SPARSE_AXIS = Layout(
    format=choice("sparse format", "DENSE", "SPARSE_CSR"),
    dense_size=INT,
    array_segments_type=BYTE,
    array_segments=TABLE,
    array_indices_type=BYTE,
    array_indices=TABLE,
)
SPARSE_INDICES = {
    1: Layout(values=array("i4")),
    2: Layout(values=array("u2")),
    3: Layout(values=array("u1")),
}
