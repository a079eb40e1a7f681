"""What each TOSA operator computes, in primitives. Integer results are exact."""

from nnkiln.frontends.tosa.lowerings import (  # noqa: F401 - importing a family registers it
    control,
    conversions,
    elementwise,
    layouts,
    products,
    reductions,
    resizing,
    spectra,
)
from nnkiln.frontends.tosa.lowerings.registry import LOWERINGS

__all__ = ["LOWERINGS"]
