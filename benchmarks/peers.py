"""The runtimes that nnkiln is raced against, each as a function from inputs to outputs."""

import os
from importlib import metadata

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def onnxruntime(path, inputs, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def litert(path, inputs, threads):
    """With its default delegate, XNNPACK."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=str(path), num_threads=threads)
    indices = [detail["index"] for detail in interpreter.get_input_details()]
    feeds = list(zip(indices, inputs.values(), strict=True))
    for index, array in feeds:
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def run():
        for index, array in feeds:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def openvino(path, inputs, threads):
    """At f32 precision, with the shapes fixed, which is its fastest form."""
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    arrays = list(inputs.values())
    model.reshape({index: list(array.shape) for index, array in enumerate(arrays)})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()


# The name, the package, the formats that it reads, and how to start it.
PEERS = [
    ("ONNX Runtime", "onnxruntime", {".onnx"}, onnxruntime),
    ("LiteRT", "ai-edge-litert", {".tflite"}, litert),
    ("OpenVINO", "openvino", {".onnx", ".tflite"}, openvino),
]


def versions():
    return {name: metadata.version(package) for name, package, _, _ in PEERS}
