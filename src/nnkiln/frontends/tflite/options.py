"""An operator's table of options, as the keyword arguments that its lowering takes."""

from __future__ import annotations

import inspect
import re
import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import tflite
from flatbuffers import flexbuffers

from nnkiln.errors import InvalidModel
from nnkiln.frontends.tflite.lowerings.windows import Window
from nnkiln.ir.op import require

# A flatbuffer table with no fields, and its position: reading it gives the schema's defaults.
_EMPTY_TABLE = (struct.pack("<HHi", 4, 4, 4), 4)

_RENAMED = {"fused_activation_function": "activation"}
_ENUMS = {
    "activation": tflite.ActivationFunctionType,
    "padding": tflite.Padding,
    "mode": tflite.MirrorPadMode,
    "kernel_type": tflite.LSTMKernelType,
    "quantized_bias_type": tflite.TensorType,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
}
# These repeat the type of one of the operator's tensors, which is what the kernels go by.
_TENSOR_TYPES = {
    "idx_out_type",
    "in_data_type",
    "out_data_type",
    "out_type",
    "output_type",
}


@cache
def enum_names(enum: Any) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if isinstance(code, int)}


def builtin_options(operator: Any) -> tuple[dict[str, Any], frozenset[str]]:
    """The options of a `tflite.Operator`, and the names of those that are not the default."""
    union, code, table = tflite.BuiltinOptions, operator.BuiltinOptionsType(), None
    if code:
        table = operator.BuiltinOptions()
    elif code := operator.BuiltinOptions2Type():
        union, table = tflite.BuiltinOptions2, operator.BuiltinOptions2()
    if table is None:
        return {}, frozenset()
    schema = getattr(tflite, enum_names(union).get(code, ""), None)
    if schema is None:
        unknown = f"table {code} of a newer schema"
        return {unknown: True}, frozenset([unknown])
    options = _read(schema, table.Bytes, table.Pos)
    defaults = _defaults(schema)
    return options, frozenset(name for name in options if options[name] != defaults[name])


def custom_options(name: str, data: bytes) -> dict[str, Any]:
    """The options of the custom operators that have a lowering."""
    if name == "TFLite_Detection_PostProcess":
        return _detection_options(name, data)
    if name != "Convolution2DTransposeBias":
        return {}
    require(len(data) >= 12, f"{name} has {len(data)} bytes of options, not 12 or more")
    padding, stride_w, stride_h = struct.unpack_from("<3i", data)
    require(padding in (1, 2), f"{name} has the unknown padding {padding}")
    return {"window": Window("SAME" if padding == 1 else "VALID", (stride_h, stride_w), (1, 1))}


def _detection_options(name: str, data: bytes) -> dict[str, Any]:
    """Converters copy other attributes of the node into this map too, which LiteRT ignores."""
    try:
        entries = flexbuffers.GetRoot(data).AsMap

        def number(key: str, default: float | None = None) -> float:
            try:
                entry = entries[key]
            except KeyError:
                require(default is not None, f"{name} lacks the option {key}")
                return default or 0
            return float(entry.AsFloat)

        counts = ("max_detections", "max_classes_per_detection", "num_classes")
        return {
            **{key: int(number(key)) for key in counts},
            **{key: number(key) for key in ("nms_score_threshold", "nms_iou_threshold")},
            "detections_per_class": int(number("detections_per_class", 100)),
            "use_regular_nms": bool(number("use_regular_nms", 0)),
            "scales": tuple(number(f"{side}_scale") for side in "yxhw"),
        }
    except InvalidModel:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError, struct.error):
        raise InvalidModel(f"the options of {name} are damaged") from None


@cache
def _defaults(schema: Any) -> dict[str, Any]:
    return _read(schema, *_EMPTY_TABLE)


@cache
def _fields(schema: Any) -> dict[str, Callable[[Any], Any]]:
    """The generated accessor of each field."""
    fields = {}
    for method, accessor in vars(schema).items():
        if inspect.isfunction(accessor) and not re.search(
            "^Init$|(AsNumpy|Length|IsNone)$", method
        ):
            name = re.sub("(?<!^)(?=[A-Z])", "_", method).lower()
            if name not in _TENSOR_TYPES:
                fields[_RENAMED.get(name, name)] = getattr(schema, method + "AsNumpy", accessor)
    return fields


def _read(schema: Any, data: bytes, position: int) -> dict[str, Any]:
    table = schema()
    table.Init(data, position)
    options = {}
    for name, accessor in _fields(schema).items():
        value = accessor(table)
        if accessor.__name__.endswith("AsNumpy"):
            value = None if isinstance(value, int) else tuple(value.tolist())
        elif isinstance(value, bytes):
            value = value.decode(errors="replace")
        elif name in _ENUMS:
            require(value in enum_names(_ENUMS[name]), f"the {name} has the unknown code {value}")
            value = enum_names(_ENUMS[name])[value]
        options[name] = value
    if "padding" in options:
        options["window"] = _take_window(options)
    return options


def _take_window(options: dict[str, Any]) -> Window:
    axes = [axis for axis in "dhw" if f"stride_{axis}" in options]
    return Window(
        options.pop("padding"),
        tuple(options.pop(f"stride_{axis}") for axis in axes),
        tuple(options.pop(f"dilation_{axis}_factor", 1) for axis in axes),
        tuple(options.pop(name) for name in ("filter_height", "filter_width") if name in options),
    )
