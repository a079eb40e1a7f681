"""`load`: joins the compiler to the runtime."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from nnkiln.loading import options
from nnkiln.loading.recipe import Recipe, native_runtime
from nnkiln.runtime.model import Model
from nnkiln.runtime.variants import Variants


def load(
    source: Any,
    *,
    threads: int | Literal["auto"] = 1,
    shapes: options.Shapes | None = None,
    constants: Mapping[str, Any] | None = None,
    rounding: Literal["litert-reference", "micro"] | None = None,
    signature: str | None = None,
    loop_timeout: float = 30.0,
    denormals: Literal["flush", "keep"] = "flush",
    target: str = "host",
) -> Model:
    """Compiles an ONNX or TFLite model, given as a path, bytes, a ModelProto or an hf:// address.

    threads: threads inside one run; "auto" is the CPUs that the process may use.
    shapes: for any input, a size, a name or a `Dim` for each axis; None keeps an axis as declared.
    constants: inputs to fix, which removes them.
    rounding: whose integer arithmetic a TFLite model follows; by default LiteRT's reference.
    signature: the key of the TFLite signature to use, with its names for inputs and outputs.
    loop_timeout: the seconds that a run may spend once it has entered a loop.
    denormals: whether floats below the normal range become zero during a run.
    target: the kind of CPU to generate code for; this machine must be able to run it.
    """
    settings = options.run_options(threads, denormals, loop_timeout)
    recipe = Recipe(
        source,
        shapes=shapes,
        constants=constants,
        rounding=rounding,
        signature=signature,
        target=target,
    )
    outputs = recipe.description.outputs
    variants = Variants(recipe.inputs, outputs, recipe.build, native_runtime(), settings)
    return Model(recipe.description, variants)
