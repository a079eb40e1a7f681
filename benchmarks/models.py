"""The models that are raced, in groups, and their seeded inputs."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared" / "models"
LARGE = Path(os.environ.get("NNKILN_LARGE_MODELS", ROOT / ".large-models"))
EXPORTED = Path(os.environ.get("NNKILN_EXPORTED_MODELS", ROOT / ".exported-models"))
TINY = SHARED / "mlperf_tiny"


@dataclass(frozen=True)
class Case:
    """`shapes` and `values` say what the file leaves open; any other open size is the batch.

    A model with a `feed` takes its inputs from that file instead.
    """

    group: str
    name: str
    path: Path
    shapes: dict = field(default_factory=dict)
    values: dict = field(default_factory=dict)
    batch: int = 1
    quantised: bool = False
    feed: Path | None = None

    def inputs(self, model):
        if self.feed:
            with np.load(self.feed) as feed:
                return {tensor.name: feed[tensor.name] for tensor in model.inputs}
        random = np.random.default_rng(0)
        arrays = {}
        for tensor in model.inputs:
            open_shape = [size if isinstance(size, int) else self.batch for size in tensor.shape]
            shape = self.shapes.get(tensor.name, self.shapes.get("*", open_shape))
            if tensor.name in self.values:
                array = np.full(shape, self.values[tensor.name])
            elif tensor.dtype.kind == "f":
                array = random.random(shape)
            else:
                array = random.integers(0, 256, shape)
            arrays[tensor.name] = array.astype(tensor.dtype)
        return arrays


def _minilm(name, file, tokens, **options):
    values = {"attention_mask": 1, "token_type_ids": 0}
    return Case("large", name, LARGE / file, {"*": (1, tokens)}, values, **options)


def exported(name):
    path = EXPORTED / f"{name}.onnx"
    return Case("exported", name, path, quantised="int8" in name, feed=path.with_suffix(".npz"))


EXPORTS = (
    "whisper_encoder", "whisper_decoder", "vit_base", "distilbert", "distilbert_int8", "resnet50",
    "yolo", "ocr_det", "ocr_rec",
)  # fmt: skip

CASES = [
    *map(exported, EXPORTS),
    Case("int8", "ad01 int8", TINY / "ad01_int8.tflite", quantised=True),
    Case("int8", "kws int8", TINY / "kws_int8.tflite", quantised=True),
    Case("int8", "ic_resnet8 int8", TINY / "ic_resnet8_int8.tflite", quantised=True),
    Case("int8", "vww int8", TINY / "vww_int8.tflite", quantised=True),
    Case(
        "int8",
        "MobileNet v2 int8",
        SHARED / "coral/tf2_mobilenet_v2_1.0_224_ptq.tflite",
        quantised=True,
    ),
    Case("small float", "ad01", TINY / "ad01_fp32.tflite"),
    Case("small float", "ic_resnet8", TINY / "ic_resnet8_fp32.tflite"),
    Case("small float", "vww", TINY / "vww_fp32.tflite"),
    Case("small float", "face detection", SHARED / "mediapipe/face_detection_short_range.tflite"),
    Case("small float", "mnist-12", SHARED / "odp/mnist-12.onnx"),
    Case(
        "small float",
        "Silero VAD",
        SHARED / "silero/silero_vad.onnx",
        {"input": (1, 576)},
        {"sr": 16000},
    ),
    Case("large", "ResNet-18", LARGE / "resnet18.onnx"),
    Case("large", "ResNet-18 QDQ", LARGE / "resnet18_qdq.onnx", quantised=True),
    _minilm("MiniLM, 16 tokens", "minilm.onnx", 16),
    _minilm("MiniLM, 128 tokens", "minilm.onnx", 128),
    _minilm("MiniLM quantised, 128 tokens", "minilm_quantized.onnx", 128, quantised=True),
    Case("large", "Magika", SHARED / "magika/magika_v3_3.onnx"),
    Case("classical", "digits_mlp, batch 450", SHARED / "sklearn/digits_mlp.onnx", batch=450),
    Case("classical", "digits_rf, batch 450", SHARED / "sklearn/digits_rf.onnx", batch=450),
    # At one row, a peer's time is mostly that of its call.
    Case("one row", "digits_mlp", SHARED / "sklearn/digits_mlp.onnx"),
    Case("one row", "digits_rf", SHARED / "sklearn/digits_rf.onnx"),
    Case("other", "sww int8", TINY / "sww_int8.tflite", quantised=True),
    Case(
        "other",
        "MobileNet v1 uint8",
        SHARED / "coral/mobilenet_v1_0.25_128_quant.tflite",
        quantised=True,
    ),
    Case("other", "selfie segmentation", SHARED / "mediapipe/selfie_segmentation.tflite"),
]
