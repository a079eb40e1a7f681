"""What ONNX Runtime's optimiser fuses, and so writes into models that are published optimised."""

from __future__ import annotations

from collections.abc import Callable

from nnkiln import dims
from nnkiln.frontends.common import activations, normalization
from nnkiln.frontends.onnx.node import MICROSOFT, OnnxNode, lowering
from nnkiln.frontends.onnx.operands import shaped
from nnkiln.frontends.onnx.ops.activations import named_activation
from nnkiln.frontends.onnx.ops.convolution import conv
from nnkiln.frontends.onnx.ops.normalization import rms_normalization
from nnkiln.frontends.onnx.ops.products import gemm
from nnkiln.frontends.onnx.quantised import Quantised
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import i32

# ONNX Runtime writes this one into the standard's domain.
lowering("SimplifiedLayerNormalization")(rms_normalization)


def _plus(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + bias


@lowering("FusedConv", domain=MICROSOFT)
def fused_conv(node: OnnxNode) -> Value:
    """The activation comes after the addition of Z."""
    y, z = conv(node), node.optional(3)
    y = y if z is None else y + shaped(z, y.shape, "Z")
    name, given = node.text("activation", ""), node.reals("activation_params", ())
    if name == "Clip":
        require(len(given) == 2, f"Clip takes 2 activation_params, not {len(given)}")
        return build.clamp(y, *given)
    parameters = iter(given)
    return named_activation(name, lambda _, default: next(parameters, default))(y) if name else y


@lowering("FusedGemm", domain=MICROSOFT)
def fused_gemm(node: OnnxNode) -> Value:
    node.ignore("activation_alpha", "activation_beta", "activation_gamma")  # if it takes none
    y, name = gemm(node), node.text("activation", "")
    if not name:
        return y
    return named_activation(name, lambda key, default: node.real(f"activation_{key}", default))(y)


@lowering("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(node: OnnxNode) -> Value:
    x = _plus(node.input(0), node.optional(1))
    return activations.gelu(x, approximate=node.op_type == "FastGelu")


@lowering("QuickGelu", domain=MICROSOFT)
def quick_gelu(node: OnnxNode) -> Value:
    x = node.input(0)
    return x * build.apply("sigmoid", x * node.real("alpha", 1.702))


@lowering("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(node: OnnxNode) -> Value:
    def operand(index: int, name: str) -> Value:
        x = node.input(index)
        if node.flag(f"transBatch{name}"):  # the rows' axis comes before the batch's
            x = build.move_axis(x, 0, -2)
        return build.move_axis(x, -1, -2) if node.flag(f"trans{name}") and x.rank > 1 else x

    return build.matmul(operand(0, "A"), operand(1, "B")) * node.real("alpha", 1.0)


def _layer_norm(node: OnnxNode, x: Value, gain: Value, bias: Value | None) -> Value:
    return _plus(normalization.standardise(x, [-1], node.real("epsilon", 1e-12)) * gain, bias)


@lowering("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(node: OnnxNode) -> list[Value | None]:
    total = _plus(node.input(0) + node.input(1), node.optional(4))
    return [_layer_norm(node, total, node.input(2), node.optional(3)), None, None, total]


@lowering("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(node: OnnxNode) -> list[Value | None]:
    total = _plus(node.input(0) + node.input(1), node.optional(3))
    power = normalization.mean(total * total, [-1], keep=True)
    factor = normalization.inverse_deviation(power, node.real("epsilon", 1e-12))
    return [total * factor * node.input(2), None, None, total]


@lowering("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(node: OnnxNode) -> list[Value]:
    """The normalised sum of three embeddings, each row's number of tokens, and the sum."""
    node.ignore("mask_index_type")
    return _embedded(node, node.optional(8), lambda index, x: x)


@lowering("QEmbedLayerNormalization", domain=MICROSOFT)
def quantised_embed_layer_normalization(node: OnnxNode) -> list[Value]:
    def real(index: int, x: Value) -> Value:
        return Quantised.of(x, node.input(index + 6), node.optional(index + 11)).real()

    return _embedded(node, None, real)[:2]


def _embedded(
    node: OnnxNode, places: Value | None, real: Callable[[int, Value], Value]
) -> list[Value]:
    """`real` gives the numbers that a part of the input at that index stands for."""
    words, segments, mask = node.input(0), node.optional(1), node.optional(7)
    require(words.rank == 2, f"the token numbers must have rank 2, but are {words.type}")

    def rows(index: int, indices: Value) -> Value:
        table = node.input(index)
        require(table.rank == 2, f"{table.type} is not a table")
        checked = build.check_index(indices, table.shape[0], wrap=False)
        return real(index, build.gather(table, checked))

    total = rows(2, words) + rows(3, build.iota(words.shape[1]) if places is None else places)
    total = total if segments is None else total + rows(4, segments)
    y = _layer_norm(node, total, real(5, node.input(5)), real(6, node.input(6)))
    mask = build.full(words.shape, 0, i32) if mask is None else mask
    lengths = build.reduce("add", build.cast(build.apply("equal", mask, 1), i32), [1])
    return [y, lengths, total]


@lowering("BiasSoftmax", domain=MICROSOFT)
def bias_softmax(node: OnnxNode) -> Value:
    """Over all axes from `axis` on. Each row of the bias serves neighbours, or comes in turn."""
    x, bias = node.inputs
    axis = build.normalise_axis(node.integer("axis", 1), x.rank)
    width, count = dims.product(x.shape[axis:]), dims.product(x.shape[:axis])
    rows = build.reshape(bias, (bias.type.size // width, width))
    groups = (rows.shape[0], count // rows.shape[0])
    is_inner = bool(node.integer("is_inner_broadcast"))
    grouped = build.reshape(x, (*(groups if is_inner else groups[::-1]), width))
    return build.reshape(
        activations.softmax(grouped + build.expand_dims(rows, int(is_inner))), x.shape
    )
