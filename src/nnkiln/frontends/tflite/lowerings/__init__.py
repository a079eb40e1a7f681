"""What each TFLite operator computes, in primitives.

A lowering sees tensors with their quantisation and plain options, never a file. Integer results
equal those of the reference kernels bit for bit.
"""

from nnkiln.frontends.tflite.lowerings import (
    activations,
    arithmetic,
    conversions,
    convolutions,
    dense,
    joining,
    padding,
    pools,
    reductions,
    shapes,
    softmax,
)
from nnkiln.frontends.tflite.lowerings.registry import LOWERINGS

FAMILIES = (
    activations,
    arithmetic,
    conversions,
    convolutions,
    dense,
    joining,
    padding,
    pools,
    reductions,
    shapes,
    softmax,
)

__all__ = ["FAMILIES", "LOWERINGS"]
