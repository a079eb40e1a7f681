"""Reading `.tosa` files."""

from nnkiln.frontends.tosa.flatbuffer.parsing import parse

__all__ = ["parse"]
