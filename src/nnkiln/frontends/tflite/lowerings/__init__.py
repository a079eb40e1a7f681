"""What each TFLite operator computes, in primitives.

A lowering sees tensors with their quantisation and plain options, never a file. Integer results
equal those of the reference kernels bit for bit.
"""

from nnkiln.frontends.tflite.lowerings import (  # noqa: F401 - importing a family registers it
    activations,
    arithmetic,
    comparisons,
    control,
    conversions,
    convolutions,
    dense,
    detection,
    gathers,
    joining,
    layouts,
    lstm,
    normalisations,
    padding,
    pools,
    recurrent,
    reductions,
    resizing,
    shapes,
    slices,
    softmax,
    sources,
    spectra,
    unary,
)
from nnkiln.frontends.tflite.lowerings.registry import LOWERINGS

__all__ = ["LOWERINGS"]
