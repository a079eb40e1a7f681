"""What each TOSA operator computes, in primitives. Integer results are exact."""

from nnkiln.frontends.tosa.lowerings import (  # noqa: F401 - importing a family registers it
    conversions,
    elementwise,
    layouts,
    products,
)
from nnkiln.frontends.tosa.lowerings.registry import LOWERINGS

__all__ = ["LOWERINGS"]
