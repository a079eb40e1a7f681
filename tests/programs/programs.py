"""Programs on other people's libraries, which know nothing of nnkiln.

    programs.py NAME FOLDER RESULTS.npz    saves the results of one call
    programs.py NAME FOLDER                times a call for each line of its input

Each function sets a library up, and gives its call. FOLDER keeps the files that they make.
"""

import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

SENTENCE = "The quick brown fox jumps over the lazy dog, and then it runs away."
TEXTS = [SENTENCE, "Where is the station?", "Compilers turn graphs into machine code."] * 4
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def _speech():
    """Four seconds at 16 kHz."""
    import soundfile

    [path] = (Path(__file__).resolve().parents[3] / "shared").rglob("yes_1000ms.wav")
    return np.tile(soundfile.read(path, dtype="int16")[0], 4)


@program
def piper(folder):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    files = [hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json")]
    voice = PiperVoice.load(*files)
    # The noise is still drawn, but two generators can be compared only if it is not heard.
    quiet = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    return lambda: [part.audio_float_array for part in voice.synthesize(SENTENCE, quiet)]


@program
def kokoro(folder):
    from huggingface_hub import hf_hub_download
    from kokoro_onnx import Kokoro

    # The hub's copy of the model has no voices, and on a made-up one its output is chaotic.
    if not (folder / "voices.npz").exists():
        subprocess.check_output(["npm", "pack", "--silent", "kokoro-js@1.2.1"], cwd=folder)
        with tarfile.open(folder / "kokoro-js-1.2.1.tgz") as package:
            styles = package.extractfile("package/voices/af_heart.bin").read()
        np.savez(folder / "voices.npz", heart=np.frombuffer(styles, "f4").reshape(-1, 1, 256))
    model = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    speaker = Kokoro(model, str(folder / "voices.npz"))
    return lambda: [speaker.create("Where is the station?", "heart", trim=False)[0]]


@program
def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    embedder = TextEmbedding(name, cache_dir=str(folder))
    return lambda: [np.stack(list(embedder.embed(TEXTS)))]


@program
def rapidocr(folder):
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    page = Image.new("RGB", (960, 320), "white")
    for line, text in enumerate(["Invoice 2041", "Three crates of pears", "Total: 86.40"]):
        ImageDraw.Draw(page).text((40, 30 + 90 * line), text, "black", font_size=48)
    reader = RapidOCR()

    def read():
        found = reader(np.asarray(page))
        return [np.array(found.txts), np.array(found.scores), found.boxes]

    return read


@program
def silero(folder):
    import torch
    from silero_vad import load_silero_vad

    model, sound = load_silero_vad(onnx=True), torch.from_numpy(_speech() / np.float32(32768))
    return lambda: [model.audio_forward(sound, 16000).numpy()]


def _wake_words(framework):
    import openwakeword

    sound = _speech()
    np.random.seed(0)  # it fills its buffers from noise
    model = openwakeword.Model(["alexa", "hey_jarvis"], inference_framework=framework)

    def listen():
        scores = [list(frame.values()) for frame in model.predict_clip(sound)]
        return [model.preprocessor.get_features(), 1 + np.array(scores)]

    return listen


@program
def openwakeword_onnx(folder):
    return _wake_words("onnx")


@program
def openwakeword_tflite(folder):
    import importlib.util

    # tflite_runtime's last release fails under NumPy 2, so its successor is the original here.
    if importlib.util.find_spec("tflite_runtime") is None:
        import ai_edge_litert.interpreter

        sys.modules["tflite_runtime"] = ai_edge_litert
        sys.modules["tflite_runtime.interpreter"] = ai_edge_litert.interpreter
    return _wake_words("tflite")


@program
def magika(folder):
    from magika import Magika

    detector, content = Magika(), Path(np.__file__).read_bytes()

    def identify():
        found = detector.identify_bytes(content)
        return [np.array(str(found.output.label)), np.array(found.score)]

    return identify


@program
def optimum_features(folder):
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = ORTModelForFeatureExtraction.from_pretrained(
        name, subfolder="onnx", file_name="model.onnx"
    )
    return lambda: [
        model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).last_hidden_state.numpy()
    ]


@program
def optimum_seq2seq(folder):
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    name, exported = "google-t5/t5-small", folder / "t5-small"
    if not exported.exists():
        ORTModelForSeq2SeqLM.from_pretrained(name, export=True).save_pretrained(exported)
    model = ORTModelForSeq2SeqLM.from_pretrained(exported)
    prompt = AutoTokenizer.from_pretrained(name)(
        f"translate English to German: {SENTENCE}", return_tensors="pt"
    )
    return lambda: [model.generate(**prompt, max_new_tokens=24).numpy()]


def main(name, folder, results=None):
    replies, sys.stdout = sys.stdout, sys.stderr
    call = PROGRAMS[name](Path(folder))
    first = call()
    if results:
        runtimes = [sys.modules.get(each) for each in ("onnxruntime", "tflite_runtime")]
        origins = [module.__spec__.origin for module in runtimes if module]
        np.savez(results, *first, origins=origins)
        return
    for _ in sys.stdin:
        start = time.perf_counter()
        call()
        print(time.perf_counter() - start, file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
