"""Models from before opset 7, by way of ONNX's converter.

It refuses the old kind of broadcasting unless every size is known and the axis is the last. So the
operators that broadcast are hidden from it, and mended here.
"""

from __future__ import annotations

from onnx import GraphProto, ModelProto, NodeProto, checker, helper, shape_inference

from nnkiln.errors import Unsupported
from nnkiln.frontends.onnx import structure
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require

OLDEST_OPSET = 7
HIDDEN = "nnkiln.legacy"
_BROADCASTING = (
    "Add", "And", "Div", "Equal", "Gemm", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor",
)  # fmt: skip


def converted(model: ModelProto, opset: int) -> ModelProto:
    from onnx import version_converter

    structure.check_names(model.graph)
    _hide(model.graph)
    model.opset_import.append(helper.make_opsetid(HIDDEN, 1))
    refusals = (checker.ValidationError, shape_inference.InferenceError, RuntimeError, ValueError)
    try:
        model = version_converter.convert_version(model, OLDEST_OPSET)
    except (*refusals, version_converter.ConvertError) as error:
        cause = str(error).rpartition("failed: ")[2].strip()
        raise Unsupported(f"onnx.version_converter cannot upgrade opset {opset}: {cause}") from None
    for node in structure.all_nodes(model.graph.node):
        if node.domain == HIDDEN and node.op_type in _BROADCASTING:
            node.domain = ""
    return model


def _hide(graph: GraphProto) -> None:
    nodes: list[NodeProto] = []
    for node in graph.node:
        for nested in structure.subgraphs(node):
            _hide(nested)
        if node.op_type in _BROADCASTING and node.domain in ("", "ai.onnx"):
            node.domain, attributes = HIDDEN, {each.name: each for each in node.attribute}
            attributes.pop("consumed_inputs", None)
            broadcast, axis = attributes.pop("broadcast", None), attributes.pop("axis", None)
            if broadcast and broadcast.i and axis and len(node.input) == 2 and node.output:
                aligned = f"{node.output[0]} ({HIDDEN})"
                nodes.append(
                    helper.make_node("Align", node.input, [aligned], node.name, None, HIDDEN)
                )
                nodes[-1].attribute.append(axis)
                node.input[1] = aligned
            node.ClearField("attribute")
            node.attribute.extend(attributes.values())
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)


@lowering("Align", domain=HIDDEN)
def align(node: OnnxNode) -> Value:
    """The second input, whose axes are those of the first from `axis` on."""
    a, b = node.input(0), node.input(1)
    trailing = a.rank - build.normalise_axis(node.integer("axis"), a.rank) - b.rank
    require(trailing >= 0 or b.type.size == 1, f"{b.type} does not fit into {a.type} at its axis")
    return build.reshape(b, (*b.shape, *[1] * trailing))
