"""Reading MLIR text: the generic form, the short forms, and the attributes from before 1.0."""

from nnkiln.frontends.tosa.text.module import parse

__all__ = ["parse"]
