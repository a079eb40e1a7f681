"""Starting ONNX Runtime and OpenVINO."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from nnkiln.cli.peers.peer import Bind, ModelFile, Run
from nnkiln.errors import Unsupported
from nnkiln.runtime.arguments import Array


def onnxruntime_session(module: Any, file: ModelFile, threads: int) -> Any:
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if file.exact:  # or its 8-bit sums saturate on x86 CPUs without VNNI
        options.add_session_config_entry("session.x64quantprecision", "1")
    if file.path:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, os.path.dirname(file.path))
    return module.InferenceSession(file.data, options, providers=["CPUExecutionProvider"])


def open_onnxruntime(module: Any, file: ModelFile, threads: int) -> Bind:
    import onnx

    model = onnx.load_from_string(file.data)
    names = [*(value.name for value in model.graph.output), *file.exposed]
    wanted = names if file.exposed else None
    if added := set(names) - {value.name for value in model.graph.output}:
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(added))
        file = replace(file, data=model.SerializeToString())
    session = onnxruntime_session(module, file, threads)
    return lambda feed: partial(session.run, wanted, dict(feed))


def open_openvino(module: Any, file: ModelFile, threads: int) -> Bind:
    """At f32 precision, with the shapes fixed, which is its fastest form."""
    if file.signature is not None or file.exposed:
        raise Unsupported("OpenVINO runs only a model's main graph, as a whole")
    core = module.Core()
    model = core.read_model(file.path or file.data)
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }

    def bind(feed: Mapping[str, Array]) -> Run:
        arrays = list(feed.values())
        model.reshape({index: list(array.shape) for index, array in enumerate(arrays)})
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        return lambda: request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()

    return bind
