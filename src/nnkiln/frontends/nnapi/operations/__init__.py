"""What each NNAPI operation computes: TFLite's lowering where it has one, or else primitives.

Validation has already checked the number and the types of the operands.
"""

from nnkiln.frontends.nnapi.operations import (  # noqa: F401 - importing a family registers it
    control,
    detection,
    elementwise,
    hashing,
    layers,
    movement,
    recurrent,
    reductions,
    regions,
)
from nnkiln.frontends.nnapi.operations.registry import LOWERINGS

__all__ = ["LOWERINGS"]
