"""PyTorch's programs, by way of its own ONNX exporter."""

from __future__ import annotations

from typing import Any

from nnkiln import limits
from nnkiln.errors import Unsupported
from nnkiln.extras import needing

# The first with Attention and RMSNormalization.
_OPSET = 23
_PROTOBUF_BYTES = 2**31 - 1


def to_onnx(program: Any) -> Any:
    """An `ExportedProgram` as an `onnx.ModelProto`, with the weights that it has now."""
    import torch

    with needing("onnxscript", "a PyTorch model"):
        import onnxscript  # noqa: F401

    size = sum(x.nbytes for x in program.state_dict.values())
    if size > _PROTOBUF_BYTES:
        raise limits.FILE_BYTES.refusal(
            f"weights of {size:,} bytes must be saved by torch.onnx.export, as external data"
        )
    try:
        exported = torch.onnx.export(program, opset_version=_OPSET, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise Unsupported(f"PyTorch cannot express the model in ONNX: {cause}") from error
    signature = exported.exported_program.graph_signature
    changed = [*signature.buffers_to_mutate.values(), *signature.user_inputs_to_mutate.values()]
    if changed:
        raise Unsupported(
            f"the model changes {changed[0]!r} in place; if it is training, call eval() first"
        )
    return exported.model_proto
