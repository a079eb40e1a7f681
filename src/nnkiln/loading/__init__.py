"""`load` and `Runtime`, which join the compiler to the runtime."""

from __future__ import annotations

from typing import Any, Unpack

from nnkiln.loading.collector import collecting_seldom
from nnkiln.loading.options import Keywords, takes_options
from nnkiln.loading.runtime import default_runtime
from nnkiln.runtime.model import Model


@takes_options
def load(source: Any, **options: Unpack[Keywords]) -> Model:
    """Compiles a model: a path, bytes, an hf:// address, or ONNX's, PyTorch's or NNAPI's object.

    threads: threads inside one run; "auto" is the CPUs that the process may use.
    shapes: for any input, a size, a name or a `Dim` for each axis; None keeps an axis as declared.
    constants: inputs to fix, which removes them.
    rounding: whose integer arithmetic a TFLite model follows; by default LiteRT's reference.
    precision: "strict" makes no rewrite that changes a float's rounding.
    signature: the TFLite signature or TOSA function to use, with its inputs and outputs.
    loop_timeout: the seconds that a run may spend once it has entered a loop.
    denormals: whether floats below the normal range become zero during a run.
    target: the kind of CPU to generate code for; this machine must be able to run it.
    engine: "opencl" runs the model on the best OpenCL device, and "opencl:1" on the second.
    cache: whether to keep compiled code in the user's cache folder; or another folder for it.
    cache_blob: bytes from `Model.cache_blob`, to use instead of compiling.
    seed: makes the runs of a model with random operators repeatable; None draws one.
    """
    with collecting_seldom():
        model = default_runtime.create(source, name=None, **options)
        model.load()
    return model
