"""Stores one of each thing that a user can keep, for later releases to open.

With a release installed: python tests/released/write.py tests/released/VERSION.tar.xz
"""

import io
import pickle
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import onnx

import nnkiln
from nnkiln import nnapi, primitives

GRAPH = """<ir_version: 8, opset_import: ["": 17]>
    g (float[n, 2] x, float[n, 2] total, float gain) => (float[n, 2] y) {
        scaled = Mul(x, gain)
        y = Add(total, scaled)
    }"""
OPTIONS = {"constants": {"gain": 3.0}, "shapes": {"x": (nnkiln.Dim("n", max=4), 2)}}
WEIGHTS = primitives.MemoryDesc((32, 16, 3, 3), "s8", "OIhw4i16o4i")


def relu(**options):
    engine = primitives.Engine("cpu", cache=False, **options)
    return primitives.Elementwise(engine, "relu", src=primitives.MemoryDesc((2,)))


def quantised_sum():
    graph = nnapi.Model()
    kind = {"type": "TENSOR_QUANT8_ASYMM", "dimensions": (2,), "scale": 0.5, "zero_point": 3}
    x, bias, y = (graph.add_operand(**kind) for _ in range(3))
    activation = graph.add_operand("INT32")
    graph.set_operand_value(bias, [4, 13])
    graph.set_operand_value(activation, 0)
    graph.add_operation("ADD", [x, bias, activation], [y])
    graph.identify_inputs_and_outputs([x], [y])
    return graph


def kept_things(folder):
    source = onnx.parser.parse_model(GRAPH).SerializeToString()
    nnkiln.load(source, cache=folder, **OPTIONS)
    model = nnkiln.Runtime().create(source, name="sum", threads=2, cache=False, **OPTIONS)
    model.load()
    with model.burst(state={"y": "total"}) as burst:
        burst.inputs["x"][...] = np.float32([1, 2])
        burst.run()
        snapshot = burst.snapshot()
    return {
        "model.onnx": source,
        "model.blob": model.cache_blob(),
        "model.pickle": pickle.dumps(model),
        "snapshot.pickle": pickle.dumps(snapshot),
        "model.nnapi": quantised_sum().to_bytes(),
        "quantised.pickle": pickle.dumps(nnkiln.load(quantised_sum(), cache=False)),
        "memory.desc": WEIGHTS.to_bytes(),
        "engine.blob": relu().engine.cache_blob(),
        "primitive.blob": primitives.Primitive(relu()).cache_blob(),
        **{f"cache/{entry.name}": entry.read_bytes() for entry in Path(folder).glob("*.kiln")},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(sys.argv[1], "w:xz") as archive:
        for name, content in sorted(kept_things(folder).items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
