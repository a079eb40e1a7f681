"""Making an ONNX model wrong while it stays a valid protobuf, so that the lowerings are reached."""

import functools
import math

import numpy as np
import onnx
from fuzzing.damage import REALS, edit_list, integer
from onnx import AttributeProto, helper, numpy_helper

TEXTS = [b"", b"\xff", b"SAME_UPPER", b"VALID", b"reflect", b"linear", b"reverse", b"max", b"i,->"]


def changed_fields(seed, draw):
    model = onnx.load_from_string(seed.data)
    if draw.random() < 0.6:
        _store_inputs(model.graph, seed.feed, draw)
    for _ in range(draw.choice([1, 1, 2])):
        graph = draw.choice(list(_graphs(model.graph)))
        nodes = [*graph.node, *(node for function in model.functions for node in function.node)]
        draw.choice(_CHANGES)(model, graph, draw.choice(nodes or [onnx.NodeProto()]), draw)
    return model.SerializeToString()


def _graphs(graph):
    yield graph
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        yield from _graphs(attribute.g)


def _store_inputs(graph, feed, draw):
    """Constants take other paths than inputs do; and with all of them, the node is folded."""
    for value in list(graph.input)[draw.choice([0, 1, 1]) :]:
        if value.name in feed and feed[value.name].size <= 4096:
            graph.initializer.append(numpy_helper.from_array(feed[value.name], value.name))
            graph.input.remove(value)


def _edit(field, draw, make):
    field[:] = edit_list(list(field), draw, make)


def _change_tensor(tensor, draw):
    try:
        array = numpy_helper.to_array(tensor).copy()
    except (KeyError, TypeError, ValueError):  # an earlier change has broken it
        return
    match draw.randrange(8) if array.dtype.kind in "fiub" else 0:
        case 0:
            _edit(tensor.dims, draw, lambda: integer(draw))
            return
        case 1:
            array = array.astype(draw.choice(["f2", "f4", "f8", "i1", "u1", "i4", "i8", "u8", "?"]))
        case 2 | 3:
            shape = edit_list(list(array.shape), draw, lambda: draw.choice([0, 1, 2, 3, 7]))
            array = np.resize(array, shape if math.prod(shape) < 10**5 else ())
        case _ if array.size:
            value = np.array(draw.choice(REALS) if array.dtype.kind == "f" else integer(draw))
            place = draw.choice([slice(None), draw.randrange(array.size)])
            array.flat[place] = value.astype(array.dtype)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _change_attribute(attribute, draw):
    match attribute.type:
        case AttributeProto.INT:
            attribute.i = integer(draw)
        case AttributeProto.FLOAT:
            attribute.f = draw.choice(REALS)
        case AttributeProto.STRING:
            attribute.s = draw.choice([*TEXTS, attribute.s[1:], attribute.s * 2])
        case AttributeProto.INTS:
            _edit(attribute.ints, draw, lambda: integer(draw))
        case AttributeProto.FLOATS:
            _edit(attribute.floats, draw, lambda: draw.choice(REALS))
        case AttributeProto.STRINGS:
            _edit(attribute.strings, draw, lambda: draw.choice(TEXTS))
        case AttributeProto.TENSOR:
            _change_tensor(attribute.t, draw)


def _attribute(model, graph, node, draw):
    if not node.attribute:
        return _new_attribute(model, graph, node, draw)
    attribute = draw.choice(node.attribute)
    match draw.randrange(12):
        case 0:
            node.attribute.remove(attribute)
        case 1:
            attribute.type = draw.randrange(15)
        case _:
            _change_attribute(attribute, draw)
    return None


@functools.cache
def _schemas():
    return {schema.name: schema for schema in onnx.defs.get_all_schemas()}


def _new_attribute(model, graph, node, draw):
    """One that the operator may have, but this node leaves at its default."""
    known = _schemas()[node.op_type].attributes if node.op_type in _schemas() else {}
    unused = sorted(known.keys() - {attribute.name for attribute in node.attribute})
    if not unused:
        return _shape(model, graph, node, draw)
    name = draw.choice(unused)
    attribute = node.attribute.add(name=name, type=int(known[name].type))
    if attribute.type == AttributeProto.INTS:
        attribute.ints[:] = [1] * draw.choice([1, 2, 2, 4])
    return _change_attribute(attribute, draw)


def _shape(model, graph, node, draw):
    if not graph.input:
        return _constant(model, graph, node, draw)
    declared = draw.choice(graph.input).type.tensor_type
    sizes = [axis.dim_param or axis.dim_value for axis in declared.shape.dim]
    edit_list(sizes, draw, lambda: draw.choice([integer(draw), integer(draw), "n", None]))
    shape = draw.choice([sizes] * 8 + [None, [None] * len(sizes)])
    return declared.CopyFrom(helper.make_tensor_type_proto(declared.elem_type, shape).tensor_type)


def _type(model, graph, node, draw):
    code, everywhere = draw.choice([*range(14), 16, 17, 22]), draw.random() < 0.5
    declared = [value.type.tensor_type for value in graph.input or graph.output]
    for chosen in draw.sample(declared, min(len(declared), 1)):
        for each in [t for t in declared if everywhere and t.elem_type == chosen.elem_type]:
            each.elem_type = code
        chosen.elem_type = code


def _constant(model, graph, node, draw):
    if graph.initializer:
        _change_tensor(draw.choice(graph.initializer), draw)
    elif graph.input:
        _shape(model, graph, node, draw)


def _wiring(model, graph, node, draw):
    names = ["", *(v.name for v in (*graph.input, *graph.initializer)), *node.input]
    _edit(draw.choice([node.input] * 3 + [node.output]), draw, lambda: draw.choice([*names, "new"]))


def _ports(model, graph, node, draw):
    """Of the main graph or a nested one."""
    ports = draw.choice([graph.input, graph.output])
    others = [*graph.input, *graph.output, onnx.ValueInfoProto(name="new")]
    edited = edit_list(list(ports), draw, lambda: draw.choice(others))
    kept = [onnx.ValueInfoProto.FromString(value.SerializeToString()) for value in edited]
    del ports[:]
    ports.extend(kept)


def _operator(model, graph, node, draw):
    if draw.random() < 0.5:
        draw.choice(model.opset_import).version = draw.choice([*range(28), integer(draw)])
        return
    fitting = [
        name
        for name, schema in sorted(_schemas().items())
        if schema.min_input <= len(node.input) <= schema.max_input
    ]
    node.op_type = draw.choice(fitting)


def _repeat(model, graph, node, draw):
    """The node reads its own result, many times over, and every size may be left to the run."""
    if node not in graph.node or not node.input or not node.output:
        return
    first, result = node.input[0], node.output[0]
    for number in range(draw.choice([1, 2, 3, 6])):
        copy = graph.node.add()
        copy.CopyFrom(node)
        copy.output[:] = [f"{name}.{number}" for name in node.output]
        node.input[:] = [copy.output[0] if name == first else name for name in node.input]
        first = f"{result}.{number}"
    if draw.random() < 0.5:
        _unknown_sizes(model, graph, node, draw)


def _unknown_sizes(model, graph, node, draw):
    for value in model.graph.input:
        for axis in value.type.tensor_type.shape.dim:
            axis.dim_param = draw.choice(["", f"n{axis.dim_value}"])


_CHANGES = [
    *[_attribute, _shape, _constant] * 3,
    *[_new_attribute, _wiring, _operator] * 2,
    *[_type, _ports, _repeat, _unknown_sizes],
]
