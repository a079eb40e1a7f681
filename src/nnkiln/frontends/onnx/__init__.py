"""The ONNX front end."""

from nnkiln.frontends.onnx.reader import OnnxReader

__all__ = ["OnnxReader"]
